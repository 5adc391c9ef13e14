"""Other formats into shards. Users call it as `atdata.convert`."""

from collections.abc import Iterable

import atdata

__all__: list[str] = []


@atdata.hookimpl(trylast=True)
def atdata_importers() -> Iterable[atdata.Importer]:
    # Only `convert` asks, so other programs don't pay for importing them.
    from atdata_convert._formats import IMPORTERS

    return IMPORTERS
