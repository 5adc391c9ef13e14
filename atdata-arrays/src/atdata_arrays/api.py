"""What `atdata.from_arrays` forwards to."""

from atdata_arrays._arrays import from_arrays

__all__ = ["from_arrays"]
