"""Datasets to and from Ray Data. It needs the extra `ray`."""

from typing import TYPE_CHECKING

from atdata import _forwarded

__all__ = ["read", "write"]

if TYPE_CHECKING:
    from atdata_ray.data import read, write
else:
    __getattr__ = _forwarded.getter("ray", __all__)
