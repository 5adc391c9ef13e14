import io
import json
import tarfile
from dataclasses import dataclass
from importlib.metadata import entry_points

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata


@atdata.packable
class Review:
    text: str
    stars: int
    vector: NDArray[np.float32]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def rows(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the installed `atdata` script's function in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    main = entry_points(group="console_scripts")["atdata"].load()

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        result = Result(exit_.value.code, *capsys.readouterr())
        assert result.status == status, result
        assert "ATDATA_DEBUG" not in result.err
        return result

    return run


@pytest.fixture
def write_reviews(tmp_path):
    """30 samples in three train shards, and 5 in one test shard."""

    def write(name="reviews", **options):
        samples = [Review(f"review {n:02d}", n % 5, np.full(2, n, np.float32)) for n in range(35)]
        splits = {"train": samples[:30], "test": samples[30:]}
        atdata.write_dataset(splits, tmp_path / name, max_shard_samples=10, **options)
        return tmp_path / name

    return write


@pytest.fixture
def reviews(write_reviews):
    return write_reviews()


@pytest.fixture
def foreign(tmp_path):
    """Write an ordinary WebDataset shard, with no offsets."""

    def write(name, count=4):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w:gz" if name.endswith("gz") else "w") as tar:
            for number in range(count):
                for extension, data in (("cls", b"%d" % number), ("txt", b"line %d" % number)):
                    member = tarfile.TarInfo(f"{number:04d}.{extension}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        return path

    return write
