"""Run benchmarks, and print each one's rows as a Markdown table."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import harness

NAMES = (
    "local", "scaling", "scale", "remote", "index", "publishing", "codecs", "training", "loaders", "media",
    "frameworks", "mixing", "writing", "convert", "in_place", "asking", "steering", "text",
    "sequences", "augmenting", "viewer",
)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of the workloads")
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="for the data and the results")
    arguments = parser.parse_args()
    if len(arguments.names) == 1:
        return run(
            arguments.names[0], arguments.scale, arguments.folder.absolute() / f"scale-{arguments.scale:g}"
        )
    # Each in a process of its own, so that none inherits another's threads or heap.
    options = ["--scale", str(arguments.scale), "--folder", str(arguments.folder)]
    commands = [[sys.executable, "-m", "benchmarks", name, *options] for name in arguments.names or NAMES]
    sys.exit(max(abs(subprocess.call(command)) for command in commands))


def run(name: str, scale: float, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    harness.scale = scale
    os.environ.update(
        ATDATA_HOME=str(folder / "home"),
        HF_HOME=str(folder / "hf"),
        HF_HUB_OFFLINE="1",
        HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    )
    rows = importlib.import_module(f"benchmarks.{name}").run(folder)
    (folder / f"{name}.json").write_text(json.dumps([dataclasses.asdict(row) for row in rows], indent=1))
    print(f"\n### {name}\n\n| | measured | target | |\n|---|--:|---|---|")
    for row in rows:
        value = f"{row.value:,.0f}" if abs(row.value) >= 100 else f"{row.value:.3g}"
        unit = row.unit if row.unit in ("x", "%") else f" {row.unit}"
        print(
            f"| {row.what} | {value}{unit} | {row.target}{'' if row.met else ' **missed**'} | {row.detail} |"
        )


if __name__ == "__main__":
    main()
