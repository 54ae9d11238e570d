"""dist.all_reduce beside Gloo, and what our backend adds to the C call."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from . import torch_job
from .build import OURS
from .job import Call, Job
from .results import Row, Table, Target, TimeTable, markdown_table, microseconds, verdict
from .sizes import KIB, MIB, format_size
from .track import Track
from .turns import Runner, run_rounds

TARGETS = {64: 100, 16 * KIB: 100, 256 * KIB: 30, 4 * MIB: 5, 64 * MIB: 3}
SHIM_BYTES = 64
SHIM_LIMIT_SECONDS = 2e-6


@dataclass(frozen=True)
class ShimTable:
    """Its samples are seconds per iteration of five loops, which all rewrite their input."""

    samples: dict[str, list[float]]

    def _seconds(self) -> dict[str, float]:
        loop = {name: statistics.median(samples) for name, samples in self.samples.items()}
        whole = loop["meshcomms"] - loop["none"]
        dispatch = loop["idle"] - loop["none"]
        c_call = loop["c_rewritten"] - loop["c_rewrite_only"]
        shim = whole - dispatch - c_call
        return {"whole": whole, "dispatch": dispatch, "c_call": c_call, "shim": shim}

    def markdown(self) -> str:
        seconds = self._seconds()
        shown = {name: microseconds(value) for name, value in seconds.items()}
        met = verdict(seconds["shim"] <= SHIM_LIMIT_SECONDS)
        rows = [
            [f"dist.all_reduce on {OURS}", shown["whole"], ""],
            ["torch's dispatch, to a backend that does nothing", shown["dispatch"], ""],
            ["mc_all_reduce, from C", shown["c_call"], ""],
            ["the rest: our backend", shown["shim"], f"{SHIM_LIMIT_SECONDS * 1e6:g}: {met}"],
        ]
        title = f"Where the time of {format_size(SHIM_BYTES)} goes"
        return markdown_table(title, ["", "time in µs", "at most"], rows)

    def json(self) -> dict[str, object]:
        seconds = self._seconds()
        return {
            "title": "shim",
            "seconds": seconds,
            "target": SHIM_LIMIT_SECONDS,
            "met": seconds["shim"] <= SHIM_LIMIT_SECONDS,
            "samples": self.samples,
        }


def _runner(job: Job, backend: str, size: int) -> Runner:
    return Runner(partial(job.repeat, f"all_reduce {backend} {size}"))


def _shim_heat(in_torch: Job, in_c: Job) -> dict[str, Runner]:
    heat = {name: _runner(in_torch, name, SHIM_BYTES) for name in ("meshcomms", "idle", "none")}
    for mode in ("rewritten", "rewrite_only"):
        call = Call("all_reduce_in_place", SHIM_BYTES, mode)
        heat[f"c_{mode}"] = Runner(partial(in_c.time, call))
    return heat


class TorchAllReduceRace:
    summary = "torch.distributed's all_reduce on 2 ranks, against Gloo"

    def run(self, track: Track) -> Iterator[Table]:
        if not (contestant := torch_job.contestant(track, ["torch"], "torch_rank.idle")):
            return
        choices, backends = track.choices, torch_job.backends(track)
        with track.running([contestant, track.ours], torch_job.RANKS) as (in_torch, in_c):
            heats = {
                size: {name: _runner(in_torch, name, size) for name in (*backends.values(), "none")}
                for size in choices.sizes or TARGETS
            }
            shim = _shim_heat(in_torch, in_c)
            everyone = [list(heat.values()) for heat in (*heats.values(), shim)]
            run_rounds(everyone, choices.rounds, torch_job.TURN_FACTOR * choices.turn_seconds)

        rows = []
        for size, heat in heats.items():
            samples = {label: heat[backend].samples for label, backend in backends.items()}
            rows.append(Row("all_reduce", size, samples, heat["none"].samples, TARGETS.get(size)))
        title = "dist.all_reduce on ordinary tensors, inputs rewritten"
        yield TimeTable(title, rows, Target(), torch_job.GLOO_CAVEAT)
        yield ShimTable({name: runner.samples for name, runner in shim.items()})
