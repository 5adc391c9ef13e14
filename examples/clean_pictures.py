"""From a messy folder of pictures, through statistics, corrections and a split, to a version that trains.

Needs scikit-learn, for the data, and the extras convert and query. It writes ./messy and ./messy-shards, and
adds a name to your index.
"""

import shutil
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier

import atdata
from atdata.local import LocalIndex
from atdata.media import Picture

NAMES = ["zero", "one", "two"]


@atdata.packable
class Digit:
    image: Annotated[NDArray, Picture(mode="L", size=(8, 8))]
    label: int


def make_messy_folder(folder: Path) -> None:
    """Some pictures are there twice, some are only a few pixels, and some lie in the wrong folder."""
    shutil.rmtree(folder, ignore_errors=True)
    digits = load_digits(n_class=len(NAMES))
    for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        place = folder / NAMES[(label + (number % 50 == 7)) % len(NAMES)]
        place.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(np.uint8(pixels * 15)).resize((2, 2) if number % 60 == 9 else (32, 32))
        for name in [f"{NAMES[label]}-{number}.png", f"{NAMES[label]}-{number} (copy).png"][
            : 1 + (number % 40 == 0)
        ]:
            picture.save(place / name)


def main() -> None:
    make_messy_folder(Path("messy"))
    raw = atdata.convert("messy", "messy-shards", overwrite=True)["train"]
    print(raw.describe())

    # A file's name tells its true class. With real data, a person or a model would.
    truth = "regexp_extract(path, '/(\\w+)-', 1)"
    wrong = raw.sql(f"SELECT __key__, {truth} AS name FROM ds WHERE name <> class_name").to_pylist()
    corrections = {row["__key__"]: {"label": row["name"], "class_name": row["name"]} for row in wrong}
    clean = raw.update(corrections).where("image.width >= 16").unique("image")
    print("\nAgainst the folder:", atdata.diff(raw, clean))

    index = LocalIndex()
    entry = index.save("clean-digits", clean.train_test_split(0.2, stratify="label"))
    print(index.lineage(entry.name).split("\n")[0])

    splits, model = atdata.load_dataset("@local/clean-digits", Digit), SGDClassifier(random_state=0)
    for epoch in range(5):
        for batch in splits["train"].shuffled(32, seed=0, epoch=epoch):
            model.partial_fit(
                batch.image.reshape(len(batch), -1) / 255, batch.label, classes=range(len(NAMES))
            )
    test = next(splits["test"].ordered(len(splits["test"])))
    print(f"Accuracy: {model.score(test.image.reshape(len(test), -1) / 255, test.label):.3f}")


if __name__ == "__main__":
    main()
