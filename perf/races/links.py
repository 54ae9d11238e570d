"""Reshard and weight sync on hosts whose links are the bottleneck: see race_rank/links.c."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .commands import output_of
from .results import LinkRow, LinkTable, Row, Table
from .shaped import MEGABITS, Layout, Network
from .track import Track

SHARE = 0.85
ROUNDS = 3  # a turn takes half a second, and varies little
COLUMNS = 3072


@dataclass(frozen=True)
class Case:
    layout: Layout
    source: str
    target: str
    matrices: int
    rows: int
    trainers: int = 0
    """The first ranks. Without any, it is a reshard."""

    @property
    def nbytes(self) -> int:
        return 2 * self.matrices * self.rows * COLUMNS

    @property
    def name(self) -> str:
        if not self.trainers:
            return f"reshard, {self.source} to {self.target}"
        servers = sum(self.layout) - self.trainers
        return f"sync, {self.trainers} {self.source} to {servers} {self.target}"

    def measure(
        self,
        track: Track,
        launcher: Sequence[str],
        rounds: int,
        changed: float = 1,
        settings: Sequence[str] = ("auto",),
    ) -> dict[str, list[float]]:
        words = [rounds, self.matrices, self.rows, COLUMNS, self.source, self.target]
        words += [self.trainers, changed, *settings] if self.trainers else []
        return figures_of([*launcher, str(track.build.races / "race_links"), *map(str, words)])


def figures_of(command: Sequence[str]) -> dict[str, list[float]]:
    figures = defaultdict(list)
    for line in output_of(command).splitlines():
        name, value = line.split()
        figures[name].append(float(value))
    return figures


CASES = (
    Case((1,) * 3, "rows", "columns", 12, 768),
    Case((1,) * 8, "rows", "columns", 24, 768),
    Case((2,) * 3, "rows", "columns", 12, 768),
    Case((2, 1, 1), "columns", "rows", 12, 768),
    Case((1,) * 5, "rows", "replicated", 1, 3000),
    Case((1,) * 4, "partial", "rows", 4, 768),
    Case((1,) * 2, "rows", "rows", 4, 768, trainers=1),
    Case((1,) * 8, "rows", "replicated", 1, 512, trainers=1),
    Case((1,) * 8, "rows", "columns", 8, 768, trainers=2),
    Case((1,) * 8, "rows", "rows", 1, 6144, trainers=2),
    Case((1,) * 6, "rows", "replicated", 1, 2048, trainers=2),
    Case((1,) * 7, "replicated", "alone", 1, 1024, trainers=2),
    Case((1,) * 8, "rows", "columns", 1, 16384, trainers=4),
    Case((2, 2, 2, 2), "rows", "columns", 4, 768, trainers=2),
)


class LinksRace:
    summary = f"reshard and weight sync, as a share of their busiest link of {MEGABITS} Mbit/s"

    def run(self, track: Track) -> Iterator[Table]:
        if not Network((1, 1), 0).works(track):
            return
        layouts, rounds, rows = track.choices.layouts, min(track.choices.rounds, ROUNDS), []
        for case in (case for case in CASES if not layouts or case.layout in layouts):
            network = Network(case.layout, 0)
            figures = case.measure(track, network.command(), rounds)
            samples = {"meshcomms": figures["auto.seconds" if case.trainers else "seconds"]}
            least = statistics.median(figures["link_bytes"]) * 8 / (MEGABITS * 1e6)
            rows.append(LinkRow(network.name, Row(case.name, case.nbytes, samples), least, SHARE))
        if rows:
            yield LinkTable(f"Links of {MEGABITS} Mbit/s, medians of {rounds}", rows)
