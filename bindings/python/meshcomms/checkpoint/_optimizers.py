"""What a checkpoint of either format says about an optimizer's parameters."""

import itertools
from typing import Any

from .._state import optimizers
from ..errors import MismatchError, NotFoundError
from ..sharding._arrays import name_within, quoted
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
