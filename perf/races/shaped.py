"""Collectives on hosts whose links are the bottleneck: see scripts/shaped-hosts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from . import mpi
from .build import SOURCE
from .collectives import MAIN
from .commands import RaceError, output_of
from .job import Call, Contestant, Launch
from .results import LinkRow, LinkTable, Row, Table, Target, TimeTable
from .sizes import KIB, MIB
from .track import Track
from .turns import Runner, run_rounds

Layout = tuple[int, ...]
"""The ranks on each host."""

SCRIPT = str(SOURCE / "scripts" / "shaped-hosts")
MEGABITS = 400
CALLS = (*MAIN, "broadcast", "reduce")
LONG_BYTES = 12_000_000
LONG_LAYOUTS = (
    *((ranks,) * hosts for ranks in (1, 2) for hosts in range(2, 9)),
    (2, 1),
    (2, 2, 1),
    (3, 1, 2, 1),
)
EQUAL_SHARE, UNEQUAL_SHARE = 0.85, 0.75
LONG_ROUNDS = 3  # a turn takes a second, and varies little
SHORT_SIZES = (64, KIB, 16 * KIB, 256 * KIB, MIB)
SHORT_LAYOUTS = ((1,) * 3, (1,) * 4, (1,) * 6)
SHORT_TARGET = Target(geometric_mean=1.2, minimum=0.9)
DELAYS = (0, 1)
TURN_FACTOR = 10  # a turn must outlast the links' buckets, which let a first burst through


def least_seconds(collective: str, size: int, layout: Layout) -> float:
    """What the busiest link needs for the bytes that must cross it, with no headers."""
    hosts, ranks = len(layout), sum(layout)
    share = {
        "all_reduce": 2 * (hosts - 1) / hosts,
        "all_gather": 1 - min(layout) / ranks,
        "reduce_scatter": 1 - min(layout) / ranks,
        "all_to_all": max(own * (ranks - own) for own in layout) / ranks,
        "broadcast": 1,
        "reduce": 1,
    }[collective]
    return share * size * 8 / (MEGABITS * 1e6)


@dataclass(frozen=True)
class Network:
    layout: Layout
    delay: int

    @property
    def name(self) -> str:
        if len(set(self.layout)) > 1:
            return "+".join(map(str, self.layout))
        return f"{len(self.layout)}\N{MULTIPLICATION SIGN}{self.layout[0]}"

    def command(self, *options: str) -> list[str]:
        layout = ",".join(map(str, self.layout))
        return [SCRIPT, "--delay", str(self.delay), *options, layout, str(MEGABITS)]

    def open_mpi(self, launcher: Path, ranks: int, cores: tuple[int, ...]) -> Launch:
        """It uses shared memory within a host, and TCP between them."""
        hosts = ",".join(f"10.77.0.{host}:{own}" for host, own in enumerate(self.layout, 1))
        command = [*self.command("--launcher"), str(launcher), "--allow-run-as-root"]
        command += ["-n", str(ranks), "--host", hosts, "--bind-to", "none"]
        parameters = {
            "plm_rsh_agent": f"{SCRIPT} --ssh",
            "plm_rsh_no_tree_spawn": "1",
            "pml": "ob1",
            "btl": "^openib,ofi,uct",
            "btl_tcp_if_include": "eth0",
            "mpi_yield_when_idle": str(int(ranks > len(cores))),
        }
        for name, value in parameters.items():
            command += ["--mca", name, value]
        return Launch(command)

    def works(self, track: Track) -> bool:
        try:
            output_of([*self.command("--launcher"), "true"])
        except RaceError as error:
            track.warn(f"hosts with {self.delay} ms of delay are left out: {error}")
            return False
        return True


def _gloo_version(track: Track) -> str | None:
    if "gloo" not in track.choices.peers:
        return None
    python = track.choices.python
    try:
        version = output_of(
            [python, "-c", "import importlib.metadata as m;print(m.version('torch'))"]
        )
    except RaceError:
        track.warn(f"Gloo is left out: {python} has no torch. Name another Python with --python")
        return None
    return track.versions.setdefault("torch", version.strip())


def _contestants(track: Track, network: Network, torch: str | None) -> list[Contestant]:
    """Each gets hosts of its own, all alike."""
    everyone = [replace(track.ours, launch=lambda *_: Launch(network.command()))]
    if torch:
        folders = [str(SOURCE / "perf"), *filter(None, [os.environ.get("PYTHONPATH")])]
        command = [*network.command(), track.choices.python, "-m"]
        launch = Launch(command, {"PYTHONPATH": os.pathsep.join(folders)})
        everyone.append(Contestant("Gloo", torch, Path("torch_rank.gloo"), lambda *_: launch))
    for peer in track.peers(["openmpi"]):
        found = mpi.find(mpi.OPEN_MPI, track.peers_home)
        assert found
        everyone.append(replace(peer, launch=partial(network.open_mpi, found.launcher)))
    return everyone


def _time(
    track: Track, network: Network, torch: str | None, sizes: Sequence[int], rounds: int
) -> list[Row]:
    chosen = [name for name in track.choices.collectives or CALLS if name in CALLS]
    calls = [Call(name, size) for name in chosen for size in sizes]
    with track.running(_contestants(track, network, torch), sum(network.layout)) as jobs:
        heats = [{job.name: Runner(partial(job.time, call)) for job in jobs} for call in calls]
        turn_seconds = TURN_FACTOR * track.choices.turn_seconds
        run_rounds([list(heat.values()) for heat in heats], rounds, turn_seconds)
    return [
        Row(call.collective, call.size, {name: runner.samples for name, runner in heat.items()})
        for call, heat in zip(calls, heats, strict=True)
    ]


class ShapedRace:
    summary = f"collectives across hosts with links of {MEGABITS} Mbit/s, against Gloo and Open MPI"

    def run(self, track: Track) -> Iterator[Table]:
        choices, torch = track.choices, _gloo_version(track)
        if not set(choices.collectives or CALLS) & set(CALLS):
            return
        sizes = choices.sizes or (*SHORT_SIZES, LONG_BYTES)
        delays = [
            delay for delay in choices.delays or DELAYS if Network((1, 1), delay).works(track)
        ]
        if 0 in delays and (long := [size for size in sizes if size >= LONG_BYTES]):
            yield self._long(track, torch, long)
        if short := [size for size in sizes if size < LONG_BYTES]:
            for delay in delays:
                for layout in choices.layouts or SHORT_LAYOUTS:
                    network = Network(layout, delay)
                    rows = _time(track, network, torch, short, choices.rounds)
                    yield TimeTable(
                        f"hosts {network.name}, {delay} ms of delay", rows, SHORT_TARGET
                    )

    @staticmethod
    def _long(track: Track, torch: str | None, sizes: Sequence[int]) -> Table:
        rounds, rows = min(track.choices.rounds, LONG_ROUNDS), []
        for layout in track.choices.layouts or LONG_LAYOUTS:
            network = Network(layout, 0)
            target = EQUAL_SHARE if len(set(layout)) == 1 else UNEQUAL_SHARE
            rows += [
                LinkRow(network.name, row, least_seconds(row.collective, row.size, layout), target)
                for row in _time(track, network, torch, sizes, rounds)
            ]
        return LinkTable(f"Links of {MEGABITS} Mbit/s, medians of {rounds}", rows)
