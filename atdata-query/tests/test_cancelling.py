from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import atdata
from atdata_query.cancelling import Cancellation, Cancelled

ENDLESS = "(SELECT sum(a.range * b.range % 7) FROM range(9999999) a, range(9999999) b) > 0"


@pytest.fixture
def numbers(tmp_path):
    return atdata.write_dataset([{"n": n} for n in range(100)], tmp_path)["train"]


def test_a_query_that_duckdb_works_on_is_interrupted_and_others_go_on(numbers):
    cancellation = Cancellation()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cancellation.run, lambda: numbers.where(ENDLESS))
        assert wait([running], 0.3).not_done and len(numbers.where("n < 5")) == 5
        while wait([running], 0.02).not_done:
            cancellation.cancel()
    assert isinstance(running.exception(), Cancelled)


@pytest.mark.parametrize(
    "work", [lambda ds: ds.where("n > 1"), lambda ds: ds.sort("n"), lambda ds: ds.describe()]
)
def test_a_pass_over_the_samples_stops_early(numbers, work):
    cancellation, seen = Cancellation(), []

    def watched(row):
        if len(seen) == 20_000:
            cancellation.cancel()
        seen.append(None)
        return row

    with pytest.raises(Cancelled):
        cancellation.run(lambda: work(atdata.concatenate([numbers] * 1000).map(watched)))
    assert len(seen) < 50_000
