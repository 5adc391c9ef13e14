"""Stages: the hidden folders in which one writer's shards of one split wait. Their names tell whose."""

from __future__ import annotations

import os
import re
import secrets
import time

import xxhash

from atdata._shards.manifest import STAGING

RECEIPT = "receipt.json"
"""In the stage of a job that can be resumed: what it was about to publish."""

_LONGEST_APPEND = 30 * 24 * 3600
_OWNER = re.compile(r"at([0-9a-f]+)-([0-9a-f]{12})-([0-9]{1,9})-[0-9a-f]+")


def new(split: str) -> str:
    owner = f"at{int(time.time()):x}-{_machine()}-{os.getpid()}-{secrets.token_hex(6)}"
    return f"{STAGING}/{_label(split)}.{owner}"


def of_job(split: str, job: str) -> str:
    return f"{STAGING}/{_label(split)}.job{xxhash.xxh3_128_hexdigest(ascii(job).encode())}"


def of_file(path: str) -> str:
    return "/".join(path.split("/")[:2])


def is_for(stage: str, split: str) -> bool:
    return stage.removeprefix(f"{STAGING}/").rpartition(".")[0] in (split, _label(split))


def is_dead(stage: str) -> bool:
    """Whether nobody will publish it. A job's stage waits to be resumed, and so never is."""
    owner = _OWNER.fullmatch(stage.rpartition(".")[2])
    if owner is None:
        return False
    if owner[2] == _machine():
        return not os.path.exists(f"/proc/{owner[3]}")
    return time.time() - int(owner[1], 16) > _LONGEST_APPEND


def _label(split: str) -> str:
    """Leave room in a file name for what follows."""
    return split if len(split.encode()) <= 200 else xxhash.xxh3_128_hexdigest(split.encode())


def _machine() -> str:
    """Return what is the same for all processes that can see each other's numbers, and for no others."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            facts = b"%b %d %d" % (file.read(), os.stat("/proc/self/ns/pid").st_ino, os.getuid())
    except OSError:
        return secrets.token_hex(6)
    return xxhash.xxh3_64_hexdigest(facts)[:12]
