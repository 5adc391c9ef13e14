"""`write_dataset` on Ray, and what tasks do after an error of storage."""

import pytest

import atdata
from atdata.errors import AccessError, AtdataWarning, StorageError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]


@pytest.fixture
def ds(tmp_path):
    @atdata.packable
    class Row:
        n: int

    return atdata.write_dataset(map(Row, range(40)), tmp_path / "source", max_shard_samples=15)["train"]


def test_the_samples_and_keys_are_the_local_engine_s_though_a_worker_dies(cluster, ds, tmp_path, die_once):
    Row = ds.sample_type

    def function(row):
        if row.n == 20:
            die_once()
        if row.n == 4:
            raise atdata.ShardError("too dark")
        return [Row(-row.n)] * (row.n % 3)

    for engine in ("local", "ray"):
        with pytest.warns(AtdataWarning, match="too dark|left out 1 damaged"):
            options = {"engine": engine, "max_shard_samples": 9, "on_error": "warn"}
            written = atdata.write_dataset(ds.flat_map(function), tmp_path / engine, **options)["train"]
    assert written[:3].head() == [Row(-1), Row(-2), Row(-2)]
    local = atdata.load_dataset(tmp_path / "local", Row, split="train")
    assert (list(written), written.column("__key__")) == (list(local), local.column("__key__"))


def test_a_function_s_error_arrives_as_it_is_and_the_write_resumes(cluster, ds, tmp_path):
    options, Row = {"max_shard_samples": 10, "resume": "trust", "engine": "ray"}, ds.sample_type
    with pytest.raises(ZeroDivisionError, match=r"train-000001\.tar, sample '000025'"):
        atdata.write_dataset(ds.map(lambda row: 1 / (row.n - 25) and row), tmp_path / "out", **options)
    written = atdata.write_dataset(ds.map(lambda row: Row(-row.n)), tmp_path / "out", **options)["train"]
    assert written.column("n").tolist() == [-n if 20 <= n < 30 else n for n in range(40)]


def flaky(marks, error):
    """Return a plugin whose shards fail once at the sample 25, as a store's request may."""

    def pass_on(segment):
        if b"25.msgpack" in segment:
            with marks.open("a") as log:
                log.write("x")
            if marks.stat().st_size == 1:
                raise error("The store is busy.")
        return segment

    class Flaky(atdata.Compression):
        name, suffixes = "flaky", (".tar.flaky",)

        def compress(self, segment):
            return pass_on(segment)

        def inflate(self, segment, size):
            return segment

        def inflate_stream(self, pieces):
            return pieces

    class Plugin:
        @atdata.hookimpl
        def atdata_compressions(self):
            return [Flaky()]

    return Plugin()


@pytest.mark.parametrize("way", ["convert", "write"])
def test_a_task_is_done_again_after_a_passing_error_but_not_after_a_refusal(cluster, ds, tmp_path, way):
    import ray

    def write(name):
        if way == "convert":
            return atdata.convert(tmp_path / "source", tmp_path / name, compression="flaky", engine="ray")
        blocks = ray.data.from_items([{"n": n} for n in range(40)], override_num_blocks=1)
        return atdata.ray.write(blocks, tmp_path / name, ds.sample_type, compression="flaky")

    with atdata.plugins.using(flaky(tmp_path / "passing", StorageError)):
        assert [row.n for row in write("a")["train"]] == list(range(40))
    with atdata.plugins.using(flaky(tmp_path / "refused", AccessError)), pytest.raises(AccessError):
        write("b")
    assert [(tmp_path / name).read_text() for name in ("passing", "refused")] == ["xx", "x"]


def test_a_read_task_goes_on_after_a_passing_error_and_repeats_no_row(cluster, ds, tmp_path):
    mark = tmp_path / "failed"

    def function(row):
        if row.n == 25 and not mark.exists():
            mark.touch()
            raise StorageError("The store is busy.")
        return {"n": row.n, "filler": bytes(3000)}

    blocks = atdata.ray.read(ds.map(function), block_size="16kB")
    assert [row["n"] for row in blocks.take_all()] == list(range(40)) and mark.exists()
