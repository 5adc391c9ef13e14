"""The built-in importers. Each imports its library only when it meets a file of its own."""

from atdata._importing.formats import arrow, delimited, jsonl, pictures, shards

IMPORTERS = (
    jsonl.JsonLines(),
    delimited.Delimited(),
    arrow.Parquet(),
    arrow.Arrow(),
    pictures.Pictures(),
    shards.Shards(),
)
