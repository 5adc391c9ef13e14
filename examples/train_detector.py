"""Train a small detector on pictures with COCO's annotations. Its boxes follow the random crops and flips.

    python examples/train_detector.py scenes/

The first run draws discs, squares and crosses into `scenes/coco`, and converts that folder. It needs the
extras torch, images and convert.
"""

import argparse
import json
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import nn

import atdata
from atdata.media import Boxes, Picture
from atdata.torch import DataLoader

SHAPES, SIDE, CELL = ("disc", "square", "cross"), 64, 8


@atdata.packable
class Training:
    image: Annotated[NDArray, Picture(size=(SIDE, SIDE), crop="random", area=(0.5, 1.0), flip=True)]
    boxes: Annotated[NDArray, Boxes(of="image"), atdata.Pad(0)]
    labels: Annotated[NDArray, atdata.Pad(-1)]


@atdata.packable
class Testing:
    image: Annotated[NDArray, Picture(size=(SIDE, SIDE), crop="fit")]
    boxes: Annotated[NDArray, Boxes(of="image"), atdata.Ragged]
    labels: Annotated[NDArray, atdata.Ragged]


def draw(folder: Path, count: int, seed: int) -> None:
    """Write pictures of unequal sizes with one to three shapes each, and their annotations."""
    folder.mkdir(parents=True)
    random, images, annotations = np.random.default_rng(seed), [], []
    for number in range(count):
        width, height = random.integers(110, 130, 2).tolist()
        image = Image.new("RGB", (width, height), tuple(random.integers(0, 80, 3).tolist()))
        pen = ImageDraw.Draw(image)
        for quarter in random.choice(4, random.integers(1, 4), replace=False).tolist():
            x, y = np.array([quarter % 2 + 0.5, quarter // 2 + 0.5]) * (width, height) / 2 + random.uniform(
                -8, 8, 2
            )
            r, label = random.uniform(12, 19), int(random.integers(len(SHAPES)))
            box, colour = [x - r, y - r, x + r, y + r], tuple(random.integers(150, 256, 3).tolist())
            if SHAPES[label] == "cross":
                pen.line([x - r, y, x + r, y], colour, 8)
                pen.line([x, y - r, x, y + r], colour, 8)
            else:
                (pen.ellipse if SHAPES[label] == "disc" else pen.rectangle)(box, colour)
            annotations.append(
                {"image_id": number, "category_id": label + 1, "bbox": [*box[:2], 2 * r, 2 * r]}
            )
        image.save(folder / f"{number}.jpg", quality=85)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
    categories = [{"id": number, "name": name} for number, name in enumerate(SHAPES, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(document))


class Detector(nn.Module):
    """Each cell of a grid scores the classes, and gives the distances from its middle to a box's sides."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        layers = []
        for before, after, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 2), (32, 32, 1)):
            layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(32, classes + 4, 1))
        steps = torch.arange(CELL / 2, SIDE, CELL)
        self.middles = torch.cartesian_prod(steps, steps).flip(1)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        cells = self.layers(images.permute(0, 3, 1, 2).float() / 255).flatten(2).transpose(1, 2)
        reach = CELL * (1 + cells[..., :4])
        return cells[..., 4:], torch.cat([self.middles - reach[..., :2], self.middles + reach[..., 2:]], -1)

    def loss(self, images: torch.Tensor, boxes: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """A cell answers for the box that holds its middle. Padding and boxes outside the crop hold none."""
        scores, found = self(images)
        middles, corners = self.middles[None, :, None], boxes[:, None]
        inside = ((corners[..., :2] < middles) & (middles < corners[..., 2:])).all(-1)
        busy, which = inside.max(-1)
        rows = torch.arange(len(images))[:, None]
        wanted = nn.functional.one_hot(labels[rows, which].clamp(min=0), scores.shape[-1]) * busy[..., None]
        misplaced = nn.functional.l1_loss(found[busy], boxes[rows, which][busy]) / CELL
        return 5 * nn.functional.binary_cross_entropy_with_logits(scores, wanted.float()) + misplaced


def overlap(box: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """Return the intersection over the union."""
    shared = (box[2:].minimum(others[:, 2:]) - box[:2].maximum(others[:, :2])).clamp(min=0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)


def detections(scores: torch.Tensor, boxes: torch.Tensor) -> list[tuple[int, torch.Tensor]]:
    """Return the label and the box of each sure cell that no surer one overlaps."""
    best, labels = scores.max(1)
    found = []
    while best.max() > 0:
        cell = best.argmax()
        found.append((labels[cell].item(), boxes[cell]))
        best[cell], best[overlap(boxes[cell], boxes) > 0.2] = 0, 0
    return found


def main(folder: Path, epochs: int, workers: int) -> None:
    if not folder.exists():
        draw(folder / "coco" / "train", 800, seed=0)
        draw(folder / "coco" / "test", 100, seed=1)
        atdata.convert(folder / "coco", folder / "shards")
    train = atdata.load_dataset(folder / "shards", Training, split="train")
    test = atdata.load_dataset(folder / "shards", Testing, split="test")
    classes = train.schema["labels"].classes
    print("classes:", ", ".join(classes))
    loader = DataLoader(train, batch_size=16, shuffle=True, seed=0, num_workers=workers)

    torch.manual_seed(0)
    model = Detector(len(classes))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=epochs * len(loader))
    for epoch in range(epochs):
        loader.set_epoch(epoch)  # Another order, and other crops.
        for batch in loader:
            loss = model.loss(batch.image, batch.boxes, batch.labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

    model.eval()
    right = said = there = 0
    with torch.no_grad():
        for batch in DataLoader(test, batch_size=50):
            for scores, found, boxes, labels in zip(
                *model(batch.image), batch.boxes, batch.labels, strict=True
            ):
                guesses = detections(scores, found)
                right += sum(
                    ((overlap(box, boxes) > 0.5) & (labels == label)).any().item() for label, box in guesses
                )
                said, there = said + len(guesses), there + len(boxes)
    print(f"test precision: {right / max(said, 1):.1%}, recall: {right / there:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--workers", type=int, default=2)
    main(**vars(parser.parse_args()))
