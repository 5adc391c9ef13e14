"""A few lines of YAML can't stand for endless work."""

import pytest

import atdata
from atdata.errors import FormatError
from support.converting import jsonl, put_files
from support.media_files import jpeg


def nested(form, levels):
    """Each level names the one before it nine times."""
    lines = (f"a{n + 1}: &a{n + 1} {form % ', '.join([f'*a{n}'] * 9)}" for n in range(levels))
    return "\n".join(["a0: &a0 {x: y}", *lines, ""])


def card(levels):
    front = nested("{<<: [%s]}", levels) + f"configs:\n- {{config_name: a, <<: *a{levels}}}"
    return {"README.md": f"---\n{front}\n---\n", "a.jsonl": jsonl([{"n": 1}])}


def yolo(levels):
    settings = nested("[%s]", levels) + f"names: [cat]\ntest: *a{levels}"
    return {"data.yaml": settings, "images/a.jpg": jpeg(8, 8), "labels/a.txt": "0 .5 .5 .1 .1"}


@pytest.mark.parametrize(("files", "name"), [(card, "README.md"), (yolo, "data.yaml")])
def test_aliases_serve_until_they_repeat_too_much(tmp_path, files, name):
    assert len(atdata.convert(put_files(tmp_path / "few", files(2)), tmp_path / "out")["train"]) == 1
    with pytest.raises(FormatError, match=f"{name}.*aliases repeat too many values"):
        atdata.convert(put_files(tmp_path / "many", files(7)), tmp_path / "other")
