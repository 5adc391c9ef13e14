"""Test kits for back ends. Users get them from `atdata.testing`."""

import pytest

# Before they are imported, so that a failed assertion shows its values.
pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("_codec", "_index", "_processes", "_shard_format", "_source"))
)

from atdata_testing._codec import CodecTests  # noqa: E402
from atdata_testing._index import IndexTests  # noqa: E402
from atdata_testing._shard_format import ShardFormatTests  # noqa: E402
from atdata_testing._source import ReadOnlySourceTests, SourceTests  # noqa: E402

__all__ = ["CodecTests", "IndexTests", "ReadOnlySourceTests", "ShardFormatTests", "SourceTests"]
