"""A cluster of three nodes on loopback. It runs in a process of its own, since a process joins one Ray."""

import json

import pytest

from support.installing import script

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

PROGRAM = """
import json, os, tempfile, threading, time
from pathlib import Path

import psutil, ray
from ray.cluster_utils import Cluster

import atdata

here = Path.cwd()
blobs = ({"n": n, "blob": os.urandom(50_000)} for n in range(1200))
source = atdata.write_dataset(blobs, here / "source", max_shard_samples=100)["train"]

local = {"node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
    os.environ["RAY_TMPDIR"] = folder
    head = {"num_cpus": 0, "include_dashboard": False, "_system_config": checks}
    cluster = Cluster(initialize_head=True, head_node_args=head | local)
    try:
        doomed, _ = (cluster.add_node(num_cpus=1, **local) for _ in range(2))
        ray.init(address=cluster.address, log_to_driver=False, _node_ip_address="127.0.0.1")
        victim, calls = doomed.node_id, here / "calls"

        def mark(row):
            node = ray.get_runtime_context().get_node_id()
            if node == victim:
                with calls.open("ab") as file:
                    file.write(b".")
                    if file.tell() > 250:  # It has finished some tasks, and is in the middle of another.
                        (here / "stuck").touch()
                        time.sleep(600)
            return {**row, "node": node}

        def kill():
            while not (here / "stuck").exists():
                time.sleep(0.05)
            cluster.remove_node(doomed, allow_graceful=False)

        threading.Thread(target=kill, daemon=True).start()
        kept = source.filter(lambda row: row["n"] % 7).map(mark)
        before = psutil.Process().io_counters()
        out = atdata.write_dataset(kept, here / "out", max_shard_samples=100, engine="ray")["train"]
        after = psutil.Process().io_counters()
        deadline = time.monotonic() + 60  # The task may be done again before Ray has called its node dead.
        while (alive := sum(node["Alive"] for node in ray.nodes())) > 2 and time.monotonic() < deadline:
            time.sleep(0.2)
    finally:
        ray.shutdown()
        cluster.shutdown()

blobs = source.column("blob")
print(json.dumps({
    "numbers": out.column("n").tolist(),
    "keys": out.column("__key__"),
    "whole": all(row["blob"] == blobs[row["n"]] for row in out),
    "nodes": len(set(out.column("node"))),
    "alive": alive,
    "moved": after.read_chars + after.write_chars - before.read_chars - before.write_chars,
    "left": [path.name for path in (here / "out").iterdir() if path.name.startswith(".atdata-staging")],
}))
"""


def test_tasks_move_the_bytes_and_a_node_that_dies_midway_costs_no_row(tmp_path):
    seen = json.loads(script(PROGRAM, cwd=tmp_path).stdout.splitlines()[-1])
    assert seen["numbers"] == [n for n in range(1200) if n % 7] and seen["whole"]
    assert seen["keys"] == [f"{n:06d}" for n in seen["numbers"]]
    assert (seen["nodes"], seen["alive"], seen["left"]) == (2, 2, [])
    assert seen["moved"] < 1200 * 50_000 / 10
