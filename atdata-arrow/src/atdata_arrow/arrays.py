"""Python values as Arrow arrays, for other plugins. Importing this imports pyarrow."""

from atdata_arrow._export_arrays import ArrowColumn, is_arrow_number, with_nulls

__all__ = [
    "ArrowColumn", "is_arrow_number", "with_nulls",
]  # fmt: skip
