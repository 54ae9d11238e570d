"""Weight sync with deltas, against the same with MESHCOMMS_DELTAS=off."""

import statistics
from collections.abc import Iterator

from . import torch_job
from .links import ROUNDS, Case, figures_of
from .rdma import Figure, FigureTable
from .results import Table
from .shaped import MEGABITS, Network
from .torch_models import folder_of_model
from .track import Track

FEW = 0.02
SHAPED_CASES = (
    Case((1,) * 2, "rows", "rows", 4, 768, trainers=1),
    Case((1,) * 6, "rows", "columns", 8, 768, trainers=2),
)
LONG_CASE = Case((2,), "rows", "rows", 24, 768, trainers=1)  # far more than a cache holds
LEARNING_RATES = ("1e-6", "1e-5")
STEPS = 5


def _ratio(figures: dict[str, list[float]], above: str, below: str) -> float:
    return statistics.median(figures[above]) / statistics.median(figures[below])


def _shaped(track: Track, case: Case) -> Table:
    launcher, rounds = Network(case.layout, 0).command(), min(track.choices.rounds, ROUNDS)
    few, every = (case.measure(track, launcher, rounds, each, ("auto", "off")) for each in (FEW, 1))
    figures = [
        Figure("2% changed: publish and pull, ms", 1e3 * statistics.median(few["auto.seconds"])),
        Figure("times as fast", _ratio(few, "off.seconds", "auto.seconds"), lowest=8),
        Figure("times fewer bytes", _ratio(few, "off.bytes", "auto.bytes"), lowest=20),
        Figure(
            "all changed: times as long", _ratio(every, "auto.seconds", "off.seconds"), highest=1.05
        ),
    ]
    return FigureTable(f"{case.name}, on links of {MEGABITS} Mbit/s", figures)


def _costs(track: Track) -> Table:
    launcher, rounds = [str(track.build.launcher), "-n", "2"], track.choices.rounds
    few = LONG_CASE.measure(track, launcher, rounds, FEW, ("on", "off"))
    over_tcp = ["env", "MESHCOMMS_TRANSPORT=tcp", "MESHCOMMS_SOCKET_IFNAME=lo", *launcher]
    every = LONG_CASE.measure(track, over_tcp, rounds, 1, ("auto", "off"))
    publish = _ratio(few, "on.publish_seconds", "off.publish_seconds")
    pull = statistics.median(few["on.seconds"]) - statistics.median(few["on.publish_seconds"])
    figures = [
        Figure("2% changed: a publish takes so many times as long", publish, highest=1.5),
        Figure("the trainer's extra memory, in snapshots", few["extra_snapshots"][0], highest=0.25),
        Figure("a server checks and patches, GB/s of weights", LONG_CASE.nbytes / pull / 1e9),
        # A mean, since some pulls try deltas and others do not.
        Figure(
            "all changed, over TCP on loopback: times as long",
            sum(every["auto.seconds"]) / sum(every["off.seconds"]),
            highest=1.05,
        ),
    ]
    return FigureTable("Costs where no link is the bottleneck", figures)


class DeltaRace:
    summary = "weight sync with deltas, against the same without"

    def run(self, track: Track) -> Iterator[Table]:
        layouts = track.choices.layouts
        if Network((1, 1), 0).works(track):
            for case in SHAPED_CASES:
                if not layouts or case.layout in layouts:
                    yield _shaped(track, case)
        if not layouts:
            yield _costs(track)


class AdamWRace:
    summary = f"deltas of a real model's steps of AdamW, on a link of {MEGABITS} Mbit/s"

    def run(self, track: Track) -> Iterator[Table]:
        network = Network((1, 1), 0)
        job = network.works(track) and torch_job.contestant(
            track, ["torch", "transformers"], "meshcomms.weight_sync", network.command()
        )
        if not job:
            return
        launch = job.launch(2, track.choices.cores)
        command = ["env", *map("=".join, launch.env.items()), *launch.command, "torch_rank.adamw"]
        steps = min(track.choices.rounds, STEPS)
        found = figures_of([*command, folder_of_model(track), str(steps), *LEARNING_RATES])
        for rate in LEARNING_RATES:
            changed, seconds = found[f"{rate}.changed"], found[f"{rate}.seconds"]
            figures = [
                Figure("% changed by the first step", 100 * changed[0]),
                Figure("% changed by the median one", 100 * statistics.median(changed)),
                Figure("times fewer bytes", _ratio(found, "whole.bytes", f"{rate}.bytes")),
                Figure("publish and pull, ms", 1e3 * statistics.median(seconds)),
                Figure("times as fast", _ratio(found, "whole.seconds", f"{rate}.seconds")),
            ]
            yield FigureTable(f"{steps} steps at a learning rate of {rate}", figures)
