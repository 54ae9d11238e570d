"""Layouts as text."""

import itertools
from collections.abc import Iterable

from ._values import Index, Piece, Shape

_MOST_SPANS = 16  # along a side of a table
_MOST_TABLES = 8
_MOST_RUNS = 4  # of ranks, or terms, in a cell


def box_text(box: Index) -> str:
    return f"[{', '.join(map(_span_text, box))}]"


def draw(shape: Shape, pieces: list[Piece], reduce_op: str | None) -> str:
    """The last two dimensions make a table, and there is one for each tile of the others."""
    if 0 in shape:
        return "(no elements)"
    pieces = [piece for piece in pieces if all(span.start < span.stop for span in piece.box)]
    tiles = [_tiles(at, length, pieces) for at, length in enumerate(shape)]
    layers = list(itertools.islice(itertools.product(*tiles[:-2]), _MOST_TABLES + 1))
    lines = []
    for layer in layers[:_MOST_TABLES]:
        inside = pieces
        for dimension, span in enumerate(layer):
            inside = _holding(inside, dimension, span)
        if layer:
            lines.append(box_text(layer)[:-1] + ", :, :]")
        lines += _frame(_cells(inside, tiles, reduce_op))
    return "\n".join(lines + ["..."] * (len(layers) > _MOST_TABLES))


def _tiles(dimension: int, length: int, pieces: list[Piece]) -> list[slice]:
    spans = [piece.box[dimension] for piece in pieces]
    edges = sorted({0, length, *(span.start for span in spans), *(span.stop for span in spans)})
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def _holding(pieces: list[Piece], dimension: int, span: slice) -> list[Piece]:
    return [p for p in pieces if p.box[dimension].start <= span.start < p.box[dimension].stop]


def _cells(pieces: list[Piece], tiles: list[list[slice]], op: str | None) -> list[list[str]]:
    def bands(pieces: list[Piece], dimension: int) -> list[tuple[str, list[Piece]]]:
        if dimension < 0:
            return [("", pieces)]
        spans = tiles[dimension]
        shown = [(_span_text(s), _holding(pieces, dimension, s)) for s in spans[:_MOST_SPANS]]
        return shown + [("...", [])] * (len(spans) > _MOST_SPANS)

    last = len(tiles) - 1
    rows = [["", *(label for label, _ in bands([], last))]]
    for label, row in bands(pieces, last - 1):
        cells = [
            "..." if "..." in (label, c) else _owners(held, op) for c, held in bands(row, last)
        ]
        rows.append([label, *cells])
    return rows


def _frame(rows: list[list[str]]) -> list[str]:
    margin, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rule = " " * margin + " +" + "".join("-" * (width + 2) + "+" for width in widths)
    lines = []
    for number, (label, *cells) in enumerate(rows):
        bar = "|" if number else " "
        line = "".join(f" {cell:^{width}} {bar}" for cell, width in zip(cells, widths, strict=True))
        lines += [f"{label:>{margin}} {bar}{line}".rstrip(), rule]
    return lines


def _owners(pieces: list[Piece], reduce_op: str | None) -> str:
    terms: dict[int, set[int]] = {}
    for piece in pieces:
        terms.setdefault(piece.term, set()).add(piece.rank)
    texts = _shortened(_ranks_text(ranks) for _, ranks in sorted(terms.items()))
    return f"{reduce_op}({'; '.join(texts)})" if reduce_op else "".join(texts) or "none"


def _ranks_text(ranks: set[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])
    lists = ([rank for _, rank in run] for _, run in runs)
    return ",".join(_shortened(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in lists))


def _shortened(texts: Iterable[str]) -> list[str]:
    listed = list(texts)
    return listed[:_MOST_RUNS] + ["..."] * (len(listed) > _MOST_RUNS)


def _span_text(span: slice) -> str:
    return f"{span.start}:{span.stop}"
