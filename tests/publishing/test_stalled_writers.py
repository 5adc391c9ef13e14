"""Real processes that are paused past their lease, or killed, just before each request that writes."""

import itertools
import secrets
from dataclasses import dataclass

import pytest

import atdata
from atdata._finding.sources import open_source
from atdata.local import LocalIndex
from support.gcs_stand_in import running_stand_in
from support.stalling_writer import running_writers
from support.typed_data import Row, contents, numbers

pytestmark = pytest.mark.slow


@dataclass
class Place:
    url: str
    options: dict

    def write(self, ns, **options):
        return atdata.write_dataset([Row(n) for n in ns], self.url, storage_options=self.options, **options)

    def load(self, name=None):
        return atdata.load_dataset(name or self.url, storage_options=self.options)

    def files(self):
        return sorted(open_source(self.url, self.options).list(self.url))


@pytest.fixture(scope="module")
def writers():
    with running_writers() as running:
        yield running


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    """Only here. The stalled writer still trusts its lease, which is the worst case."""
    monkeypatch.setattr("atdata._storage.lock._SILENCE", 0.05)
    monkeypatch.setattr("atdata._storage.lock._Lease.check", lambda self: None)


@pytest.fixture
def store(request):
    if request.param == "minio":
        bucket = request.getfixturevalue("s3_bucket")
        bucket.server.require_minio()
        yield Place(bucket.url, bucket.options)
    else:
        with running_stand_in() as server:
            yield Place("gs://bucket", {**server.options, "token": "anon"})


def stalled_at_each_write(writers, store, prepare, ns, **options):
    for step in itertools.count(1):
        place = Place(f"{store.url}/{secrets.token_hex(4)}", store.options)
        prepare(place)
        if not writers.start(step, place.url, ns, storage_options=place.options, **options):
            assert step > 8
            return
        yield place


def named_pair(place):
    LocalIndex().save("pair", place.write([0, 1], max_shard_samples=1))


@pytest.mark.parametrize("store", ["gcs"], indirect=True)
def test_a_paused_writer_and_the_one_that_overtakes_it_both_land_in_a_new_folder(writers, store):
    for place in stalled_at_each_write(writers, store, lambda place: None, [1], split="a"):
        place.write([2], split="b")
        assert writers.go_on() == "returned"
        assert contents(place.load()) == {"a": [1], "b": [2]}
        assert len(place.files()) == 7


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_a_paused_appender_and_the_one_that_overtakes_it_both_land_once(writers, store):
    # The same sample from both, so that neither can take the other's shard for its own.
    for place in stalled_at_each_write(writers, store, lambda place: place.write([0]), [1], append=True):
        place.write([1], append=True)
        assert writers.go_on() == "returned"
        train = place.load()["train"]
        assert (numbers(train), train.column("__key__")) == ([0, 1, 1], ["000000", "000001", "000002"])
        assert len(place.files()) == 10


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_a_paused_overwrite_harms_neither_a_later_one_nor_a_named_version(writers, store):
    ends = set()
    for turn, place in enumerate(stalled_at_each_write(writers, store, named_pair, [7], overwrite=True)):
        later = [0, 1] if turn % 2 else [4, 5]  # The old samples again would give the old manifest's ETag.
        place.write(later, max_shard_samples=1, overwrite=True)
        ends.add(end := writers.go_on())
        assert numbers(place.load()["train"]) in ([later, [7]] if end == "returned" else [later])
        assert contents(place.load("@local/pair")) == {"train": [0, 1]}
    assert ends == {"returned", "our error"}


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_a_killed_append_leaves_the_old_or_the_new_and_the_next_append_lands(writers, store):
    seen = []
    for place in stalled_at_each_write(writers, store, lambda place: place.write([0]), [1], append=True):
        writers.kill()
        seen.append(numbers(place.load()["train"]))
        with pytest.raises(FileExistsError):
            place.write([9])
        assert numbers(place.write([2], append=True)["train"]) == [*seen[-1], 2]
    assert seen == sorted(seen) and set(map(tuple, seen)) == {(0,), (0, 1)}


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_a_killed_overwrite_leaves_the_old_or_the_new_and_the_named_version(writers, store):
    def named(place):
        LocalIndex().save("one", place.write([0]))

    seen = []
    for place in stalled_at_each_write(writers, store, named, [1], overwrite=True):
        writers.kill()
        seen.append(numbers(place.load()["train"]))
        assert contents(place.load("@local/one")) == {"train": [0]}
    assert seen == sorted(seen) and set(map(tuple, seen)) == {(0,), (1,)}
