"""Arrays and Megatron's token files, read where they lie."""

from __future__ import annotations

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_shard_formats() -> list[atdata.ShardFormat]:
    from atdata_arrays._megatron import Megatron

    return [Megatron()]
