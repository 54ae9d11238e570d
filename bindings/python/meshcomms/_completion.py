"""Runs Python code when the library reports an event: for asyncio, and for torch's futures.

The library's threads must not wait for the GIL, so they only post a token. A thread here takes
the tokens, and exists only while somebody waits for one.
"""

import atexit
import contextlib
import os
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _native

if TYPE_CHECKING:
    import asyncio

_IDLE_SECONDS = 1.0


class _Dispatcher:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # the collector may end a waiter while this is held
        self._calling = threading.Lock()
        self._callbacks: dict[int, set[Callable[[], None]]] = {}
        self._has_thread = False

    def add(self, token: int, callback: Callable[[], None]) -> None:
        with self._lock:
            if not self._has_thread:
                threading.Thread(target=self._run, name="mc-completions", daemon=True).start()
                self._has_thread = True
            self._callbacks.setdefault(token, set()).add(callback)

    def remove(self, token: int, callback: Callable[[], None]) -> bool:
        """False if the thread has taken it."""
        with self._lock:
            waiting = self._callbacks.get(token, set())
            is_waiting = callback in waiting
            waiting.discard(callback)
            if not waiting:
                self._callbacks.pop(token, None)
            return is_waiting

    def _run(self) -> None:
        while True:
            tokens = _native.take_completions(_IDLE_SECONDS)
            with self._lock:
                if not tokens and not self._callbacks:
                    self._has_thread = False
                    return
            for token in tokens:
                self._call(token)

    def _call(self, token: int) -> None:
        with self._calling:
            with self._lock:
                due = self._callbacks.pop(token, set())
            while due:
                try:
                    due.pop()()
                except Exception:
                    traceback.print_exc()  # nobody can catch it, and other waiters must go on

    def stop(self) -> None:
        """Python ends a daemon thread by unwinding it, which torch's futures do not survive."""
        self._calling.acquire(timeout=_IDLE_SECONDS)


_dispatcher = _Dispatcher()


def _reset_in_child() -> None:
    global _dispatcher
    _dispatcher = _Dispatcher()


os.register_at_fork(after_in_child=_reset_in_child)
atexit.register(lambda: _dispatcher.stop())


def when_done(work: _native.Work, callback: Callable[[], None]) -> None:
    """Calls it once, here or on another thread, when `work.wait_blocking` will return at once."""

    def call(_kept: _native.Work = work) -> None:  # so that no other object gets its id
        callback()

    _dispatcher.add(id(work), call)
    if not work._watch(id(work)) and _dispatcher.remove(id(work), call):
        callback()


def _waker(event: "asyncio.Event") -> Callable[[], None]:
    import asyncio  # slow to import, and loaded by now

    loop = asyncio.get_running_loop()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the waiter was cancelled, and its loop has closed
            loop.call_soon_threadsafe(event.set)

    return wake


async def wait_async(work: _native.Work) -> None:
    """What `await work` does. Cancelling it leaves the call alone."""
    import asyncio

    if not work.is_completed():
        event = asyncio.Event()
        when_done(work, _waker(event))
        await event.wait()
    work.wait_blocking()


async def attempt_async(
    token: int, attempt: Callable[[], tuple[int, bytes] | None], seconds: float
) -> tuple[int, bytes] | None:
    """Returns what `attempt` gives. If that is None, first waits for `token`, or for `seconds`."""
    import asyncio

    event = asyncio.Event()
    wake = _waker(event)
    timer = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        _dispatcher.add(token, wake)
        if (result := attempt()) is None:
            await event.wait()
        return result
    finally:
        timer.cancel()
        _dispatcher.remove(token, wake)
