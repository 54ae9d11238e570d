"""A contestant's running ranks, which sleep on a socket until it is their turn."""

import contextlib
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TextIO

from . import machine
from .commands import RaceError

START_SECONDS = 60
TURN_SECONDS = 120
STOP_SECONDS = 5


@dataclass(frozen=True)
class Launch:
    """What precedes the program on the command line, and what the environment gains."""

    command: list[str]
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Contestant:
    name: str
    version: str
    program: Path
    launch: Callable[[int, tuple[int, ...]], Launch]
    """From the number of ranks, and the cores that they have between them."""
    collectives: tuple[str, ...] | None = None
    """Those that it has, if not all."""

    def with_env(self, env: dict[str, str]) -> "Contestant":
        def launch(ranks: int, cores: tuple[int, ...]) -> Launch:
            plain = self.launch(ranks, cores)
            return Launch(plain.command, plain.env | env)

        return replace(self, launch=launch)


@dataclass(frozen=True)
class Call:
    """What a turn times, in the words of race_rank/main.c."""

    collective: str
    size: int
    input: str = "unchanged"
    type: str = "float32"
    memory: str = "malloc"


@dataclass(frozen=True)
class Answer:
    seconds: float
    """The slowest rank's."""
    values: list[list[float]]
    """Whatever else each rank said."""


class Job:
    def __init__(self, contestant: Contestant, ranks: int, cores: tuple[int, ...]) -> None:
        self.name = contestant.name
        self.collectives = contestant.collectives
        self.idle_seconds = 0.0
        self.idle_cpu_seconds = 0.0
        self._ranks: list[TextIO] = []
        self._folder = tempfile.TemporaryDirectory(prefix="meshcomms-race-")
        self._log = Path(self._folder.name, "log")
        address = str(Path(self._folder.name, "socket"))
        binding = machine.binding(cores, ranks)
        launch = contestant.launch(ranks, cores)
        self._command = [*launch.command, str(contestant.program), address]
        self._command += [",".join(map(str, own)) for own in binding]
        with socket.socket(socket.AF_UNIX) as listener, self._log.open("w") as log:
            listener.bind(address)
            listener.listen(ranks)
            self._launcher = subprocess.Popen(
                self._command,
                env=os.environ | launch.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            try:
                self._greet(listener, binding)
            except BaseException:
                self.stop()
                raise

    def _greet(self, listener: socket.socket, binding: list[tuple[int, ...]]) -> None:
        listener.settimeout(0.1)
        deadline = time.monotonic() + START_SECONDS
        while len(self._ranks) < len(binding):
            try:
                connection, _ = listener.accept()
            except TimeoutError:
                if self._launcher.poll() is not None or time.monotonic() > deadline:
                    raise self._failure("did not start") from None
                continue
            with connection:  # the file keeps it open
                connection.settimeout(TURN_SECONDS)
                self._ranks.append(connection.makefile("rw"))
            rank, size, *cores = map(int, self._read(self._ranks[-1], "while starting"))
            if size != len(binding):
                raise self._failure(f"started {size} ranks in place of {len(binding)}")
            if tuple(cores) != binding[rank]:
                raise self._failure(f"moved rank {rank} from cores {binding[rank]} to {cores}")

    def _read(self, rank: TextIO, doing: str) -> list[str]:
        try:
            words = rank.readline().split()
        except OSError as error:
            raise self._failure(f"did not answer {doing} ({error})") from error
        if not words:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._launcher.wait(STOP_SECONDS)  # so that the log is complete
            raise self._failure(f"ended {doing}")
        return words

    def _failure(self, what: str) -> RaceError:
        log = self._log.read_text(errors="replace")
        return RaceError(f"{self.name} {what}\ncommand: {shlex.join(self._command)}\n{log[-4000:]}")

    def ask(self, order: str) -> Answer:
        for rank in self._ranks:
            with contextlib.suppress(BrokenPipeError):  # reading reports it, with the log
                rank.write(f"{order}\n")
                rank.flush()
        slowest, values = 0.0, []
        for rank in self._ranks:
            seconds, correct, idle, idle_cpu, *own = map(float, self._read(rank, f'in "{order}"'))
            if not correct:
                raise self._failure(f'gave wrong values in "{order}"')
            slowest = max(slowest, seconds)
            values.append(own)
            self.idle_seconds += idle
            self.idle_cpu_seconds += idle_cpu
        return Answer(slowest, values)

    def repeat(self, order: str, iterations: int) -> float:
        """Takes one turn, and returns the slowest rank's seconds per iteration."""
        warmups = max(1, iterations // 4)
        return self.ask(f"{order} {warmups} {iterations}").seconds / iterations

    def time(self, call: Call, iterations: int) -> float:
        order = f"{call.collective} {call.type} {call.memory} {call.input} {call.size}"
        return self.repeat(order, iterations)

    def stop(self) -> str:
        """Ends the ranks, and returns all that they and their launcher printed."""
        for rank in self._ranks:
            with contextlib.suppress(OSError):
                rank.close()
        for insist in (self._launcher.terminate, self._launcher.kill):
            try:
                self._launcher.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                insist()
        self._launcher.wait()
        log = self._log.read_text(errors="replace")
        self._folder.cleanup()
        return log
