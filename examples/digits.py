"""Write scikit-learn's digits as shards, load them by folder, and train a classifier on shuffled batches.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI, CC BY 4.0).
"""

import tempfile
import time

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import atdata


@atdata.packable
class Digit:
    image: NDArray[np.float32]
    label: int


def write(folder: str) -> None:
    digits = load_digits()
    images = (digits.images / 16).astype(np.float32)
    samples = [Digit(image, label) for image, label in zip(images, digits.target, strict=True)]
    train = [sample for number, sample in enumerate(samples) if number % 5]
    atdata.write_dataset({"train": train, "test": samples[::5]}, folder, max_shard_samples=400)


def features(batch: atdata.SampleBatch[Digit]) -> NDArray[np.float32]:
    return np.pad(batch.image.reshape(len(batch), -1), ((0, 0), (0, 1)), constant_values=1)


def train(dataset: atdata.Dataset[Digit], epochs: int) -> NDArray[np.float64]:
    """Softmax regression, by stochastic gradient descent."""
    weights = np.zeros((65, 10))
    for epoch in range(epochs):
        for batch in dataset.shuffled(batch_size=64, seed=0, epoch=epoch):
            inputs = features(batch)
            odds = np.exp(inputs @ weights)
            errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[batch.label]
            weights -= 0.5 * inputs.T @ errors / len(batch)
    return weights


def main(epochs: int = 40) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        splits = atdata.load_dataset(folder, Digit)
        print(f"shards: {splits.num_shards}")
        start = time.perf_counter()
        weights = train(splits["train"], epochs)
        rate = epochs * len(splits["train"]) / (time.perf_counter() - start)
        batches = splits["test"].ordered(batch_size=256)
        right = sum(((features(batch) @ weights).argmax(axis=1) == batch.label).sum() for batch in batches)
        print(f"test accuracy: {right / len(splits['test']):.1%}")
        print(f"samples per second, training included: {rate:,.0f}")


if __name__ == "__main__":
    main()
