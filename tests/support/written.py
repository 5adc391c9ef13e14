"""What the tests of parallel and resumed writes share."""

from pathlib import Path

import atdata
from support.typed_data import rows


def source(folder, count, **options):
    return atdata.write_dataset(rows(count), Path(folder, "source"), max_shard_samples=70, **options)["train"]


def files_in(folder):
    return {path.name: path.read_bytes() if path.is_file() else None for path in Path(folder).iterdir()}


def numbered(count):
    return [f"{number:06d}" for number in range(count)]
