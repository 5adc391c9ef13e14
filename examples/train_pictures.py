"""Train a small network on JPEG shards, with random crops and flips.

    python examples/train_pictures.py shapes/

The first run draws discs, squares and crosses, and writes them to that folder as ordinary `KEY.jpg` and
`KEY.cls` members. It needs the extras torch and images.
"""

import argparse
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import nn

import atdata
from atdata.media import Picture
from atdata.torch import DataLoader

SHAPES, SIZE = ("disc", "square", "cross"), (32, 32)


@atdata.packable
class Stored:
    image: Annotated[bytes, atdata.Member("jpg")]
    label: Annotated[int, atdata.Member("cls")]


@atdata.packable
class Training:
    image: Annotated[NDArray, Picture(size=SIZE, crop="random", flip=True), atdata.Member("jpg")]
    label: Annotated[int, atdata.Member("cls")]


@atdata.packable
class Testing:
    image: Annotated[NDArray, Picture(size=SIZE, crop="center"), atdata.Member("jpg")]
    label: Annotated[int, atdata.Member("cls")]


def drawn(count: int, seed: int) -> Iterator[Stored]:
    """Yield pictures of unequal sizes, each with several bright shapes of one kind on a dark ground."""
    random = np.random.default_rng(seed)
    for number in range(count):
        label, (width, height) = number % len(SHAPES), random.integers(96, 128, 2).tolist()
        image = Image.new("RGB", (width, height), tuple(random.integers(0, 80, 3).tolist()))
        pen, colour = ImageDraw.Draw(image), tuple(random.integers(150, 256, 3).tolist())
        for column, row in np.ndindex(2, 2):
            x, y = np.array([width * (column + 0.5), height * (row + 0.5)]) / 2 + random.uniform(-4, 4, 2)
            r = random.uniform(14, 19)
            if SHAPES[label] == "cross":
                pen.line([x - r, y, x + r, y], colour, 8)
                pen.line([x, y - r, x, y + r], colour, 8)
            else:
                (pen.ellipse if SHAPES[label] == "disc" else pen.rectangle)(
                    [x - r, y - r, x + r, y + r], colour
                )
        image.save(file := io.BytesIO(), "JPEG", quality=85)
        yield Stored(file.getvalue(), label)


def network() -> nn.Module:
    def block(before: int, after: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())

    head = nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, len(SHAPES))
    return nn.Sequential(block(3, 16), block(16, 32), block(32, 32), *head)


def as_input(images: torch.Tensor) -> torch.Tensor:
    """Pictures arrive as bytes with their channels last, which is a quarter as much to copy to a device."""
    return images.permute(0, 3, 1, 2).float() / 255


def main(folder: Path, epochs: int, workers: int) -> None:
    if not folder.exists():
        splits = {"train": drawn(900, seed=0), "test": drawn(150, seed=1)}
        atdata.write_dataset(splits, folder, codec="members", max_shard_samples=300)
    train = atdata.load_dataset(folder, Training, split="train")
    test = atdata.load_dataset(folder, Testing, split="test")
    loader = DataLoader(train, batch_size=32, shuffle=True, seed=0, num_workers=workers)

    torch.manual_seed(0)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for epoch in range(epochs):
        loader.set_epoch(epoch)  # Another order, and other crops.
        for batch in loader:
            loss = nn.functional.cross_entropy(model(as_input(batch.image)), batch.label)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

    model.eval()
    with torch.no_grad():
        batches = DataLoader(test, batch_size=50)
        right = sum((model(as_input(b.image)).argmax(1) == b.label).sum().item() for b in batches)
    print(f"test accuracy: {right / len(test):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    main(**vars(parser.parse_args()))
