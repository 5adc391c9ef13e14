"""Pictures in exports: as their files, and not as pixels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from atdata._samples import kinds, pictures
from atdata._samples.arrays import ArrayType
from atdata._samples.fitting import kind_of_listed_pictures
from atdata._samples.layout import Field
from atdata._samples.members import Members


@dataclass(frozen=True)
class PictureFile:
    data: bytes
    pixels: Any = None
    """If it was read as an array. Beside arrays that are no pictures, it is exported as one."""


def file_of(value: Any, name: Any, field: Field | None, members: Members) -> Any:
    """Return an array that is a member's pixels, unchanged, with that member. Any other value stays."""
    kind = getattr(field.kind, "inner", field.kind) if field else None
    plain = kind is None or (isinstance(kind, kinds.Plugged) and isinstance(kind.field_type, ArrayType))
    if type(value) is not np.ndarray or not plain:
        return value
    for wanted in map(str.lower, (field and field.members) or (str(name),)):
        near = (e for e in members if e.startswith(f"{wanted}.") or e.replace(".", "_") == wanted)
        if extension := wanted if wanted in members else next(near, None):
            is_picture = extension.rpartition(".")[2] in pictures.EXTENSIONS
            return PictureFile(bytes(members[extension]), value) if is_picture else value
    return value


def saved(image: Any) -> PictureFile | None:
    """Return a PIL image's file, as the plugin that stores such images gives it."""
    kind = kind_of_listed_pictures()
    data = kind.encode(image) if isinstance(kind, kinds.Plugged) else None
    return PictureFile(data) if type(data) is bytes else None
