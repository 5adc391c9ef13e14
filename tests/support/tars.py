"""Tar files as other programs make them, and all the ways to read one."""

import io
import tarfile

import msgpack

import atdata


@atdata.packable
class Row:
    number: int
    text: str


def rows(count, start=0):
    return [Row(number, f"text {number}") for number in range(start, start + count)]


def members_of(samples):
    return [(f"{row.number:06d}.msgpack", msgpack.packb(vars(row))) for row in samples]


def tar_bytes(members, form=tarfile.USTAR_FORMAT, mtime=0):
    """Each member is a name and its bytes, or a TarInfo that has none."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size, info.mtime = len(member[1]), mtime
                archive.addfile(info, io.BytesIO(member[1]))
    return out.getvalue()


def special(name, kind, link=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, link
    return info


def unbatch(batches):
    return [sample for batch in batches for sample in batch]


STREAMING = {
    "ordered": lambda ds: list(ds.ordered()),
    "batched": lambda ds: unbatch(ds.ordered(batch_size=3)),
    "windowed": lambda ds: list(ds.shuffled(seed=0, window="4KB")),
}
READERS = STREAMING | {
    "shuffled": lambda ds: unbatch(ds.shuffled(batch_size=4, seed=0, window=None)),
    "indexed": lambda ds: [ds[row] for row in range(len(ds))],
}
