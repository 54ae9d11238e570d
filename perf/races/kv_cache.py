"""The race of KV caches: batches of scattered pages from Python, against NIXL."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import ucx
from .build import OURS, SOURCE
from .commands import output_of
from .job import Contestant, Job, Launch
from .results import Row, Table, Target, TimeTable
from .sizes import KIB, format_size
from .track import Track
from .transport import LOOPBACK, OPERATIONS
from .turns import Runner, run_rounds

PAGE = 16 * KIB
PAGES = 4096
TURN_FACTOR = 10
NIXL = "NIXL"
OF_CONTIGUOUS = 0.8
_VERSIONS = """
import importlib.metadata, json
print(json.dumps({each.name: each.version for each in importlib.metadata.distributions()}))
"""


@dataclass(frozen=True)
class Setting:
    title: str
    provider: str
    memory: str
    ucx_transports: str = ""
    """NIXL's, if it takes part."""
    target: float | None = None


SETTINGS = (
    Setting("one host, ordinary memory", "shm", "numpy", "sm,self,tcp", 1.0),
    Setting("one host, meshcomms.empty", "shm", "empty"),
    Setting("TCP", "tcp", "numpy", "tcp", 2.0),
)


def _contestant(
    track: Track, name: str, setting: Setting, network: ucx.Network | None
) -> Contestant:
    folders = [str(SOURCE / "perf"), *filter(None, [os.environ.get("PYTHONPATH")])]
    if track.build.python():
        folders.insert(0, str(track.build.folder / "python"))
    env = LOOPBACK | {
        "PYTHONPATH": os.pathsep.join(folders),
        "MESHCOMMS_TRANSPORT": setting.provider,
        "UCX_TLS": setting.ucx_transports,
        "KV_RANK_LIBRARY": name,
        "KV_RANK_MEMORY": setting.memory,
    }
    command = [*(network.enter() if network else []), str(track.build.launcher), "-n", "2"]
    launch = Launch([*command, track.choices.python, "-m"], env)
    return Contestant(name, track.versions[name], Path("kv_rank"), lambda *_: launch)


class _Stopped:
    """A job that runs only in its turns, since NIXL's progress thread never stops spinning."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._processes = [int(pid) for (pid,) in job.ask("pid").values]

    def signal(self, number: int) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):  # the job reports that
                os.kill(process, number)

    def repeat(self, order: str, iterations: int) -> float:
        self.signal(signal.SIGCONT)
        seconds = self._job.repeat(order, iterations)
        self.signal(signal.SIGSTOP)
        return seconds


def _race(track: Track, setting: Setting, contestants: list[Contestant]) -> Iterator[Table]:
    choices = track.choices
    counts = [max(1, size // PAGE) for size in choices.sizes or [PAGES * PAGE]]
    heats: dict[tuple[str, int], dict[str, Runner]] = {}
    with track.running(contestants, 2) as jobs, ExitStack() as stack:
        ours, *others = map(_Stopped, jobs)
        for each in ours, *others:
            stack.callback(each.signal, signal.SIGCONT)
        ways = {way: (ours, way) for way in ("scattered", "asynchronous", "contiguous")}
        if others:
            ways[NIXL] = others[0], "scattered"
        for operation in choices.operations or OPERATIONS:
            for count in counts:
                heats[operation, count * PAGE] = {
                    name: Runner(partial(job.repeat, f"{operation} {way} {PAGE} {count}"))
                    for name, (job, way) in ways.items()
                }
        runners = [list(heat.values()) for heat in heats.values()]
        run_rounds(runners, choices.rounds, choices.turn_seconds * TURN_FACTOR)

    def rows(name: str, baseline: str) -> list[Row]:
        return [
            Row(f"{call}{label}", size, {name: heat[way].samples, baseline: heat[baseline].samples})
            for (call, size), heat in heats.items()
            for way, label in (("scattered", ""), ("asynchronous", ", async_op"))
        ]

    title = f"{setting.title}, pages of {format_size(PAGE)}"
    yield TimeTable(title, rows("scattered", "contiguous"), Target(minimum=OF_CONTIGUOUS))
    if others:
        yield TimeTable(f"{title}, against NIXL", rows(OURS, NIXL), Target(minimum=setting.target))


class KvCacheRace:
    summary = "4,096 scattered pages of 16 KiB from Python, against one transfer and against NIXL"

    def run(self, track: Track) -> Iterator[Table]:
        python = track.choices.python
        installed = json.loads(output_of([python, "-c", _VERSIONS]))
        if "numpy" not in installed or not (track.build.python() or OURS in installed):
            track.warn(f"this race is left out: {python} needs numpy and {OURS}; see --python")
            return
        version = installed.get("nixl-cu13") or installed.get("nixl-cu12")
        wants_nixl = "nixl" in track.choices.peers
        with ucx.private_network() if wants_nixl and version else nullcontext() as network:
            if network:
                track.versions[NIXL] = version
            elif wants_nixl:
                track.warn(
                    f"NIXL is left out: it needs `pip install --no-deps nixl-cu12` in {python}, "
                    "and a network namespace (`unshare -rn`, `ip`)"
                )
            for setting in SETTINGS:
                if setting.provider in (track.choices.providers or [setting.provider]):
                    names = [OURS, NIXL] if network and setting.ucx_transports else [OURS]
                    contestants = [_contestant(track, name, setting, network) for name in names]
                    yield from _race(track, setting, contestants)
