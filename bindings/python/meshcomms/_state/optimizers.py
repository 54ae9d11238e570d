"""A torch optimizer's state by its parameters' names, where torch has their positions."""

import collections
import itertools
import sys
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import MismatchError
from .arrays import identity_of
from .elements import is_tensor
from .owners import Owners, instances_of, without_wrappers

_MEMBERSHIP = "params", "param_names"
_OTHER_STATE = "other_state"  # what an optimizer keeps in its state for no parameter


class Parameter(NamedTuple):
    """JSON can hold all of it."""

    key: str  # of its state
    group: int
    shape: Sequence[int] | None
    in_state: str | None  # the name of the entry that it is, in the same state
    own_name: str | None  # in its module, or as the optimizer was told
    given_name: str | None  # as the optimizer was told, to the letter


def is_optimizer(value: object) -> bool:
    module = sys.modules.get("torch.optim")
    return module is not None and isinstance(value, module.Optimizer)


def is_state_dict(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("state"), dict):
        return False
    groups = value.get("param_groups")
    if not isinstance(groups, list) or not groups:
        return False
    lists = [group.get("params") if isinstance(group, dict) else None for group in groups]
    if not all(isinstance(own, list) and all(type(each) is int for each in own) for own in lists):
        return False
    numbers = {each for own in lists for each in own}  # type: ignore[union-attr]
    return all(key in numbers or type(key) is str for key in value["state"])


# Searching all of the process takes a while, so what it finds is kept.
_optimizers: "weakref.WeakSet[Any]" = weakref.WeakSet()
_own_names: "weakref.WeakKeyDictionary[Any, dict[int, str | None]]" = weakref.WeakKeyDictionary()


def _made(optimizer: Any, state_dict: Mapping[str, Any]) -> bool:
    """A state dict holds the very dicts of its optimizer's state."""
    groups, state = state_dict["param_groups"], state_dict["state"]
    theirs = vars(optimizer).get("param_groups", ())
    return (
        [(len(g["params"]), g.keys()) for g in groups]
        == [(len(g["params"]), g.keys()) for g in theirs]
        and all(a.get("lr") is b.get("lr") for a, b in zip(groups, theirs, strict=True))
        and set(map(id, state.values())) == set(map(id, optimizer.state.values()))
    )


def find_optimizer(state_dict: Mapping[str, Any]) -> Any:
    """The one that made it, or None."""
    module = sys.modules.get("torch.optim")
    found = [each for each in _optimizers if state_dict["state"] and _made(each, state_dict)]
    if module and not found:
        _optimizers.update(instances_of(module.Optimizer))
        found = [each for each in _optimizers if _made(each, state_dict)]
    tensors = {tuple(id(p) for g in each.param_groups for p in g["params"]) for each in found}
    return found[0] if len(tensors) == 1 else None


class Optimizer:
    """An optimizer's state dict, with what is known of each of its parameters."""

    def __init__(self, state_dict: dict[str, Any], optimizer: Any) -> None:
        self.state_dict = state_dict
        self.optimizer = optimizer
        groups = state_dict["param_groups"]
        self.numbers: list[int] = [number for group in groups for number in group["params"]]
        self.tensors = [
            each for group in getattr(optimizer, "param_groups", ()) for each in group["params"]
        ]
        if len(self.tensors) != len(self.numbers):
            self.tensors = [None] * len(self.numbers)
        self.parameters: list[Parameter] = []

    def _own_name(self, tensor: Any, owners: Owners) -> str | None:
        if tensor is None:
            return None
        known = _own_names.setdefault(self.optimizer, {})
        if id(tensor) not in known:
            paths = (without_wrappers(place.path) for place in owners.of(tensor))
            known[id(tensor)] = min(paths, default=None)
        return known[id(tensor)]

    def name_parameters(self, entries: Mapping[Hashable, str], owners: Owners) -> None:
        """`entries` names the state's tensors by their identities."""
        known = getattr(self.state_dict, "_parameters", ())
        if self.optimizer is None and len(known) == len(self.numbers):
            self.parameters = [Parameter(*fields) for fields in known]
            return
        tensors = iter(self.tensors)
        found = []
        for number, group in enumerate(self.state_dict["param_groups"]):
            for given in group.get("param_names") or [None] * len(group["params"]):
                tensor = next(tensors)
                own = without_wrappers(given) if given else self._own_name(tensor, owners)
                shape = None if tensor is None else list(tensor.shape)
                in_state = None if tensor is None else entries.get(identity_of(tensor))
                found.append(Parameter("", number, shape, in_state, own, given))
        keys = [each.in_state or each.own_name for each in found]
        if None in keys or len(set(keys)) < len(keys):
            keys = list(map(str, self.numbers))
        self.parameters = [
            each._replace(key=key or "") for each, key in zip(found, keys, strict=True)
        ]

    def by_name(self) -> dict[str, Any]:
        """The state dict as it is stored."""
        state = self.state_dict["state"]
        pairs = zip(self.parameters, self.numbers, strict=True)
        others = {key: each for key, each in state.items() if type(key) is str}
        return (
            dict(self.state_dict)
            | ({_OTHER_STATE: others} if others else {})
            | {
                "state": {each.key: state[number] for each, number in pairs if number in state},
                "param_groups": without_members(self.state_dict["param_groups"]),
            }
        )

    def by_position(self, named: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
        """The way back, from a state that has these keys for the parameters."""
        pairs = zip(keys, self.numbers, strict=True)
        groups = zip(
            without_members(named["param_groups"]), self.state_dict["param_groups"], strict=True
        )
        state = {n: named["state"][key] for key, n in pairs if key in named["state"]}
        return {key: each for key, each in named.items() if key != _OTHER_STATE} | {
            "state": state | named.get(_OTHER_STATE, {}),
            "param_groups": [
                new | {key: old[key] for key in _MEMBERSHIP if key in old} for new, old in groups
            ],
        }

    def keep_types(self, loaded: Mapping[str, Any]) -> None:
        """Undoes load_state_dict's cast of all state to its parameter's type."""
        for tensor, number in zip(self.tensors, self.numbers, strict=True):
            own = self.optimizer.state.get(tensor) if tensor is not None else None
            for key, value in loaded["state"].get(number, {}).items() if own else ():
                if is_tensor(value) and is_tensor(own.get(key)) and own[key].dtype != value.dtype:  # type: ignore[index,union-attr]
                    own[key] = value.to(own[key].device)  # type: ignore[index]


def without_members(groups: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{key: each for key, each in g.items() if key not in _MEMBERSHIP} for g in groups]


def parameters_of(groups: Sequence[Mapping[str, Any]]) -> list[Parameter]:
    """As far as torch's own param_groups tell."""
    return [
        Parameter(str(key), number, None, None, name and without_wrappers(name), name)
        for number, group in enumerate(groups)
        for key, name in itertools.zip_longest(group["params"], group.get("param_names") or ())
    ]


def stand_in(parameters: Sequence[Parameter], groups: int) -> Optimizer:
    """For a load with no template: it numbers these as torch would."""
    lists: list[dict[str, list[Any]]] = [{"params": []} for _ in range(groups)]
    for number, each in enumerate(parameters):
        lists[each.group]["params"].append(number)
        if each.given_name is not None:
            lists[each.group].setdefault("param_names", []).append(each.given_name)
    return Optimizer({"state": {}, "param_groups": lists}, None)


def with_names(state_dict: dict[str, Any], parameters: Sequence[Parameter]) -> dict[str, Any]:
    """The names become an attribute, like torch's _metadata, so that another save keeps them."""
    named = collections.OrderedDict(state_dict)
    named._parameters = list(map(list, parameters))  # type: ignore[attr-defined]
    return named


def _by_names(own: Sequence[Parameter], stored: Sequence[Parameter], field: str) -> Any:
    """The stored one for each, or the first name that is missing, or None if names do not tell."""
    wanted = [getattr(each, field) for each in own]
    theirs = {getattr(each, field): each for each in stored}
    if None in wanted or None in theirs or len(set(wanted)) < len(own) or len(theirs) < len(stored):
        return None
    missing = [name for name in wanted if name not in theirs]
    return missing[0] if missing else [theirs[name] for name in wanted]


def check_positions(own: Optimizer, stored: Sequence[Parameter]) -> None:
    """A state dict whose optimizer is not known has only positions, which may be others now."""
    if own.optimizer is not None or own.parameters[:1] and own.parameters[0].own_name:
        return
    shapes = [tuple(each.shape) for each in stored if each.own_name and each.shape is not None]
    if len(set(shapes)) < len(shapes):
        raise MismatchError(
            "it does not show which parameter is which (pass the optimizer itself, or give that "
            "named parameters)"
        )


def match(own: Sequence[Parameter], stored: Sequence[Parameter]) -> list[Parameter]:
    """The stored parameter for each. Positions count only where there are no names."""
    tries = [_by_names(own, stored, field) for field in ("in_state", "own_name")]
    found = next((each for each in tries if isinstance(each, list)), None)
    if found is None and (missing := tries[0] or tries[1]):
        raise MismatchError(
            f"it was saved with no parameter {missing!r}, but with such as {stored[0].key!r} (if "
            "they have been renamed, give the optimizer named parameters, with the old names)"
            if stored
            else f"it was saved with no parameters, so not with {missing!r}"
        )
    if found is None and len(own) != len(stored):
        raise MismatchError(f"it has {len(own)} parameters, and was saved with {len(stored)}")
    for ours, theirs in zip(own, found or stored, strict=found is None or bool(found)):
        if found is None and ours.own_name and theirs.own_name not in (None, ours.own_name):
            raise MismatchError(f"{ours.own_name!r} is in the place of {theirs.own_name!r}")
        if None not in (ours.shape, theirs.shape) and ours.shape != theirs.shape:
            raise MismatchError(
                f"its parameter {ours.key!r} has the shape {ours.shape}, and was saved with "
                f"{theirs.shape}"
            )
        if ours.group != theirs.group:
            raise MismatchError(
                f"its parameter {ours.key!r} is in group {ours.group}, and was saved in group "
                f"{theirs.group}"
            )
    return list(stored) if found is None else found
