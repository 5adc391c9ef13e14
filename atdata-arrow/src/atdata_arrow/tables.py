"""Arrow's values as atdata means them, for other plugins. pyarrow is imported on first use."""

from atdata_arrow import _fitting as fitting
from atdata_arrow._export_columns import Columns, gathered
from atdata_arrow._features import classes_of, features_of, restored, stated_schema
from atdata_arrow._fitting import StoredPicture, kind_of_listed_pictures
from atdata_arrow._pylists import pylist
from atdata_arrow._table_file import TableFiles
from atdata_arrow._types import schema_of_tables
from atdata_arrow._values import is_list, plain_values

__all__ = [
    "Columns", "StoredPicture", "TableFiles", "classes_of", "features_of", "fitting", "gathered", "is_list",
    "kind_of_listed_pictures", "plain_values", "pylist", "restored", "schema_of_tables", "stated_schema",
]  # fmt: skip
