"""However a shard is reached, it gives the same rows, and the same error at the same sample."""

import os
from contextlib import ExitStack

import pytest

import atdata
from support.http_server import FileServer
from support.training_data import Item, damage, items, warnings_allowed, write

COUNT, DAMAGED = 3000, 2100
PLACES = ("local", "remote", "cached", "without ranges")
WAYS = {
    "ordered": lambda ds, **options: ds.ordered(64, **options),
    "a view": lambda ds, **options: ds[:].ordered(64, **options),
    "backwards": lambda ds, **options: ds[::-1].ordered(64, **options),
    "windowed": lambda ds, **options: ds.shuffled(64, seed=0, window="500KB", **options),
    "unbatched": lambda ds, **options: ([sample] for sample in ds.ordered(**options)),
}


@pytest.fixture
def opened(tmp_path):
    """Return what loads the shards in `tmp_path` from one of `PLACES`."""
    with ExitStack() as stack:

        def load(place, names):
            root = tmp_path
            if place != "local":
                root = stack.enter_context(FileServer(tmp_path, ranges=place != "without ranges")).url
            return atdata.Dataset[Item]([f"{root}/{name}" for name in names], cache=place == "cached")

        yield load


def in_stored_order(batches):
    return sorted((sample for batch in batches for sample in batch), key=lambda item: item.number)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", ["ours", "ours.gz", "tar", "tar.gz"])
def test_every_route_gives_the_same_rows(tmp_path, opened, kind, place):
    ds, expected = opened(place, write(tmp_path, COUNT, 2, kind)), items(COUNT)
    for way in WAYS.values():
        assert in_stored_order(way(ds)) == expected
    assert [n for batch in ds[::-7].ordered(64) for n in batch.number] == list(range(COUNT))[::-7]
    if kind != "tar.gz" and place != "without ranges":
        assert [ds[row] for row in (DAMAGED, 0, -1)] == [expected[row] for row in (DAMAGED, 0, -1)]
        assert in_stored_order(ds.shuffled(64, seed=0, window=None)) == expected


@pytest.mark.parametrize("place", PLACES)
def test_every_route_blames_and_skips_the_same_sample(tmp_path, opened, place):
    names = write(tmp_path, COUNT, 2)
    damage(tmp_path / names[1], DAMAGED - COUNT // 2)
    ds, sound = opened(place, names), [item for item in items(COUNT) if item.number != DAMAGED]
    problem = rf"{names[1]}: sample '{DAMAGED:06d}', at byte 614,400, fails its checksum"
    for way in WAYS.values():
        with pytest.raises(atdata.ShardError, match=problem):
            list(way(ds))
        with warnings_allowed() as caught:
            assert in_stored_order(way(ds, on_error="warn")) == sound
        assert len(caught) == 1
    if place != "without ranges":
        with pytest.raises(atdata.ShardError, match=problem):
            ds[DAMAGED]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", ["ours", "tar"])
def test_every_route_refuses_a_shard_that_is_cut_short(tmp_path, opened, kind, place):
    names = write(tmp_path, COUNT, 2, kind)
    os.truncate(tmp_path / names[1], 600 * 1024 + 520)
    for way in WAYS.values():
        with pytest.raises(atdata.ShardError, match=rf"{names[1]} ends at byte 614,920, inside sample"):
            list(way(opened(place, names)))
