"""What a race gives: tables, for people as Markdown and for programs as JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from .sizes import format_size


class Table(Protocol):
    def markdown(self) -> str: ...

    def json(self) -> dict[str, object]: ...


def markdown_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    widths = [max(4, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = [f"### {title}", ""]
    for first, *others in (header, rule, *rows):
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.{3 if value < 1 else 2 if value < 10 else 1 if value < 100 else 0}f}"


@dataclass(frozen=True)
class Target:
    """The lowest acceptable ratios."""

    geometric_mean: float | None = None
    minimum: float | None = None


@dataclass(frozen=True)
class Row:
    collective: str
    size: int
    samples: dict[str, list[float]]
    """Seconds per iteration, by contestant. The first is compared with the best of the others."""
    rewrite_samples: list[float] = field(default_factory=list)
    target: float | None = None
    """The lowest acceptable ratio, where rows differ in that."""

    def medians(self) -> list[float]:
        return [statistics.median(samples) for samples in self.samples.values()]

    def rewrite_seconds(self) -> float:
        """What is taken off everyone's time: the fastest sample, so never too much."""
        fastest = min(self.rewrite_samples, default=0.0)
        return fastest if fastest < min(self.medians()) else 0.0

    def seconds(self) -> list[float]:
        return [median - self.rewrite_seconds() for median in self.medians()]


def _ratio(seconds: Sequence[float]) -> float:
    return min(seconds[1:]) / seconds[0]


def goal(ratio: float, target: float | None) -> str:
    return f"{target:g}: {verdict(ratio >= target)}" if target else ""


@dataclass(frozen=True)
class TimeTable:
    title: str
    rows: Sequence[Row]
    target: Target
    caveat: str = ""
    """What must be said wherever the ratios are."""

    def _ratios(self) -> list[float]:
        return [_ratio(row.seconds()) for row in self.rows if len(row.samples) > 1]

    def _summary(self) -> dict[str, tuple[float, float | None]]:
        """Each figure, with its target."""
        ratios = self._ratios()
        if not ratios:
            return {}
        return {
            "geometric_mean": (statistics.geometric_mean(ratios), self.target.geometric_mean),
            "minimum": (min(ratios), self.target.minimum),
        }

    def markdown(self) -> str:
        names = list(dict.fromkeys(name for row in self.rows for name in row.samples))
        header = ["time in µs", "size", *names]
        cells = []
        for row in self.rows:
            times = dict(zip(row.samples, map(microseconds, row.seconds()), strict=True))
            cells.append([row.collective, format_size(row.size)])
            cells[-1] += [times.get(name, "") for name in names]
        columns = {}
        rewritten = any(row.rewrite_samples for row in self.rows)
        if ratios := self._ratios():
            columns["ratio"] = [
                f"{_ratio(row.seconds()):.2f}" if len(row.samples) > 1 else "" for row in self.rows
            ]
            if any(row.target for row in self.rows):
                columns["target"] = list(map(goal, ratios, (row.target for row in self.rows)))
        if rewritten:
            columns["rewriting"] = [microseconds(row.rewrite_seconds()) for row in self.rows]
        for name, column in columns.items():
            header.append(name)
            for line, cell in zip(cells, column, strict=True):
                line.append(cell)

        sentences = []
        for name, (value, target) in self._summary().items():
            aim = f" (target {goal(value, target)})" if target else ""
            sentences.append(f"{name.replace('_', ' ').capitalize()} {value:.2f}{aim}.")
        if ratios and rewritten:
            gross = statistics.geometric_mean(_ratio(row.medians()) for row in self.rows)
            sentences.append(f"With the rewriting left in the times, the mean is {gross:.2f}.")
        if ratios:
            sentences.append(self.caveat)
        table = markdown_table(self.title, header, cells)
        return f"{table}\n\n{' '.join(sentences)}".rstrip()

    def json(self) -> dict[str, object]:
        rows = [
            {
                "collective": row.collective,
                "size": row.size,
                "seconds": dict(zip(row.samples, row.seconds(), strict=True)),
                "ratio": _ratio(row.seconds()) if len(row.samples) > 1 else None,
                "target": row.target,
                "rewrite_seconds": row.rewrite_seconds(),
                "samples": row.samples,
                "rewrite_samples": row.rewrite_samples,
            }
            for row in self.rows
        ]
        summary = {
            name: {"value": value, "target": target, "met": value >= target if target else None}
            for name, (value, target) in self._summary().items()
        }
        return {"title": self.title, "rows": rows, "caveat": self.caveat, **summary}


@dataclass(frozen=True)
class LinkRow:
    hosts: str
    times: Row
    least_seconds: float
    """What the busiest link needs for the bytes that must cross it."""
    target: float

    def shares(self) -> list[float]:
        return [self.least_seconds / seconds for seconds in self.times.medians()]


@dataclass(frozen=True)
class LinkTable:
    """The share of the links' limit that each contestant reaches."""

    title: str
    rows: Sequence[LinkRow]

    def markdown(self) -> str:
        header = ["% of the limit", "hosts", "size", *self.rows[0].times.samples, "target"]
        cells = [
            [
                row.times.collective,
                row.hosts,
                format_size(row.times.size),
                *(f"{100 * share:.0f}" for share in row.shares()),
                goal(100 * row.shares()[0], 100 * row.target),
            ]
            for row in self.rows
        ]
        return markdown_table(self.title, header, cells)

    def json(self) -> dict[str, object]:
        rows = [
            {
                "collective": row.times.collective,
                "hosts": row.hosts,
                "size": row.times.size,
                "shares": dict(zip(row.times.samples, row.shares(), strict=True)),
                "target": row.target,
                "samples": row.times.samples,
            }
            for row in self.rows
        ]
        return {"title": self.title, "rows": rows}
