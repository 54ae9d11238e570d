"""Waits that go in slices, so that Python's signal handlers run."""

import time
from collections.abc import Iterator

from .._native import SIGNAL_POLL_SECONDS

_MAX_COUNTED_SECONDS = 1  # a slice that took longer spent it suspended, or waiting for other ranks


def slices(seconds: float) -> Iterator[tuple[float, bool]]:
    """Each one's length, and whether the time is up after it. The caller ends the loop."""
    while True:
        start = time.monotonic()
        yield min(seconds, SIGNAL_POLL_SECONDS), seconds <= SIGNAL_POLL_SECONDS
        seconds = max(0.0, seconds - min(time.monotonic() - start, _MAX_COUNTED_SECONDS))
