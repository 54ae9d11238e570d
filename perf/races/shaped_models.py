"""Training a real model on hosts whose links are the bottleneck, beside Gloo."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from . import torch_job
from .job import Job
from .results import Table, goal, markdown_table
from .shaped import MEGABITS, Network
from .torch_models import WORKLOADS, Run, folder_of_model, largest_difference
from .track import Track
from .turns import run_rounds

LAYOUT = (1, 1, 1)
TRAINING = ("ddp", "fsdp2")
TARGET = 1


@dataclass(frozen=True)
class StepTable:
    title: str
    samples: dict[str, dict[str, list[float]]]
    """The seconds of each step, by workload and then by backend."""

    def markdown(self) -> str:
        header, cells = ["step, ms", *next(iter(self.samples.values()))], []
        for workload, backends in self.samples.items():
            ours, *gloo = map(statistics.median, backends.values())
            cells.append([workload, *(f"{each * 1e3:,.0f}" for each in (ours, *gloo))])
            if gloo:
                cells[-1] += [f"{gloo[0] / ours:.2f}", goal(gloo[0] / ours, TARGET)]
        header += ["ratio", "target"][: len(cells[0]) - len(header)]
        return markdown_table(self.title, header, cells)

    def json(self) -> dict[str, object]:
        return {"title": self.title, "samples": self.samples}


def _time(track: Track, job: Job, workload: str, folder: str) -> dict[str, list[float]]:
    backends = torch_job.backends(track)
    job.ask(f"load {workload} {','.join(backends.values())} {folder}")
    runs = {label: Run(job, backend) for label, backend in backends.items()}
    if workload == "ddp":  # it needs a second warm-up, in which it rebuilds its buckets
        for run in runs.values():
            run.whole.time(1)
    heat = [run.whole for run in runs.values()]
    run_rounds([heat], max(1, track.choices.rounds // 3), turn_seconds=0)
    ours, *gloo = runs.values()
    if gloo:
        largest_difference(ours.outputs, gloo[0].outputs)
    return {label: run.whole.samples for label, run in runs.items()}


class ShapedModelRace:
    summary = f"DDP and FSDP2 steps on 3 hosts with links of {MEGABITS} Mbit/s, against Gloo"

    def run(self, track: Track) -> Iterator[Table]:
        workloads = [name for name in track.choices.workloads or TRAINING if name != "decoding"]
        for layout in track.choices.layouts or [LAYOUT]:
            network = Network(layout, 0)
            if not workloads or not network.works(track):
                return
            packages = ["torch", "transformers"]
            ranks = torch_job.contestant(track, packages, "meshcomms.torch", network.command())
            if not ranks:
                return
            folder = folder_of_model(track)
            with track.running([ranks], sum(layout)) as (job,):
                samples = {WORKLOADS[name]: _time(track, job, name, folder) for name in workloads}
            yield StepTable(f"{track.choices.model} on hosts {network.name}", samples)
