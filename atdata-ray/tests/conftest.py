import os
import signal
import tempfile
from pathlib import Path

import pytest

# All three keep Ray on loopback. Without them it probes an outside address, and asks metadata servers.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
os.environ.pop("RAY_ADDRESS", None)
(Path.home() / "ray_bootstrap_config.yaml").write_text("{}")


@pytest.fixture(scope="session")
def cluster():
    """A real local Ray, for all tests. Its workers can't import the tests, so classes are made locally."""
    import ray

    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # Another library may have imported it earlier.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        usual = signal.getsignal(signal.SIGTERM)
        context = ray.init(
            address="local",
            num_cpus=2,
            include_dashboard=False,
            log_to_driver=False,
            object_store_memory=300_000_000,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        # Later tests' forks would inherit Ray's handler, with which a waiting process can miss the signal.
        signal.signal(signal.SIGTERM, usual)
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield context.address_info["gcs_address"]
        ray.shutdown()


@pytest.fixture
def die_once(tmp_path):
    """A function that kills the worker that first calls it, and does nothing later."""
    mark, driver = tmp_path / "killed", os.getpid()

    def die_once():
        if os.getpid() != driver and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), 9)

    yield die_once
    assert mark.exists(), "No worker was killed."
