"""Test kits for back ends. Subclass one in a pytest file, and give it the fixtures that it names."""

import pytest

# Before they are imported, so that a failed assertion shows its values.
pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("_codec", "_format", "_index", "_processes", "_source"))
)

from atdata.testing._codec import CodecTests  # noqa: E402
from atdata.testing._format import ShardFormatTests  # noqa: E402
from atdata.testing._index import IndexTests  # noqa: E402
from atdata.testing._source import ReadOnlySourceTests, SourceTests  # noqa: E402

__all__ = ["CodecTests", "IndexTests", "ReadOnlySourceTests", "ShardFormatTests", "SourceTests"]
