"""A shared index for atdata, as small files in any folder or bucket."""

import atdata


@atdata.hookimpl
def atdata_index(name: str) -> None:
    return None
