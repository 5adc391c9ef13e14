"""What a conversion found, in a few lines."""

from __future__ import annotations

from atdata.kit.files import in_order, some
from atdata.kit.samples import counted, layout_of, rebuild
from atdata_convert._conversion import Conversion

_MOST = 20


def summary(conversion: Conversion) -> list[str]:
    sizes = {
        name: counted(sum(part.rows for part in parts), "sample")
        if conversion.target.survey.count
        else f"{counted(len(parts), 'shard')} to copy"
        for name, parts in conversion.parts.items()
    }
    lines = [f"splits: {some([f'{name} ({sizes[name]})' for name in in_order(sizes)], _MOST)}"]
    if schema := conversion.schema:
        fields = layout_of(conversion.target.sample_type or rebuild(schema)).fields
        lines.append(f"fields: {some([f'{field.name} ({field.kind.name})' for field in fields], _MOST)}")
        for field in schema["types"][0]["fields"]:
            if names := field.get("classes"):
                numbered = [f"{number} {name}" for number, name in enumerate(names)]
                lines.append(f"classes of {field['name']}: {some(numbered, _MOST)}")
    return lines
