"""Run each target under libFuzzer, with caps on time and memory. Corpora and finds go to `.fuzz/`."""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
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
SANITIZED = "asan_with_fuzzer" in os.environ.get("LD_PRELOAD", "")
_LEFT_OUT = r"testing|torch|transformers|[._]ray\b|gcs|s3|__main__|_native|_to_hf|mypy"

with atheris.instrument_imports(include=PACKAGES):
    # What is imported on first use would not be instrumented. The kernel's targets need none of that.
    for package in () if SANITIZED else PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            if not re.search(_LEFT_OUT, module.name):
                importlib.import_module(module.name)
    from fuzz import checkpoints, columns_and_views, formats, kernel, layouts, media, targets, text, viewer

IN_C = kernel.TARGETS | media.IN_C | text.IN_C
_IN_PYTHON = (targets, checkpoints, formats, columns_and_views, layouts, media, text, viewer)
TARGETS = {name: target for module in _IN_PYTHON for name, target in module.TARGETS.items()} | IN_C


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(TARGETS)}; all by default"
    )
    parser.add_argument("--seconds", type=int, default=120, help="for each target")
    arguments = parser.parse_args()
    names = arguments.names or list(TARGETS)
    if unknown := [name for name in names if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]!r}. See --help.")
    elsewhere = [name for name in names if name in IN_C and not SANITIZED]
    failed = [name for name in names if name not in elsewhere and not passes(name, arguments.seconds)]
    again = [sys.executable, "-m", "fuzz", *elsewhere, "--seconds", str(arguments.seconds)]
    status = subprocess.call(again, env=kernel.sanitized()) if elsewhere else 0
    sys.exit(f"See .fuzz/ for the inputs that broke: {', '.join(failed)}" if failed else status)


def passes(name: str, seconds: int) -> bool:
    """libFuzzer ends the process that it runs in. A forked one needn't instrument all modules again."""
    print(f"Fuzzing {name}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, seconds, Path(folder)))
        process.start()
        process.join()
    return process.exitcode == 0


def fuzz(name: str, seconds: int, folder: Path) -> None:
    os.environ["ATDATA_HOME"] = str(folder / "home")
    os.environ.pop("ATDATA_INDEXES", None)  # The viewer saves to whichever index it is told.
    warnings.simplefilter("ignore")
    if name in IN_C:
        kernel.load()
    corpus = Path(".fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = list(dict.fromkeys(TARGETS[name].seeds(folder)))
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    longest = max(16384, *map(len, seeds))  # A longer seed would be cut.
    caps = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", f"-max_len={longest}"]
    report = ["-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *caps, *report, str(corpus)], partial(TARGETS[name].run, folder))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
