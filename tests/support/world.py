"""What the state machine works on: small datasets of every kind and place, and views with their lists."""

import functools
import gzip
import itertools
import os
import shutil
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import atdata
from atdata.errors import AtdataWarning, RowError, UnsupportedError
from support.view_data import Row, numbers, written

PLACES = ("local", "remote", "cached")
PER_SHARD = 5
SPAN = 1000
"""A sample's number tells its base and its row there. A `map` adds multiples of `MAPPED` to it."""
MAPPED = 10_000_000


@dataclass(eq=False)
class Base:
    """A folder, and the one dataset object that was loaded from it."""

    folder: Path
    kind: str
    first: int
    count: int
    ds: atdata.Dataset
    hurt: set[int] = field(default_factory=set)
    """The numbers of the shards that were damaged or replaced."""
    copied: bool = False
    """Whether a pickle of it exists, which reads its shards for itself."""

    def shard(self, number):
        return sorted(self.folder.glob("*.tar*"))[number]

    def may_lose(self, n):
        row = n % MAPPED - self.first
        return 0 <= row < self.count and row // PER_SHARD in self.hurt


@dataclass(frozen=True)
class View:
    ds: atdata.Dataset
    model: list[int]
    bases: frozenset[Base]
    lazy: bool = False
    """Whether a lazy filter is in it. Then it may have no length, and skipping damage may move its rows."""

    def becomes(self, ds, model, *others, lazy=False):
        bases = self.bases.union(*(other.bases for other in others))
        return replace(
            self, ds=ds, model=model, bases=bases, lazy=lazy or any(v.lazy for v in (self, *others))
        )

    @property
    def hurt(self):
        return any(base.hurt for base in self.bases)

    @property
    def changed(self):
        """Whether a function makes or drops its samples, so that their sizes can't be planned with."""
        return self.lazy or "map(" in repr(self.ds) or "…" in repr(self.ds)

    @property
    def forward_only(self):
        return any(base.kind == "foreign.gz" for base in self.bases)


class World:
    def __init__(self, root, url):
        self.root, self._url, self._names = root, url, itertools.count()
        self._counting = written(root / "counting", range(500), per_shard=500)

    def name(self):
        return f"n{next(self._names)}"

    @functools.cache  # noqa: B019
    def _template(self, kind, first, count):
        folder = self.root / self.name()
        written(folder, range(first, first + count), kind, PER_SHARD)
        return folder

    @functools.cache  # noqa: B019
    def order(self, count, seed):
        return numbers(self._counting[:count].shuffled(seed=seed, window=None))

    def mixture(self, counts, weights, length):
        """Return the part and the row at each position of a mixture of datasets with these counts."""
        parts = [self._counting[: counts[0]], self._counting[250 : 250 + counts[1]]]
        return [divmod(n, 250) for n in numbers(atdata.mix(parts, weights, num_samples=length))]

    def base(self, folder, number, kind, place, count):
        shutil.copytree(self._template(kind, number * SPAN, count), folder)
        path = folder if place == "local" else f"{self._url}/{folder.relative_to(self.root)}/"
        if place != "local" and kind.startswith("foreign"):
            path += f"train-{{0..{(count - 1) // PER_SHARD}}}.tar{kind.removeprefix('foreign')}"
        ds = atdata.load_dataset(path, Row, split="train", cache=place == "cached")
        return Base(folder, kind, number * SPAN, count, ds)

    def replace(self, base, number, count):
        """Put a sound shard of other samples in a shard's place, with its offsets if it has any."""
        other = self._template(base.kind, -SPAN, count)
        for pattern in ("*.tar*", "*.offsets", "*.columns"):
            for new, old in zip(
                other.glob(pattern), sorted(base.folder.glob(pattern))[number:], strict=False
            ):
                rewrite(old, new.read_bytes())
        base.hurt.add(number)


def rewrite(path, content):
    """The clock may be too coarse to show the change."""
    later = path.stat().st_mtime_ns + 10**9
    path.write_bytes(content)
    os.utime(path, ns=(later, later))


def damaged(content, kind, how, at):
    """Return a shard's bytes with damage that its kind can show. `at` is a fraction."""
    if how == "page":
        return b"<html>Please log in</html>" * 50
    foreign_gz = kind == "foreign.gz"
    plain = gzip.decompress(content) if foreign_gz else content
    # A plain tar has two blocks for each sample. Only checksums show a change in the second.
    used = len(plain) if kind == "ours.gz" else len(plain.rstrip(b"\0"))
    place = int(at * used)
    if how == "cut":
        plain = plain[:place]
    else:
        place = place if kind.startswith("ours") else place // 1024 * 1024 + place % 100
        plain = plain[:place] + bytes([plain[place] ^ 4]) + plain[place + 1 :]
    return gzip.compress(plain) if foreign_gz else plain


@dataclass
class Attempt:
    refused: bool = False
    warnings: list = field(default_factory=list)


@contextmanager
def attempt(*views):
    """Let the block end in a clear error, but only if one of the views gives cause for it."""
    result = Attempt()
    with warnings.catch_warnings(record=True) as result.warnings:
        warnings.simplefilter("always", AtdataWarning)
        try:
            yield result
        except UnsupportedError as error:
            causes = {
                "lazy filter": any(v.lazy for v in views),
                "weights of the interleave": any(
                    "interleave" in repr(v.ds) or "@" in repr(v.ds) for v in views
                ),
                "front to back": any(v.forward_only for v in views),
            }
            if not any(present and words in str(error) for words, present in causes.items()):
                raise
            result.refused = True
        except RowError as error:
            if "damaged" not in str(error) or not any(view.hurt and view.lazy for view in views):
                raise
            result.refused = True
        except atdata.ShardError:
            if not any(view.hurt for view in views):
                raise
            result.refused = True


def check(view, seen, result, *, in_order, skipping):
    """Hold what was read to the model. A sample may be missing only from a hurt shard, and never silently."""
    assert all(n % MAPPED < MAPPED - SPAN for n in seen), "a sample of a replacement was read"
    if skipping and view.hurt and view.lazy:
        return
    assert not Counter(seen) - Counter(view.model)
    missing = Counter(view.model) - Counter(seen)
    if missing and not result.refused:
        assert skipping and any("Skipped" in str(warning.message) for warning in result.warnings)
        assert all(any(base.may_lose(n) for base in view.bases) for n in missing)
    if in_order and skipping:
        rest = iter(view.model)
        assert all(n in rest for n in seen)
    elif in_order:
        assert seen == view.model[: len(seen)]
