"""The built-in importers. Each imports its library only when it meets a file of its own."""

from atdata_convert._formats import arrow, delimited, jsonl, media, shards

IMPORTERS = (
    jsonl.JsonLines(),
    delimited.Delimited(),
    arrow.Parquet(),
    arrow.Arrow(),
    media.Media(),
    shards.Shards(),
)
