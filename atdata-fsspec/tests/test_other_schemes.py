import secrets
import zipfile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import atdata
from support.remote_data import bare_tar, load, numbers, rows, write_rows


@pytest.fixture
def memory():
    url = f"memory://{secrets.token_hex(4)}"
    yield url
    fsspec.filesystem("memory").rm(url, recursive=True)


def test_a_dataset_is_written_to_and_read_from_any_fsspec_scheme(memory, tmp_path):
    for url in (memory, f"file://{tmp_path}/set"):
        write_rows(url, 30, max_shard_samples=10)
        ds = load(url)
        assert (list(ds), ds[12]) == (rows(30), rows(30)[12])


def test_options_reach_the_file_system_and_keep_its_cache_apart(tmp_path):
    for start in range(2):
        with zipfile.ZipFile(tmp_path / f"{start}.zip", "w") as archive:
            archive.writestr("d/s.tar", bare_tar(rows(1, start=start)))
        assert numbers(load("zip://d/", storage_options={"fo": f"{tmp_path}/{start}.zip"}, cache=True)) == [
            start
        ]
    assert numbers(load("zip://d/", storage_options={"fo": f"{tmp_path}/0.zip"}, offline=True)) == [0]


def test_a_replaced_file_is_an_error(memory):
    fs = fsspec.filesystem("memory")
    fs.pipe_file(f"{memory}/s.tar", bare_tar(rows(10)))
    ds = load(f"{memory}/s.tar")
    assert ds[0] == rows(1)[0]
    fs.pipe_file(f"{memory}/s.tar", bare_tar(rows(10, start=10)))
    with pytest.raises(atdata.ShardError, match="changed"):
        ds[5]


def test_a_subfolder_that_fails_to_list_is_an_error_without_secrets(memory, monkeypatch):
    def failing(self, path, **options):
        if path.endswith("test"):
            raise OSError("lost https://me:hunter2@host/x?sig=hunter2 with hunter2")
        return listing(self, path, **options)

    for split in ("train", "test"):
        fsspec.filesystem("memory").pipe_file(f"{memory}/{split}/s.tar", bare_tar(rows(1)))
    listing, options = MemoryFileSystem.ls, {"password": "hunter2"}
    with monkeypatch.context() as patch, pytest.raises(atdata.AtdataError, match="lost") as caught:
        patch.setattr(MemoryFileSystem, "ls", failing)
        load(memory, storage_options=options)
    assert "hunter2" not in str(caught.value)


def test_an_unknown_scheme_is_named():
    with pytest.raises(atdata.AtdataError, match="nosuch"):
        load("nosuch://bucket/s.tar")


def test_a_file_system_that_reads_through_open_fetches_only_what_is_needed(tmp_path):
    fetched = []

    class Buffered(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append(data := (tmp_path / self.path).read_bytes()[start:end])
            return data

    class Plain(AbstractFileSystem):
        protocol = "plainfiles"

        def ls(self, path, detail=True, **_):
            return [self.info(f"{path}/{file.name}") for file in (tmp_path / path).iterdir()]

        def info(self, path, **_):
            return {"name": path, "type": "file", "size": (tmp_path / path).stat().st_size}

        def _open(self, path, mode="rb", **options):
            return Buffered(self, path, mode, **options)

    fsspec.register_implementation("plainfiles", Plain, clobber=True)
    write_rows(tmp_path / "set", 50)
    assert load("plainfiles://set/")[3] == rows(4)[3]
    assert sum(map(len, fetched)) < 30_000
