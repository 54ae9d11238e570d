"""Training and decoding with a real model, beside Gloo."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from . import torch_job
from .commands import RaceError, output_of
from .job import Job
from .results import Table, goal, markdown_table
from .sizes import format_size
from .track import Track
from .turns import Runner, run_rounds

MODEL = "distilbert/distilgpt2"
WORKLOADS = {
    "ddp": "DDP",
    "fsdp2": "FSDP2",
    "decoding": "Tensor-parallel decoding",
}
COMMUNICATION_TARGET = 3
TOLERANCE = 1e-5  # less than 1 in 50,257, so tokens must be equal
_DOWNLOAD = """
import sys, huggingface_hub
files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=files))
"""


@dataclass
class Run:
    """One backend's copy of the model. Its steps are either timed whole, or metered."""

    job: Job
    backend: str
    outputs: list[list[float]] = field(default_factory=list)
    """Of each step: all the ranks' losses or tokens."""
    calls: int = 0
    bytes: int = 0

    def __post_init__(self) -> None:
        self.whole = Runner(lambda _: self._step())
        self.metered = Runner(lambda _: self._meter())

    def _step(self) -> float:
        answer = self.job.ask(f"step {self.backend}")
        self.outputs.append([value for own in answer.values for value in own])
        return answer.seconds

    def _meter(self) -> float:
        answer = self.job.ask(f"meter {self.backend}")
        self.calls, self.bytes = map(int, answer.values[0][:2])
        self.outputs.append([value for own in answer.values for value in own[2:]])
        return answer.seconds


def largest_difference(ours: list[list[float]], gloos: list[list[float]]) -> float:
    """The relative one, between two runs' outputs. Past the tolerance, it ends the race."""
    largest = 0.0
    for step, (own, other) in enumerate(zip(ours, gloos, strict=True)):
        for a, b in zip(own, other, strict=True):
            if not math.isclose(a, b, rel_tol=TOLERANCE):
                raise RaceError(f"step {step} gave {a:.8g} with meshcomms, and {b:.8g} with Gloo")
            largest = max(largest, abs(a - b) / b if a != b else 0)
    return largest


@dataclass(frozen=True)
class ModelTable:
    title: str
    runs: dict[str, Run]
    """Ours, and then Gloo's unless it is left out."""
    tokens: int
    """Those that a step decodes; 0 in training."""
    difference: float | None

    def _medians(self) -> tuple[list[float], list[float]]:
        """Of whole steps and of their communication, for each backend."""
        runs = self.runs.values()
        whole = [statistics.median(run.whole.samples) for run in runs]
        return whole, [statistics.median(run.metered.samples) for run in runs]

    def _remarks(self) -> str:
        ours = next(iter(self.runs.values()))
        unit, per = ("token", self.tokens) if self.tokens else ("step", 1)
        text = f"A {unit} makes {ours.calls / per:g} calls, on {format_size(ours.bytes / per)}."
        text += f" Medians of {len(ours.whole.samples)} rounds."
        if self.difference is None:
            return text
        if self.tokens:
            same = "The tokens are those of Gloo, and of the unsplit model."
            return f"{text} {same} {torch_job.GLOO_CAVEAT}"
        within = f"within {self.difference:.0e} of" if self.difference else "equal to"
        return f"{text} The losses of all {len(ours.outputs)} steps are {within} Gloo's."

    def markdown(self) -> str:
        whole, metered = self._medians()
        if self.tokens:
            rows = [
                ["tokens per second", *(f"{self.tokens / each:.1f}" for each in whole)],
                ["communication, ms a token", *(f"{s * 1e3 / self.tokens:.3f}" for s in metered)],
            ]
        else:
            rows = [
                ["step, ms", *(f"{each * 1e3:,.0f}" for each in whole)],
                ["communication, ms a step", *(f"{each * 1e3:,.1f}" for each in metered)],
            ]
        header = ["", *self.runs]
        if len(self.runs) > 1:
            header += ["ratio", "target"]
            fall = metered[1] / metered[0]
            rows[0] += [f"{whole[1] / whole[0]:.2f}", ""]
            rows[1] += [f"{fall:.2f}", goal(fall, COMMUNICATION_TARGET)]
        return f"{markdown_table(self.title, header, rows)}\n\n{self._remarks()}"

    def json(self) -> dict[str, object]:
        _, metered = self._medians()
        fall = metered[1] / metered[0] if len(metered) > 1 else None
        runs = {
            name: {
                "step_samples": run.whole.samples,
                "communication_samples": run.metered.samples,
                "calls": run.calls,
                "bytes": run.bytes,
                "outputs": run.outputs,
            }
            for name, run in self.runs.items()
        }
        return {
            "title": self.title,
            "tokens": self.tokens,
            "communication": {
                "value": fall,
                "target": COMMUNICATION_TARGET,
                "met": fall >= COMMUNICATION_TARGET if fall else None,
            },
            "remarks": self._remarks(),
            "runs": runs,
        }


def folder_of_model(track: Track) -> str:
    model = track.choices.model
    if Path(model).is_dir():
        return model
    try:
        return output_of([track.choices.python, "-c", _DOWNLOAD, model]).strip()
    except RaceError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RaceError(f'--model "{model}" is no folder, and cannot be fetched: {cause}') from None


def _race(track: Track, job: Job, workload: str, folder: str) -> ModelTable:
    backends = torch_job.backends(track)
    job.ask(f"load {workload} {','.join(backends.values())} {folder}")
    runs = {label: Run(job, backend) for label, backend in backends.items()}
    # A turn is one step, and a round has two for each backend. So do the warm-ups, as DDP needs.
    heats = [[run.whole for run in runs.values()], [run.metered for run in runs.values()]]
    run_rounds(heats, max(1, track.choices.rounds // 3), turn_seconds=0)

    ours, *gloo = runs.values()
    difference = largest_difference(ours.outputs, gloo[0].outputs) if gloo else None
    tokens = len(ours.outputs[0]) // torch_job.RANKS if workload == "decoding" else 0
    return ModelTable(f"{WORKLOADS[workload]} of {track.choices.model}", runs, tokens, difference)


class ModelRace:
    summary = "DDP, FSDP2 and tensor-parallel decoding of a real model on 2 ranks, against Gloo"

    def run(self, track: Track) -> Iterator[Table]:
        contestant = torch_job.contestant(track, ["torch", "transformers"], "meshcomms.torch")
        if not contestant:
            return
        folder = folder_of_model(track)
        with track.running([contestant], torch_job.RANKS) as (job,):
            for workload in track.choices.workloads or WORKLOADS:
                yield _race(track, job, workload, folder)
