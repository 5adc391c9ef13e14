"""Standing on a framework's private names, which any release may take away."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from atdata.errors import AtdataWarning


def warn_of_drift(framework: str, cause: object) -> None:
    warnings.warn(
        f"This release of {framework} differs from those that atdata knows ({cause}), so resuming is no "
        f"longer exact: it may lose or repeat samples. Upgrade atdata, or go back to an earlier {framework}.",
        AtdataWarning,
        stacklevel=3,
    )


@contextmanager
def private_names_of(framework: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError) as error:
        warn_of_drift(framework, repr(error))
