"""Each command takes what `load_dataset` takes."""

import os
from pathlib import Path

import pytest

import atdata
from support.http_server import FileServer
from support.hub_server import URL, running_hub
from support.parquet_data import ids, parquet

CARD = "---\nconfigs:\n- {config_name: en, data_dir: en}\n- {config_name: de, data_dir: de}\n---\n"


@pytest.fixture
def hub(run, tmp_path, monkeypatch):
    parquet("repo/en/train-0.parquet", id=[1])
    parquet("repo/de/train-0.parquet", id=[2, 3])
    Path("repo/README.md").write_text(CARD)
    with running_hub(tmp_path / "commits") as running:
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        running.commit("repo")
        yield


@pytest.mark.usefixtures("hub")
def test_a_configuration_is_chosen_with_an_option(run):
    for command in (
        ["inspect", URL],
        ["head", URL],
        ["verify", URL],
        ["save", URL, "x"],
        ["cache", "fill", URL],
    ):
        assert "Pass --config, one of en, de" in run(*command, status=1).err
        run(*command, "--config", "de")
    assert run("inspect", URL, "--config", "de", "--json").json[0]["splits"]["train"]["samples"] == 2
    assert run("head", URL, "--config", "en", "--split", "train", "--json").json == [{"id": 1}]
    assert ids(atdata.load_dataset("@local/x", split="train")) == [2, 3]
    assert ids(atdata.load_dataset(URL, name="de", split="train", offline=True)) == [2, 3]
    assert "Leave --config out" in run("inspect", "@local/x", "--config", "de", status=1).err


@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_a_list_of_shards_is_taken_and_shown_without_its_passwords(run, foreign, tmp_path, command):
    foreign("a.tar"), foreign("b.tar")
    assert run(command, "a.tar::b.tar", "--json").out.count('"samples": 4') == 2
    with FileServer(tmp_path) as server:
        urls = [f"{server.url}/{name}" for name in ("a.tar", "b.tar")]
        result = run(command, "::".join(url.replace("//", "//me:hunter2@") for url in urls), "--json")
    assert result.json[0]["path"] == "::".join(urls) and "hunter2" not in result.out + result.err
