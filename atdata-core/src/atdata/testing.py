"""Test kits for back ends. Subclass one in a pytest file, and give it the fixtures that it names."""

from typing import TYPE_CHECKING

from atdata import _forwarded

__all__ = ["CodecTests", "IndexTests", "ReadOnlySourceTests", "ShardFormatTests", "SourceTests"]

if TYPE_CHECKING:
    from atdata_testing import CodecTests, IndexTests, ReadOnlySourceTests, ShardFormatTests, SourceTests
else:
    __getattr__ = _forwarded.getter("testing", __all__)
