"""atdata on Ray: `engine="ray"`, and what users call as `atdata.ray.read` and `atdata.ray.write`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import atdata

if TYPE_CHECKING:
    from atdata.kit import Runner

__all__: list[str] = []


@atdata.hookimpl
def atdata_runner(engine: str) -> Runner | None:
    if engine != "ray":
        return None
    from atdata_ray._runner import RayTasks

    return RayTasks()
