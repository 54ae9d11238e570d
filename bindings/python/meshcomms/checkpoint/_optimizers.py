"""What a checkpoint of either format says about an optimizer's parameters."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._state import optimizers
from ..errors import MismatchError, NotFoundError
from ..sharding._arrays import name_within, quoted
from ._records import NESTED
from ._stored import Stored


def _members_of_format_1(stored: Stored, name: str, taken: set[str]) -> list[dict[str, Any]]:
    groups = name_within(name, "param_groups")
    stored.split_value(name)

    def value(entry: str) -> Any:
        taken.add(entry)
        return stored.decode(stored.texts[entry][0].text, ()) if entry in stored.texts else None

    def group(entry: str) -> Any:
        return value(entry) or {key: value(f"{entry}.{key}") for key in ("params", "param_names")}

    found = map(group, (f"{groups}.{number}" for number in itertools.count()))
    return value(groups) or list(itertools.takewhile(lambda each: each["params"], found))


def stored_parameters(
    stored: Stored, name: str, taken: set[str]
) -> tuple[int, list[optimizers.Parameter], dict[Any, Any] | None]:
    """The number of groups, all ranks' parameters, and the forms of the state dict's entries."""
    records = [each for each in stored.all_records(name) if each.kind.tag == "optimizer"]
    if records:
        records = [stored.own_record(name) or records[0], *records]
        parameters: dict[str, optimizers.Parameter] = {}
        for fields in (each for record in records for each in record.kind.detail[1]):
            parameters.setdefault(fields[0], optimizers.Parameter(*fields))
        return records[0].kind.detail[0], list(parameters.values()), records[0].forms
    groups = _members_of_format_1(stored, name, taken)
    if not groups:
        raise NotFoundError(f"{stored.place} has no optimizer of that name")
    return len(groups), optimizers.parameters_of(groups), None


def check_shapes(stored: Stored, name: str, tensor: Any, existing: Any) -> None:
    """Format 1 lacks the parameters' shapes, so the state's own must show that it fits."""
    shapes = [c[0].shape for c in map(stored.arrays.get, stored.beneath(name)) if c]
    own = [tuple(each.shape) for each in (tensor, *existing.values()) if hasattr(each, "shape")]
    own += [(*own[0], 2)] * tensor.is_complex()
    shapes = [shape for shape in shapes if shape]
    if shapes and not any(
        len(shape) == len(whole) and all(a in (1, b) for a, b in zip(shape, whole, strict=True))
        for shape in shapes
        for whole in own
    ):
        raise MismatchError(
            f"{quoted(name)} has the shape {shapes[0]}, and its parameter {own[0]} (the "
            "parameters must be in the order of the save, which did not name them)"
        )


def check_options(stored: Stored, name: str, optimizer: Any) -> None:
    """Another kind of optimizer would fail only after the model has been written. Flags may be
    missing, since torch adds some with each release, and gives them defaults."""
    groups = name_within(name, "param_groups")
    if copies := stored.texts.get(groups):
        saved = set(stored.decode(copies[0].text, ())[0])
    elif copies := stored.texts.get(f"{groups}.0"):
        saved = set(stored.decode(copies[0].text, ()))
    else:
        saved = {each.split(".")[groups.count(".") + 2] for each in stored.beneath(f"{groups}.0")}
    for key, default in getattr(optimizer, "defaults", {}).items():
        if (
            key not in saved
            and key in optimizer.param_groups[0]
            and default
            and default is not True
        ):
            raise MismatchError(f"it was saved from another kind of optimizer, with no {key!r}")


class _Presence(NamedTuple):
    ranks: tuple[int, ...]
    has_state: bool


def keys_with_state(stored: Stored, name: str, keys: Iterable[str]) -> set[str]:
    """Ranks may have parameters of one name, of which only some have had a gradient."""
    state, holders = name_within(name, "state"), stored.ranks_by_record(name)
    found = {key for key in keys if stored.form_of(f"{state}.{key}", None) is not None}
    having: dict[str, set[int]] = {key: set() for key in found}
    # A record lists no ranks if all who have one agree, so its parent says who those are.
    nested = {r for ranks, each in holders if each.forms.get("state") == NESTED for r in ranks}
    for ranks, record in stored.ranks_by_record(state):
        for key in found & record.forms.keys():
            having[key] |= ranks & nested
    lacking: dict[str, set[int]] = {}
    for ranks, record in holders:
        for key in found.intersection(fields[0] for fields in record.kind.detail[1]):
            if having[key] and not ranks <= having[key]:
                lacking.setdefault(key, set()).update(ranks - having[key])
    for key, ranks in lacking.items():
        sides = [
            _Presence(tuple(sorted(having[key])), True),
            _Presence(tuple(sorted(ranks)), False),
        ]
        chosen = stored.choose(f"{state}.{key}", sorted(sides))
        if chosen is None or not chosen.has_state:
            found.remove(key)
    return found
