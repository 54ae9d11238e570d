"""Saving, at once or in the background."""

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .. import _native
from .._arguments import Path, Timeout, natural, read_path
from .._comm import Comm, native_comm
from .._native import MAX_BLOCK_BYTES, RESERVED_PREFIX
from .._state.arrays import (
    Leaf,
    Lent,
    as_if_reduced,
    borrow_all,
    borrowing,
    is_pending,
    lend_all,
    mark_shared,
    reduced,
)
from .._state.tree import Reader, check_state
from .._state.waits import slices
from .._state.world import World, job_place
from ..errors import Error, InvalidArgumentError, TimeoutError
from ..sharding._agreement import Agreement
from . import _exit
from ._inspect import choices, open_alone
from ._load import State
from ._records import texts_of

_WRITER = RESERVED_PREFIX + "writer"


def _read(state: State) -> tuple[list[Leaf], list[tuple[str, str]]]:
    check_state("save", state)
    root = Reader("save").read_state(state)
    return root.leaves(), texts_of(root)


def _lend(leaves: list[Leaf], world: World, reduce: Callable[[Any], Any] = reduced) -> list[Lent]:
    # By name, since reducing is a collective, and ranks may have filled their dicts differently.
    for leaf in sorted((each for each in leaves if is_pending(each.array)), key=lambda x: x.name):
        leaf.array = reduce(leaf.array)
    borrow_all("save", leaves, world.rank, writes=False)
    mark_shared(leaves)
    return lend_all("save", leaves, world)


def _choose(
    step: int | None, keep: int | None, block_bytes: int | None, seconds: float
) -> _native.Choices:
    if keep is not None and (step is None or not natural("save", "keep", keep, 2**31)):
        raise InvalidArgumentError("save: keep needs a step, and must be 1 or more")
    block = natural("save", "block_bytes", block_bytes or 0, MAX_BLOCK_BYTES)
    return choices("save", step, keep=keep or 0, block_bytes=block, timeout=seconds)


def _note_writer(folder: bytes, step: int | None, texts: list[tuple[str, str]]) -> None:
    """Ranks that each save alone into one folder would replace each other's states."""
    rank, size = job_place()
    if size < 2:
        return
    texts.append((_WRITER, f"{rank} of {size}"))
    try:
        with open_alone("save", folder, step) as opened:
            earlier = next((text for name, _, text in opened.values() if name == _WRITER), "")
    except Error:
        return
    if earlier.endswith(f" of {size}") and earlier != texts[-1][1]:
        raise InvalidArgumentError(
            f"save: this would replace what rank {earlier} has saved alone (pass `comm` for one "
            "checkpoint of all ranks, or give each rank a folder)"
        )


@borrowing()
def save(
    state: State,
    path: Path,
    comm: Comm | None = None,
    *,
    step: int | None = None,
    keep: int | None = None,
    timeout: Timeout = None,
    block_bytes: int | None = None,
) -> None:
    """A blocking collective: saves the state in a folder, in place of any checkpoint there.

    Once it returns, the checkpoint is on stable storage; until then the old one stays whole. With
    `step` it is one of the folder's numbered checkpoints, and `keep` removes all but so many
    latest. `timeout` is how long the ranks wait for the slowest.
    """
    handle = native_comm("save", comm)
    with Agreement(comm, "save", timeout, job_place()[0]) as call:
        folder, chosen = read_path("save", path), _choose(step, keep, block_bytes, call.seconds)
        leaves, texts = _read(state)
        if comm is None:
            _note_writer(folder, step, texts)
    with Agreement(comm, "save", timeout):
        arrays = _lend(leaves, World(comm.get_rank() if comm else 0, call.numbers))
    _native.save_checkpoint(handle, folder, arrays, texts, chosen)


class _Background:
    """A Saver's insides, which outlive it until its last save has ended."""

    def __init__(self, handle: _native.Saver) -> None:
        self.handle = handle
        self.lock = threading.RLock()
        self._failure: Exception | None = None  # the first that has not been raised
        self._process = os.getpid()
        self.is_open = True
        _exit.watch(self.close)

    def ends_within(self, seconds: float) -> bool:
        for length, is_last in slices(seconds):
            has_ended, failure = self.handle.wait(length)
            self._failure = self._failure or failure
            if has_ended or is_last:
                break
        return has_ended

    def raise_failure(self, preamble: str = "") -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            failure.args = (f"{preamble}{failure}",)
            raise failure

    def close(self) -> None:
        if self._process != os.getpid():
            return
        with self.lock:
            if not self.is_open:
                return
            self.is_open = False
            _exit.forget(self.close)
            try:
                self.ends_within(math.inf)
            except BaseException:
                self.handle.abort()
                raise
            finally:
                self.handle.close()
            self.raise_failure()


class Saver:
    """Saves in the background, one checkpoint at a time, from a copy whose memory it keeps.

    Making one is a blocking collective of `comm`, which it does not use again. With a state for
    `like`, it gets that memory ready, which the first save would otherwise wait for. A `with` block
    closes it. Otherwise the process waits for the last save as it ends, and fails if that does.
    """

    @borrowing()
    def __init__(self, comm: Comm | None = None, *, like: State = None) -> None:
        handle = native_comm("Saver", comm)
        self._is_alone = comm is None
        self._unanswered = 0  # saves that the other ranks expect, and that have not been started
        with Agreement(comm, "Saver", own_number=job_place()[0]) as call:
            self._world = World(comm.get_rank() if comm else 0, call.numbers)
            arrays = [] if like is None else _lend(_read(like)[0], self._world, as_if_reduced)
        self._background = _Background(_native.Saver(handle))
        weakref.finalize(self, _exit.finish_unattended, self._background.close)
        self._background.handle.reserve(arrays)

    def __enter__(self) -> "Saver":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Saver cannot be pickled or copied")

    @contextlib.contextmanager
    def _using(self, function: str) -> Iterator[_Background]:
        with self._background.lock:
            if not self._background.is_open:
                raise InvalidArgumentError(f"{function}: the Saver is closed")
            yield self._background

    def save(
        self,
        state: State,
        path: Path,
        *,
        step: int | None = None,
        keep: int | None = None,
        timeout: Timeout = None,
        block_bytes: int | None = None,
    ) -> None:
        """Waits for the save before, copies the state, and returns. Every rank calls it.

        If the save before has failed unnoticed, this raises its error, once it has started its own.
        """
        with self._using("save") as background, borrowing():
            # Skipping one that Ctrl-C has ended here would pair this state with their earlier one.
            self._unanswered += 1
            while background.ends_within(math.inf) and self._unanswered > 1:
                background.handle.decline(b"it was interrupted")
                self._unanswered -= 1
            self._unanswered = 0
            try:
                folder = read_path("save", path)
                chosen = _choose(step, keep, block_bytes, _native.read_timeout("save", timeout))
                leaves, texts = _read(state)
                if self._is_alone:
                    _note_writer(folder, step, texts)
                arrays = _lend(leaves, self._world)
            except BaseException as error:
                reason = str(error).removeprefix("save: ") or type(error).__name__
                background.handle.decline(reason.encode(errors="replace"))
                raise
            background.handle.start(folder, arrays, texts, chosen)
            background.raise_failure("this save has started, but an earlier one failed: ")

    def is_completed(self) -> bool:
        """Whether no save is under way. `wait` then tells at once how it went."""
        with self._using("is_completed") as background:
            return background.ends_within(0)

    def wait(self, timeout: Timeout = None) -> None:
        """Returns once the last save is on stable storage, or raises the first unraised error.

        After its own TimeoutError, or Ctrl-C, the save goes on.
        """
        seconds = math.inf if timeout is None else _native.read_timeout("wait", timeout)
        with self._using("wait") as background:
            if not background.ends_within(seconds):
                raise TimeoutError(f"wait: the save is still under way after {seconds:g} s")
            background.raise_failure()

    def close(self) -> None:
        """Waits as `wait` does, and frees the copy. Ctrl-C here abandons the save."""
        self._background.close()
