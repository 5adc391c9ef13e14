"""`Dataset.pack`."""

import hashlib
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata.errors import ArgumentError, UnsupportedError
from atdata.local import LocalIndex
from support.documents import documents, sizes_of, tokens
from support.http_server import FileServer
from support.tars import unbatch
from support.training_data import resumed, saved, warnings_allowed


def pieces_of(rows, length):
    """Check each row's form, and return its pieces."""
    pieces = []
    for row in rows:
        assert row.ids.shape == row.position_ids.shape == row.segment_ids.shape == (length,)
        counts = np.bincount(row.segment_ids)[1:].tolist()
        padding = [0] * (length - sum(counts))
        assert counts and all(counts)
        assert (
            row.segment_ids.tolist()
            == [n for n, count in enumerate(counts, 1) for _ in range(count)] + padding
        )
        assert row.position_ids.tolist() == [at for count in counts for at in range(count)] + padding
        *own, rest = np.split(row.ids, np.cumsum(counts))
        assert rest.tolist() == padding
        pieces += [piece.tolist() for piece in own]
    return pieces


@settings(max_examples=40)
@given(st.lists(st.integers(0, 40), max_size=30), st.integers(1, 32))
def test_no_token_is_lost_or_repeated(tmp_path_factory, sizes, length):
    ds = documents(tmp_path_factory.mktemp("documents"), sizes)
    stored = [tokens(number, size).tolist() for number, size in enumerate(sizes) if size]
    whole, split = ds.pack("ids", length, truncate=True), ds.pack("ids", length, split=True)
    assert sorted(pieces_of(unbatch(whole.ordered(3)), length)) == [ids[:length] for ids in stored]
    assert [token for piece in pieces_of(split, length) for token in piece] == [
        t for ids in stored for t in ids
    ]
    assert len(split) == -(-sum(sizes) // length)
    assert list(whole) == unbatch(whole.ordered(4)) == [whole[row] for row in range(len(whole))]


def test_lists_are_packed_with_their_own_padding(tmp_path):
    samples = [
        {"ids": ids, "labels": ids, "weights": [0.5] * len(ids)} for ids in ([], [1, 2, 3], [4], [5, 6])
    ]
    ds = atdata.write_dataset(samples, tmp_path)["train"]
    batch = next(ds.pack(["ids", "labels", "weights"], 4, pad={"labels": -100}).ordered(2))
    assert {name: column.tolist() for name, column in batch.items()} == {
        "ids": [[1, 2, 3, 4], [5, 6, 0, 0]],
        "labels": [[1, 2, 3, 4], [5, 6, -100, -100]],
        "weights": [[0.5] * 4, [0.5, 0.5, 0, 0]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 0, 0]],
        "segment_ids": [[1, 1, 1, 2], [1, 1, 0, 0]],
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("documents")


@pytest.fixture(scope="module")
def ds(folder):
    return documents(folder, sizes_of(3000, 120))


def test_rows_are_nearly_full_and_never_change(ds):
    # The smallest window, one that follows the sizes, and the largest.
    views = [
        ds.pack("ids", 64, truncate=True),
        ds.pack("ids", 200),
        atdata.concatenate([ds] * 7).pack("ids", 4096),
    ]
    found = [view.column("ids") for view in views]
    assert all((ids != 0).mean() > 0.98 for ids in found)
    assert [hashlib.sha256(ids.tobytes()).hexdigest()[:16] for ids in found] == [
        "487e054763d26327",
        "4d63cdea1e73e43b",
        "12a17f24c0a55110",
    ]


@pytest.mark.parametrize("split", [False, True])
def test_a_packed_view_resumes_on_other_ranks_remote_and_by_name(ds, folder, split):
    packed = ds[:500].pack("ids", 128, split=split)
    first = packed.shuffled(8, seed=0, window="100KB")
    seen = unbatch([next(first), next(first)])
    with FileServer(folder) as server:
        remote = atdata.load_dataset(f"{server.url}/", split="train")[:500].pack("ids", 128, split=split)
        LocalIndex().save("packed", remote)
        named = pickle.loads(pickle.dumps(atdata.load_dataset("@local/packed", split="train")))
        for rank in range(2):
            rest = named.shuffled(5, seed=0, window="100KB", rank=rank, world_size=2, num_workers=2 * rank)
            seen += unbatch(resumed(rest, saved(first)))
    assert sorted(pieces_of(seen, 128)) == sorted(pieces_of(packed, 128))


def test_packs_are_mixed_and_mixtures_packed(ds):
    parts = [ds[:100], ds[100:130]]
    mixed = atdata.mix([part.pack("ids", 128) for part in parts], [1, 1], 40, tag="source")
    assert [(row.ids[0] > 1_000_000, row.source) for row in unbatch(mixed.ordered(8))].count((True, 1)) == 20
    mixed = atdata.mix(parts, [1, 1], 200)
    expected = [ids.tolist() for ids in mixed.column("ids") if len(ids)]
    assert sorted(pieces_of(mixed.pack("ids", 128), 128)) == sorted(expected)


def test_planning_fetches_the_columns_and_not_the_documents(ds, folder, atdata_home):
    with FileServer(folder) as server:
        packed = atdata.load_dataset(f"{server.url}/", split="train").pack("ids", 200)
        assert len(packed) == len(ds.pack("ids", 200)) and server.sent() < 100_000


def test_what_can_t_be_packed_is_refused_before_the_first_batch(ds, tmp_path):
    odd = [{"a": [1], "b": [1]}, {"a": [1, 2], "b": [1]}, {"a": [1], "b": None}]
    odd = atdata.write_dataset(odd, tmp_path)["train"]
    assert len(odd[:1].pack(["a", "b"], 4)) == 1
    for action, error, problem in [
        (
            lambda: ds.pack("ids", 20),
            ArgumentError,
            r"train-000000.tar, sample '\d+' has \d+ tokens.*split=True",
        ),
        (lambda: odd[:2].pack(["a", "b"], 4), atdata.SchemaError, r"sample '000001'.*'a' has 2, 'b' has 1"),
        (lambda: odd[::2].pack("b", 4), atdata.SchemaError, r"sample '000002'.*None"),
        (lambda: ds.pack("number", 200), atdata.SchemaError, "only lists and 1-D arrays"),
        (lambda: ds.pack("id", 200), ArgumentError, "Did you mean 'ids'"),
        (lambda: ds.pack("ids", 200, pad=0.5), ArgumentError, "can't be padded with 0.5"),
        (lambda: ds.pack("ids", 200, pad={"labels": 1}), ArgumentError, "'labels', which is not packed"),
        (lambda: ds.map(lambda row: row).pack("ids", 200), UnsupportedError, "a map.*write_dataset"),
        (lambda: ds.filter(bool).pack("ids", 200), UnsupportedError, "lazy filter.*write_dataset"),
    ]:
        with pytest.raises(error, match=problem):
            action()


def test_a_damaged_document_spoils_its_row_alone(tmp_path):
    packed = documents(tmp_path, [2] * 6, max_shard_samples=None).pack("ids", 4)
    shard = tmp_path / "train-000000.tar"
    shard.write_bytes(shard.read_bytes().replace(tokens(2, 2).tobytes(), bytes(8)))
    packed = atdata.load_dataset(tmp_path, split="train").pack("ids", 4)
    with pytest.raises(atdata.ShardError, match="sample '000002'"):
        list(packed)
    with warnings_allowed():
        assert [row.ids[0] for row in unbatch(packed.ordered(2, on_error="warn"))] == [1, 40_001]


@settings(max_examples=40)
@given(st.lists(st.integers(0, 40), max_size=30), st.integers(1, 16))
def test_chunks_are_packed_whole_and_the_repr_tells_the_waste(tmp_path_factory, sizes, length):
    ds = documents(tmp_path_factory.mktemp("documents"), sizes)
    stored = [tokens(number, size).tolist() for number, size in enumerate(sizes)]
    chunked, cut = ds.pack("ids", length, overflow="chunk"), ds.pack("ids", length, overflow="truncate")
    expected = [ids[at : at + length] for ids in stored for at in range(0, len(ids), length)]
    assert sorted(pieces_of(unbatch(chunked.ordered(3)), length)) == sorted(expected)
    room = len(chunked) * length
    assert f"{(room - sum(sizes)) / max(room, 1):.1%} padding)" in repr(chunked)
    assert f" {sum(max(size - length, 0) for size in sizes)} token" in repr(cut)


def test_a_chunked_pack_saves_by_name_with_its_rows(tmp_path):
    packed = documents(tmp_path, [9, 3, 20, 0, 1, 8]).pack("ids", 8, overflow="chunk")
    LocalIndex().save("chunks", packed)
    again = atdata.load_dataset("@local/chunks", split="train")
    assert [[(int(key), *span) for key, *span in again.pieces(row)] for row in range(len(again))] == [
        [(0, 0, 8)], [(0, 8, 9), (1, 0, 3), (2, 16, 20)], [(2, 0, 8)], [(2, 8, 16)], [(4, 0, 1)], [(5, 0, 8)],
    ]  # fmt: skip
    with pytest.raises(ArgumentError, match="overflow must be"):
        packed.pack("ids", 8, overflow="split")


@pytest.mark.parametrize(
    ("stored", "wide"), [(np.uint8, np.int16), (np.int32, np.int32), (np.uint64, np.int64)]
)
def test_labels_are_padded_with_what_a_loss_ignores_and_states_from_before_that_resume(
    stored, wide, tmp_path
):
    rows = ({"labels": np.full(5, 200 + n, stored)} for n in range(20))
    ds = atdata.write_dataset(rows, tmp_path)["train"]
    for pad in (0, 7, {}):
        assert (labels := ds.pack("labels", 6, pad=pad)[1].labels).tolist() == [201] * 5 + [-100]
        assert labels.dtype == wide
    # Release 1.1 gave the default pack just these arguments.
    next(earlier := ds.pack("labels", 6, pad={"labels": 0}).shuffled(4, seed=0))
    now = ds.pack("labels", 6).shuffled(4, seed=0)
    now.load_state_dict(earlier.state_dict())
    assert [(b.labels[:, 0].tolist(), -100) for b in earlier] == [
        (b.labels[:, 0].tolist(), b.labels[0, 5]) for b in now
    ]


def test_only_memory_limits_the_number_of_documents(tmp_path):
    endless = atdata.mix([documents(tmp_path, [3, 4])], num_samples=1 << 45)
    with pytest.raises(ArgumentError, match=r"takes up to [0-9,]+, not 35,184,372,088,832"):
        endless.pack("ids", 8)
