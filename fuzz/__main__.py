"""Run each target under libFuzzer, with caps on time and memory. Corpora and finds go to `.fuzz/`."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import atheris

sys.path.append("tests")  # Its support makes the media seeds.
PACKAGES = [path.name for path in Path().glob("atdata-*/src/*")]

with atheris.instrument_imports(include=PACKAGES):
    # What is imported on first use would not be instrumented.
    for package in PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            if not re.search(
                r"testing|torch|transformers|[._]ray\b|gcs|s3|__main__|_native|_to_hf|mypy", module.name
            ):
                importlib.import_module(module.name)
    from fuzz import columns_and_views, formats, kernel, media, targets, text

IN_C = kernel.TARGETS | media.IN_C | text.IN_C
TARGETS = targets.TARGETS | formats.TARGETS | columns_and_views.TARGETS | media.TARGETS | text.TARGETS | IN_C


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(TARGETS)}; all by default"
    )
    parser.add_argument("--seconds", type=int, default=120, help="for each target")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.folder:
        return fuzz(arguments.names[0], arguments.seconds, arguments.folder)
    failed = []
    for name in arguments.names or TARGETS:  # libFuzzer ends the process that it runs in.
        with tempfile.TemporaryDirectory() as folder:
            options = ["--seconds", str(arguments.seconds), "--folder", folder]
            environment = kernel.sanitized() if name in IN_C else None
            if subprocess.call([sys.executable, "-m", "fuzz", name, *options], env=environment):
                failed.append(name)
    sys.exit(f"See .fuzz/ for the inputs that broke: {', '.join(failed)}" if failed else 0)


def fuzz(name: str, seconds: int, folder: Path) -> None:
    os.environ["ATDATA_HOME"] = str(folder / "home")
    warnings.simplefilter("ignore")
    if name in IN_C:
        kernel.load()
    corpus = Path(".fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds(folder)):
        (corpus / f"seed-{number}").write_bytes(seed)
    caps = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=16384"]
    report = ["-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *caps, *report, str(corpus)], partial(TARGETS[name].run, folder))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
