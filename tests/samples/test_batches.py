import pickle
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from support.typed_data import assert_identical, one_field


@atdata.packable
class Photo:
    image: NDArray
    label: str
    score: float
    mask: NDArray | None = None


PHOTOS = [Photo(np.full((4, 4, 3), n, np.float32), f"p{n}", n / 2, np.ones(1)) for n in range(10)]


@pytest.fixture
def photos(tmp_path):
    return atdata.write_dataset(PHOTOS, tmp_path, max_shard_samples=3)["train"]


def batch_of(tmp_path, annotation, arrays):
    samples = list(map(one_field(annotation), arrays))
    return next(atdata.write_dataset(samples, tmp_path)["train"].ordered(len(samples)))


def test_arrays_are_stacked_and_other_fields_are_lists(photos):
    batches = list(photos.ordered(4))
    assert [len(batch) for batch in batches] == [4, 4, 2]
    assert all(isinstance(batch, atdata.SampleBatch) for batch in batches)
    assert_identical(batches[1].image, np.stack([photo.image for photo in PHOTOS[4:8]]))
    assert_identical(batches[2].label, ["p8", "p9"])
    assert_identical(batches[2]["score"], [4.0, 4.5])
    assert_identical(batches[2].mask, [np.ones(1)] * 2)


def test_a_batch_yields_its_samples_and_pickles(photos):
    batch = next(photos.ordered(4))
    assert_identical(list(batch), PHOTOS[:4])
    assert_identical(list(pickle.loads(pickle.dumps(batch))), PHOTOS[:4])
    assert batch[-1] == PHOTOS[3]
    assert repr(batch) == "SampleBatch[Photo](4 samples: image, label, score, mask)"


def test_a_misspelt_column_gets_a_suggestion(photos):
    with pytest.raises(AttributeError, match="Did you mean 'label'"):
        _ = next(photos.ordered(4)).labels


@pytest.mark.parametrize("shapes", [[(2,), (3,)], [(2, 3), (3, 2)], [(2,), (2, 1)]])
def test_unequal_shapes_name_the_field_and_the_remedies(tmp_path, shapes):
    with pytest.raises(atdata.SchemaError, match=r"train-000000\.tar.*field 'value'.*Ragged.*Pad\(0\)"):
        batch_of(tmp_path, NDArray, map(np.zeros, shapes))


@pytest.mark.parametrize("annotation", [NDArray, Annotated[NDArray, atdata.Pad(0)]])
@pytest.mark.parametrize("dtypes", [("int64", "float32"), ("int32", "float32"), ("<f4", ">f4")])
def test_unequal_dtypes_are_never_cast(tmp_path, annotation, dtypes):
    with pytest.raises(atdata.SchemaError, match="field 'value' holds arrays of"):
        batch_of(tmp_path, annotation, [np.zeros(2, dtype) for dtype in dtypes])


@pytest.mark.parametrize("marker", [atdata.Ragged, atdata.Ragged()])
@pytest.mark.parametrize("arrays", [[np.ones(2), np.zeros((1, 3), int)], [np.ones(2), np.ones(2)]])
def test_ragged_gives_a_list(tmp_path, marker, arrays):
    assert_identical(batch_of(tmp_path, Annotated[NDArray, marker], arrays).value, arrays)


def test_pad_fills_the_end_of_each_axis_and_samples_come_back_unpadded(tmp_path):
    arrays = [np.array([[1, 2]], np.int8), np.array([[3], [4]], np.int8), np.zeros((0, 0), np.int8)]
    batch = batch_of(tmp_path, Annotated[NDArray, atdata.Pad(-1)], arrays)
    assert_identical(batch.value, np.int8([[[1, 2], [-1, -1]], [[3, -1], [4, -1]], [[-1, -1], [-1, -1]]]))
    assert_identical([sample.value for sample in batch], arrays)


@pytest.mark.parametrize("value", [-1, 256, 0.5, float("nan"), "x"])
def test_padding_that_the_dtype_cannot_hold_is_refused(tmp_path, value):
    with pytest.raises(atdata.SchemaError, match="can't hold"):
        batch_of(tmp_path, Annotated[NDArray, atdata.Pad(value)], [np.uint8([1]), np.uint8([1, 2])])


@pytest.mark.parametrize("annotation", [Annotated[list[int], atdata.Pad(0)], Annotated[NDArray, atdata.Pad]])
def test_a_misplaced_pad_is_explained(annotation):
    with pytest.raises(atdata.SchemaError, match=r"Holder\.value: Pad takes a value and applies to an array"):
        _ = one_field(annotation)([1]).packed


def test_samples_without_a_class_batch_too(tmp_path):
    samples = [{"x": np.full(2, n), "y": n} for n in range(2)] + [{"x": np.full(2, 2)}]
    batch = next(atdata.write_dataset(samples, tmp_path)["train"].ordered(3))
    batch = pickle.loads(pickle.dumps(batch))
    assert (batch.x.shape, batch.y) == ((3, 2), [0, 1, None])
    assert batch["__key__"] == ["000000", "000001", "000002"]
    assert list(batch) == samples


@pytest.mark.parametrize("size", [1, 3, 20])
def test_filter_and_map_give_the_same_samples_batched_or_not(photos, size):
    def brighter(photo):
        return Photo(photo.image + 1, photo.label, photo.score)

    view = photos.filter(lambda photo: photo.score != 1).map(brighter)
    expected = [brighter(photo) for photo in PHOTOS if photo.score != 1]
    assert_identical(list(view), expected)
    assert_identical([sample for batch in view.ordered(size) for sample in batch], expected)


def test_a_padding_that_is_no_single_value_is_refused():
    @atdata.packable
    class Padded:
        values: Annotated[NDArray, atdata.Pad([])]

    with pytest.raises(atdata.SchemaError, match="Pad with another value"):
        atdata.SampleBatch([Padded(np.ones(1)), Padded(np.ones(2))])
