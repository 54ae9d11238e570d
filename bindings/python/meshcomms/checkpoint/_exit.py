"""Makes a process wait for its background saves, and fail if one is lost, however it ends."""

import functools
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from .. import _native

_unfinished: set[Callable[[], None]] = set()
_failed_process: int | None = None  # a forked child does not inherit the failure


def finish_unattended(finish: Callable[[], None]) -> None:
    """For a saver that nobody has closed, so that nobody would hear of its error."""
    global _failed_process
    try:
        finish()
    except BaseException:
        _failed_process = os.getpid()
        _native.fail_at_exit()
        raise


@functools.cache
def _guard_os_exit() -> None:
    """multiprocessing ends the processes that it forks with this, which runs no exit handler."""
    leave = os._exit

    @functools.wraps(leave)
    def finish_and_exit(status: int) -> NoReturn:
        for finish in list(_unfinished) if status == 0 else ():
            try:
                finish_unattended(finish)
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
        leave(status or int(_failed_process == os.getpid()))

    os._exit = finish_and_exit


def watch(finish: Callable[[], None]) -> None:
    _guard_os_exit()
    _unfinished.add(finish)


def forget(finish: Callable[[], None]) -> None:
    _unfinished.discard(finish)
