"""The same global batches on any number of ranks; skipping steps, and asking what they held."""

import numpy as np
import pytest

import atdata
from atdata.errors import ArgumentError, CheckpointError, RowError, UnsupportedError
from support.http_server import FileServer
from support.training_data import damage, flat, make, resumed, saved, steps, warnings_allowed

COUNT = 1003


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def data(folder):
    made = {kind: make(folder / kind, COUNT, 4, kind) for kind in ("ours", "ours.gz", "tar")}
    table = made["ours"].to_pandas()[["number"]]
    table.to_parquet(folder / "table.parquet", row_group_size=37)
    halves = [made["ours"][:600], made["ours"][600:]]
    return made | {
        "table": atdata.load_dataset(folder / "table.parquet", split="train"),
        "mix": atdata.mix(halves, [2, 1], changes={500: [1, 3]}),
        "interleave": atdata.interleave(halves, [3, 1]),
    }


def readers(ds, size, ranks, state=None, **options):
    start = ds.shuffled if "seed" in options else ds.ordered
    size = size // ranks if isinstance(size, int) else size
    made = [start(size, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    return [resumed(reader, state) for reader in made] if state else made


def together(ranks, count=None):
    return [flat(step) for step in zip(*(steps(reader, count) for reader in ranks), strict=True)]


def asked(run, step):
    return list(run.samples_at(step).column("number"))


def test_dealt_by_steps_each_global_batch_is_the_next_stretch(data):
    before = together(first := readers(data["ours"], 12, 3, deal="steps"), 10)
    after = together(readers(data["ours"], 12, 2, saved(first[0]), deal="steps"))
    assert before + after == steps(data["ours"].ordered(12)) and saved(first[0])["version"] == 1
    together(parts := readers(data["ours"], 12, 3), 1)
    with pytest.raises(CheckpointError, match="deal='parts'"):
        readers(data["ours"], 12, 3, saved(parts[0]), deal="steps")


@pytest.mark.parametrize("kind", ["ours", "ours.gz", "tar", "table", "mix"])
@pytest.mark.parametrize(("size", "virtual"), [(40, 4), (10, 4)])
def test_virtual_ranks_give_the_same_global_batches_on_any_number(data, kind, size, virtual):
    options = {"seed": 2, "window": "150KB", "virtual_ranks": virtual}
    alone = together(readers(data[kind], size, 1, **options))
    assert len(flat(alone)) == COUNT and (kind == "mix" or sorted(flat(alone)) == list(range(COUNT)))
    before = together(first := readers(data[kind], size, 2, **options), 7)
    assert (
        before + together(readers(data[kind], size, 2 if size % 4 else 4, saved(first[1]), **options))
        == alone
    )


def test_where_a_share_fits_the_window_virtual_ranks_are_like_real_ones(data):
    real = together(readers(data["ours"], 16, 8, seed=0, window="10MB"))
    assert together(readers(data["ours"], 16, 2, seed=0, window="10MB", virtual_ranks=8)) == real


def test_virtual_ranks_fetch_each_remote_sample_once(data, folder):
    with FileServer(folder) as server:
        ds = atdata.load_dataset(f"{server.url}/ours/", split="train")
        assert len(flat(together(readers(ds, 32, 2, seed=0, window="300KB", virtual_ranks=16)))) == COUNT
        assert server.sent() < 1.1 * 1024 * COUNT and len(server.requests) < COUNT // 2


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"world_size": 3, "virtual_ranks": 8}, "world_size=3 doesn't divide virtual_ranks=8"),
        ({"virtual_ranks": 0}, "virtual_ranks must be"),
        ({"virtual_ranks": 2, "group_by": "number"}, "the same on any number of ranks already"),
        ({"deal": "cards"}, "deal must be"),
        ({"deal": "steps", "window": "1MB"}, "pass virtual_ranks"),
    ],
)
def test_the_loader_refuses_dealing_that_makes_no_sense(data, options, problem):
    with pytest.raises(ArgumentError, match=problem):
        atdata.torch.DataLoader(data["ours"], 4, True, seed=0, rank=0, **{"world_size": 1} | options)


ORDERS = [
    ("ours", {}),
    ("ours", {"deal": "steps"}),
    ("ours", {"seed": 1}),
    ("ours", {"seed": 1, "window": "100KB"}),
    ("ours", {"seed": 1, "window": "100KB", "virtual_ranks": 6}),
    ("tar", {"seed": 1, "window": "100KB"}),
    ("table", {"seed": 1, "window": "1KB"}),
    ("mix", {}),
    ("mix", {"seed": 1, "epoch": 2}),
    ("mix", {"seed": 1, "epoch": 1, "window": "100KB", "virtual_ranks": 6}),
    ("interleave", {"seed": 1}),
]


@pytest.mark.parametrize(("kind", "options"), ORDERS)
def test_a_state_tells_each_step_as_it_was_whoever_asks(data, kind, options):
    seen, state = [], None
    for size, ranks, count in [(50, 1, 2), (60, 2, 3), (99, 3, 2), (90, 2, None)]:
        seen += together(run := readers(data[kind], size, ranks, state, **options), count)
        state = saved(run[0])
        assert asked(run[-1], len(seen) - 1) == seen[-1]
    [later] = readers(data[kind], 7, 1, state, **options)
    assert [asked(later, step) for step in range(len(seen))] == seen
    with pytest.raises(RowError, match=f"has {len(seen)} steps"):
        later.samples_at(len(seen))


@pytest.mark.parametrize(
    ("kind", "options"), [*ORDERS, ("ours", {"seed": 1, "size": atdata.Budget("values", 180)})]
)
@pytest.mark.parametrize("ranks", [1, 3])
def test_skipping_leaves_out_whole_steps_and_the_later_ones_can_be_told(data, kind, options, ranks):
    options = {"size": 60} | options
    whole = together(readers(data[kind], ranks=ranks, **options))
    first = together(run := readers(data[kind], ranks=ranks, **options), 1)
    assert [reader.skip(2) for reader in run] == [2] * ranks and asked(run[0], 4) == whole[4]
    assert first + together(run, 2) == [whole[0], *whole[3:5]] and asked(run[0], 1) == whole[1]
    assert run[0].skip(10**9) == len(whole) - 5 and not steps(run[0])


def test_skipping_and_asking_read_nothing(data, folder):
    with FileServer(folder) as server:
        ds = atdata.load_dataset(f"{server.url}/ours/", split="train")
        run, before = atdata.mix([ds, ds[:9]], [9, 1], 10**12).shuffled(1000, seed=0), len(server.requests)
        assert run.skip(10**7) == 10**7 and len(run.samples_at(10**7)) == 1000
        assert run.drawn() == {0: 9 * 10**9, 1: 10**9} and len(server.requests) == before


def test_a_loader_skips_and_rewinds_inside_its_loop(data):
    whole = steps(data["mix"].shuffled(100, seed=0))
    loader, seen = atdata.torch.DataLoader(data["mix"], 100, True, seed=0, num_workers=1), []
    for batch in loader:
        seen.append(batch.number.tolist())
        if len(seen) == 2:
            state = loader.state_dict()
        elif len(seen) == 4:
            loader.load_state_dict(state)
            loader.skip(3)
            assert asked(loader, 3) == seen[3] and sum(loader.drawn().values()) == 500
    assert seen == whole[:4] + whole[5:] and loader.epoch == 1


def test_what_can_not_be_told_is_refused(data, tmp_path):
    with pytest.raises(UnsupportedError, match="lazy filter"):
        data["ours"].filter(bool).ordered(4).skip(1)
    with pytest.raises(UnsupportedError, match="sources of a mixture"):
        data["mix"][1:].ordered(4).drawn()
    with pytest.raises(ArgumentError, match="steps must be"):
        data["ours"].ordered(4).skip(-1)
    ds = make(tmp_path, 20)
    damage(tmp_path / "train-000000.tar", 1)
    with warnings_allowed():
        steps(run := ds.ordered(4, on_error="warn"), 2)
    with pytest.raises(UnsupportedError, match="lost count of its steps"):
        resumed(ds.ordered(4), saved(run)).samples_at(1)


@pytest.mark.parametrize("split", [False, True])
def test_pieces_name_the_documents_of_a_step(tmp_path, split):
    ds = atdata.write_dataset(({"ids": np.arange(n % 11 + 1) + 100 * n} for n in range(60)), tmp_path)[
        "train"
    ]
    packed = {"a": ds[:40].pack("ids", 16, split=split), "b": ds[40:].pack("ids", 16, split=split)}
    step = atdata.mix(packed, tag="source").shuffled(8, seed=0).samples_at(1)
    for number, row in enumerate(step):
        tokens = [ds.by_key(key).ids[start:stop] for key, start, stop in step.pieces(number)]
        assert np.concatenate(tokens).tolist() == row.ids[row.segment_ids > 0].tolist()
    with pytest.raises(UnsupportedError, match="not packed"):
        ds.pieces(0)
    with pytest.raises(RowError):
        step.pieces(8)
