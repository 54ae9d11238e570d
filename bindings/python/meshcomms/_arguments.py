"""The types and checks that many calls' arguments share."""

import operator
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, SupportsIndex, TypeAlias

from .errors import InvalidArgumentError, NotSupportedError

# A NumPy array, a tensor, or any object with the buffer protocol or __dlpack__.
Data: TypeAlias = Any
Timeout: TypeAlias = timedelta | float | None
Hints: TypeAlias = Mapping[str, str] | None
Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"


def read_device(function: str, device: object) -> tuple[str, int | None]:
    """The kind, "cpu" or "cuda", and the number if any. A number alone is a CUDA device's."""
    text = "cpu" if device is None else f"cuda:{device}" if type(device) is int else str(device)
    found = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,9}))?", text)
    if not found:
        raise NotSupportedError(f'{function}: device is "{text[:40]}", not "cpu" or "cuda:N"')
    return found[1], None if found[2] is None else int(found[2])


def read_cuda_device(function: str, device: object) -> int:
    kind, number = read_device(function, device)
    if kind != "cuda" or number is None:
        raise InvalidArgumentError(f'{function}: device must be like "cuda:0", not "{device}"')
    return number


def natural(function: str, argument: str, value: SupportsIndex, limit: int) -> int:
    """An integer from 0 to `limit`."""
    try:
        number = operator.index(value)
    except TypeError:
        kind = type(value).__name__
        raise TypeError(f"{function}: {argument} must be an integer, not {kind}") from None
    if not 0 <= number <= limit:
        raise InvalidArgumentError(f"{function}: {argument} is not from 0 to {limit}")
    return number


def read_path(function: str, path: Path) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{function}: path must be a str or a path, not {type(path).__name__}")
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"{function}: the path holds a null character")
    return encoded
