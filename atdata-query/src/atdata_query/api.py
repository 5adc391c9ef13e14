"""What the methods of `Dataset` forward to. Importing this imports DuckDB and pyarrow."""

from atdata_query._describing import describe
from atdata_query._matching import Diff, diff, matched, unique
from atdata_query._sql import sql, warm_up, where
from atdata_query._statistics import Description, Statistics

__all__ = [
    "Description",
    "Diff",
    "Statistics",
    "describe",
    "diff",
    "matched",
    "sql",
    "unique",
    "warm_up",
    "where",
]
