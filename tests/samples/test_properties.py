import json
import tempfile
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata._samples.decoder import Decoder
from atdata._samples.spans import Spans
from support.sample_strategies import FIELD_TYPES, INTS, KEYS, SAMPLE_TYPES, UNTYPED
from support.typed_data import assert_identical, npy, one_field


def schema_in(folder):
    return json.loads(Path(folder, "atdata.json").read_text())["splits"]["train"]["schema"]


@settings(max_examples=80)
@given(SAMPLE_TYPES, st.data())
def test_any_sample_comes_back_the_same_by_its_type_and_by_the_stored_schema(typed, data):
    cls, values = typed
    samples = data.draw(st.lists(values, min_size=1, max_size=3))
    assert_identical([cls.from_bytes(sample.packed) for sample in samples], samples)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        dataset = atdata.write_dataset(samples, first)["train"]
        assert_identical(list(dataset), samples)
        assert_identical([sample for batch in dataset.ordered(1) for sample in batch], samples)
        atdata.write_dataset(atdata.load_dataset(first), second)
        assert schema_in(second) == schema_in(first)
        assert_identical(list(atdata.load_dataset(second, cls, split="train")), samples)


@settings(max_examples=400)
@given(FIELD_TYPES, FIELD_TYPES, st.data())
def test_a_value_of_any_type_is_refused_or_comes_back_equal(declared, actual, data):
    sample = one_field(declared[0])(data.draw(actual[1]))
    try:
        packed = sample.packed
    except atdata.SchemaError:
        return
    assert sample.from_bytes(packed) == sample


@settings(max_examples=50)
@given(st.dictionaries(st.text().filter(lambda name: name != "__key__"), UNTYPED, max_size=3))
def test_any_dict_comes_back_the_same(sample):
    with tempfile.TemporaryDirectory() as folder:
        [got] = atdata.write_dataset([sample], folder)["train"]
    assert_identical(dict(got), sample)


ODD = [
    2**53 + 1,
    2**64 - 1,
    1.0,
    "2020-01-01",
    "h",
    npy(np.ones(2, np.float32)),
    npy(np.ones(2, np.int32)),
    npy(np.ones(2, np.float32))[:-1],
    msgpack.ExtType(1, b"x"),
    msgpack.Timestamp(1, 999_999_000),
]
PLAIN = st.recursive(
    KEYS | st.floats() | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.just("f0"), inner, max_size=2),
    max_leaves=4,
)


def assert_paths_agree(cls, payloads):
    """The fast path gives what msgpack gives, and declines wherever that refuses."""
    decoder = Decoder.of(cls)
    records = Spans.of(payloads)
    samples, batch = decoder.samples(records, []), decoder.batch(records, [])
    try:
        expected = [cls.from_bytes(payload) for payload in payloads]
    except atdata.SchemaError:
        assert (samples, batch) == (None, None)
        return None
    assert_identical(samples, expected)
    if batch is not None:
        assert_identical(list(batch), expected)
    return batch


@settings(max_examples=400)
@given(FIELD_TYPES, st.data())
def test_the_fast_path_equals_msgpack_in_values_and_refusals(typed, data):
    cls = one_field(typed[0])
    valid = typed[1].map(lambda value: cls(value).packed)
    arbitrary = st.fixed_dictionaries({"value": PLAIN}, optional={"other": INTS}).map(msgpack.packb)
    assert_paths_agree(cls, data.draw(st.lists(valid | arbitrary, min_size=1, max_size=2)))


@pytest.mark.parametrize(
    "annotation",
    [int, float, bool, str, bytes, float | None, list[float], dict[str, float], dict[int, bytes]],
)
def test_the_types_that_msgspec_checks_alone_equal_msgpack_on_every_edge(annotation):
    cls, edges = one_field(annotation), [*ODD, None, True, 0, -1, 0.5, "1", b"1", [], {}]
    values = [*edges, *([edge] for edge in edges)]
    values += [{key: edge} for key in ("1", 1, True, b"1", 1.0) for edge in edges]
    batches = [assert_paths_agree(cls, [msgpack.packb({"value": value})]) for value in values]
    assert any(batches) and not all(batches)


@pytest.mark.parametrize("payload", [b"", b"\x90", b"\x91\x01", b"\x81\xa5value", b"\x81\xa5value\x01\x01"])
def test_both_paths_refuse_what_is_no_map(payload):
    assert assert_paths_agree(one_field(int), [payload]) is None
