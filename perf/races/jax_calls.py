"""JAX's psum beside its own Gloo, and how much of that time is XLA's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import torch_job
from .build import OURS, SOURCE
from .job import Contestant, Job, Launch
from .results import Row, Table, Target, TimeTable
from .sizes import KIB, MIB
from .track import Track
from .turns import Runner, run_rounds

TARGETS = {64: 20, 16 * KIB: None, MIB: None, 64 * MIB: 3}
TITLES = {
    "called": "psum, as a program of its own that Python waits for",
    "looped": "psum and a division, in a loop within one program",
}


def _contestant(track: Track, name: str, backend: str, env: dict[str, str]) -> Contestant:
    def launch(ranks: int, cores: tuple[int, ...]) -> Launch:
        command = [str(track.build.launcher), "-n", str(ranks), track.choices.python]
        return Launch([*command, str(SOURCE / "perf/jax_rank.py")], env | {"JAX_PLATFORMS": "cpu"})

    return Contestant(f"JAX on {name}", track.versions["jax"], Path(backend), launch)


def _runner(job: Job, way: str, size: int) -> Runner:
    # A loop of few iterations would time its dispatch.
    first = max(1, min(64, MIB // size)) if way == "looped" else 1
    return Runner(partial(job.repeat, f"{way} {size}"), first)


class JaxPsumRace:
    summary = "JAX's psum on 2 ranks, against its Gloo"

    def run(self, track: Track) -> Iterator[Table]:
        if (env := torch_job.environment(track, ["jax"])) is None:
            return
        choices, backends = track.choices, torch_job.backends(track)
        sizes = choices.sizes or list(TARGETS)
        contestants = [_contestant(track, *each, env) for each in backends.items()]
        with track.running(contestants, torch_job.RANKS) as jobs:
            heats = {
                (way, size): {
                    name: _runner(job, way, size) for name, job in zip(backends, jobs, strict=True)
                }
                for way in TITLES
                for size in sizes
            }
            heats |= {("idle", size): {OURS: _runner(jobs[0], "idle", size)} for size in sizes}
            everyone = [list(heat.values()) for heat in heats.values()]
            run_rounds(everyone, choices.rounds, torch_job.TURN_FACTOR * choices.turn_seconds)

        def samples(way: str, size: int) -> dict[str, list[float]]:
            return {name: runner.samples for name, runner in heats[way, size].items()}

        for way, title in TITLES.items():
            rows = [Row("psum", n, samples(way, n), target=TARGETS.get(n)) for n in sizes]
            yield TimeTable(title, rows, Target(), torch_job.GLOO_CAVEAT)
        rows = []
        for size in sizes:
            gloo = {name: each for name, each in samples("called", size).items() if name != OURS}
            rows.append(Row("negation", size, {"XLA alone": samples("idle", size)[OURS]} | gloo))
        caveat = "That is XLA's dispatch, and for long arrays the faults of a new output's pages."
        yield TimeTable("A program with no collective, beside Gloo's psum", rows, Target(), caveat)
