"""Compile the kernel, `atdata._native`, into the wheel. Where that fails, its Python twins serve."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

CORE = Path(__file__).parent
LIBRARY = "_native.abi3.so"
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion"]


def compile_kernel(target: Path) -> None:
    """`CC` and `CFLAGS` are honoured. Vector code is chosen at run time, so the result runs on any CPU."""
    compiler, flags = shlex.split(os.environ.get("CC", "cc")), shlex.split(os.environ.get("CFLAGS", ""))
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    options = ["-std=c11", "-O3", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", *WARNINGS, *flags]
    include, sources = sysconfig.get_path("include"), sorted(CORE.glob("native/*.c"))
    subprocess.run([*compiler, *options, "-isystem", include, *sources, "-o", target], check=True)


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        editable = version == "editable"
        target = (CORE / "src" / "atdata" if editable else Path(self._scratch.name)) / LIBRARY
        target.unlink(missing_ok=True)
        try:
            compile_kernel(target)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"atdata's kernel was not compiled, so reading is slower: {error}")
            return
        if not editable:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
            build_data["force_include"][str(target)] = f"atdata/{LIBRARY}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


if __name__ == "__main__":
    compile_kernel(Path(sys.argv[1]) if sys.argv[1:] else CORE / "src" / "atdata" / LIBRARY)
