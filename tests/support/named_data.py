"""What the tests of the index share."""

import os
import subprocess
import sys
from pathlib import Path

import atdata


def load(name, sample_type=None, **options):
    return atdata.load_dataset(f"@local/{name}", sample_type, split="train", **options)


def stored_files(index):
    """All but the empty marks of the versions that were removed."""
    files = (path for path in Path(index.store).rglob("*") if path.is_file())
    return sorted(path for path in files if ".atdata.removed" not in path.parts)


def python(code, *arguments, **options):
    """Start a new interpreter that can import `support`."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent)}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


def output_of(process):
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return printed.strip()
