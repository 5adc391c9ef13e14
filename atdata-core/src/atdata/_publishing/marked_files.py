"""The files behind the marked fields of rows that are no tar records, so that a copy never stores a crop."""

from __future__ import annotations

from typing import Any

from atdata._ints import grouped
from atdata._reading.composite import Composite
from atdata._reading.decoding import Failed, decode
from atdata._reading.join import Joined
from atdata._reading.plan import Branch, Filter, Plan, Retype
from atdata._samples.decoder import Decoder
from atdata._samples.media import media_in, undecoded
from atdata._samples.spans import BUFFER
from atdata._shards.records import Records


def untouched_by(branch: Branch) -> Decoder | None:
    """Return the decoder that makes a branch's samples, unless a function changes them."""
    decoder = branch.decoder
    for operation in branch.operations:
        if isinstance(operation, Retype):
            decoder = operation.decoder
        elif not isinstance(operation, Filter):
            return None
    return decoder


def marked_files(plan: Plan, records: Records) -> list[dict[str, Any]]:
    """Return, for each record, the stored values of the fields that have markers."""
    found: list[dict[str, Any]] = [{} for _ in range(len(records))]
    for number, places in grouped(records.shards).items():
        shard, some = plan.shards[number], records.take(places)
        decoder = untouched_by(plan.branches[plan.branch_numbers(some.shards[:1])[0]])
        if decoder is None or decoder.layout is None or not decoder.media:
            continue
        if isinstance(shard, Joined):
            for buffer, within in grouped(some.table[:, BUFFER]).items():
                for which, part in shard._reading(decoder.layout).items():
                    rows = some.buffers[buffer].records[which].take(some.starts[within])
                    for at, files in zip(places[within].tolist(), marked_files(part, rows), strict=True):
                        found[at] |= files
        elif decoder.layout.inert and not isinstance(shard, Composite):
            fields = [field for field in decoder.layout.fields if any(media_in(field.kind))]
            with undecoded():
                samples = decode(plan, decoder, some, False, None)
            for at, sample in zip(places.tolist(), samples, strict=True):
                if type(sample) is not Failed:
                    found[at] = {f.name: f.kind.encode(getattr(sample, f.attribute)) for f in fields}
    return found
