"""Standing on a framework's private names, which any release may take away."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from atdata.errors import UnsupportedError


def drifted(framework: str, cause: object) -> UnsupportedError:
    return UnsupportedError(
        f"This release of {framework} differs from those that atdata knows ({cause}), so a run might lose or "
        f"repeat samples. Upgrade atdata, or go back to an earlier {framework}."
    )


@contextmanager
def private_names_of(framework: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError) as error:
        raise drifted(framework, repr(error)) from error
