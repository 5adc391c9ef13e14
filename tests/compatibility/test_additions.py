import json
import shutil

import pytest

import atdata
from atdata_index_folder import FolderIndex
from compatibility.store_additions import COUNT, ORDERS, documents, photo, plain, relocate, views
from compatibility.store_release import STORED, WRITTEN_AT


@pytest.fixture(params=sorted(STORED.glob("*/additions")), ids=lambda path: path.parent.name)
def stored(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "additions")
    relocate(folder, WRITTEN_AT, tmp_path)
    return folder


def is_from_before_streams(stored):
    """The changelog tells that `mix` has had other rows since."""
    return json.loads(FolderIndex("team", stored / "catalog").read_record("mix", 1))["format"] == 2


def load(location, **options):
    return atdata.load_dataset(location, split="train", **options)


@pytest.mark.parametrize("name", ["appended", "unfinished", "exported.parquet"])
def test_stored_documents_open_value_by_value(stored, name):
    assert plain(load(stored / name)) == plain(documents(0, COUNT))
    assert load(stored / name)[3].ids.dtype == "int32"


def test_a_stored_append_that_was_stopped_is_finished_by_the_next_write(stored):
    manifest = stored / "unfinished" / "atdata.json"
    assert json.loads(manifest.read_text())["version"] == 2
    grown = atdata.write_dataset(documents(COUNT, 30), manifest.parent, append=True)["train"]
    assert plain(grown) == plain(documents(0, 30)) and json.loads(manifest.read_text())["version"] == 1


def test_stored_members_keep_their_files_and_markers(stored):
    @atdata.packable
    class File:
        png: bytes

    typed = load(stored / "members")
    assert [(row.text, row.number, row.vector[1], row.wave[3], row.image.shape) for row in typed] == [
        (f"photo {n}", n, n, n / 8, (2, 2, 3)) for n in range(6)
    ]
    assert typed.as_type(File)[2].png[:33] == photo(2).image[:33]  # The rest depends on zlib's version.


def test_views_have_the_rows_that_they_had_whether_saved_or_made_again(stored):
    rows, index = json.loads((stored / "rows.json").read_text()), FolderIndex("team", stored / "catalog")
    for name, view in views(stored).items():
        assert plain(load(f"@team/{name}", index=index)) == rows[name]
        assert (plain(view) == rows[name]) == (name != "mix" or not is_from_before_streams(stored))
    assert plain(load("@team/Copied", index=index)) == rows["mix"]
    formats = {name: json.loads(index.read_record(name, 1))["format"] for name in rows}
    assert [name for name in rows if formats[name] == 1] == ["appended", "photos"]


def test_a_stored_version_whose_folder_was_overwritten_opens(stored):
    assert len(load(stored / "replaced")) == 1
    assert plain(load("@team/kept", index=FolderIndex("team", stored / "catalog"))) == plain(documents(0, 16))


def test_stored_checkpoints_resume_with_the_same_batches(stored):
    cases = [json.loads(line) for line in (stored / "checkpoints.jsonl").read_text().splitlines()]
    assert {case["state"]["version"] for case in cases} == (
        {1, 2} if is_from_before_streams(stored) else {1, 2, 3}
    )
    made = views(stored)
    for case in cases:
        iterator = ORDERS[case["order"]](made[case["view"]], **case["ranks"])
        iterator.load_state_dict(case["state"])
        assert list(map(plain, iterator)) == case["rest"]
