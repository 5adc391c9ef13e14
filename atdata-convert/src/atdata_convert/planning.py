"""A conversion in two steps, for a command that says what was found before anything is written."""

from atdata_convert._conversion import Conversion
from atdata_convert._summary import summary

__all__ = ["Conversion", "summary"]
