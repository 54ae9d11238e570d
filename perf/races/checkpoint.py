"""The race of checkpoints against torch.distributed.checkpoint."""

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial

from . import torch_job
from .build import OURS
from .footprint import FootprintTable, Quantity
from .job import Job
from .results import Row, Table, Target, TimeTable
from .sizes import MIB, format_size
from .track import Track
from .turns import Runner, run_rounds

ARRAYS, HEIGHT, WIDTH = 48, 768, 3072
LARGER = 10
SPEED_TARGET = 1.5
BLOCKING_LIMIT = 1.5
MEMORY_LIMIT = 64 * MIB
READ_LIMIT = 1.1
BARE_LIMIT = 1.15

MAIN = {"save": "save by rows", "load": "load by columns"}
OTHERS = {
    "save_over": "save over the last one",
    "load_rows": "load by rows",
    "load_cold": "load by columns, not from the page cache",
    "async": "wait for an asynchronous save",
}
NAMES = {OURS: OURS, "dcp": "DCP"}


def _once(job: Job, way: str, who: str, _iterations: int) -> float:
    return job.ask(f"checkpoint {way} {who}").seconds


def _value(job: Job, way: str, who: str) -> float:
    return max(own[0] for own in job.ask(f"checkpoint {way} {who}").values)


def _ratio(key: str, label: str, limit: float | None = None) -> Quantity:
    return Quantity(key, label, "{:.3f}×".format, limit)


class CheckpointRace:
    summary = "saving by rows and loading by columns, against torch.distributed.checkpoint (DCP)"

    def run(self, track: Track) -> Iterator[Table]:
        if not (contestant := torch_job.contestant(track, ["torch", "numpy"], "meshcomms.torch")):
            return
        everyone = [OURS, "dcp"] if "gloo" in track.choices.peers else [OURS]
        width = max(1, track.choices.sizes[0] // (8 * HEIGHT)) * 2 if track.choices.sizes else WIDTH
        size = 4 * ARRAYS * HEIGHT * width
        turns = [(way, who) for way in MAIN | OTHERS for who in everyone]
        turns += [("save", "bare"), ("async", "memcpy"), ("async_first", OURS)]
        # Not in /tmp, which may be memory, where a sync costs nothing.
        with (
            tempfile.TemporaryDirectory(prefix="checkpoints-", dir=track.build.folder) as folder,
            track.running([contestant], torch_job.RANKS) as (job,),
        ):
            costs: dict[Quantity, float] = {}
            for scale in (LARGER, 1):
                job.ask(f"checkpoints {scale * ARRAYS} {width} {folder}")
                costs |= self._memory(job, everyone, scale * size)
            label = "bytes read for each one needed, by rows on 3 ranks, with the index"
            costs[_ratio("read", label, READ_LIMIT)] = _value(job, "third", OURS)
            runners = {turn: Runner(partial(_once, job, *turn)) for turn in turns}
            heats = [
                [
                    runner
                    for (own, _), runner in runners.items()
                    if own.removesuffix("_first") == way
                ]
                for way in MAIN | OTHERS
            ]
            run_rounds(heats, track.choices.rounds, turn_seconds=0)

        def rows(ways: dict[str, str]) -> list[Row]:
            return [
                Row(label, size, {NAMES[who]: runners[way, who].samples for who in everyone})
                for way, label in ways.items()
            ]

        title = f"{ARRAYS} float32 DTensors of {HEIGHT} × {width} on {torch_job.RANKS} ranks"
        caveat = "Both sync their files, and load from the page cache. DCP has no checksums."
        yield TimeTable(title, rows(MAIN), Target(geometric_mean=SPEED_TARGET), caveat)
        yield TimeTable("The same arrays in other ways", rows(OTHERS), Target())

        seconds = {turn: statistics.median(runner.samples) for turn, runner in runners.items()}
        for way, label in ("async", "an asynchronous save"), ("async_first", "a Saver's first"):
            quantity = _ratio(way, f"wait for {label}, against a memcpy", BLOCKING_LIMIT)
            costs[quantity] = seconds[way, OURS] / seconds["async", "memcpy"]
        bare = _ratio("bare", "time of a save, against a bare write and fsync", BARE_LIMIT)
        costs[bare] = seconds["save", OURS] / seconds["save", "bare"]
        yield FootprintTable("Their costs", costs)

    @staticmethod
    def _memory(job: Job, everyone: list[str], size: int) -> dict[Quantity, float]:
        costs = {}
        for who in everyone:
            for way in MAIN:
                label = f"{NAMES[who]}: peak growth of memory in a {way} of {format_size(size)}"
                limit = MEMORY_LIMIT if who == OURS else None
                quantity = Quantity(f"{who}_{way}_{size}_bytes", label, format_size, limit)
                costs[quantity] = _value(job, way, who)
        return costs
