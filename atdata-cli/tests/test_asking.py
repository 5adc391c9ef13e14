import atdata
from atdata.local import LocalIndex


def test_stats_and_query_print_text_or_json(run, reviews):
    assert any(row.startswith("stars int 0 (6), 1 (6)") for row in run("stats", reviews).rows)
    [found] = run("stats", reviews, "--split", "test", "--json").json
    assert found["rows"] == 5 and found["fields"]["stars"]["mean"] == 2
    query = "SELECT stars, sum(stars) AS total FROM ds WHERE stars > 2 GROUP BY 1 ORDER BY 1"
    assert run("query", reviews, query).rows == ["stars total", "3 18", "4 24"]
    assert run("query", reviews, query, "--json").json == [
        {"stars": 3, "total": 18},
        {"stars": 4, "total": 24},
    ]
    assert "Did you mean 'stars'" in run("query", reviews, "SELECT star FROM ds", status=1).err


def test_diff_and_log_count_what_each_version_changed(run, reviews):
    ds = atdata.load_dataset(reviews, split="train")
    LocalIndex().save("r", ds[:20])
    LocalIndex().save("r", ds.update({"000001": {"stars": 0}}).drop(["000002", "000003"]))
    assert run("diff", "@local/r@1", "@local/r").rows[::2] == [
        "train: 10 added, 2 removed, 1 changed",
        "removed: 000002, 000003",
    ]
    assert [len(line["added"]) for line in run("diff", "@local/r@1", reviews, "--json").json] == [10, 5]
    assert "10 added, 2 removed, 1 changed" in run("log", "r").rows
    assert [line["changes"] for line in run("log", "r", "--json").json] == [
        {"added": 10, "removed": 2, "changed": 1},
        None,
    ]


def test_purge_names_its_options(run, reviews):
    LocalIndex().save("r", atdata.load_dataset(reviews))
    assert "--split" in run("purge", reviews, "000001", status=1).err
    assert (
        "@local/r@1. Remove those versions, or pass --force" in run("purge", reviews, "000011", status=1).err
    )
    assert run("purge", reviews, "000011", "000012", "--force").rows == ["Erased 2 samples."]
    assert len(atdata.load_dataset(reviews, split="train")) == 28


def test_offsets_adds_column_files_beside_foreign_and_older_shards(run, foreign, reviews):
    shard = foreign("theirs/a.tar")
    (reviews / "train-000001.columns").write_bytes(b"damaged")
    run("offsets", shard), run("offsets", reviews)
    for path in (shard, reviews / "train-000001.tar"):
        path.write_bytes(bytes(path.stat().st_size))
    assert atdata.Dataset(shard).column("cls").tolist() == [0, 1, 2, 3]
    assert len(atdata.load_dataset(reviews, split="train").where("stars = 1")) == 6
