"""The kinds of part and the views of the test of laws. Each view acts on a dataset and on a plain list."""

import io
import json
import random
import wave
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, count, groupby
from typing import Annotated

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

import atdata
from atdata import kit
from atdata.local import LocalIndex
from atdata.media import Boxes, Picture, Sound

ROWS = 9
GROUPS = [["n"], ["label"], ["image"], ["noise"], ["crop", "boxes"], ["wave", "start", "end"]]
"""The fields that are decoded together."""
FIELDS = [*chain(*GROUPS)]
RATE = 16


@atdata.packable
class Row:
    """Each of its markers gives another value if it runs twice."""

    n: int
    label: int
    image: NDArray
    noise: float
    crop: Annotated[NDArray, Picture(size=(4, 4), crop="center", zoom=2.0)]
    boxes: Annotated[NDArray, Boxes(of="crop")]
    wave: Annotated[NDArray, Sound(RATE, span=("start", "end"))]
    start: float
    end: float


@dataclass(frozen=True)
class Expected:
    key: str
    n: int
    label: str
    file: bytes
    origin: int
    """The number that its stored picture and sound were made from."""
    left: int = 3
    start: int = 1

    @property
    def stored(self):
        """The values that choose a part of those."""
        boxes = [[self.left, 3.0, 5.0, 7.0]]
        return {"boxes": boxes, "start": float(self.start), "end": self.start + 1.0}

    @property
    def decoded(self):
        """What the markers give."""
        return {
            "crop": _random(self.origin, 8, 8, 3)[2:6, 2:6],
            "boxes": [[self.left - 2, 1, 3, 4]],
            "wave": _random(self.origin, 4, RATE)[self.start] / 32768,
        }


@dataclass(frozen=True)
class Pile:
    """A dataset, and the rows that it should have."""

    ds: atdata.Dataset
    rows: list[Expected]
    noisy: bool = False
    """Whether a function gives each row a new `noise` as it is read."""
    plain: bool = False
    """Whether some rows were stored as decoded, without their markers."""

    @property
    def undecoded(self):
        """Whether its markers have yet to run."""
        return not (self.plain or kit.plan_of(self.ds).functions)


@cache
def _random(n, *shape):
    return np.random.default_rng(n).integers(0, 256, shape, np.uint8)


@cache
def _picture(n, kind):
    PIL.Image.fromarray(_random(n, 8, 8, 3)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def jpeg(n):
    return _picture(n, "JPEG")


def _sound(n):
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, RATE, 0, "NONE", ""))
        out.writeframes(_random(n, 4, RATE).astype("<i2").tobytes())
    return file.getvalue()


def _sides(groups, cut):
    return [[*chain(*groups[:cut])], [*chain(*groups[cut:])]]


class Backwards(kit.Composite):
    """A part as a plugin would write it."""

    def count(self):
        return self.children[0].rows.count()

    def read_children(self, rows, fields, strict):
        return kit.read(self.children[0], self.count() - 1 - rows, fields, strict)


class Sources:
    """One dataset of each kind of part. Each numbers its classes in a way of its own."""

    KINDS = ("parquet", "tar", "gzip", "join", "plugin", "arrays")

    def __init__(self, root):
        self._root, self._names = root, count()
        self.piles = {kind: self._pile(kind, number) for number, kind in enumerate(self.KINDS)}
        self.counting = atdata.write_dataset(({"n": n} for n in range(500)), self.folder())["train"]

    def folder(self):
        return self._root / f"d{next(self._names)}"

    def _pile(self, kind, number):
        classes = random.Random(number).sample(["ant", "bee", "cat", "dog"], 3)
        numbers = range(100 * number, 100 * number + ROWS)
        rows = [Expected(f"key{n}", n, classes[n % 3], jpeg(n), n) for n in numbers]
        path = self.folder().with_suffix(".parquet")
        self._table(path, rows, classes)
        table = atdata.load_dataset(path, split="train").as_type(Row)
        if kind == "parquet":
            return Pile(table, rows)
        compression = "gzip" if kind == "gzip" else None
        tar = atdata.write_dataset(table, self.folder(), max_shard_samples=4, compression=compression)[
            "train"
        ]
        if kind == "join":
            return Pile(atdata.join([tar.select_columns(FIELDS[:2]), table.select_columns(FIELDS[2:])]), rows)
        if kind == "arrays":
            arrays = atdata.from_arrays(n=np.array(numbers), noise=np.zeros(ROWS))
            return Pile(atdata.join([tar.remove_columns(["n", "noise"]), arrays]), rows)
        if kind == "plugin":
            part = Backwards([kit.plan_of(tar)], {})
            part.schema = tar.schema
            return Pile(kit.dataset(part), rows[::-1])
        return Pile(tar, rows)

    @staticmethod
    def _table(path, rows, classes):
        columns = {
            "__key__": [row.key for row in rows],
            "n": [row.n for row in rows],
            "label": [classes.index(row.label) for row in rows],
            "image": [{"bytes": row.file, "path": "a.jpg"} for row in rows],
            "noise": [0.0] * len(rows),
            "crop": [_picture(row.origin, "PNG") for row in rows],
            "wave": [_sound(row.origin) for row in rows],
        } | {name: [row.stored[name] for row in rows] for name in rows[0].stored}
        features = {"label": {"_type": "ClassLabel", "names": classes}, "image": {"_type": "Image"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=4)


VIEWS = {}


def view(function):
    """A view takes a pile, another to combine it with, a `random.Random` and the sources."""
    VIEWS[function.__name__] = function
    return function


def _picked(pile, pick, sources):
    """Apply a view that only chooses rows. Which it chooses shows on a dataset that counts."""
    places = pick(sources.counting[: len(pile.rows)]).column("n")
    return replace(pile, ds=pick(pile.ds), rows=[pile.rows[place] for place in places])


@view
def sliced(pile, other, chance, sources):
    part = slice(chance.choice([None, 1, -4]), None, chance.choice([1, 2, -1]))
    return replace(pile, ds=pile.ds[part], rows=pile.rows[part])


@view
def selected(pile, other, chance, sources):
    places = chance.choices(range(len(pile.rows)), k=7)
    return replace(pile, ds=pile.ds.select(places), rows=[pile.rows[place] for place in places])


@view
def shuffled(pile, other, chance, sources):
    seed = chance.randrange(9)
    return _picked(pile, lambda ds: ds[:].shuffle(seed), sources)


@view
def of_a_step(pile, other, chance, sources):
    return _picked(pile, lambda ds: ds[:].shuffled(9, seed=1, window=None).samples_at(0), sources)


@view
def sorted_(pile, other, chance, sources):
    return replace(pile, ds=pile.ds.sort("n"), rows=sorted(pile.rows, key=lambda row: row.n))


@view
def filtered(pile, other, chance, sources):
    ds = pile.ds.filter(lambda row: row["n"] % 4 != 1, eager=True)
    return replace(pile, ds=ds, rows=[row for row in pile.rows if row.n % 4 != 1])


@view
def reordered_columns(pile, other, chance, sources):
    return replace(pile, ds=pile.ds.select_columns(chance.sample(FIELDS, len(FIELDS))))


def _in_place(row):
    row["n"] += 1000
    return row


def _batch_in_place(batch):
    batch["n"] = [n + 1000 for n in batch["n"]]
    return batch


@view
def retyped(pile, other, chance, sources):
    return pile if pile.plain else replace(pile, ds=pile.ds.as_type(Row))


@view
def mapped(pile, other, chance, sources):
    def declared(row) -> pile.ds.sample_type:
        return _in_place(row)

    ways = [
        lambda ds: ds.map(declared),
        lambda ds: ds.map(_in_place),
        lambda ds: ds.map(lambda row: {**row, "n": row["n"] + 1000}),
        lambda ds: ds.map(_batch_in_place, batch_size=4),
        lambda ds: ds.map(lambda batch: {**batch, "n": np.add(batch["n"], 1000)}, batch_size=3),
    ]
    rows = [replace(row, n=row.n + 1000) for row in pile.rows]
    return replace(pile, ds=chance.choice(ways)(pile.ds), rows=rows)


@view
def noisy(pile, other, chance, sources):
    held = np.random.default_rng(0)
    ways = [
        lambda ds: ds.map(lambda row: {**row, "noise": random.random()}),
        lambda ds: ds.map(lambda row: {**row, "noise": np.random.rand()}),
        lambda ds: ds.map(lambda row: {**row, "noise": held.random()}),
        lambda ds: ds.map(lambda row, rng: {**row, "noise": rng.random()}, rng=True),
    ]
    return replace(pile, ds=chance.choice(ways)(pile.ds), noisy=True)


def _combined(pile, other, combine, sources):
    rows, counting = pile.rows + other.rows, sources.counting
    places = combine([counting[: len(pile.rows)], counting[len(pile.rows) : len(rows)]]).column("n")
    # A marker of one dataset also decodes the plain arrays that another has stored.
    plain = pile.plain or other.plain
    both = [own.ds.map(dict) if plain and not own.plain else own.ds for own in (pile, other)]
    return Pile(combine(both), [rows[place] for place in places], pile.noisy and other.noisy, plain)


@view
def concatenated(pile, other, chance, sources):
    return replace(_combined(pile, other, atdata.concatenate, sources), rows=pile.rows + other.rows)


@view
def interleaved(pile, other, chance, sources):
    return _combined(pile, other, atdata.interleave, sources)


@view
def mixed(pile, other, chance, sources):
    return _combined(pile, other, lambda both: atdata.mix(both, [2, 1], 14, seed=3), sources)


@view
def steered(pile, other, chance, sources):
    def combine(both):
        return atdata.mix(both, [1, 0], 16, changes={3: [1, 2]}).shuffle(2)[3:]

    return _combined(pile, other, combine, sources)


@view
def tagged(pile, other, chance, sources):
    both = _combined(pile, other, lambda both: atdata.mix(both, [1, 1], 12, seed=1, tag="tag"), sources)
    return replace(both, ds=both.ds.select_columns(FIELDS))


@view
def joined(pile, other, chance, sources):
    sides = _sides(chance.sample(GROUPS, len(GROUPS)), chance.randint(1, 5))
    return replace(pile, ds=atdata.join([pile.ds.select_columns(own) for own in sides]))


@view
def parted(pile, other, chance, sources):
    """Boxes on one side and their picture on the other, and so for a sound and its times."""
    ds = atdata.join([pile.ds.select_columns(["crop", "wave"]), pile.ds.remove_columns(["crop", "wave"])])
    return replace(pile, ds=ds.as_type(Row)) if pile.undecoded else pile


def _once(pile):
    """Return the rows whose key no other has."""
    keys = [row.key for row in pile.rows]
    found = pile.ds.column("__key__")
    return [place for place, key in enumerate(keys) if keys.count(key) == 1 and found[place] == key]


@view
def updated(pile, other, chance, sources):
    rows, changes = list(pile.rows), {}
    for place in _once(pile)[::2]:
        label = chance.choice(pile.ds.schema["label"].classes)
        rows[place] = replace(rows[place], n=rows[place].n + 5000, label=label)
        changes[rows[place].key] = {"n": rows[place].n, "label": label}
        if pile.undecoded:
            rows[place] = replace(rows[place], left=chance.randint(2, 5), start=chance.randrange(4))
            changes[rows[place].key] |= rows[place].stored
    return replace(pile, ds=pile.ds.update(changes), rows=rows)


@view
def dropped(pile, other, chance, sources):
    keys = [pile.rows[place].key for place in _once(pile)[1::3]]
    return replace(pile, ds=pile.ds.drop(keys), rows=[row for row in pile.rows if row.key not in keys])


@view
def with_column(pile, other, chance, sources):
    rows = [replace(row, n=row.n + 7 * place) for place, row in enumerate(pile.rows)]
    ds = pile.ds.with_column("extra", ["x"] * len(rows)).with_column("n", np.array([row.n for row in rows]))
    return replace(pile, ds=ds.remove_columns("extra"), rows=rows)


@view
def renamed(pile, other, chance, sources):
    swap = dict(zip(FIELDS, chance.sample(FIELDS, len(FIELDS)), strict=True))
    swapped = pile.ds.rename_columns(swap)
    swapped = swapped[:] if chance.random() < 0.5 else atdata.concatenate([swapped[:1], swapped[1:]])
    return replace(pile, ds=swapped.rename_columns({new: old for old, new in swap.items()}))


@view
def where(pile, other, chance, sources):
    ds = pile.ds.where("n % 3 <> $rest AND image.width = 8", rest=1)
    return replace(pile, ds=ds, rows=[row for row in pile.rows if row.n % 3 != 1])


@view
def unique(pile, other, chance, sources):
    name, attribute = chance.choice([("image", "file"), ("label", "label")])
    firsts = {getattr(row, attribute): place for place, row in reversed(list(enumerate(pile.rows)))}
    return replace(
        pile, ds=pile.ds.unique(name), rows=[pile.rows[place] for place in sorted(firsts.values())]
    )


@view
def joined_by_key(pile, other, chance, sources):
    if not (places := _once(pile)):
        return pile
    ds = pile.ds.select(places)
    parts = [ds.select_columns(FIELDS[:2]), ds.select_columns(FIELDS[2:]).shuffle(1)]
    return replace(pile, ds=atdata.join(parts, on="__key__"), rows=[pile.rows[place] for place in places])


@view
def partitioned(pile, other, chance, sources):
    label, ds = next(iter(pile.ds.partition("label").items()))
    return replace(
        pile, ds=ds, rows=[row for row in pile.rows if row.label == ds.schema["label"].classes[label]]
    )


def _neighbours(rows, offset):
    """Return for each row the place of the one at an offset, within its run of equal labels."""
    places = []
    for _, run in groupby(range(len(rows)), lambda place: rows[place].label):
        run = list(run)
        places += [min(max(place + offset, run[0]), run[-1]) for place in run]
    return places


@view
def beside_windows(pile, other, chance, sources):
    offset = chance.randint(-2, 2)
    ds = pile.ds.with_column("place", range(len(pile.rows))).windows({"place": [offset, 1]}, within="label")
    assert [window[0] for window in ds.column("place")] == _neighbours(pile.rows, offset)
    return replace(pile, ds=ds.select_columns(FIELDS))


def _last_of_window(row):
    return {name: row[name] for name in FIELDS} | {"n": int(row["n"][-1]), "label": int(row["label"][0])}


@view
def windowed(pile, other, chance, sources):
    offset, rows = chance.randint(-2, 2), pile.rows
    ds = pile.ds.windows({"n": [0, offset], "label": [-1]}, within="label").map(_last_of_window)
    pairs = zip(rows, _neighbours(rows, offset), strict=True)
    return replace(pile, ds=ds, rows=[replace(row, n=rows[place].n) for row, place in pairs])


def _text(row):
    return " ".join(f"w{row.n % 5}x{place}" for place in range(20))


def _with_text(pile):
    return pile.ds.with_column("text", list(map(_text, pile.rows)))


@view
def deduplicated(pile, other, chance, sources):
    firsts = {_text(row): place for place, row in reversed(list(enumerate(pile.rows)))}
    ds = atdata.text.deduplicate(_with_text(pile), num_workers=0).remove_columns("text")
    return replace(pile, ds=ds, rows=[pile.rows[place] for place in sorted(firsts.values())])


@view
def decontaminated(pile, other, chance, sources):
    asked = _text(chance.choice(pile.rows))
    ds = atdata.text.decontaminate(_with_text(pile), "text", [asked], num_workers=0).remove_columns("text")
    return replace(pile, ds=ds, rows=[row for row in pile.rows if _text(row) != asked])


@view
def chunked(pile, other, chance, sources):
    """A row's number comes back from the second of the two packed rows that its tokens were cut into."""
    tokens = atdata.from_arrays(ids=np.array([[0, 0, row.n, row.n] for row in pile.rows]) + 1)
    packed = tokens.pack("ids", 2, overflow="chunk")
    pieces = {packed.pieces(place)[0]: place for place in range(len(packed))}
    seconds = packed.select([pieces[key, 2, 4] for key in tokens.column("__key__")])
    numbers = seconds.map(lambda row: {"n": int(row.ids[1]) - 1})
    return replace(pile, ds=atdata.join([pile.ds.remove_columns("n"), numbers]))


def _stored(pile, ds):
    return Pile(ds, pile.rows, plain=pile.plain or not ds.schema["crop"].type.startswith("Picture"))


@view
def written(pile, other, chance, sources):
    return _stored(pile, atdata.write_dataset(pile.ds, sources.folder(), max_shard_samples=5)["train"])


@view
def exported(pile, other, chance, sources):
    pile.ds.to_parquet(path := sources.folder().with_suffix(".parquet"))
    return _stored(pile, atdata.load_dataset(path, split="train"))


@view
def named(pile, other, chance, sources):
    LocalIndex().save(name := sources.folder().name, pile.ds)
    return _stored(pile, atdata.load_dataset(f"@local/{name}", split="train"))


def pile_of(seed, sources, most=4):
    """Return a random pile of views, and the words that tell how it was made."""
    chance = random.Random(seed)
    kind = chance.choice(sources.KINDS)
    pile, told = sources.piles[kind], kind
    for name in chance.choices(sorted(VIEWS), k=chance.randint(0, most)):
        other, other_told = pile_of(chance.random(), sources, most=1) if most > 1 else (pile, told)
        made = VIEWS[name](pile, other, chance, sources)
        if 0 < len(made.rows) <= 40:
            pile, told = made, f"{name}({told}; {other_told})"
    return pile, told
