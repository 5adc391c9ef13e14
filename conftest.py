import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Set before any cloud library is imported: no test may see real credentials or leave loopback.
_HOME = tempfile.TemporaryDirectory(prefix="atdata-home-", ignore_cleanup_errors=True)
os.environ.setdefault("ATDATA_TEST_REAL_HOME", os.path.expanduser("~"))
for _name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "XDG_"))]:
    del os.environ[_name]
os.environ.pop("ATDATA_OFFLINE", None)
os.environ.pop("ATDATA_INDEXES", None)
os.environ.update(
    HOME=_HOME.name,
    ATDATA_HOME=os.path.join(_HOME.name, "atdata"),
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    NO_ALBUMENTATIONS_UPDATE="1",
)


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap():
    """Libraries, some imported late, hold millions of objects. A collection takes seconds to visit them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _quick_disk(request, monkeypatch):
    """Waiting for the disk matters to a power cut. A descriptor that is closed still fails."""
    if not request.node.get_closest_marker("real_fsync"):
        monkeypatch.setattr(os, "fsync", os.fstat)


@pytest.fixture(autouse=True)
def atdata_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ATDATA_HOME", str(home))
    return home
