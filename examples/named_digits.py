"""Shuffle and filter the digits, give the result a name, and read it back in a new process.

Needs scikit-learn, for the data. It writes ./digits, and adds two names to your index.
"""

import hashlib
import subprocess
import sys
import tempfile

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import atdata
from atdata.local import LocalIndex

# It defines no class, and knows no path.
TOMORROW = """
import hashlib, atdata
ds = atdata.load_dataset("@local/odd-digits", split="train")
print(hashlib.sha256(b"".join(sample.packed for sample in ds)).hexdigest())
"""


@atdata.packable
class Digit:
    image: NDArray[np.uint8]
    label: int


def is_odd(digit: Digit) -> bool:
    return digit.label % 2 == 1


def main() -> None:
    source = load_digits()
    samples = map(Digit, source.images.astype(np.uint8), source.target.tolist())
    index = LocalIndex()
    index.save("digits", atdata.write_dataset(samples, "digits", overwrite=True))

    view = atdata.load_dataset("@local/digits", Digit, split="train").shuffle(seed=42).filter(is_odd)
    entry = index.save("odd-digits", view, description="The odd digits, shuffled")
    print(index.lineage("odd-digits"))

    with tempfile.TemporaryDirectory() as elsewhere:
        theirs = subprocess.check_output([sys.executable, "-c", TOMORROW], cwd=elsewhere, text=True).strip()
    if theirs != hashlib.sha256(b"".join(sample.packed for sample in view)).hexdigest():
        sys.exit("The new process read other samples.")
    print(f"A new process read the same {entry.num_samples['train']} samples in the same order.")


if __name__ == "__main__":
    main()
