"""Values that hold no array, as JSON text that keeps their types.

What JSON lacks is an object whose one key starts with "$", such as {"$tuple": items}, with a second
key "$with" if there is more to say. docs/formats.md lists them.
"""

import array
import base64
import collections
import datetime
import decimal
import enum
import fractions
import importlib
import json
import pathlib
import sys
from collections.abc import Callable
from typing import Any

from ..errors import DamagedError, Error, InvalidArgumentError
from . import containers, elements

MAX_DEPTH = 32

_JSON_TYPES = {type(None), bool, int, float, str}


def _text_of(data: Any) -> str:
    return base64.b64encode(bytes(data)).decode()


# For each type: its plain form, and the way back.
_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (_text_of, base64.b64decode),
    bytearray: (_text_of, lambda text: bytearray(base64.b64decode(text))),
    complex: (lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    range: (lambda r: [r.start, r.stop, r.step], lambda ends: range(*ends)),
    array.array: (
        lambda a: [a.typecode, _text_of(a)],
        lambda plain: array.array(plain[0], base64.b64decode(plain[1])),
    ),
    collections.UserString: (str, collections.UserString),
    decimal.Decimal: (str, decimal.Decimal),
    fractions.Fraction: (lambda f: [f.numerator, f.denominator], lambda p: fractions.Fraction(*p)),
    pathlib.PosixPath: (str, pathlib.PosixPath),
    pathlib.PurePosixPath: (str, pathlib.PurePosixPath),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.datetime: (datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.timedelta: (
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
}
_SCALARS_BY_TAG = {kind.__name__: ways[1] for kind, ways in _SCALARS.items()}
_SETS = {"set": set, "frozenset": frozenset}


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InvalidArgumentError(f"it is nested more than {MAX_DEPTH} deep, or holds itself")


def encode(value: object) -> str:
    return json.dumps(marked(value))


def _tagged(tag: str, plain: Any, detail: Any = None) -> dict[str, Any]:
    return {f"${tag}": plain} | ({} if detail is None else {"$with": detail})


def _marked_scalar(value: Any) -> Any:
    kind, torch, numpy = type(value), sys.modules.get("torch"), sys.modules.get("numpy")
    if kind in _SCALARS and type(getattr(value, "tzinfo", None)) in (type(None), datetime.timezone):
        return _tagged(kind.__name__, _SCALARS[kind][0](value))
    if isinstance(value, enum.Enum):
        return _tagged("enum", marked(value.value), containers.class_path(kind))
    if numpy and isinstance(value, numpy.generic):
        return _tagged("numpy", _text_of(value.tobytes()), elements.name_of(value.dtype))
    if numpy and isinstance(value, numpy.dtype):
        return _tagged("numpy.dtype", elements.name_of(value))
    if torch and kind in (torch.dtype, torch.device, torch.Size):
        plain = list(value) if kind is torch.Size else elements.name_of(value)
        return _tagged(f"torch.{kind.__name__}", plain)
    return None


def marked(value: Any, depth: int = 0) -> Any:
    """What json.dumps takes. A type that would not come back is refused."""
    kind = type(value)
    if kind in _JSON_TYPES:
        return value
    check_depth(depth)
    if kind is list:
        return [marked(item, depth + 1) for item in value]
    if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: marked(item, depth + 1) for key, item in value.items()}
    if kind in (set, frozenset):  # in order, so that equal sets are equal texts on every rank
        items = sorted((marked(item, depth + 1) for item in value), key=json.dumps)
        return _tagged(kind.__name__, items)
    if kind is collections.ChainMap:
        return _tagged("ChainMap", marked(value.maps, depth))
    if (scalar := _marked_scalar(value)) is not None:
        return scalar
    entries = containers.entries_of(value)
    if entries is None or (form := containers.kind_of(value)).tag.startswith("other"):
        raise TypeError(
            f"a {kind.__name__} is no array, and would not come back as it is (convert it to "
            "Python's own types, or give it state_dict and load_state_dict)"
        )
    is_sequence = containers.is_sequence(form)
    items = [
        marked(entry[1] if is_sequence else list(entry), depth + is_sequence) for entry in entries
    ]
    return _tagged(form.tag, items, form.detail)


def decode(text: str, like: object = None) -> Any:
    """`like` may hold classes that no module shows, such as those made in a function."""
    try:
        return json.loads(text, object_hook=lambda members: _unmarked(members, like))
    except Error:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise DamagedError(f"its text is no value: {error!r}") from None


def decode_if_exact(text: str) -> Any:
    """For a text of unknown origin: its value only if `encode` would have written just that."""
    try:
        return decode(text) if json.dumps(json.loads(text)) == text else text
    except (ValueError, RecursionError, Error):
        return text


def _unmarked(members: dict[str, Any], like: object) -> Any:
    tags = members.keys() - {"$with"}
    if len(tags) != 1 or not min(tags).startswith("$"):
        return members
    tag, plain = min(tags)[1:], members[min(tags)]
    detail: Any = members.get("$with")
    if tag in _SCALARS_BY_TAG or tag in _SETS:
        return (_SCALARS_BY_TAG.get(tag) or _SETS[tag])(plain)
    if tag == "ChainMap":
        return collections.ChainMap(*plain)
    if tag == "enum":
        kind = containers.require_class(detail, like)
        if not issubclass(kind, enum.Enum):
            raise TypeError(f"{detail} is no enum")
        return kind(plain)
    if tag == "numpy":
        dtype, numpy = elements.numpy_dtype(detail), sys.modules["numpy"]
        data = base64.b64decode(plain)
        return numpy.frombuffer(bytearray(data), dtype)[0] if dtype.itemsize else dtype.type()
    if tag in ("numpy.dtype", "torch.dtype"):
        return (elements.numpy_dtype if tag == "numpy.dtype" else elements.torch_dtype)(plain)
    if tag in ("torch.device", "torch.Size"):
        return getattr(importlib.import_module("torch"), tag.removeprefix("torch."))(plain)
    form = containers.Kind(tag, detail)
    entries = enumerate(plain) if containers.is_sequence(form) else map(tuple, plain)
    return containers.build(form, list(entries), like)
