"""Near copies, test questions and tokens. Users reach them as `atdata.text`."""

__all__: list[str] = []
