"""Reads the groups of a compiled program's collectives from XLA's text of it.

Groups list partitions, which are places in the program's list of devices.
"""

import math
import re
from collections.abc import Iterator

import numpy

from ..errors import NotSupportedError

_MAX_COUNT = 2**31 - 1  # XLA passes counts as ints, unchecked

_COLLECTIVE = re.compile(
    r"^ *(?:ROOT )?\S+ = (?P<shapes>[^\"\n]*?) "
    r"(?P<name>all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)"
    r"\([^\"\n]*?(?:replica_groups=(?P<groups>.*)|source_target_pairs=)",
    re.MULTILINE,
)
_IOTA = r"\[(?P<sizes>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?"
_AS_LISTS = re.compile(r"\{((?:\{[\d,]*\},?)*)\}")
_AS_IOTA = re.compile(rf"\[\d+,(?P<size>\d+)\]<={_IOTA}")
_AS_MESH = re.compile(
    r"mesh\[(?P<axes>(?:'[^']*'=\d+,?)+)\]"
    rf"(?:, device_ids=\((?:{_IOTA}|(?P<listed>[\d,]+))\))? \{{(?P<used>(?:'[^']*'|[^'}}])*)\}}"
)


def _numbers(text: str | None) -> list[int]:
    return list(map(int, re.findall(r"\d+", text or "")))


def _iota(match: re.Match[str]) -> list[int]:
    sizes = _numbers(match["sizes"])
    counted = numpy.arange(math.prod(sizes)).reshape(sizes)
    return list(map(int, counted.transpose(_numbers(match["order"]) or range(len(sizes))).flat))


def _along_axes(match: re.Match[str], own: int) -> list[int]:
    """An axis may be used in part: 'x':(2)4 is the 4 of an x that is cut into 2, 4 and the rest."""
    sizes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d+)", match["axes"])}
    listed = _iota(match) if match["sizes"] else _numbers(match["listed"])
    listed = listed or list(range(math.prod(sizes.values())))
    places = [listed.index(own)]
    for name, outer, part in re.findall(r"'([^']*)'(?::\((\d+)\)(\d+))?", match["used"]):
        size = int(part or sizes[name])
        from_axis_on = list(sizes.values())[list(sizes).index(name) :]
        stride = math.prod(from_axis_on) // int(outer or 1) // size
        places = [at + (i - at // stride % size) * stride for at in places for i in range(size)]
    return [listed[at] for at in places]


def own_group(text: str, own: int) -> list[int]:
    """The group of partition `own`, from the start of `text`. An empty one stands for all."""
    if match := _AS_LISTS.match(text):
        return next((group for group in map(_numbers, match[1].split("}")) if own in group), [])
    if match := _AS_IOTA.match(text):
        listed, size = _iota(match), int(match["size"])
        first = listed.index(own) // size * size
        return listed[first : first + size]
    if match := _AS_MESH.match(text):
        return _along_axes(match, own)
    raise NotSupportedError(f"this release of jax describes a group in a new way: {text[:200]}")


def _check_counts(name: str, shapes: str, members: int) -> None:
    for bits, lengths in re.findall(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", shapes):
        count, unit = math.prod(_numbers(lengths)), "elements"
        if name == "all-gather":
            count //= members
        elif name in ("all-to-all", "collective-permute"):
            count, unit = count * max(1, int(bits or 8) // 8), "bytes"
        if count > _MAX_COUNT:
            raise NotSupportedError(
                f"XLA cannot pass the {count} {unit} of this program's {name} to meshcomms: split "
                "the array into parts of fewer than 2^31"
            )


def groups_in(module: str, own: int, partitions: int) -> Iterator[list[int]]:
    """For each collective, the group of partition `own`. A permutation's has all partitions."""
    for match in _COLLECTIVE.finditer(module):
        group = own_group(match["groups"] or "{}", own) or list(range(partitions))
        _check_counts(match["name"], match["shapes"], len(group))
        yield group
