"""Test kits for back ends. Subclass one in a pytest file, and give it the fixtures that it names."""

from typing import TYPE_CHECKING

import pytest

# Before they are imported, so that a failed assertion shows its values.
pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("_codec", "_index", "processes", "_source"))
)

from atdata import _forwarded  # noqa: E402
from atdata.testing._codec import CodecTests  # noqa: E402
from atdata.testing._index import IndexTests  # noqa: E402
from atdata.testing._source import ReadOnlySourceTests, SourceTests  # noqa: E402

__all__ = ["CodecTests", "IndexTests", "ReadOnlySourceTests", "ShardFormatTests", "SourceTests"]


if TYPE_CHECKING:
    from atdata_arrow.testing import ShardFormatTests
else:
    __getattr__ = _forwarded.getter("testing", ["ShardFormatTests"])
