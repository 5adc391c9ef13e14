"""Threads and Ctrl-C lose and repeat nothing."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import atdata
from support.view_data import numbers, odd, written


def interrupted(iterator, moment):
    """Call next(), with Ctrl-C at the nth point in atdata at which Python would look for a signal."""
    package, points = os.path.dirname(atdata.__file__), count()

    def watch(frame, event, _):
        inside = event in ("call", "c_return") and frame.f_code.co_filename.startswith(package)
        if inside and next(points) == moment:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        return next(iterator)
    finally:
        sys.setprofile(None)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("ours", lambda ds: ds.shuffled(2, seed=0)),
        ("ours", lambda ds: ds.filter(odd).ordered(2)),
        ("foreign.gz", lambda ds: ds.shuffled(2, seed=0, window="2KB")),
    ],
)
@pytest.mark.slow
def test_after_ctrl_c_the_iterator_and_its_state_both_go_on_with_the_same_batch(tmp_path, kind, start):
    ds = written(tmp_path, range(8), kind, per_shard=4)
    expected = [batch.n for batch in start(ds)]
    for moment in count():
        batches, resumed = start(ds), start(ds)
        next(batches)
        try:
            interrupted(batches, moment)
            break
        except KeyboardInterrupt:
            resumed.load_state_dict(batches.state_dict())
            assert [b.n for b in resumed] == [b.n for b in batches] == expected[1:], moment
    assert moment > 5


def slow_odd(sample):
    time.sleep(0.0001)
    return odd(sample)


def test_threads_that_share_an_iterator_get_each_sample_once(tmp_path):
    samples = written(tmp_path, range(400), per_shard=100).filter(slow_odd).shuffled(seed=0)
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(numbers, [samples] * 4))
    assert sorted(n for share in shares for n in share) == list(range(1, 400, 2))


def test_threads_that_search_one_lazy_filter_find_the_same_rows(tmp_path):
    kept = written(tmp_path, range(400), "foreign", per_shard=100).filter(slow_odd)[5:]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: numbers(kept.ordered()), range(4))) == [list(range(11, 400, 2))] * 4
