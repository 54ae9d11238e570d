"""Arrays whose memory RDMA may reach where it lies."""

import threading
from collections.abc import Iterable

from . import _native
from ._arguments import Data
from .errors import InvalidArgumentError


class Registrations:
    """One owner's. Each keeps its array alive, and its memory in place."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_closed = False
        self._by_span: dict[tuple[int, int], tuple[_native.HostRegistration, Data]] = {}

    def add(self, function: str, array: Data) -> tuple[int, int]:
        registration = _native.HostRegistration(function, array)
        span = registration.span()
        with self._lock:
            if self._is_closed:
                raise InvalidArgumentError(f"{function}: the communicator has been finalized")
            if span not in self._by_span:
                registration.begin()
                self._by_span[span] = registration, array
        return span

    def remove(self, function: str, array: Data) -> None:
        with self._lock:
            # By identity first, since a tensor may have been given other memory.
            spans = [span for span, (_, each) in self._by_span.items() if each is array]
            for span in spans or [_native.HostRegistration(function, array).span()]:
                if span not in self._by_span:
                    raise InvalidArgumentError(f"{function}: the tensor is not registered here")
                self._by_span[span][0].end()
                del self._by_span[span]

    def keep_only(self, function: str, arrays: Iterable[Data]) -> None:
        with self._lock:
            wanted = {self.add(function, array) for array in arrays}
            self._by_span = {span: self._by_span[span] for span in wanted}

    def close(self) -> None:
        self._is_closed = True
        self._by_span = {}
