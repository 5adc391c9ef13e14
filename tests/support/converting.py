"""Converting small files, and looking at the result."""

import dataclasses
import json

import atdata


def convert_file(folder, name, content, **options):
    """Return the train split that a file of this name and content gives."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    atdata.convert(path, folder / "out", overwrite=True, **options)
    return atdata.load_dataset(folder / "out", split="train")


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def values(dataset):
    """Return the samples as tuples. Compare their `repr` to tell 1 from 1.0 and True."""
    return [tuple(getattr(s, field.name) for field in dataclasses.fields(s)) for s in dataset]


def types(folder, split="train"):
    schema = json.loads((folder / "atdata.json").read_text())["splits"][split]["schema"]
    return {field["name"]: field["type"] for field in schema["types"][0]["fields"]}


def put_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def rows_by_split(splits):
    return {name: [dict(vars(sample)) for sample in dataset] for name, dataset in splits.items()}
