"""The parts of the core that an index can save and restore."""

from __future__ import annotations

from atdata.hookspecs import hookimpl


@hookimpl
def atdata_operations() -> list[type]:
    # Only an index asks, so a program that reads plain shards never loads them.
    from atdata._reading.join import Joined
    from atdata._reading.pack import Packed

    return [Joined, Packed]
