"""Containers that can be taken apart, and made again with their type."""

import argparse
import collections
import copy
import dataclasses
import functools
import sys
import types
from collections.abc import Iterable, Mapping, MutableMapping, MutableSequence
from typing import Any, NamedTuple, TypeAlias

from ..errors import MismatchError, NotSupportedError

Entries: TypeAlias = list[tuple[Any, Any]]


class Kind(NamedTuple):
    """How to make a container again. JSON can hold both fields."""

    tag: str
    detail: Any = None


def _by_name(*classes: type) -> dict[str, Any]:
    return {each.__name__: each for each in classes}


_SEQUENCES = _by_name(list, tuple, collections.deque, collections.UserList)
_MAPPINGS = _by_name(
    dict,
    collections.OrderedDict,
    collections.Counter,
    collections.defaultdict,
    collections.UserDict,
    types.MappingProxyType,
)
_NAMESPACES = _by_name(types.SimpleNamespace, argparse.Namespace)
_TAGS = {kind: tag for tag, kind in (_SEQUENCES | _MAPPINGS | _NAMESPACES).items()}
_FACTORIES = _by_name(bool, int, float, str, bytes, set, *_SEQUENCES.values(), *_MAPPINGS.values())
_ORDERED = list, tuple, collections.deque, collections.UserList
_SEQUENCE_TAGS = {*_SEQUENCES, "other sequence"}


def class_path(kind: type) -> str:
    module = "__main__" if kind.__module__ == "__mp_main__" else kind.__module__
    return f"{module}:{kind.__qualname__}"


def find_class(path: str, like: object = None) -> Any:
    """Among the modules that are imported already, or the types within `like`; or None."""
    module, _, name = path.partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = vars(found).get(part) if hasattr(found, "__dict__") else None
    if isinstance(found, type):
        return found
    pending, seen = [like], set()
    while pending:
        if class_path(type(value := pending.pop())) == path:
            return type(value)
        if id(value) not in seen:
            seen.add(id(value))
            pending += [child for _, child in entries_of(value) or ()]
    return None


def require_class(path: str, like: object) -> Any:
    if (found := find_class(path, like)) is None:
        raise NotSupportedError(f"its class {path!r} is not there (import it, or give a template)")
    return found


def _is_dataclass(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def entries_of(value: Any) -> Entries | None:
    """Its keys and values, or None if it is no container."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, _ORDERED):
        return list(enumerate(value))
    if _is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return list(({name: getattr(value, name) for name in names} | _attributes(value)).items())
    return list(vars(value).items()) if type(value) in _NAMESPACES.values() else None


def _attributes(value: object) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


def kind_of(container: Any) -> Kind:
    """The tag starts with "other" if only a template can give it its type again."""
    kind = type(container)
    tag = _TAGS.get(kind)
    if tag == "deque":
        return Kind(tag, container.maxlen)
    if tag == "defaultdict":
        factory = container.default_factory
        name = getattr(factory, "__name__", None)
        if factory is None or _FACTORIES.get(name or "") is factory:
            return Kind(tag, name)
    elif tag is not None:
        return Kind(tag)
    if isinstance(container, tuple) and hasattr(kind, "_make") and not _attributes(container):
        return Kind("namedtuple", [class_path(kind), *kind._fields])
    if isinstance(container, _ORDERED):
        return Kind("other sequence", class_path(kind))
    is_dataclass = _is_dataclass(container) and not isinstance(container, Mapping)
    return Kind("dataclass" if is_dataclass else "other", class_path(kind))


def is_sequence(kind: Kind) -> bool:
    return kind.tag in _SEQUENCE_TAGS or kind.tag == "namedtuple"


@functools.cache
def _stand_in(path: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(path.rpartition(":")[2].rpartition(".")[2], fields, rename=True)


def build(kind: Kind, entries: Entries, like: object = None) -> Any:
    """It runs no code of a user's class. `like` may hold classes that no module shows."""
    tag, detail = kind
    values = [value for _, value in entries]
    if tag == "deque":
        return collections.deque(values, detail)
    if tag == "defaultdict":
        return collections.defaultdict(detail and _FACTORIES[detail], entries)
    if tag in _SEQUENCES or tag in _MAPPINGS:
        return _SEQUENCES[tag](values) if tag in _SEQUENCES else _MAPPINGS[tag](dict(entries))
    if tag in _NAMESPACES:
        return _NAMESPACES[tag](**dict(entries))
    if tag == "namedtuple":
        found = find_class(detail[0], like) or _stand_in(detail[0], tuple(detail[1:]))
        if list(getattr(found, "_fields", ())) != detail[1:]:
            raise MismatchError(f"{detail[0]!r} was saved with the fields {detail[1:]}")
        return tuple.__new__(found, values)
    if tag != "dataclass":
        raise NotSupportedError(f"it is a {detail!r}, which needs one like it as its template")
    found = require_class(detail, like)
    if not dataclasses.is_dataclass(found):
        raise MismatchError(f"{detail!r} was saved as a dataclass")
    made = object.__new__(found)  # type: ignore[arg-type]
    if missing := {field.name for field in dataclasses.fields(made)} - dict(entries).keys():
        raise MismatchError(f"{detail!r} was saved without its field {min(missing)!r}")
    return _set_attributes(made, entries)


def _set_attributes(container: Any, entries: Iterable[tuple[Any, Any]]) -> Any:
    for key, value in entries:
        object.__setattr__(container, key, value)
    return container


def can_change(container: object) -> bool:
    """Whether `update` and `copy_with` can give it other entries."""
    return not isinstance(container, Mapping) or isinstance(container, MutableMapping)


def update(container: Any, entries: Entries) -> Any:
    """With these in the place of its own: itself if it is mutable, and otherwise a new one."""
    old = dict(entries_of(container) or ())
    changes = [(key, value) for key, value in entries if old[key] is not value]
    if not changes:
        return container
    if isinstance(container, tuple):
        return copy_with(container, entries)
    if not isinstance(container, Mapping | MutableSequence):
        return _set_attributes(container, changes)
    for key, value in changes:
        container[key] = value  # type: ignore[index]
    return container


def copy_with(container: Any, entries: Entries) -> Any:
    """One of its type and attributes, with only these entries."""
    values = [value for _, value in entries]
    if isinstance(container, tuple):
        return getattr(container, "_make", type(container))(values)
    if not can_change(container):
        return dict(entries)
    made = copy.copy(container)
    if isinstance(made, MutableSequence):
        made.clear()
        made.extend(values)
    elif isinstance(made, MutableMapping):
        for key in made.keys() - dict(entries).keys():
            del made[key]
        for key, value in entries:
            made[key] = value
    else:
        _set_attributes(made, entries)
    return made
