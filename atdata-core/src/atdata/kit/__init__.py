"""What plugins build on. It is provisional: a later release may change it.

The five seams are here: `Schema`, `Block` and `Part`; `scan`; `write_parts`; and the `Listing` and `Layout`
of the hook `atdata_layout`. The modules below this one have what else our own plugins need.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from atdata._finding.layout import Layout, Listing
    from atdata._publishing.destination import Destination
    from atdata._publishing.driver import Job, Output
    from atdata._publishing.encoder import Written
    from atdata._reading.composite import Composite
    from atdata._reading.plan import Plan
    from atdata._samples.schema import Schema, SchemaField
    from atdata._shards.block import Block
    from atdata._shards.part import Part
    from atdata._workers.runner import Runner
    from atdata.kit._seams import (
        dataset,
        destination,
        history_of,
        plan_of,
        read,
        runner,
        scan,
        split_of,
        view,
        write_parts,
    )

# Each is imported on first use, since every process imports the plugins.
_EXPORTS = {
    "_finding.layout": ("Layout", "Listing"),
    "_publishing.destination": ("Destination",),
    "_publishing.driver": ("Job", "Output"),
    "_publishing.encoder": ("Written",),
    "_reading.composite": ("Composite",),
    "_reading.plan": ("Plan",),
    "_samples.schema": ("Schema", "SchemaField"),
    "_shards.block": ("Block",),
    "_shards.part": ("Part",),
    "_workers.runner": ("Runner",),
    "kit._seams": (
        "dataset",
        "destination",
        "history_of",
        "plan_of",
        "read",
        "runner",
        "scan",
        "split_of",
        "view",
        "write_parts",
    ),
}
__all__ = [
    "Block", "Composite", "Destination", "Job", "Layout", "Listing", "Output", "Part", "Plan", "Runner",
    "Schema", "SchemaField", "Written", "dataset", "destination", "history_of", "plan_of", "read", "runner",
    "scan", "split_of", "view", "write_parts",
]  # fmt: skip

if not TYPE_CHECKING:  # Type checkers would take any name for valid.

    def __getattr__(name: str) -> Any:
        for module, names in _EXPORTS.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f"atdata.{module}"), name))
        raise AttributeError(f"module 'atdata.kit' has no attribute {name!r}")
