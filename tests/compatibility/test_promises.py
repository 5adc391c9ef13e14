import dataclasses
import enum
import json
import re
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import atdata
from atdata.local import LocalIndex
from compatibility import piles, public_api
from compatibility.store_release import DATASETS, ORDERS, STORED, WRITTEN_AT, Everything, relocate, sample

SHUFFLED = [6, 11, 0, 8, 5, 2, 1, 3, 10, 4, 7, 9]
MIXED = [0, 7, 2, 6, 4, 6, 8, 5, 10, 4]


def test_the_public_api_is_as_in_the_snapshot():
    assert public_api.current() == public_api.SNAPSHOT.read_text().splitlines()


def is_kept(line, now):
    """A signature may gain parameters that have defaults, after those that it had. Those may gain one."""
    if bases := re.fullmatch(r"([\w.]+: )(.*)", line):  # A class may gain bases.
        mine = (other.removeprefix(bases[1]).split(", ") for other in now if other.startswith(bases[1]))
        return any(set(bases[2].split(", ")) <= {*own, "object"} for own in mine)
    now = [*now, *(other.replace("=None", "", 1) for other in now)]
    start, rest = re.fullmatch(r"(.*?)((?:, \*\*\w+)?\))?", line).groups("")
    added = r"(, \*|, \w+=([^,]+|\([^()]*\)))*"
    if rest != ")":  # Before **options all are keywords, in any order.
        return line in now or any(
            other.startswith(line.partition("*")[0]) and set(line.split(", ")) <= set(other.split(", "))
            for other in now
            if rest
        )
    return any(
        re.fullmatch(f"{re.escape(start)}{added}\\)", other) for other in now if other.startswith(start)
    )


@pytest.mark.parametrize(
    "released", sorted(public_api.SNAPSHOT.parent.glob("public_api-*.txt")), ids=lambda path: path.stem
)
def test_no_line_of_a_release_s_public_api_has_gone_without_an_upgrade_step(released):
    now = public_api.SNAPSHOT.read_text().splitlines()
    gone = [line for line in released.read_text().splitlines() if not is_kept(line, now)]
    steps = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert [line for line in gone if f"`{line.rpartition('.')[2]}`" not in steps] == []
    assert not is_kept("f(a, b=1)", ["f(a, c=1, b=1)", "f(a, b=1, c)", "f(a, b=2)"])
    assert not is_kept("a.B: C, D", ["a.B: E, D", "a.F: C, D"])


def test_the_reference_names_all_that_is_public():
    reference = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    words = set(re.findall(r"\w+", reference))
    assert [name for name in public_api.public_names() if name.rpartition(".")[2] not in words] == []


def test_this_release_s_files_are_stored():
    assert (STORED / atdata.__version__ / "additions").is_dir()


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda path: path.name)
def release(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "release")
    relocate(folder / "index.db", WRITTEN_AT, folder)
    return folder


def spelled(value):
    """The value with its types spelled out, so that a rebuilt class compares with the original."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: spelled(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return type(value).__name__, fields
    if isinstance(value, PIL.Image.Image):
        return value.mode, value.size, value.tobytes()
    if isinstance(value, np.ndarray):
        return repr(value.dtype), value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(spelled, value))
    return (value.name, value.value) if isinstance(value, enum.Enum) else repr(value)


def expected(numbers):
    return [spelled(sample(number)) for number in numbers]


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("sample_type", [Everything, None])
def test_stored_datasets_open_value_by_value(release, name, sample_type):
    splits = atdata.load_dataset(release / name, sample_type)
    assert spelled(list(splits["train"])) == expected(range(12))
    assert spelled([splits["train"][7], *splits["test"]]) == expected([7, 12])
    assert next(splits["train"].ordered(3)).tokens.tolist() == [[-1, -1], [0, -1], [0, 1]]


def test_a_stored_index_opens_value_by_value(release):
    index = LocalIndex(release / "index.db")

    def load(name, split="train"):
        return list(atdata.load_dataset(f"@local/{name}", index=index, split=split))

    assert [(entry.name, entry.version) for entry in index.list()] == [("copied", 1), ("views", 2)]
    assert (index.get("views", 1).description, index.get("views", 1).tags) == ("Shuffled", ("one",))
    assert spelled(load("views@1")) == expected(SHUFFLED)
    assert spelled(load("views")) == expected(MIXED)
    assert spelled(load("views", "test")) == expected([3, 1])
    assert [(row.name, row.point) for row in load("copied")] == [(str(2 * n), (0, 0.5)) for n in SHUFFLED[:3]]
    assert "map(doubled) of [:25%] of @local/views@1" in index.lineage("copied")
    assert index.save("views", atdata.load_dataset(release / "gzip")).version == 3


def test_stored_checkpoints_resume_with_the_same_batches(release):
    cases = [json.loads(line) for line in (release / "checkpoints.jsonl").read_text().splitlines()]
    assert {case["state"]["method"] for case in cases} == {"ordered", "exact", "blocks", "lanes"}
    for case in cases:
        dataset = atdata.load_dataset(release / case["data"], Everything, split="train")
        iterator = ORDERS[case["order"]](dataset, **case["ranks"])
        iterator.load_state_dict(case["state"])
        assert [batch.number for batch in iterator] == case["rest"]


@pytest.mark.slow
@pytest.mark.parametrize("line", piles.CHECKPOINTS.read_text().splitlines(), ids=lambda line: line[8:34])
def test_checkpoints_of_tall_piles_of_views_resume_twice(line):
    case = json.loads(line)
    first, second = piles.loop(*case["of"]), piles.loop(*case["of"])
    first.load_state_dict(case["state"])
    batch = next(first)
    second.load_state_dict(first.state_dict())
    assert [batch.number, *(batch.number for batch in second)] == case["rest"]
