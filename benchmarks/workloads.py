"""The three workloads, as atdata shards, as `webdataset` shards and as HF datasets' Arrow files."""

from __future__ import annotations

import io
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

import atdata
from benchmarks import harness

SHARDS = 4


@atdata.packable
class Text:
    text: str
    label: int


@atdata.packable
class Tokens:
    tokens: NDArray[np.int32]
    label: int


@atdata.packable
class Image:
    image: NDArray[np.float32]
    label: str


def _texts(count: int) -> Iterator[Text]:
    """Made-up words with the frequencies of real ones (Zipf's law), so that they compress alike."""
    random = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlcumwfgypbvkjxqz"))
    weights = 1 / np.arange(3, 29)
    words = np.array(
        [
            "".join(random.choice(letters, n, p=weights / weights.sum()))
            for n in random.integers(2, 10, 20_000)
        ]
    )
    zipf = np.cumsum(1 / np.arange(1, len(words) + 1))
    for number in range(count):
        chosen = words[np.searchsorted(zipf, random.random(70) * zipf[-1])]
        yield Text(" ".join(chosen.tolist())[: 180 + number * 7 % 41], number % 10)


def _tokens(count: int) -> Iterator[Tokens]:
    random = np.random.default_rng(0)
    return (Tokens(random.integers(0, 50_000, 1024, np.int32), number % 10) for number in range(count))


def _images(count: int) -> Iterator[Image]:
    random = np.random.default_rng(0)
    return (Image(random.random((64, 64, 3), np.float32), f"class_{number % 10}") for number in range(count))


@dataclass(frozen=True)
class Workload:
    name: str
    sample_type: type
    field: str
    """The one beside `label`."""
    full_count: int
    batch_size: int
    generate: Callable[[int], Iterator[Any]]

    @property
    def count(self) -> int:
        return harness.scaled(self.full_count)

    def samples(self) -> Iterator[Any]:
        return self.generate(self.count)

    def write_ours(self, samples: Iterable[Any], folder: Path, **options: Any) -> None:
        per_shard = -(-self.count // SHARDS)
        atdata.write_dataset(samples, folder, max_shard_samples=per_shard, overwrite=True, **options)

    def write_foreign(self, samples: Iterable[Any], folder: Path) -> None:
        """With `TarWriter`, and the same payloads as ours."""
        import webdataset

        folder.mkdir(exist_ok=True)
        pattern = str(folder / "train-%06d.tar")
        with webdataset.ShardWriter(pattern, maxcount=-(-self.count // SHARDS), verbose=0) as sink:
            for number, sample in enumerate(samples):
                value = getattr(sample, self.field)
                if isinstance(value, np.ndarray):
                    np.save(buffer := io.BytesIO(), value)
                    value = buffer.getvalue()
                payload = msgpack.packb({self.field: value, "label": sample.label})
                sink.write({"__key__": f"{number:06d}", "msgpack": payload})

    def ours(self, root: Path) -> Path:
        """Return the folder of this workload as atdata writes it. It is made once."""
        return _made(root / self.name, lambda folder: self.write_ours(self.samples(), folder))

    def foreign(self, root: Path) -> Path:
        return _made(root / f"{self.name}-foreign", lambda folder: self.write_foreign(self.samples(), folder))

    def arrow(self, root: Path) -> Path:
        """Return a folder for `datasets.load_from_disk`: one Arrow file, which it reads quickest."""
        return _made(root / f"{self.name}-one-arrow", self._write_arrow)

    def _write_arrow(self, folder: Path) -> None:
        import datasets

        value, label = datasets.Value("string"), datasets.Value("int64")
        if self.name == "tokens":
            value = datasets.List(datasets.Value("int32"), length=1024)
        elif self.name == "image":
            value, label = datasets.Array3D((64, 64, 3), "float32"), datasets.Value("string")
        samples = list(self.samples())
        columns = {self.field: [getattr(s, self.field) for s in samples], "label": [s.label for s in samples]}
        features = datasets.Features({self.field: value, "label": label})
        datasets.Dataset.from_dict(columns, features=features).save_to_disk(folder, num_shards=1)

    def decode_for_webdataset(self, sample: dict[str, Any]) -> tuple[Any, Any]:
        fields = msgpack.unpackb(sample["msgpack"])
        value = fields[self.field]
        return np.load(io.BytesIO(value)) if isinstance(value, bytes) else value, fields["label"]

    def webdataset(self, urls: list[str]) -> Any:
        """Return batches of `(field, label)`, from a pipeline of the fewest stages."""
        import webdataset

        source = webdataset.WebDataset(urls, shardshuffle=False, empty_check=False)
        return source.map(self.decode_for_webdataset).batched(self.batch_size)

    def consume(self, batches: Iterable[Any], expected: int | None = None) -> None:
        """Touch both fields of every batch: ours, a dict or a pair. Fail unless all samples came."""
        count = 0
        for batch in batches:
            values, labels = batch if isinstance(batch, tuple | list) else (batch[self.field], batch["label"])
            if len(values) != len(labels) or values[-1] is None:
                raise AssertionError("a batch is incomplete")
            count += len(labels)
        if count != (expected or self.count):
            raise AssertionError(f"{count} samples came, not {expected or self.count}")


def shards_in(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.glob("*.tar*") if path.suffix != ".offsets")


def _made(folder: Path, make: Callable[[Path], None]) -> Path:
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        make(partial)
        partial.rename(folder)
    return folder


TEXT = Workload("text", Text, "text", 250_000, 256, _texts)
TOKENS = Workload("tokens", Tokens, "tokens", 50_000, 256, _tokens)
IMAGE = Workload("image", Image, "image", 5_000, 32, _images)
WORKLOADS = (TEXT, TOKENS, IMAGE)
