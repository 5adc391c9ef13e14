import pytest

from support.typed_data import write_maps


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Make shards in a new working folder. Each holds one sample, whose `n` is its place in the call."""
    monkeypatch.chdir(tmp_path)

    def make(*paths):
        for n, path in enumerate(paths):
            write_maps(tmp_path / path, [{"n": n}])

    return make
