"""A dataset's splits, by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from atdata._samples import showing
from atdata._samples.sample import DictSample
from atdata.errors import DatasetNotFoundError, _suggest

if TYPE_CHECKING:
    from atdata._dataset.dataset import Dataset

T = TypeVar("T")


class DatasetDict(dict[str, "Dataset[T]"], Generic[T]):
    """A `dict` of split to `Dataset`, made from `splits`. `streaming` is only recorded."""

    streaming: bool
    """What `load_dataset` was given. Every dataset is lazy, so it only records intent."""

    def __init__(
        self,
        splits: Mapping[str, Dataset[T]] | Iterable[tuple[str, Dataset[T]]] = (),
        *,
        streaming: bool = False,
    ) -> None:
        super().__init__(splits)
        self.streaming = streaming

    @property
    def num_shards(self) -> dict[str, int]:
        """The number of shards in each split."""
        return {split: len(dataset.shard_list) for split, dataset in self.items()}

    @property
    def sample_type(self) -> type[T]:
        """The class of the first split's samples."""
        first: Any = next((dataset.sample_type for dataset in self.values()), DictSample)
        return first

    def copy(self) -> DatasetDict[T]:
        return DatasetDict(self, streaming=self.streaming)

    def __missing__(self, split: Any) -> NoReturn:
        raise DatasetNotFoundError(split_not_found(split, self))

    def __repr__(self) -> str:
        return "DatasetDict({\n" + "".join(f"    {name!r}: {ds!r},\n" for name, ds in self.items()) + "})"

    _repr_html_ = showing.as_html


def split_not_found(split: Any, known: Iterable[str]) -> str:
    names = list(known)
    # "val" is too short to look like a typo of "validation".
    near = [name for name in names if str(split) and name.startswith(str(split))]
    hint = f" Did you mean {near[0]!r}?" if len(near) == 1 else _suggest(str(split), names)
    return f"Split {split!r} not found. The splits are: {', '.join(names)}.{hint}"
