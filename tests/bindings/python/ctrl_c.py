"""Presses Ctrl-C during a blocked call."""

import contextlib
import os
import signal
import sys
import threading
import time

import pytest


@contextlib.contextmanager
def signalled(handler):
    """Sends SIGINT once this thread sleeps, and has stood at one instruction for a while."""
    is_over = threading.Event()

    def place():
        frame = sys._current_frames()[threading.main_thread().ident]
        return frame.f_code, frame.f_lasti

    def is_asleep():
        with open(f"/proc/self/task/{os.getpid()}/stat") as stat:
            return stat.read().rpartition(") ")[2].startswith("S")

    def send_when_blocked():
        earlier = None
        while not is_over.wait(0.07):  # out of step with a blocked call, which wakes every 50 ms
            now = place()
            if now == earlier and is_asleep():
                return os.kill(os.getpid(), signal.SIGINT)
            earlier = now

    sender = threading.Thread(target=send_when_blocked)
    usual, start = signal.signal(signal.SIGINT, handler), time.monotonic()
    try:
        sender.start()
        yield
    finally:
        is_over.set()
        sender.join()
        signal.signal(signal.SIGINT, usual)
        assert time.monotonic() - start < 20


@contextlib.contextmanager
def interrupted():
    with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler):
        yield
