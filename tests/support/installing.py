"""Really installing packages, into a folder of their own, and running programs that see them."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def copied(project, folder):
    """A project away from its siblings, so that its build can't lean on them."""
    return shutil.copytree(project, folder / project.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))


def install(target, *projects):
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    python("-m", "pip", "install", *options, "--target", target, *projects)
    return target


def python(*arguments, path=(), cwd=None, check=True, **variables):
    """Run a new interpreter with these folders first on its path, and these environment variables."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), **variables}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def script(code, *flags, cwd, **options):
    """Run code as a file in `cwd`, so that spawned processes can import it."""
    (cwd / "program.py").write_text(textwrap.dedent(code))
    return python(*flags, "program.py", cwd=cwd, **options)
