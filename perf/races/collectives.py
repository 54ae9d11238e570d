"""The races of collectives on one machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from .job import Call, Job
from .peers import PEERS
from .results import Row, Table, Target, TimeTable
from .sizes import KIB, MIB
from .track import Choices, Track
from .turns import Runner, run_rounds

MAIN = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
OTHERS = ("broadcast", "reduce", "sendrecv", "barrier", "all_reduce_async", "all_reduce_in_place")
SIZES = (64, KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB)
INPUTS = ("unchanged", "rewritten")
SHARED_MEMORY_PEERS = ("openmpi", "ucc", "mpich", "mvapich", "impi", "oneccl", "deepspeed")
BUFFERS = {"malloc": "malloc'd", "library": "mc_mem_alloc"}
BARE_LOOPS = {"malloc": ("swap", "halves"), "library": ("swap", "halves", "pull")}
FORCED_TCP = {"MESHCOMMS_TRANSPORT": "tcp", "MESHCOMMS_SOCKET_IFNAME": "lo"}


@dataclass(frozen=True)
class Heat:
    """One call, as each contestant makes it."""

    call: Call
    runners: dict[str, Runner]
    rewrite_alone: Runner | None

    def everyone(self) -> list[Runner]:
        return [*self.runners.values(), *filter(None, [self.rewrite_alone])]

    def row(self, names: Sequence[str]) -> Row:
        samples = {name: self.runners[name].samples for name in names if name in self.runners}
        rewriting = self.rewrite_alone.samples if self.rewrite_alone else []
        return Row(self.call.collective, self.call.size, samples, rewriting)


def _heat(call: Call, entries: dict[str, tuple[Job, Call]]) -> Heat:
    runners = {name: Runner(partial(job.time, own)) for name, (job, own) in entries.items()}
    if call.input != "rewritten":
        return Heat(call, runners, None)
    first_job, _ = next(iter(entries.values()))
    return Heat(call, runners, Runner(partial(first_job.time, replace(call, input="rewrite_only"))))


def _entries(jobs: Sequence[Job], call: Call) -> dict[str, tuple[Job, Call]]:
    """For those of the jobs that have this call."""
    able = [job for job in jobs if not job.collectives or call.collective in job.collectives]
    return {job.name: (job, call) for job in able}


def _calls(choices: Choices, collectives: Sequence[str], sizes: Sequence[int]) -> list[Call]:
    calls = []
    for mode in choices.inputs:
        for collective in choices.collectives or collectives:
            if collective == "barrier":
                if mode == "unchanged":  # it has no input
                    calls.append(Call(collective, 0))
            # An in-place call overwrites its input, which so cannot stay unchanged.
            elif collective != "all_reduce_in_place" or mode == "rewritten":
                calls += [Call(collective, size, mode) for size in choices.sizes or sizes]
    return calls


def _run(track: Track, heats: Sequence[Heat]) -> None:
    choices = track.choices
    run_rounds([heat.everyone() for heat in heats], choices.rounds, choices.turn_seconds)


def _tables(
    title: str, heats: Sequence[Heat], names: Sequence[str], target: Target
) -> Iterator[Table]:
    for mode in INPUTS:
        if rows := [heat.row(names) for heat in heats if heat.call.input == mode]:
            yield TimeTable(f"{title}, inputs {mode}", rows, target)


@dataclass(frozen=True)
class MpiRace:
    """meshcomms against the best of some peers, on float32."""

    summary: str
    collectives: Sequence[str]
    sizes: Sequence[int]
    target: Target
    ranks: Sequence[int] = (2,)
    peers: Sequence[str] = SHARED_MEMORY_PEERS
    our_memory: str = "malloc"
    our_env: dict[str, str] = field(default_factory=dict)

    def run(self, track: Track) -> Iterator[Table]:
        calls = _calls(track.choices, self.collectives, self.sizes)
        buffers = BUFFERS[self.our_memory]
        for ranks in track.choices.ranks or self.ranks:
            crowded = ranks > len(track.choices.cores)
            keys = [key for key in self.peers if PEERS[key].yields or not crowded]
            contestants = [track.ours.with_env(self.our_env), *track.peers(keys)]
            with track.running(contestants, ranks) as (ours, *peers):
                heats = []
                for call in calls:
                    entries = {ours.name: (ours, replace(call, memory=self.our_memory))}
                    heats.append(_heat(call, entries | _entries(peers, call)))
                _run(track, heats)
            cores = min(ranks, len(track.choices.cores))
            title = f"{ranks} ranks on {cores} cores, {buffers} buffers"
            yield from _tables(title, heats, [each.name for each in contestants], self.target)


@dataclass(frozen=True)
class TypeRace:
    """Our 16-bit types against our float32. Sizes are in bytes, so ratios compare bytes/s."""

    summary: str
    target: Target

    def run(self, track: Track) -> Iterator[Table]:
        calls = _calls(track.choices, ("all_reduce",), SIZES)
        narrow = ("bfloat16", "float16")
        for ranks in track.choices.ranks or (2,):
            with track.running([track.ours], ranks) as (ours,):
                heats = [
                    _heat(call, {t: (ours, replace(call, type=t)) for t in (*narrow, "float32")})
                    for call in calls
                ]
                _run(track, heats)
            for name in narrow:
                title = f"{name} against float32, {ranks} ranks"
                yield from _tables(title, heats, [name, "float32"], self.target)


@dataclass(frozen=True)
class BareRace:
    """Our main collectives against the loops of race_rank/backend_bare.c."""

    summary: str
    target: Target

    def run(self, track: Track) -> Iterator[Table]:
        if len(track.choices.cores) < 2:
            track.warn("the bare loops never give up their cores, and so need two")
            return
        chosen = [name for name in track.choices.collectives or MAIN if name in MAIN]
        choices = replace(track.choices, collectives=None)
        bare = replace(track.ours, program=track.build.races / "race_bare")
        for memory, loops in BARE_LOOPS.items():
            contestants = [track.ours]
            for loop in loops:
                has = MAIN if loop == "swap" else MAIN[:1]
                named = replace(bare, name=f"bare, {loop}", collectives=has)
                contestants.append(named.with_env({"RACE_BARE": loop}))
            # Shared buffers spare only all_reduce a copy in these loops.
            raced = [name for name in chosen if memory == "malloc" or name == "all_reduce"]
            calls = [replace(call, memory=memory) for call in _calls(choices, raced, SIZES)]
            with track.running(contestants, 2) as jobs:
                heats = [_heat(call, _entries(jobs, call)) for call in calls]
                _run(track, heats)
            names = [each.name for each in contestants]
            yield from _tables(f"2 ranks, {BUFFERS[memory]} buffers", heats, names, self.target)


MALLOC = MpiRace(
    "the four main collectives on 2 ranks, against the best peer",
    MAIN,
    SIZES,
    Target(geometric_mean=2, minimum=1.05),
)
MEM_ALLOC = MpiRace(
    "all_reduce on mc_mem_alloc buffers, against the best peer on malloc'd ones",
    ("all_reduce",),
    SIZES[3:],
    Target(geometric_mean=2.5, minimum=1.3),
    our_memory="library",
)
OVERSUBSCRIBED = MpiRace(
    "all_reduce on 4 and 8 ranks that share 2 cores, against Open MPI with yield_when_idle",
    ("all_reduce",),
    SIZES[:5],
    Target(geometric_mean=1.5),
    ranks=(4, 8),
    peers=("openmpi",),
)
MANY_RANKS = replace(
    OVERSUBSCRIBED,
    summary="the same on 32 and 64 ranks",
    target=Target(geometric_mean=3),
    ranks=(32, 64),
)
OVER_TCP = MpiRace(
    "the four main collectives on 2 ranks over loopback TCP, against Open MPI",
    MAIN,
    SIZES,
    Target(geometric_mean=1.2, minimum=0.85),
    peers=("openmpi_tcp",),
    our_env=FORCED_TCP,
)
TYPES = TypeRace("our bfloat16 and float16 against our float32, in bytes/s", Target(minimum=0.7))
OTHER_CALLS = MpiRace(
    "the other calls on 2 ranks, against the best peer", OTHERS, SIZES, Target(minimum=1)
)
THREE_RANKS = MpiRace(
    "every call on 3 ranks, against the best peer",
    MAIN + OTHERS,
    SIZES[:5],
    Target(minimum=0.9),
    ranks=(3,),
)
BARE = BareRace(
    "the main collectives on 2 ranks, against loops that check nothing",
    Target(minimum=round(1 / 1.2, 3)),
)
