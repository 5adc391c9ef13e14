"""Pinned memory and `device=`. With no accelerator at hand, a stand-in copies late, as a busy one does."""

import contextlib
import types
import weakref

import pytest
import torch

from atdata.errors import ArgumentError
from atdata.torch import DataLoader
from support.training_data import make, resumed, saved, steps

WIDTH = 20_000


class Stream:
    def __init__(self, *_):
        self.waiting = []

    def record_event(self):
        event, self.waiting = self.waiting, []
        return event

    def wait_event(self, event):
        for target, source in event:
            target.copy_(source)


@pytest.fixture
def lagging(monkeypatch):
    """A "cuda" whose copies happen only when a stream waits for them."""
    facts, empty, to = types.SimpleNamespace(stream=None, started=0, owned={}), torch.empty, torch.Tensor.to

    def pinned_empty(*shape, pin_memory=False, **options):
        tensor = empty(*shape, **options)
        if pin_memory:
            facts.owned[tensor.data_ptr()] = weakref.ref(tensor.untyped_storage())
        return tensor

    def late_to(tensor, device, **options):
        if device != torch.device("cuda"):
            return to(tensor, device, **options)
        if tensor.ndim == 2:  # Torch can only guard pinned memory through its own storage.
            assert options["non_blocking"] and facts.owned[tensor.data_ptr()]() is tensor.untyped_storage()
            facts.started += 1
        facts.stream.waiting.append((target := torch.full_like(tensor, -1), tensor))
        return target

    @contextlib.contextmanager
    def on(stream):
        facts.stream = stream
        yield
        facts.stream = None

    def pin(tensor):
        if tensor.data_ptr() in facts.owned:
            return tensor
        return pinned_empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)

    for name, value in {"Stream": Stream, "stream": on, "current_stream": Stream}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch, "empty", pinned_empty)
    monkeypatch.setattr(torch.Tensor, "to", late_to)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda _: True)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, _: setattr(tensor, "claimed", True))
    return facts


@pytest.mark.parametrize(("workers", "mapped"), [(0, False), (3, False), (0, True), (2, True)])
def test_each_batch_is_copied_a_step_ahead_and_arrives_whole(tmp_path, lagging, workers, mapped):
    ds = make(tmp_path, 80, 2, width=WIDTH)
    loader = DataLoader(
        ds.map(lambda item: item) if mapped else ds, 4, True, seed=0, num_workers=workers, device="cuda"
    )
    got = []
    for batch in loader:
        got.append(batch.number.tolist())
        assert (batch.values == batch.number[:, None]).all() and batch.values.claimed
        assert lagging.started == min(len(got) + 1, 20) and loader.steps_left == 20 - len(got)
    assert got == steps(ds.shuffled(4, seed=0))


@pytest.mark.parametrize("kind", ["ours", "tar.gz"])
def test_the_batch_that_is_on_its_way_is_not_counted(tmp_path, kind):
    ds = make(tmp_path, 60, 3, kind)
    loader, got = DataLoader(ds, 7, True, seed=0, window=8000, device="cpu"), []
    for count in (1, 3, 4, None):
        got += steps(loader, count)
        loader = resumed(DataLoader(ds, 7, True, seed=0, window=8000, device="cpu"), saved(loader))
    assert got == steps(ds.shuffled(7, seed=0, window=8000)) and loader.epoch == 1


def test_tensors_are_moved_inside_whatever_collate_fn_makes(ds):
    def collate(items):
        return {"pair": (torch.ones(len(items)), [torch.ones(1), "text"])}

    [first, [second, text]] = next(iter(DataLoader(ds, 4, collate_fn=collate, device="meta")))["pair"]
    assert first.is_meta and second.is_meta and text == "text"
    assert next(iter(DataLoader(ds, 4, device="meta"))).lengths("values").is_meta


def test_an_unknown_device_is_refused_at_once(ds):
    with pytest.raises(ArgumentError, match="cuda:0"):
        DataLoader(ds, device="graphics")
