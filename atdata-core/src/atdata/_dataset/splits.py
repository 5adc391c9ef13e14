"""A location's splits as datasets, and taking from them what `split=` asks for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from atdata._dataset.combine import concatenate
from atdata._dataset.dataset import Dataset
from atdata._dataset.dataset_dict import split_not_found
from atdata._finding.finder import Contents
from atdata._finding.plans import plans_of
from atdata._finding.splits import canonical
from atdata._reading import views
from atdata._storage import urls
from atdata.errors import ArgumentError

_END = r"\s*(-?[0-9]{1,18}(?:(?:\.[0-9]{1,9})?%)?)?\s*"
_TERM = re.compile(rf"\s*([^\[\]]*?)\s*(?:\[{_END}:{_END}\]\s*)?")


def datasets_of(contents: Contents, sample_type: type | None, location: str) -> dict[str, Dataset[Any]]:
    where = urls.redact(location)
    plans = plans_of(contents, sample_type, where)
    return {
        name: Dataset._of(plan, f"{name} of {where}" if len(plans) > 1 else where, name)
        for name, plan in plans.items()
    }


def choose(splits: Mapping[str, Dataset[Any]], wanted: Any) -> Dataset[Any]:
    """Take `"train"`, `"train+validation"`, `"train[:100]"` or `"train[:10%]"`."""
    if not isinstance(wanted, str):
        raise ArgumentError(f"split must be a str, such as 'train' or 'train+validation', not {wanted!r}.")
    if wanted in splits:
        return splits[wanted]
    parts = [_term(splits, term, wanted) for term in wanted.split("+")]
    return parts[0] if len(parts) == 1 else concatenate(parts)


def _term(splits: Mapping[str, Dataset[Any]], term: str, wanted: str) -> Dataset[Any]:
    match = _TERM.fullmatch(term)
    name, start, stop = match.groups() if match else ("", None, None)
    percents = [Fraction(end[:-1]) for end in (start, stop) if end and end.endswith("%")]
    if not name or any(abs(percent) > 100 for percent in percents):
        raise ArgumentError(
            f"split={wanted!r} is malformed. Write 'train', 'train+test', 'train[:100]' or 'train[:10%]'."
        )
    same = (
        [name] if name in splits else [s for s in splits if canonical(s).lower() == canonical(name).lower()]
    )
    if len(same) != 1:
        raise ArgumentError(split_not_found(name, splits))
    dataset = splits[same[0]]
    if percents:
        plan = views.picked(dataset._plan, "share", start=start, stop=stop)
        return dataset._view(plan, f"[{start or ''}:{stop or ''}]")
    return dataset[start and int(start) : stop and int(stop)] if start or stop else dataset
