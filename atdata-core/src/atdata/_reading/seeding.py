"""Making what a user's function draws depend on its row's position, and on nothing else.

Before each call, the global generators and those that the function holds are seeded from the row's draw. That
costs more than many functions do, so after the first calls only the generators that were used are seeded. The
others are checked at the end of each step, and a step in which one was used after all is done again.
"""

from __future__ import annotations

import ctypes
import os
import random
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from atdata._orders.permutation import key_of
from atdata._reading.branch import Filter, Map
from atdata._reading.plan import Plan

T = TypeVar("T")

_WATCHED_CALLS = 16
_TWISTER_BYTES = 4 * 624 + 4
"""The words of a Mersenne Twister, and its place among them."""
_MOST_SEARCHED, _MOST_ITEMS = 5000, 100
"""Objects that a function holds, and items of one list or dict, among which generators are looked for."""


class Generator(NamedTuple):
    """A source of random numbers, of any library."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]


def drawn_seed() -> int:
    """Return the seed of a pass that was given none. `random.seed` fixes it, and it fits any JSON reader."""
    return random.getrandbits(53)


def plan_seed(plan: Plan) -> int:
    """Like `drawn_seed`, but without functions it is 0, so that each pass in order has the same crops."""
    return drawn_seed() if plan.functions else 0


def _of_python(source: Any) -> Generator:
    return Generator(source.getstate, source.setstate, source.seed)


def _of_legacy_numpy(source: Any) -> Generator:
    # Without the 1, it would draw what `random` does.
    return Generator(
        partial(source.get_state, legacy=False),
        source.set_state,
        lambda key: source.seed([key >> 32, key & 0xFFFFFFFF, 1]),
    )


def _of_bits(bits: Any) -> Generator:
    put = partial(setattr, bits, "state")
    return Generator(lambda: bits.state, put, lambda key: put(type(bits)(key).state))


def _of_torch(source: Any) -> Generator:
    return Generator(source.get_state, source.set_state, source.manual_seed)


@lru_cache(maxsize=1)
def _of_global_numpy(bits: Any) -> Generator:
    """Copying its state takes 50 µs, so a look at the state's bytes first tells whether it has changed."""
    plain, last = _of_legacy_numpy(np.random), (b"", dict[str, Any]())
    if type(bits) is not np.random.MT19937:
        return plain

    def get() -> Any:
        nonlocal last
        now, (then, state) = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES), last
        if now != then or state["has_gauss"]:
            last = now, (state := plain.get())
        return state

    return plain._replace(get=get)


def _globals() -> list[Generator]:
    found = [_of_python(random), _of_global_numpy(np.random.mtrand.get_bit_generator())]
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    return found if torch is None else [*found, _of_torch(torch)]


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is dict:
        return all(_same(value, b.get(name)) for name, value in a.items())
    if hasattr(a, "shape"):  # An array or a tensor.
        return a.tobytes() == b.tobytes() if isinstance(a, np.ndarray) else bool(a.equal(b))
    return bool(a == b)


def held_generators(functions: Sequence[Any]) -> list[Generator]:
    """Find those in the functions' closures, defaults, attributes and the globals that they name."""
    found: list[Generator] = []
    torch = getattr(sys.modules.get("torch"), "Generator", ())
    skipped = {
        id(random._inst),
        id(np.random.mtrand._rand),
        id(getattr(sys.modules.get("torch"), "default_generator", None)),
    }
    pending, seen = deque(functions), dict.fromkeys(skipped)
    while pending and len(seen) < _MOST_SEARCHED:
        if id(value := pending.popleft()) in seen or type(value) in (str, bytes, int, float):
            continue
        seen[id(value)] = value
        if issubclass(cls := type(value), random.Random):
            found += [] if issubclass(cls, random.SystemRandom) else [_of_python(value)]
        elif issubclass(cls, np.random.RandomState):
            found.append(_of_legacy_numpy(value))
        elif issubclass(cls, np.random.BitGenerator):
            found.append(_of_bits(value))
        elif issubclass(cls, torch):
            found.append(_of_torch(value))
        else:
            pending.extend(parts_of(value))
    return found


def parts_of(value: Any) -> list[Any]:
    """Return what an object holds. No code of its own is run."""
    cls = type(value)
    if issubclass(cls, np.random.Generator):
        return [value.bit_generator]
    if cls is FunctionType:
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is not set yet.
                cells.append(cell.cell_contents)
        named = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
        return [*cells, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values(), *named]
    if cls is partial:
        return [value.func, *value.args, *value.keywords.values()]
    if cls is MethodType:
        return [value.__self__, value.__func__]
    if issubclass(cls, list | tuple | dict):
        return list(islice(dict.values(value) if issubclass(cls, dict) else value, _MOST_ITEMS))
    if issubclass(cls, ModuleType | type) or cls.__module__.startswith("atdata."):
        return []
    if cls.__name__ in ("builtin_function_or_method", "cython_function_or_method"):
        return [getattr(value, "__self__", None)]
    call = [own for base in cls.__mro__ if type(own := vars(base).get("__call__")) is FunctionType][:1]
    with suppress(AttributeError):
        return [*object.__getattribute__(value, "__dict__").values(), *call]
    return [*call]


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c))]


class Seeding:
    """The generators of one plan's functions, and which of them have been used so far."""

    def __init__(self, functions: Sequence[Map | Filter], *, other_maps: bool = False) -> None:
        """With `other_maps`, the maps draw other numbers than usual, and the filters the same."""
        self.salts = {
            step.token: key_of(
                "other" if other_maps and isinstance(step, Map) and not step.chooses else "function", number
            )
            for number, step in enumerate(functions)
        }
        self._held = held_generators([step.function for step in functions])
        # Generators that were seeded alike, as for a picture and its mask, go on drawing alike.
        states = [generator.get() for generator in self._held]
        twins = (
            next(n for n, other in enumerate(states) if repr(other) == repr(s) and _same(s, other))
            for s in states
        )
        self._offsets = [key_of("held", twin) for twin in twins]
        self.used: set[int] = set()
        self.calls = 0

    def run(self, work: Callable[[], T]) -> T:
        """Do one step's work, and leave all generators as they were."""
        shared = _globals()
        generators, offsets = self._held + shared, self._offsets + [0] * len(shared)
        while True:
            with _Step(self, generators, offsets).active() as step:
                result = work()
            if not step.missed:
                return result


class _Step:
    def __init__(self, seeding: Seeding, generators: list[Generator], offsets: list[int]) -> None:
        self._seeding, self._generators, self._offsets = seeding, generators, offsets
        self.busy = bool(seeding.used) or seeding.calls < _WATCHED_CALLS
        """Whether there is anything to do before a call."""
        self._expected: list[Any] = []
        self._all_seeded = self.missed = False

    @contextmanager
    def active(self) -> Iterator[_Step]:
        global _lock
        lock = _lock if self.busy else None
        try:
            # Threads share the global generators. A function may wait for such a thread, and Ctrl-C may have
            # kept one from letting go. So after a while, a new lock takes this one's place.
            if lock and not lock.acquire(timeout=10):
                _lock, lock = threading.RLock(), None
            yield from self._guarded()
        finally:
            if lock:
                with suppress(RuntimeError):  # It was not acquired.
                    lock.release()

    def _guarded(self) -> Iterator[_Step]:
        global _turns
        if seeds := self.busy:
            _seeding.add(self)
        _turns += seeds
        turns, alone = _turns, not _seeding
        before = [generator.get() for generator in self._generators]
        self._expected, token = list(before), _current.set(self)
        try:
            yield self
            if seeds or (alone and turns == _turns):  # Else another thread's seeding shows as a use.
                self._look()
        finally:
            _current.reset(token)
            for generator, state in (
                zip(self._generators, before, strict=True) if seeds or self.missed else ()
            ):
                generator.set(state)
            _seeding.discard(self)

    def _look(self) -> None:
        """Note the generators that have been used, and whether any of them was not seeded for that."""
        for number, generator in enumerate(self._generators):
            if number not in self._seeding.used and not _same(self._expected[number], generator.get()):
                self._seeding.used.add(number)
                self.missed |= not self._all_seeded

    def seed(self, key: int) -> None:
        seeding = self._seeding
        if self._all_seeded:
            self._look()
        self._all_seeded, seeding.calls = seeding.calls < _WATCHED_CALLS, seeding.calls + 1
        for number in range(len(self._generators)) if self._all_seeded else list(seeding.used):
            self._generators[number].seed(key ^ self._offsets[number])
            if number not in seeding.used:
                self._expected[number] = self._generators[number].get()
        self.busy = self._all_seeded or bool(seeding.used)

    def salt(self, operation: Map | Filter) -> int:
        return self._seeding.salts.get(operation.token, 0)


_current: ContextVar[_Step | None] = ContextVar("seeding", default=None)
_lock, _turns = threading.RLock(), 0
"""`_turns` counts the starts of steps that seed."""
_seeding: weakref.WeakSet[_Step] = weakref.WeakSet()


def _after_fork() -> None:
    global _lock, _turns
    _lock, _turns = threading.RLock(), 0
    _seeding.clear()


os.register_at_fork(after_in_child=_after_fork)


def caller_of(operation: Map | Filter, draws: Any) -> Callable[[Any, int], Any] | None:
    """Return what calls an operation's function on a value, for the row at a place of `draws`.

    Return None if a plain call will do, since nothing has to be seeded.
    """
    step, rng = _current.get(), isinstance(operation, Map) and operation.rng
    if not (rng or (step and step.busy)):
        return None
    function: Any = operation.function
    salt, keys = step.salt(operation) if step else 0, None if draws is None else draws.tolist()

    def call(value: Any, place: int) -> Any:
        key = salt ^ (keys[place] if keys else 0)
        if step and step.busy:
            step.seed(key)
        return function(value, np.random.default_rng(key)) if rng else function(value)

    return call


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """Seed the global generators for the length of a block."""
    generators = _globals()
    states = [generator.get() for generator in generators]
    try:
        seed_globals(key)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set(state)


def seed_globals(key: int) -> None:
    for generator in _globals():
        generator.seed(key)
