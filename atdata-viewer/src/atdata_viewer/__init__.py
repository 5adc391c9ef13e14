"""The command `atdata view`, which shows a dataset in the browser."""

__all__: list[str] = []
