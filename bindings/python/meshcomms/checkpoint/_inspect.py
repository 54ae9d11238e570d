"""Local calls on a checkpoint's folder: what it holds, and exporting a model from it."""

import contextlib
import os
from typing import Any, NamedTuple

from .. import _native
from .._arguments import Path, natural, read_path
from ..errors import Error, NotFoundError
from ..sharding._values import Shape
from ._stored import Stored


class StoredArray(NamedTuple):
    shape: Shape
    dtype: str  # torch's name for it


class Contents(NamedTuple):
    """By their names, in which dots join the keys of nested dicts."""

    arrays: dict[str, StoredArray]
    values: dict[str, Any]


def choices(function: str, step: int | None, **others: Any) -> _native.Choices:
    chosen = _native.Choices()
    chosen.step = None if step is None else natural(function, "step", step, 2**63 - 1)
    for name, value in others.items():
        setattr(chosen, name, value)
    return chosen


def open_alone(
    function: str, path: Path, step: int | None
) -> "contextlib.closing[_native.Checkpoint]":
    return contextlib.closing(
        _native.Checkpoint(None, read_path(function, path), choices(function, step))
    )


def describe(path: Path, *, step: int | None = None) -> Contents:
    """What a checkpoint or a plain model holds, as its lowest rank had it. It reads no array."""
    with open_alone("describe", path, step) as opened:
        stored = Stored(opened, read_path("describe", path))
    values = {name: copies[0].text for name, copies in stored.texts.items()}
    for name, text in values.items():
        with contextlib.suppress(Error, ImportError):  # its class is not there
            values[name] = stored.decode(text)
    arrays = {name: StoredArray(c[0].shape, c[0].element) for name, c in stored.arrays.items()}
    return Contents(arrays, values)


def exists(path: Path, *, step: int | None = None) -> bool:
    """Whether there is a checkpoint or a plain model. Another tool's, or a damaged one, raises."""
    try:
        with open_alone("exists", path, step):
            return True
    except NotFoundError:
        return False


def steps(path: Path) -> list[int]:
    """The numbers of the complete checkpoints in a folder, in rising order."""
    return _native.checkpoint_steps(read_path("steps", path))[::-1]


def latest(path: Path) -> int | None:
    """The last of `steps`, or None."""
    return max(steps(path), default=None)


def export(
    path: Path, part: str, folder: Path, *, step: int | None = None, use_first: bool = False
) -> None:
    """Writes the entry `part`, such as "model", into a folder that from_pretrained opens.

    A Hugging Face model that was saved itself brings its configuration. With `use_first`, an array
    in which the ranks differed is the lowest rank's, as a module's buffers always are.
    """
    with open_alone("export", path, step) as opened:
        chosen = choices("export", None, use_first=bool(use_first))
        opened.export(read_path("export", os.fsdecode(part)), read_path("export", folder), chosen)
