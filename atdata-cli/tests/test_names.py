import shutil

import atdata


def test_a_saved_dataset_is_listed_and_loads(run, reviews):
    assert run("ls").out == ""
    saved = run("save", reviews, "reviews", "--description", "Short ones", "--tag", "text", "--tag", "en")
    assert saved.out == "Saved as @local/reviews@1: train (30), test (5)\n"
    row = run("ls").rows[1]
    assert row.startswith("@local/reviews 1 train (30), test (5)") and "Short ones #" in row
    [entry] = run("ls", "--json").json
    assert (entry["splits"], sorted(entry["tags"])) == ({"train": 30, "test": 5}, ["en", "text"])
    assert len(atdata.load_dataset("@local/reviews", split="test")) == 5
    assert run("head", "@local/reviews", "-n", 1, "--json").json[0]["text"] == "review 00"


def test_log_shows_versions_newest_first_with_lineage(run, reviews):
    run("save", reviews, "reviews")
    run("save", "@local/reviews", "@local/reviews", "--split", "train[:3]")
    new, old = run("log", "reviews", "--json").json
    assert (new["version"], new["splits"], old["version"]) == (2, {"train": 3}, 1)
    assert "[:3] of train of @local/reviews@1" in run("log", "reviews").out
    assert run("log", "reviews@1", "--json").json == [old]
    assert run("inspect", "@local/reviews", "--json").json[0]["splits"]["train"]["samples"] == 3


def test_a_copy_outlives_its_source(run, reviews):
    run("save", reviews, "reviews", "--copy")
    shutil.rmtree(reviews)
    assert "35 samples" in run("verify", "@local/reviews").out


def test_rm_forgets_a_version_or_a_name_and_leaves_the_files(run, reviews):
    run("save", reviews, "reviews")
    run("save", reviews, "reviews", "--split", "test")
    run("rm", "reviews@2")
    assert [entry["version"] for entry in run("log", "reviews", "--json").json] == [1]
    run("rm", "reviews")
    assert run("ls", "--json").json == [] and run("verify", reviews).out.startswith("OK")


def test_an_unknown_name_or_index_is_an_error(run, reviews):
    run("save", reviews, "reviews")
    for command in ("log", "rm"):
        assert "Did you mean '@local/reviews'" in run(command, "reveiws", status=1).err
    assert "No index '@nowhere'" in run("ls", "@nowhere", status=1).err


def test_the_commands_take_a_team_s_prefix(run, reviews, tmp_path, monkeypatch):
    monkeypatch.setenv("ATDATA_INDEXES", f"team={tmp_path}/catalog")
    assert "atdata save PATH @team/NAME" in run("ls", "@team").err
    assert run("save", reviews, "@team/reviews", "--copy").out.startswith("Saved as @team/reviews@1")
    run("save", "@team/reviews", "@team/reviews", "--split", "test")
    for prefix in ("team", "@team", "@team/"):
        assert [entry["path"] for entry in run("ls", prefix, "--json").json] == ["@team/reviews@2"]
    assert [entry["version"] for entry in run("log", "@team/reviews", "--json").json] == [2, 1]
    assert run("rm", "@team/reviews@1").out == "Removed @team/reviews@1\n"
    assert "5 samples" in run("verify", "@team/reviews").out and run("ls", "--json").json == []
