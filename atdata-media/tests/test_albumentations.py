"""Another library's transforms under `map`."""

from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.media import Boxes, Picture
from support.media_files import outline

pytestmark = pytest.mark.slow


@atdata.packable
class Scene:
    image: Annotated[NDArray, Picture()]
    boxes: Annotated[NDArray, Boxes(of="image"), atdata.Ragged]


@pytest.fixture(params=["a generator that it holds", "rng=True"])
def augmented(request, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # It would ask the network for its newest release.
    import albumentations as a

    steps = [
        a.RandomCrop(48, 48),
        a.HorizontalFlip(),
        a.OneOf([a.GaussNoise((0.01, 0.02)), a.RandomGamma()], p=1),
    ]
    transform = a.Compose(steps, bbox_params=a.BboxParams("pascal_voc", label_fields=[]))

    def augment(row: Scene) -> Scene:
        done = transform(image=row.image, bboxes=row.boxes)
        return Scene(done["image"], done["bboxes"])

    def seeded(row: Scene, rng) -> Scene:
        transform.set_random_seed(int(rng.integers(1 << 32)))
        return augment(row)

    pixels = np.full((64, 64, 3), 40, np.uint8)
    pixels[20:40, 24:36] = 220
    ds = atdata.write_dataset([Scene(pixels, np.array([[24, 20, 36, 40]]))] * 24, tmp_path)["train"]
    return ds.map(seeded, rng=True) if request.param == "rng=True" else ds.map(augment)


def drawn(batches):
    rows = [row for batch in batches for row in batch]
    assert all(np.allclose(row.boxes, [outline(row.image)], atol=1e-3) for row in rows)
    return [row.image.tobytes() for row in rows]


def test_each_epoch_has_new_draws_and_resuming_has_the_same(augmented):
    first, second = (drawn(augmented.shuffled(4, seed=0, epoch=epoch)) for epoch in (0, 1))
    assert len({*first, *second}) == 48
    assert first == drawn(augmented.shuffled(3, seed=0, num_workers=2))
    run, resumed = augmented.shuffled(4, seed=0, epoch=1), augmented.shuffled(4, seed=0)
    next(run)
    resumed.load_state_dict(run.state_dict())
    assert drawn(resumed) == second[4:]


def test_the_torch_loader_draws_the_same(augmented):
    from atdata.torch import DataLoader

    def epoch():
        return [image.numpy().tobytes() for batch in loader for image in batch.image]

    loader = DataLoader(augmented, 4, shuffle=True, seed=0, num_workers=2)
    assert [epoch(), epoch()] == [drawn(augmented.shuffled(4, seed=0, epoch=epoch)) for epoch in (0, 1)]
