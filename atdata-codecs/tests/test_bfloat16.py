from typing import Annotated

import msgpack
import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.typing import NDArray

import atdata

EVERY_VALUE = np.arange(1 << 16, dtype=np.uint16).view(bfloat16).reshape(256, 256)


@atdata.packable
class Embedding:
    vector: NDArray[bfloat16]


def bits(array):
    assert array.dtype == bfloat16
    return array.shape, array.tobytes()


@pytest.mark.parametrize("codec", ["msgpack", "cbor", "json"])
def test_every_value_and_layout_comes_back_with_or_without_the_type(codec, tmp_path):
    arrays = [EVERY_VALUE, EVERY_VALUE.T, EVERY_VALUE[::3, ::-2], EVERY_VALUE[:0], np.array(1.5, bfloat16)]
    atdata.write_dataset(map(Embedding, arrays), tmp_path, codec=codec)
    for sample_type in (Embedding, None):
        found = [sample.vector for sample in atdata.load_dataset(tmp_path, sample_type, split="train")]
        assert list(map(bits, found)) == list(map(bits, arrays))
        assert all(array.flags.writeable for array in found)


def test_batches_stack_and_pad(tmp_path):
    @atdata.packable
    class Pair:
        fixed: np.ndarray[tuple[int], np.dtype[bfloat16]]
        padded: Annotated[NDArray[bfloat16], atdata.Pad(-1)]

    samples = [Pair(np.full(2, n, bfloat16), np.ones(n, bfloat16)) for n in (1, 2)]
    [batch] = atdata.write_dataset(samples, tmp_path)["train"].ordered(2)
    assert bits(batch.fixed) == bits(np.array([[1, 1], [2, 2]], bfloat16))
    assert bits(batch.padded) == bits(np.array([[1, -1], [1, 1]], bfloat16))


def test_every_batch_of_a_long_pass_is_stacked(tmp_path):
    @atdata.packable
    class Mixed:
        plain: NDArray[np.int32]
        halved: NDArray[bfloat16]

    samples = (Mixed(np.zeros(300, np.int32), np.ones(2, bfloat16)) for _ in range(20_000))
    batches = atdata.write_dataset(samples, tmp_path)["train"].ordered(100)
    assert [(batch.plain.shape, batch.halved.shape) for batch in batches] == [((100, 300), (100, 2))] * 200


@pytest.mark.parametrize(
    "value", [np.ones(2, np.float16), np.ones(2, np.uint16), [1.0], np.ma.array(np.ones(2, bfloat16))]
)
def test_other_values_are_refused_not_cast(value):
    with pytest.raises(atdata.SchemaError, match=r"field 'vector'.*astype"):
        _ = Embedding(value).packed


def test_its_bits_are_never_read_as_another_dtype_nor_the_reverse():
    @atdata.packable
    class Plain:
        vector: NDArray

    with pytest.raises(atdata.SchemaError, match="field 'vector'"):
        Plain.from_bytes(Embedding(np.ones(2, bfloat16)).packed)
    with pytest.raises(atdata.SchemaError, match=r"field 'vector'.*not written as bfloat16"):
        Embedding.from_bytes(Plain(np.ones(2, np.float16)).packed)


@pytest.mark.parametrize("shape", [[3], [-1], [1 << 40, 1 << 20], ["2"], [2.0]])
def test_a_shape_that_does_not_fit_the_data_is_an_error(shape):
    packed = msgpack.packb({"vector": {"dtype": "bfloat16", "shape": shape, "data": bytes(4)}})
    with pytest.raises(atdata.SchemaError, match="field 'vector'"):
        Embedding.from_bytes(packed)
