"""Pictures, sound and video for atdata."""

import atdata


@atdata.hookimpl
def atdata_field_types() -> None:
    return None
