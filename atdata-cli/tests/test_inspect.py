import atdata


def test_it_shows_schema_splits_counts_and_sizes(run, reviews):
    rows = run("inspect", reviews).rows
    assert rows[0] == f"{reviews}: Review samples"
    for row in ("stars int", "vector array[float32]", "train 30 33.8 kB 3", "test 5 6.1 kB 1"):
        assert row in rows
    assert "test-000000.tar 5 6.1 kB test the manifest says so" in rows


def test_json_has_the_same_facts(run, reviews):
    [facts] = run("inspect", reviews, "--json").json
    assert (facts["type"], facts["fields"]["text"], facts["splits"]["train"]["samples"]) == (
        "Review",
        "str",
        30,
    )
    shard = reviews / "test-000000.tar"
    assert facts["splits"]["test"]["shards"] == [
        {
            "path": str(shard),
            "samples": 5,
            "size": shard.stat().st_size,
            "checksums": True,
            "reason": "the manifest says so",
        }
    ]


def test_it_says_why_each_file_got_its_split(run, foreign):
    for name in ("set/train-0.tar", "set/val/a.tar.gz", "set/my-test.tar", "set/extra.tar"):
        foreign(name)
    result = run("inspect", "set")
    reasons = {row.split()[0]: row.split(maxsplit=4)[4] for row in result.rows if ".tar" in row}
    assert reasons == {
        "train-0.tar": "train its name starts with 'train'",
        "val/a.tar.gz": "validation it is in the folder 'val'",
        "my-test.tar": "test its name has the word 'test'",
        "extra.tar": "train no rule matched",
    }
    assert {"cls int", "txt str"} <= set(result.rows) and "no stored schema" in result.out
    assert result.err.startswith("warning: ") and result.err.count("\n") == 1


def test_large_shards_are_not_read_through_to_be_counted(run, foreign, monkeypatch):
    shard = foreign("a.tar.gz")
    assert run("inspect", shard, "--json").json[0]["splits"]["train"]["samples"] == 4
    monkeypatch.setattr("atdata_cli._commands.inspect._READ_TO_COUNT", 10)
    assert run("inspect", shard, "--json").json[0]["splits"]["train"]["samples"] is None
    assert "atdata verify" in run("inspect", shard).out


def test_a_cut_shard_is_not_given_a_count(run, foreign):
    shard = foreign("a.tar", 20)
    shard.write_bytes(shard.read_bytes()[: 30 * 1024])
    assert "cut short" in run("inspect", shard, status=1).err


def test_a_long_list_of_shards_is_shortened(run, tmp_path):
    atdata.write_dataset(({"n": n} for n in range(25)), tmp_path / "set", max_shard_samples=1)
    assert "and 15 more train the manifest says so" in run("inspect", "set").rows


def test_nested_types_are_spelled_out(run, tmp_path):
    @atdata.packable
    class Point:
        x: float

    @atdata.packable
    class Track:
        points: list[Point]

    atdata.write_dataset([Track([])], tmp_path / "set")
    assert {"points list[Point]", "field of Point type", "x float"} <= set(run("inspect", "set").rows)


def test_an_empty_split_is_shown(run, tmp_path):
    atdata.write_dataset([], tmp_path / "set")
    assert "train 0 0 B 0" in run("inspect", "set").rows
    assert run("head", "set").out == ""
