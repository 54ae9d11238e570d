"""What every race shares: the user's choices, the contestants, and their running jobs."""

import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from . import machine, mpi
from .build import OURS, Build
from .commands import RaceError, say
from .job import Contestant, Job
from .peers import PEERS, Peer

IDLE_CPU_LIMIT = 0.01
STOLEN_LIMIT = 0.05


@dataclass(frozen=True)
class Choices:
    """From the command line. None leaves the choice to each race."""

    collectives: Sequence[str] | None
    sizes: Sequence[int] | None
    ranks: Sequence[int] | None
    inputs: Sequence[str]
    peers: Sequence[str]
    rounds: int
    turn_seconds: float
    cores: tuple[int, ...]
    operations: Sequence[str] | None
    depth: int | None
    providers: Sequence[str] | None
    layouts: Sequence[tuple[int, ...]] | None
    delays: Sequence[int] | None
    workloads: Sequence[str] | None
    model: str
    python: str


class Track:
    def __init__(self, choices: Choices, build: Build, peers_home: Path) -> None:
        self.choices = choices
        self.build = build
        self.versions = {OURS: build.version()}
        self.warnings: list[str] = []
        self.peers_home = peers_home
        self._peers: dict[str, Contestant | None] = {}
        self._programs: dict[mpi.Flavour, Path] = {}

    def warn(self, message: str) -> None:
        say(message)
        self.warnings.append(message)

    @cached_property
    def ours(self) -> Contestant:
        return self.build.contestant()

    def peers(self, keys: Iterable[str]) -> list[Contestant]:
        """Those of the peers that are chosen and that work. The user is told of the others."""
        chosen = [key for key in keys if key in self.choices.peers]
        for key in chosen:
            if key not in self._peers:
                self._peers[key] = self._prepare(key)
        return [peer for key in chosen if (peer := self._peers[key])]

    def _prepare(self, key: str) -> Contestant | None:
        peer = PEERS[key]
        found = mpi.find(peer.flavour, self.peers_home)
        if not found:
            command = shlex.join(mpi.install_command(peer.flavour, self.peers_home))
            self.warn(f"{peer.name} is not installed: run `perf/compare --install` or `{command}`")
            return None
        try:
            contestant = self._compile(peer, found)
            if peer.verify:
                peer.verify(contestant, self.choices.cores)
        except RaceError as error:
            self.warn(f"{peer.name} is left out (`perf/compare --install` fetches one): {error}")
            return None
        self.versions[peer.name] = contestant.version
        return contestant

    def _compile(self, peer: Peer, found: mpi.Installation) -> Contestant:
        home, launch = self.peers_home, peer.launcher(found)
        if library := peer.library:
            version, flags = library.version(home), library.flags(home / library.folder)
            program = mpi.compile_over(found, home, self.build, library.folder, flags)
            return Contestant(peer.name, version, program, launch, library.collectives)
        if peer.flavour not in self._programs:
            self._programs[peer.flavour] = mpi.compile_rank(found, home, self.build)
        return Contestant(peer.name, found.version, self._programs[peer.flavour], launch)

    @contextmanager
    def running(self, contestants: Sequence[Contestant], ranks: int) -> Iterator[list[Job]]:
        """Keeps all the contestants alive together, so that their turns can alternate closely."""
        with ExitStack() as stack:
            jobs = []
            for contestant in contestants:
                jobs.append(Job(contestant, ranks, self.choices.cores))
                stack.callback(jobs[-1].stop)
            start, stolen_before = time.monotonic(), machine.stolen_seconds(self.choices.cores)
            yield jobs
            stolen = machine.stolen_seconds(self.choices.cores) - stolen_before
            # The kernel counts it in coarse ticks, so a short race is judged as if it took 1 s.
            share = stolen / max(1, time.monotonic() - start)
            if share > STOLEN_LIMIT:
                self.warn(f"the hypervisor took {share:.0%} of the cores' time: race again")
        for job in jobs:
            # Over short waits, the cost of waking up would pass for a busy thread.
            if len(jobs) > 1 and job.idle_seconds > ranks:
                share = job.idle_cpu_seconds / job.idle_seconds
                if share > IDLE_CPU_LIMIT:
                    self.warn(f"{job.name} used {share:.1%} of a core per rank between its turns")
