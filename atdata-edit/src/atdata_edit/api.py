"""What `atdata.purge` and the methods of `Dataset` forward to."""

from atdata_edit._columns import remove_columns, rename_columns, with_column
from atdata_edit._purge import purge
from atdata_edit._rows import drop, update
from atdata_edit._splits import folds, partition, train_test_split

__all__ = [
    "drop", "folds", "partition", "purge", "remove_columns", "rename_columns", "train_test_split",
    "update", "with_column",
]  # fmt: skip
