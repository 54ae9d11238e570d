"""What hooks and counters report, and the log."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _native
from .errors import Error

Hook = tuple[str, Callable[..., None]]  # its phase, and what the library calls

_LOGGING_LEVELS = {1: 40, 2: 30, 3: 20, 4: 10}  # from mc_log_level to the logging module's


class Counters(NamedTuple):
    """Totals since the communicator was created. Refused calls do not count."""

    calls: int
    collectives: int
    failures: int
    input_bytes: int
    output_bytes: int
    waited: float  # seconds in which calls stood still
    waited_for: tuple[float, ...]  # the same, by the rank that was awaited


def get_traffic() -> dict[str, int]:
    """The process's payload bytes so far: by provider, by NIC, and copied by the processor."""
    return _native.traffic()


class EventBuffer(NamedTuple):
    """Elements that a call reads or writes. A complex number counts as two real ones."""

    dtype: str
    elements: int
    peer: int | None


class Event(NamedTuple):
    """A call, as hooks see it."""

    function: str  # the C library's: all_gather is "all_gather_v", all_gather_single "all_gather"
    id: int
    collective: int | None  # its number among the collectives, as in errors
    peer: int | None  # or the root
    op: str | None
    inputs: tuple[EventBuffer, ...]
    outputs: tuple[EventBuffer, ...]
    error: Error | None  # only after the call


def make_event(*fields: Any) -> Event:
    function, call_id, collective, peer, op, inputs, outputs, error = fields

    def known(rank: int) -> int | None:
        return rank if rank >= 0 else None

    def buffers(rows: list[tuple[str, int, int]]) -> tuple[EventBuffer, ...]:
        return tuple(EventBuffer(dtype, count, known(rank)) for dtype, count, rank in rows)

    identity = function, call_id, collective or None, known(peer), op or None
    return Event(*identity, buffers(inputs), buffers(outputs), error)


class Hooks:
    """A communicator's hooks. The library holds them weakly, so that cycles can be collected."""

    def __init__(self, comm: _native.Comm) -> None:
        self._comm = comm
        self._callables: dict[Hook, Callable[..., object]] = {}
        self._numbers: dict[Hook, int] = {}  # the library's

    def move_to(self, comm: _native.Comm) -> None:
        self._comm = comm
        self._numbers = {hook: comm.add_hook(*hook) for hook in self._callables if comm.size}

    def add(
        self,
        phase: str,
        callback: Callable[..., object],
        arguments: Callable[..., tuple[Any, ...]],
    ) -> "RemovableHandle":
        if not callable(callback):
            raise TypeError(f"a hook must be callable, not {type(callback).__name__}")

        def run(*fields: Any) -> None:
            callback(*arguments(*fields))

        weak = weakref.ref(run)

        def run_if_alive(*fields: Any) -> None:
            if alive := weak():
                alive(*fields)

        hook = phase, run_if_alive
        if self._comm.size:
            self._numbers[hook] = self._comm.add_hook(*hook)
        self._callables[hook] = run
        return RemovableHandle(self, hook)

    def remove(self, hook: Hook) -> None:
        self._callables.pop(hook, None)
        if (number := self._numbers.pop(hook, None)) is not None:
            self._comm.remove_hook(number)


class RemovableHandle:
    """A registered hook."""

    def __init__(self, hooks: Hooks, hook: Hook) -> None:
        self._hooks = weakref.ref(hooks)
        self._hook = hook

    def remove(self) -> None:
        if hooks := self._hooks():
            hooks.remove(self._hook)


def set_log_callback(callback: Callable[[int, str], object] | None) -> None:
    """Sends the log to `callback(level, line)`, such as a Logger's `log`; None: to standard error.

    It runs on the main thread, soon after a line is logged. MESHCOMMS_LOG chooses the level.
    """
    if callback is None:
        _native.set_log_callback(None)
    elif callable(callback):
        _native.set_log_callback(lambda level, line: callback(_LOGGING_LEVELS[level], line))
    else:
        raise TypeError(f"the log callback must be callable, not {type(callback).__name__}")
