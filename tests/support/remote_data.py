"""Small datasets of incompressible samples, for the tests of remote storage."""

import io
import random
import tarfile

import atdata


@atdata.packable
class Blob:
    number: int
    data: bytes


def rows(count, *, start=0, size=20_000):
    return [Blob(number, random.Random(number).randbytes(size)) for number in range(start, start + count)]


def write_rows(path, count, *, start=0, size=20_000, **options):
    return atdata.write_dataset(rows(count, start=start, size=size), path, **options)


def bare_tar(samples, mode="w"):
    """Return a shard as another program would write it: with no offsets and no manifest."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=mode) as tar:
        for sample in samples:
            member = tarfile.TarInfo(f"{sample.number:06d}.msgpack")
            member.size = len(sample.packed)
            tar.addfile(member, io.BytesIO(sample.packed))
    return out.getvalue()


def put(path, content):
    """Replace a file in one step, as an object store does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(".new").write_bytes(content)
    path.with_name(".new").replace(path)


def load(url, **options):
    return atdata.load_dataset(url, Blob, split="train", **options)


def numbers(samples):
    return [sample.number for sample in samples]
