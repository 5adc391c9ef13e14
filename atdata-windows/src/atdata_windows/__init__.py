"""Windows over neighbouring rows. Users call `Dataset.windows`."""

__all__: list[str] = []
