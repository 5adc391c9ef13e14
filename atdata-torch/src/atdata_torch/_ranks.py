"""Which rank of how many a loader serves. Ranks that share a model's layers must share their batches."""

from __future__ import annotations

import re
from types import FrameType
from typing import Any

import torch.distributed as dist

from atdata.errors import ArgumentError, UnsupportedError
from atdata_torch._drift import private_names_of

Ranks = tuple[int, int]
"""This process's rank, and their number."""
_SHARING = re.compile(r"mesh_(tp|cp|sp|pp|(tensor|context|sequence|pipeline)(_parallel)?)")
"""How torch describes the groups of a device mesh, for the usual names of dimensions that share a batch."""
_OWN_BATCHES, _SHARED_BATCHES = ("dp_replicate", "dp_shard", "dp", "fsdp", "sp"), ("cp", "tp")


def of_world() -> Ranks | None:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else None


def given(rank: int | None, world_size: int | None, group: Any) -> Ranks:
    if group is not None:
        if rank is not None or world_size is not None:
            raise ArgumentError("group tells the rank and the world_size. Pass either it or them.")
        return _of_group(group)
    own, size = of_world() or (0, 1)
    if rank is None and world_size not in (None, 1, size):
        raise ArgumentError(f"With world_size={world_size!r}, pass this process's rank too.")
    if rank is None:
        rank = 0 if world_size == 1 else own
    return rank, size if world_size is None else world_size


def _of_group(group: Any) -> Ranks:
    if getattr(group, "ndim", None) == 1 and hasattr(group, "get_local_rank"):
        return group.get_local_rank(), group.size()
    if not isinstance(group, dist.ProcessGroup):
        raise ArgumentError(
            "group takes this process's data-parallel group: a ProcessGroup that it is in, or one dimension "
            f"of a device mesh, as in mesh['dp']. It is {group!r:.100}."
        )
    return dist.get_rank(group), dist.get_world_size(group)


def of_lightning(frame: FrameType) -> Ranks | None:
    """`frame` is that of the Fabric or the Trainer which is setting a loader up."""
    with private_names_of("Lightning"):
        strategy = (frame.f_locals.get("trainer") or frame.f_locals["self"]).strategy
        told = getattr(strategy, "distributed_sampler_kwargs", None)
        return (told["rank"], told["num_replicas"]) if told else None


def of_mesh(rank: int, world_size: int, mesh: Any) -> Ranks:
    """As accelerate deals batches: neighbouring ranks share one."""
    names = mesh.mesh_dim_names if mesh is not None else ()
    sizes = dict(zip(names or (), mesh.shape, strict=True)) if names else {}
    wide = [name for name, size in sizes.items() if size > 1]
    shared = [name for name in wide if name in _SHARED_BATCHES]
    if names is None or not all(name in _OWN_BATCHES for name in wide[: len(wide) - len(shared)]):
        raise _unknown(f"has the dimensions {names}")
    for name in shared:
        rank, world_size = rank // sizes[name], world_size // sizes[name]
    return rank, world_size


def check_no_sharing() -> None:
    """Refuse to give each process its own samples, where a device mesh shows that some need the same."""
    groups = getattr(getattr(dist.distributed_c10d, "_world", None), "pg_map", ())
    for group in groups if of_world() else ():
        if (found := _SHARING.fullmatch(group.group_desc)) and group.size() > 1:
            raise _unknown(f"has the dimension {found[1]!r}")


def _unknown(cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"This run's device mesh {cause}, so some ranks may need the same batches, and atdata can't tell "
        "which. Pass the data-parallel group to the loader, as in group=mesh['dp']."
    )
