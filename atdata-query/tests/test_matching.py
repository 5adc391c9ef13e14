import math

import pytest

import atdata
from atdata.errors import ArgumentError, DatasetNotFoundError
from atdata.local import LocalIndex


def test_unique_keeps_the_first_row_of_each_value(ds, pets):
    assert ds.unique("text").column("n").tolist() == [*range(90)]
    assert ds[::-1].unique("lang").column("n").tolist() == [99, 98, 97]
    assert pets.unique("image").column("path") == ["cat/0.jpg", "cat/2.png", "dog/3.jpg"]
    values = [
        1,
        1.0,
        True,
        "1",
        None,
        None,
        math.nan,
        -math.nan,
        0.0,
        -0.0,
        b"1",
        {"a": 1, "b": 2},
        {"b": 2, "a": 1},
    ]
    assert ds[:13].with_column("v", values).unique("v").column("n").tolist() == [0, 2, 3, 4, 6, 8, 10, 11]


def test_a_join_by_key_puts_each_rank_s_share_in_place(ds, tmp_path):
    for rank in (2, 0, 1):
        share = ds.shard(3, rank).map(lambda row: {"twice": 2 * row.n})
        scores = atdata.write_dataset(share, tmp_path / "scores", append=True)["train"]
    with pytest.raises(ArgumentError, match="pass on='__key__'"):
        atdata.join([ds, scores])
    LocalIndex().save("scored", atdata.join([ds.shuffle(0), scores], on="__key__"))
    joined = atdata.load_dataset("@local/scored", split="train")
    assert [(row.n, row.twice) for row in joined] == [(n, 2 * n) for n in ds.shuffle(0).column("n")]
    assert len(joined.where("twice = 2 * n")) == 100


def test_a_share_that_is_appended_again_gets_new_keys(ds, tmp_path):
    for _ in range(2):
        both = atdata.write_dataset(ds[5:7].map(lambda row: row), tmp_path / "twice", append=True)["train"]
    assert both.column("__key__") == ["000005", "000006", "000007", "000008"]


def test_a_join_by_a_field_looks_each_row_up(ds, tmp_path):
    rows = [{"lang": lang, "name": lang.upper()} for lang in ("fr", "it", "en", "de")]
    names = atdata.write_dataset(rows, tmp_path / "names")["train"]
    joined = atdata.join([ds, names], on="lang")
    assert joined.column_names == [*ds.column_names, "name"] and joined.column("name")[:4] == [
        "EN",
        "DE",
        "FR",
        "EN",
    ]
    with pytest.raises(DatasetNotFoundError, match="has the lang 'fr', and 32 more"):
        atdata.join([ds, names[1:]], on="lang")
    with pytest.raises(ArgumentError, match="the lang 'de' is there twice"):
        atdata.join([ds, names.select([0, 2, 3, 3])], on="lang")
    with pytest.raises(ArgumentError, match="no field 'n'"):
        atdata.join([ds, names], on="n")


def test_diff_lists_keys(ds, posts, tmp_path):
    new = ds.update({"000005": {"text": "x"}, "000006": {"n": 6}, "000009": {"tags": ["z"]}}).drop(["000002"])
    atdata.write_dataset(new.shuffle(0), tmp_path / "new", compression="gzip")
    copy = atdata.write_dataset(posts[:1], tmp_path / "new", append=True)["train"]
    found = atdata.diff(ds, copy)
    assert (found.added, found.removed, sorted(found.changed)) == (
        ["000100"],
        ["000002"],
        ["000005", "000009"],
    )
    assert atdata.diff(ds, new).changed == ["000005", "000009"] and not atdata.diff(
        ds, ds.map(lambda row: row)
    )
    assert len(atdata.diff(ds, ds.with_column("extra", [None] * 99 + [1])).changed) == 1
    with pytest.raises(ArgumentError, match="'000001' is there twice"):
        atdata.diff(ds, ds.select([1, 1]))


def test_labels_compare_by_name_and_pictures_by_file(pets, tmp_path):
    pets.to_parquet(tmp_path / "pets.parquet")
    assert not atdata.diff(pets, atdata.load_dataset(tmp_path / "pets.parquet", split="train"))
    (tmp_path / "more/ant").mkdir(parents=True)
    (tmp_path / "more/bee").mkdir()
    for name in ("ant", "bee"):
        (tmp_path / f"more/{name}/1.jpg").write_bytes((tmp_path / "pets/cat/0.jpg").read_bytes())
    renumbered = atdata.concatenate([atdata.convert(tmp_path / "more", tmp_path / "m")["train"], pets])[2:]
    assert renumbered.column("label").tolist() == [2, 2, 2, 3] and not atdata.diff(pets, renumbered)
