"""What tells one write that can be resumed from another."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import xxhash

from atdata._reading.branch import Convert, Filter, Map, Operation, Renumber
from atdata._reading.plan import Plan
from atdata._samples.layout import is_sample_type, layout_of

_DEEPEST = 4


def job_name(plan: Plan) -> str:
    """Stand for all that decides a dataset's samples, in its whole tree, but for what its functions do."""
    tree = [
        [
            (b.width, _type(b.decoder.sample_type), b.classes, [*map(_operation, b.operations)])
            for b in below.branches
        ]
        for below in plan.tree
    ]
    # A foreign shard's fingerprint covers only some of its bytes.
    versions = [leaf.file.info.version for leaf in plan.leaves if leaf.file and not leaf.ours]
    return xxhash.xxh3_128_hexdigest(ascii([plan.identity, tree, versions]).encode())


def functions_name(plans: Iterable[Plan]) -> str:
    """Stand for what the functions do, as far as that can be seen. Without any, it is empty."""
    facts = [_function(step.function) for plan in plans for step in plan.functions]
    return xxhash.xxh3_128_hexdigest(ascii(facts).encode()) if facts else ""


def _operation(step: Operation) -> Any:
    if isinstance(step, Map):
        return step.batch_size, step.flat, step.rng, _type(step.returns)
    if isinstance(step, Filter):
        return "filter"
    if isinstance(step, Convert):
        return _type(step.returns), step.names
    return step.numbers if isinstance(step, Renumber) else _type(step.decoder.sample_type)


def _type(cls: Any) -> Any:
    fields = layout_of(cls).fields if is_sample_type(cls) else ()
    own = _function(getattr(cls, "__post_init__", None))
    return [(field.name, field.kind.name, field.members, field.batching) for field in fields], own


def _function(value: Any, depth: int = 0) -> Any:
    """Return a function's code, and the plain settings that it was made with.

    The attributes of an object are state, such as a counter or a model, so only its functions count.
    """
    inner = partial(_function, depth=depth + 1)
    if type(value) in (bool, int, float, str, bytes) or depth > _DEEPEST:
        return value if depth <= _DEEPEST else None
    if isinstance(value, tuple):
        return [*map(inner, value)]
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_function(constant, depth) for constant in value.co_consts]
    if isinstance(value, partial):
        return inner(value.func), inner(value.args), inner(tuple(sorted(value.keywords.items())))
    if isinstance(value, MethodType):
        return _function(value.__func__, depth)
    if isinstance(value, FunctionType):
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is not set yet.
                cells.append(cell.cell_contents)
        return _function(value.__code__), inner(value.__defaults__), inner(tuple(cells))
    if not callable(value) or isinstance(value, type):
        return getattr(value, "__qualname__", None) if isinstance(value, type) else None
    held = [item for item in getattr(value, "__dict__", {}).values() if isinstance(item, FunctionType)]
    call = type(value).__call__
    own = inner(call) if isinstance(call, FunctionType) else getattr(value, "__name__", None)
    return own, inner(tuple(held))
