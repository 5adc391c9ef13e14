import pickle
from collections import namedtuple
from typing import Annotated, Any, Literal

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from numpy.typing import NDArray

import atdata
from atdata.torch import DataLoader, TensorBatch, collate
from support.training_data import Item

Pair = namedtuple("Pair", "x y")
workers = pytest.mark.parametrize("workers", [0, 1])


@atdata.packable
class Mixed:
    image: NDArray
    label: int
    weight: float
    seen: bool
    side: Literal[0, 1]
    name: str
    age: int | None
    extra: Any
    words: list[int]
    ragged: Annotated[NDArray, atdata.Ragged]
    padded: Annotated[NDArray, atdata.Pad(-1)]


MIXED = [
    Mixed(np.full((2, 2), n, np.uint8), n, 0.1, n > 1, n % 2, f"n{n}", n, n, [n], np.arange(n), np.arange(n))
    for n in (1, 2)
]


def first(ds, size=2, **options):
    return next(iter(DataLoader(ds, size, **options)))


def column(*values):
    return collate([{"value": value} for value in values]).value


@pytest.fixture
def mixed(tmp_path):
    return atdata.write_dataset(MIXED, tmp_path / "mixed")["train"]


@workers
def test_arrays_and_numbers_are_tensors_and_the_rest_lists(mixed, workers):
    batch = first(mixed, num_workers=workers)
    assert isinstance(batch, TensorBatch) and isinstance(batch, atdata.SampleBatch) and len(batch) == 2
    dtypes = [batch[name].dtype for name in ("image", "label", "weight", "seen", "side")]
    assert dtypes == [torch.uint8, torch.int64, torch.float64, torch.bool, torch.int64]
    assert (batch.image.shape, batch.weight.tolist()) == ((2, 2, 2), [0.1, 0.1])
    assert (batch.name, batch.age, batch.extra, batch.words) == (["n1", "n2"], [1, 2], [1, 2], [[1], [2]])
    assert [(type(row), row.tolist()) for row in batch.ragged] == [
        (torch.Tensor, [0]),
        (torch.Tensor, [0, 1]),
    ]
    assert batch.padded.tolist() == [[0, -1], [0, 1]]
    with pytest.raises(AttributeError, match="Did you mean 'label'"):
        batch.lable  # noqa: B018


def test_a_batch_yields_typed_samples_moves_and_pickles(mixed):
    batch = pickle.loads(pickle.dumps(first(mixed).to("cpu")))
    sample = batch[0]
    assert (type(sample), type(sample.label), sample.weight, sample.padded.tolist()) == (Mixed, int, 0.1, [0])
    moved = batch.to("meta")
    assert moved.image.is_meta and moved.label.is_meta and moved.ragged[1].is_meta
    assert moved.name == ["n1", "n2"] and not batch.image.is_meta


def test_a_constructor_never_sees_tensors():
    @atdata.packable
    class Checked:
        values: NDArray

        def __post_init__(self):
            self.values = self.values.astype(np.float32) + 1

    batch = collate([Checked(np.zeros(2))])
    assert batch.values.tolist() == [batch[0].values.tolist()] == [[1, 1]]


@pytest.mark.parametrize("dtype", [">f4", ">i8", "<u2", "<u8", "q", "f2", "c8", "?"])
def test_an_array_keeps_its_values_and_width(dtype):
    array = np.arange(6).astype(dtype).reshape(2, 3).T
    tensor = column(array, array)
    assert tensor.numpy().dtype == array.dtype.newbyteorder("=") and (tensor.numpy() == array).all()


@pytest.mark.parametrize("dtype", ["U3", "S3", "M8[s]", "m8[s]", "i4,f4", np.longdouble, ml_dtypes.int4])
def test_a_dtype_that_torch_lacks_stays_an_array(dtype):
    array = np.zeros(3, dtype)
    assert type(column(array, array)) is np.ndarray and column(array, array).dtype == array.dtype


@workers
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_the_floats_of_ml_dtypes(ds, name, workers):
    narrow = ds.map(lambda item: {"values": (item.values + 0.5).astype(getattr(ml_dtypes, name))})
    values = first(narrow, num_workers=workers)["values"]
    assert values.dtype == getattr(torch, name) and values.float().tolist() == [[0.5] * 3, [1.5] * 3]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**63 - 1, -(2**63)], torch.int64),
        ([2**64 - 1, 0], torch.uint64),
        ([1, 0.1], torch.float64),
        ([np.float32(0.5), np.float32(2)], torch.float32),
        ([2**64 - 1, -1], None),
        ([2**53 + 1, 0.5], None),
        ([1, None], None),
    ],
)
def test_no_number_is_rounded(values, dtype):
    made = column(*values)
    assert getattr(made, "dtype", None) == dtype and (made.tolist() if dtype else made) == values


@workers
def test_a_map_may_return_tensors_and_tuples(ds, workers):
    @atdata.packable
    class Made:
        tensor: torch.Tensor
        array: NDArray
        number: float

    def made(function):
        return first(ds.map(function), num_workers=workers)

    batch = made(
        lambda item: Made(torch.tensor(item.values), torch.tensor(item.values), np.int8(item.number))
    )
    assert batch.tensor.tolist() == batch.array.tolist() == [[0] * 3, [1] * 3]
    assert (batch.number.dtype, batch.number.tolist()) == (torch.float64, [0, 1])
    assert made(lambda item: {"x": torch.tensor(item.values)}).x.shape == (2, 3)
    x, y, names, items = made(lambda item: (item.values, item.number, "a", item))
    assert (x.shape, y.tolist(), names, items.number.tolist()) == ((2, 3), [0, 1], ["a", "a"], [0, 1])
    assert made(lambda item: Pair(item.values, item.number)).y.tolist() == [0, 1]
    assert made(lambda item: item.values).shape == (2, 3)


@workers
@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_unequal_shapes_name_the_field_and_the_place(ds, zeros, workers):
    with pytest.raises(atdata.SchemaError, match=r"train-000000\.tar, sample '0+'.*field 'x'"):
        first(ds.map(lambda item: {"x": zeros(item.number + 1)}), num_workers=workers)


def test_tensors_of_two_dtypes_are_never_cast():
    with pytest.raises(atdata.SchemaError, match="int64"):
        column(torch.zeros(2), torch.zeros(2, dtype=torch.int64))


@workers
@pytest.mark.parametrize("filtered", [False, True])
def test_a_collate_fn_gets_the_samples(ds, workers, filtered):
    ragged = ds[:5].map(lambda item: Item(item.number, np.zeros(item.number)))
    ragged = ragged.filter(lambda item: item.number != 1) if filtered else ragged
    loader = DataLoader(
        ragged, 3, num_workers=workers, collate_fn=lambda items: [len(i.values) for i in items]
    )
    assert list(loader) == ([[0, 2, 3], [4]] if filtered else [[0, 1, 2], [3, 4]])


@workers
def test_without_a_batch_size_the_samples_come_as_they_are(ds, workers):
    assert list(DataLoader(ds, None, num_workers=workers)) == list(ds)
    numbers = DataLoader(ds, None, num_workers=workers, collate_fn=lambda item: item.number)
    assert list(numbers) == list(range(100))


@workers
def test_ordinary_members_without_a_type(tmp_path, workers):
    import webdataset

    with webdataset.TarWriter(str(tmp_path / "a.tar")) as sink:
        for n in range(2):
            sink.write({"__key__": f"k{n}", "input.png": np.full((4, 4, 3), n, np.uint8), "cls": n})
    batch = first(atdata.Dataset(tmp_path / "a.tar"), num_workers=workers)
    assert batch["input.png"].shape == (2, 4, 4, 3) and batch.input is batch["input.png"]
    assert (batch.cls.tolist(), batch["__key__"], batch[1].cls) == ([0, 1], ["k0", "k1"], 1)


@workers
@pytest.mark.parametrize("filtered", [False, True])
def test_pin_memory_reaches_every_tensor(mixed, monkeypatch, workers, filtered):
    """There is no device here, so torch is told of one, and a mark stands for pinning."""

    def pin(tensor, *_):
        pinned = tensor.clone()
        pinned.marked = True
        return pinned

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    ds = mixed.filter(bool) if filtered else mixed
    batch = first(ds, num_workers=workers, pin_memory=True)
    assert batch.image.marked and batch.label.marked and batch.ragged[0].marked
    assert not hasattr(first(ds, num_workers=workers).image, "marked")


@atdata.packable
class Pose:
    angle: float
    joints: Annotated[NDArray, atdata.Pad(0, multiple=4)]


@atdata.packable
class Step:
    pose: Pose
    seen: dict[str, Any]


@workers
def test_nested_dicts_and_samples_hold_tensors(tmp_path, workers):
    def step(n):
        seen = {"near": {"x": n, "at": [n, 0.5]}, "name": "a", "image": np.ones(2), "boxes": np.ones((n, 4))}
        return Step(Pose(n, np.ones(n + 1)), seen)

    batch = first(atdata.write_dataset(map(step, range(2)), tmp_path / "a")["train"], num_workers=workers)
    near, boxes = batch.seen["near"], batch.seen["boxes"]
    assert (near["x"].dtype, near["at"].tolist()) == (torch.int64, [[0, 0.5], [1, 0.5]])
    assert (batch.seen["name"], batch.seen["image"].shape) == (["a", "a"], (2, 2))
    assert [(type(own), len(own)) for own in boxes] == [(torch.Tensor, 0), (torch.Tensor, 1)]
    assert (batch.pose.angle.tolist(), batch.pose["joints"].shape) == ([0, 1], (2, 4))
    assert (type(batch[1].pose), batch[1].pose.joints.tolist(), batch[1].seen["near"]["x"]) == (
        Pose,
        [1, 1],
        1,
    )
    assert batch.seen[1]["near"]["at"].tolist() == [1, 0.5] and batch.seen[-1]["boxes"] is boxes[1]
    moved, arrays = batch.to("meta"), batch.to_numpy()
    assert moved.seen["near"]["x"].is_meta and moved.pose.joints.is_meta
    assert type(arrays["seen"]["near"]["at"]) is type(arrays["pose"]["joints"]) is np.ndarray


def test_parquet_s_lists_of_one_length_are_tensors(tmp_path):
    columns = {
        "action": [[0.5, 1.0]] * 2,
        "ids": [[1], [2, 3]],
        "words": [["a"], ["b"]],
        "at": [{"x": 1}] * 2,
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    batch = first(atdata.load_dataset(tmp_path / "a.parquet", split="train"))
    assert torch.equal(batch.action, torch.tensor(columns["action"]).double()) and batch[0].action == [0.5, 1]
    assert (batch.ids, batch.words, batch.at["x"].tolist()) == (columns["ids"], columns["words"], [1, 1])


@pytest.mark.parametrize(
    "values", [({"a": 1}, {"b": 1}), ({"a": 1}, None), ({}, {}), ([], []), ([1], [None])]
)
def test_what_has_no_one_shape_stays_a_list(values):
    assert column(*values) == list(values)


def test_the_loader_s_class_takes_the_sample_type(mixed):
    assert next(iter(DataLoader[Mixed](mixed, 2))).label.tolist() == [1, 2]
