"""Finding the samples of a tar that nothing is known about, and what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from atdata._ints import Ints
from atdata._shards import tar
from atdata._shards.forward_reader import STEP, ForwardReader
from atdata._shards.grouping import Groups, SeenKeys, SingleMember, group, text
from atdata._shards.headers import Walk, candidates, walk, walk_on
from atdata._shards.records import Records
from atdata._shards.tar import BLOCK, BadHeader, Bytes
from atdata.errors import _warn

_LONGEST_PADDING = 64 << 20
_RECORD = 10240  # Tar and `tarfile` pad an archive to this.
_AGAIN = "copy or download it again."


@dataclass
class Found:
    """Consecutive rows of a shard. Damage takes up a row too, so that every reader numbers them alike."""

    starts: Ints
    stops: Ints
    single: SingleMember | None = None
    data: Bytes = b""
    at: int = 0
    """Where `data` starts in the tar."""
    lost: dict[int, str] = field(default_factory=dict)
    keys: list[bytes] = field(default_factory=list)
    spoils_all: bool = False
    """Whether the rows found before are, it turns out, only parts of samples."""
    open_ended: bool = False
    """Whether its last row stands for an unknown number of samples."""

    def records(self, shard: int, first_row: int) -> Records:
        rows = np.arange(first_row, first_row + len(self.starts))
        return Records.cut(shard, rows, self.data, self.starts - self.at, self.stops - self.at, self.single)


class Scan:
    def __init__(
        self, reader: ForwardReader, start: int = 0, *, headers_only: bool = False, step: int = 0
    ) -> None:
        self._step = step or reader.step
        self._reader, self._at, self._name = reader, start, str(reader.file)
        # Past this size of member, asking for each header beats reading through.
        far = 64 << 10 if reader.file.on_disk else 16 << 20
        self._far = far if headers_only and reader.can_jump else float("inf")
        self._seen, self._archive = SeenKeys(), 0 if start == 0 else None
        self._joined = self._warned = self._after_damage = False
        self._whole: set[bytes] | None = None  # The extensions of the last sample known to be whole.
        self._dropped: bytes | None = None
        self._unsorted: str | None = None

    def __iter__(self) -> Iterator[Found]:
        want, jumping = self._step, False
        while True:
            at = self._at
            if jumping:
                data: Bytes = b""
                members, ended = self._walk_by_jumps(), True
            else:
                data = self._reader.fetch(at, want)
                members, ended = walk(data, self._reader.notes), len(data) < want
            groups = group(members)
            if members.why == "enough" or (members.why == "short" and not ended):
                # The last sample may have more members, so the next round starts with it.
                count = max(len(groups.keys) - 1, 0)
                done = int(groups.starts[-1]) if groups.keys else members.stop
                if members.stop - done <= tar.MAX_SAMPLE:
                    yield from self._emit(groups, count, data, at)
                    self._at += done
                    want = max(members.stop - done + self._step, 0 if done else min(2 * want, tar.MAX_SAMPLE))
                    self._far = self._far if done or not jumping else float("inf")
                    jumping = members.stop > self._far * max(len(members.names), 1)
                    if done or want > len(data):
                        continue
                members.why = BadHeader(
                    members.stop, f"takes a sample past {tar.MAX_SAMPLE:,} bytes, the limit"
                )
            want, jumping = self._step, False
            if not (yield from self._stop(members, groups, data)):
                return

    def _walk_by_jumps(self) -> Walk:
        held, held_at = b"", 0

        def read(at: int, length: int) -> Bytes:
            nonlocal held, held_at
            if not held_at <= at <= held_at + len(held) - length:
                held, held_at = self._reader.jump(self._at + at, max(length, 4 * BLOCK)), at
            return held[at - held_at : at - held_at + length]

        return walk_on(read, Walk(), most=2048)

    def _stop(self, members: Walk, groups: Groups, data: Bytes) -> Generator[Found, None, bool]:
        """Deal with an end marker, the end of the file, or a bad header. Return whether to go on."""
        at, size = self._at, len(data) or (self._reader.file.info.size or 0) - self._at
        problem, place, resume = self._judge(members, groups, data, size)
        failure = self._reader.failure
        if failure is not None and not isinstance(failure, EOFError):
            # Its checksum covers all of the stream, so none of what is at hand can be trusted.
            problem = f"{self._name} can't be inflated: {failure}. The file is damaged; {_AGAIN}"
            if not at and not data:
                problem = self._misnamed() or problem
            groups.faults = dict.fromkeys(range(len(groups.keys)), problem.removeprefix(f"{self._name} "))
            found = list(self._emit(groups, len(groups.keys), data, at))
            yield from (replace(some, open_ended=True) for some in found)
            if not found:
                yield _damage(at, problem)
            return False
        if failure is not None and problem is None:
            problem = f"{self._name} ends before its compressed stream does. The file is cut short; {_AGAIN}"
        count = len(groups.keys)
        self._dropped = None
        if problem and count and (groups.stops[-1] > size or not self._looks_whole(groups, count - 1)):
            count, self._dropped, place = count - 1, groups.keys[-1], at + int(groups.starts[-1])
        yield from self._emit(groups, count, data, at)
        if problem:
            yield _damage(place, problem)
        else:
            self._seen = SeenKeys()  # Joined archives may each use a key.
        self._after_damage = problem is not None
        if resume is not None and problem:
            resume = self._next_header(resume)
        self._at = resume or 0
        return resume is not None

    def _judge(
        self, members: Walk, groups: Groups, data: Bytes, size: int
    ) -> tuple[str | None, int, int | None]:
        """Return what is wrong, where, and where to go on."""
        at = self._at + members.stop
        if at == 0 and members.why != "zero" and (looks := tar.looks_like(bytes(data[:BLOCK]))):
            return f"{self._name} {looks}", at, None
        key = repr(text(groups.keys[-1])) if groups.keys else None
        if members.why == "short":
            inside = groups.keys and groups.stops[-1] > size
            where = f"{'inside' if inside else 'after'} sample {key}" if key else "with no end marker"
            return self._cut(self._at + size, where), at, None
        if isinstance(members.why, BadHeader):
            bad = self._at + members.why.at
            return self._bad(bad, key, members.why.problem), at, bad
        following, more = self._skip_zeros(at)
        if following - at > _LONGEST_PADDING:
            return self._bad(at, key, "starts over 64 MiB of zeros"), at, None
        if not more and following - at < len(tar.END):
            return self._cut(following, "inside its end marker"), at, None
        if more:
            following -= following % BLOCK
        # A zeroed header looks like an end marker, so one counts only before nothing, or a new archive.
        sound = following - at >= len(tar.END)
        if more:
            sound = sound and tar.is_header(bytes(self._reader.fetch(following, BLOCK)[:BLOCK]).ljust(BLOCK))
        if sound and (more or self._joined) and self._archive is not None:
            sound = following - at == len(tar.END) or (following - self._archive) % _RECORD == 0
        if not sound:
            problem = self._bad(at, key, "is all zeros where the archive doesn't end")
            return problem, at, following - BLOCK if more else None
        self._joined, self._archive = True, following
        return None, at, following if more else None

    def _misnamed(self) -> str | None:
        start = bytes(ForwardReader(self._reader.file, None, budget=1).fetch(0, BLOCK)[:BLOCK])
        if start[257:262] == b"ustar":
            return f"{self._name} is a plain tar under the name of a compressed one. Name it .tar."
        looks = tar.looks_like(start)
        own = f"like {self._reader.compression.name} data" if self._reader.compression else ""
        return f"{self._name} {looks}" if looks and own not in looks else None

    def _cut(self, end: int, where: str) -> str:
        return f"{self._name} ends at byte {end:,}, {where}. The file is cut short; {_AGAIN}"

    def _bad(self, at: int, key: str | None, problem: str) -> str:
        after = f", after sample {key}," if key else ""
        return (
            f"{self._name}: the header at byte {at:,}{after} {problem}. If the file is a damaged tar, "
            f"{_AGAIN}"
        )

    def _skip_zeros(self, start: int) -> tuple[int, bool]:
        """Return where the zeros end, and whether anything follows."""
        at = start
        while at - start <= _LONGEST_PADDING and (data := self._reader.fetch(at, 1 << 16)[: 1 << 16]):
            rest = bytes(data).lstrip(b"\0")
            at += len(data) - len(rest)
            if rest:
                return at, True
        return at, False

    def _next_header(self, damaged: int) -> int | None:
        at = damaged + BLOCK
        if re.match(rb"\d+ [\w.]+=", bytes(self._reader.fetch(at, 64)[:64])):
            at += 2 * BLOCK  # It was a pax header, and the next one belongs to the same member.
        while len(data := self._reader.fetch(at, STEP)) >= BLOCK and at - damaged < tar.MAX_SAMPLE:
            for block in candidates(data).tolist():
                if tar.is_header(bytes(data[block * BLOCK : (block + 1) * BLOCK])):
                    return at + block * BLOCK
            at += len(data) - len(data) % BLOCK
        return None

    def _looks_whole(self, groups: Groups, number: int) -> bool:
        """Whether a sample next to damage has all the members that a sound one had."""
        sound = set(groups.extensions[number - 1]) if number > self._after_damage else self._whole
        return set(groups.extensions[number]) >= (sound or {b"msgpack"})

    def _emit(self, groups: Groups, count: int, data: Bytes, at: int) -> Iterator[Found]:
        if groups.nameless and not self._warned:
            self._warned = True
            _warn(f"{self._name}: {text(groups.nameless[0])!r} has no extension, so it is part of no sample.")
        if not count:
            return
        first = 0
        if self._after_damage and not self._looks_whole(groups, 0):
            if self._dropped in (None, groups.keys[0]):
                first = 1  # The rest of the sample that was reported.
            else:
                groups.faults[0] = f"holds only a part of sample {text(groups.keys[0])!r}."
        elif self._whole is None or count > 1:
            self._whole = set(groups.extensions[count - 1])
        self._after_damage = False
        keys = groups.keys[first:count]
        lost = {
            n - first: f"{self._name} {fault}" for n, fault in groups.faults.items() if first <= n < count
        }
        for number in self._seen.repeats(keys):
            again = f"{self._name} holds the key {text(keys[number])!r} twice"
            if groups.extensions[first + number] == (b"msgpack",):
                lost[number] = f"{again}. Give each sample its own key."
            elif not self._unsorted:
                self._unsorted = (
                    f"{again}, with other keys between. A sample's members must be neighbours, and "
                    "its key its own: make the tar with `tar --sort=name`."
                )
        if self._unsorted:
            lost = dict.fromkeys(range(len(keys)), self._unsorted)
        if keys:
            starts, stops = groups.starts[first:count] + at, groups.stops[first:count] + at
            yield Found(starts, stops, groups.single, data, at, lost, keys, self._unsorted is not None)


def _damage(at: int, problem: str) -> Found:
    return Found(np.array([at]), np.array([at]), at=at, lost={0: problem}, keys=[b""], open_ended=True)
