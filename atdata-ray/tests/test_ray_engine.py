import json
import os
import subprocess
import sys
import textwrap

import psutil
import pytest

import atdata

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]


@pytest.fixture
def lines(tmp_path):
    """About 200 kB, in which the last line alone widens the schema."""
    rows = [{"id": n, "text": "é" * (n % 90)} for n in range(2000)] + [
        {"id": 0.5, "text": None, "late": True}
    ]
    path = tmp_path / "train.jsonl"
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def packed(splits):
    return [sample.packed for sample in splits["train"]]


def test_it_gives_the_local_engines_samples_in_the_same_order(cluster, lines, tmp_path):
    local = atdata.convert(lines, tmp_path / "local")
    on_ray = atdata.convert(lines, tmp_path / "ray", max_shard_size="16kB", engine="ray")
    assert packed(on_ray) == packed(local) and len(packed(local)) == 2001
    as_keys = [atdata.load_dataset(tmp_path / name, dict, split="train") for name in ("local", "ray")]
    assert [sample["__key__"] for sample in as_keys[0]] == [sample["__key__"] for sample in as_keys[1]]


def test_a_killed_worker_changes_nothing(cluster, lines, tmp_path, die_once):
    class Deadly(atdata.Compression):
        name, suffixes = "deadly", (".tar.deadly",)

        def compress(self, segment):
            if b"001500.msgpack" in segment:
                die_once()
            return segment

        def inflate(self, segment, size):
            return segment

        def inflate_stream(self, pieces):
            return pieces

    class Plugin:
        @atdata.hookimpl
        def atdata_compressions(self):
            return [Deadly()]

    with atdata.plugins.using(Plugin()):
        on_ray = atdata.convert(
            lines, tmp_path / "ray", max_shard_size="16kB", compression="deadly", engine="ray"
        )
    assert packed(on_ray) == packed(atdata.convert(lines, tmp_path / "local"))
    assert len(os.listdir(tmp_path / "ray")) == 3 * on_ray.num_shards["train"] + 1


def test_a_malformed_line_is_the_same_error_and_publishes_nothing(cluster, lines, tmp_path):
    lines.write_bytes(lines.read_bytes().replace(b'{"id": 1500,', b'{"id": 1500'))
    with pytest.raises(atdata.errors.FormatError, match=r"line 1,?501") as raised:
        atdata.convert(lines, tmp_path / "out", max_shard_size="16kB", engine="ray")
    assert type(raised.value) is atdata.errors.FormatError and not list((tmp_path / "out").rglob("*"))


def test_a_task_that_always_dies_is_an_error_of_ours(cluster, tmp_path):
    driver = os.getpid()

    class Fatal(atdata.Importer):
        name, suffixes = "fatal", (".fatal",)

        def rows(self, file):
            if os.getpid() != driver:
                os.kill(os.getpid(), 9)
            yield {"id": 1}

    class Plugin:
        @atdata.hookimpl
        def atdata_importers(self):
            return [Fatal()]

    (tmp_path / "a.fatal").write_text("x")
    with atdata.plugins.using(Plugin()), pytest.raises(atdata.AtdataError, match="Ray gave up"):
        atdata.convert(tmp_path / "a.fatal", tmp_path / "out", engine="ray")


def test_the_command_joins_the_cluster_in_ray_address(cluster, lines, tmp_path):
    code = (
        "import atdata\n@atdata.packable\nclass Line:\n id: float\n text: str | None\n late: bool = False\n"
    )
    (tmp_path / "line_types.py").write_text(code)
    command = [sys.executable, "-P", "-m", "atdata", "convert", lines, "out", "--type", "line_types:Line"]
    done = subprocess.run(
        [*command, "--engine", "ray", "--max-shard-size", "32kB"],
        cwd=tmp_path,
        env=os.environ | {"RAY_ADDRESS": cluster},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "2,001 samples" in done.stdout
    assert [line.split(": ")[:2] for line in done.stderr.splitlines()] == [
        ["note", "splits"],
        ["note", "fields"],
    ]


def test_without_a_cluster_it_starts_a_private_one_on_loopback(lines, tmp_path):
    script = """
        import json, os, sys, pathlib, psutil, ray, atdata

        def settings():
            home = pathlib.Path.home()
            names = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"
            files = [(home / name).read_text() for name in ("ray_bootstrap_config.yaml", "settings")]
            return str(home), [*files, *map(os.environ.get, names)]

        count = len(atdata.convert(sys.argv[1], sys.argv[2], engine="ray")["train"])
        children = [child.pid for child in psutil.Process().children(recursive=True)]
        home, seen = ray.get(ray.remote(settings).remote())
        address = ray.nodes()[0]["NodeManagerAddress"]
        print(json.dumps([count, address, home, seen, os.environ["HOME"], children]))
    """
    home = tmp_path / "home"
    home.mkdir()
    (home / "settings").write_text("the user's")
    (home / "ray_bootstrap_config.yaml").write_text("{ }")
    command = [sys.executable, "-c", textwrap.dedent(script), lines, tmp_path / "out"]
    out = subprocess.check_output(command, env=os.environ | {"HOME": str(home)})
    count, address, private_home, seen, own_home, children = json.loads(out)
    assert (count, address, seen, own_home) == (2001, "127.0.0.1", ["{}", "the user's", "0", "0"], str(home))
    assert not os.path.exists(private_home) and (home / "ray_bootstrap_config.yaml").read_text() == "{ }"
    processes = [psutil.Process(pid) for pid in children if psutil.pid_exists(pid)]
    assert children and not [p for p in psutil.wait_procs(processes, 20)[1] if p.status() != "zombie"]
