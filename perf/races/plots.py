"""Pictures of the tables. Only this module needs matplotlib."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .results import LinkTable, Row, Table, TimeTable
from .sizes import format_size

MOST_COLUMNS = 4
MARKERS = "osD^vPX*"


def _draw_panel(axes: Axes, rows: Sequence[Row]) -> None:
    sizes = [max(row.size, 1) for row in rows]
    for number, name in enumerate(rows[0].samples):
        slowdowns = [row.seconds()[number] / row.seconds()[0] for row in rows]
        if number == 0:
            axes.axhline(1, color="black", linewidth=2, label=name)
        else:
            marker = MARKERS[number % len(MARKERS)]
            axes.plot(sizes, slowdowns, marker=marker, markersize=4, linewidth=1.2, label=name)
    axes.set_title(rows[0].collective)
    axes.set_xscale("log")
    axes.set_yscale("log", base=2)
    axes.minorticks_off()
    axes.set_xticks(sizes, [format_size(row.size) for row in rows], rotation=45)
    axes.yaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.grid(alpha=0.3)


def _draw_table(table: TimeTable) -> Figure:
    """A panel for each call, with everyone's time as a multiple of the first contestant's."""
    calls = list(dict.fromkeys(row.collective for row in table.rows))
    columns = min(len(calls), MOST_COLUMNS)
    lines = math.ceil(len(calls) / columns)
    figure = Figure(figsize=(max(6, 2.5 * columns), 0.8 + 2.7 * lines), layout="constrained")
    panels: list[Axes] = []
    for number, call in enumerate(calls, 1):
        panels.append(figure.add_subplot(lines, columns, number, sharey=next(iter(panels), None)))
        _draw_panel(panels[-1], [row for row in table.rows if row.collective == call])
    names = list(table.rows[0].samples)
    figure.suptitle(table.title)
    figure.supylabel(f"time, as a multiple of {names[0]}", fontsize="medium")
    handles, labels = panels[0].get_legend_handles_labels()
    across = min(len(names), MOST_COLUMNS)
    figure.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)
    return figure


def _draw_shares(table: LinkTable) -> Figure:
    """A panel for each call, with a bar for each layout and contestant."""
    calls = list(dict.fromkeys((row.times.collective, row.times.size) for row in table.rows))
    names = list(table.rows[0].times.samples)
    columns = min(len(calls), 3)
    lines = math.ceil(len(calls) / columns)
    figure = Figure(figsize=(10, 0.8 + 2 * lines), layout="constrained")
    width = 0.8 / len(names)
    for number, (call, size) in enumerate(calls, 1):
        rows = [row for row in table.rows if (row.times.collective, row.times.size) == (call, size)]
        axes = figure.add_subplot(lines, columns, number)
        for index, name in enumerate(names):
            places = [place - 0.4 + (index + 0.5) * width for place in range(len(rows))]
            heights = [100 * row.shares()[index] for row in rows]
            color = f"C{index - 1}" if index else "black"
            axes.bar(places, heights, width, color=color, label=name)
        axes.set_title(f"{call}, {format_size(size)}")
        axes.set_xticks(
            range(len(rows)), [row.hosts for row in rows], rotation=90 * (len(rows) > 6)
        )
        axes.set_ylim(0, 105)
        axes.grid(axis="y", alpha=0.3)
    figure.suptitle(table.title)
    figure.supylabel("% of the links' limit", fontsize="medium")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(names), frameon=False)
    return figure


def save(race: str, table: Table, folder: Path) -> None:
    """Writes an SVG file, if the table compares times or shares of a link."""
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": race, "font.size": 9}):
        if isinstance(table, LinkTable):
            figure = _draw_shares(table)
        elif isinstance(table, TimeTable) and len(table.rows[0].samples) > 1:
            figure = _draw_table(table)
        else:
            return
        name = re.sub(r"\W+", "_", f"{race} {table.title}".replace("'", "")).strip("_").lower()
        figure.savefig(folder / f"{name}.svg", metadata={"Date": None})
