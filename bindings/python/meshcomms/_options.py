"""torchcomms' option classes, hints and environment variables."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from . import _native
from ._arguments import Hints, Timeout
from .errors import InvalidArgumentError, NotSupportedError

_DEFAULT_SECONDS = 600.0
_INTERFACES = "MESHCOMMS_SOCKET_IFNAME"
_QUERY_METHOD = "TORCHCOMM_BOOTSTRAP_RANKSIZE_QUERY_METHOD"

# For each value of _QUERY_METHOD that names a launcher, the variables of its rank.
_RANK_VARIABLES = {
    "torchrun": ("RANK",),
    "mpi": ("OMPI_COMM_WORLD_RANK", "PMI_RANK"),
    "pals": ("PALS_RANKID",),
}


def _read_flag(what: str, text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "y", "0", "false", "no", "n"):
        raise InvalidArgumentError(f"{what} is {text[:40]!r}, and not true or false")
    return text.lower() in ("1", "true", "yes", "y")


def as_timedelta(seconds: float) -> timedelta:
    return timedelta(seconds=seconds) if seconds < timedelta.max.days * 86400 else timedelta.max


def default_timeout() -> float:
    """In seconds: torchcomms' variable, unless ours is set."""
    if own := os.environ.get("MESHCOMMS_TIMEOUT"):
        with contextlib.suppress(ValueError):
            if float(own) > 0:
                return float(own)
        return _DEFAULT_SECONDS  # the library refuses the value, and says why
    if not (text := os.environ.get("TORCHCOMM_TIMEOUT_SECONDS")):
        return _DEFAULT_SECONDS
    if not (text.isascii() and text.isdigit() and float(text) > 0):
        raise InvalidArgumentError(
            f"TORCHCOMM_TIMEOUT_SECONDS is {text[:40]!r}, and not a whole number above 0"
        )
    return float(text)


def _aborts_by_default() -> bool:
    return _read_flag("TORCHCOMM_ABORT_ON_ERROR", os.environ.get("TORCHCOMM_ABORT_ON_ERROR") or "1")


@dataclass
class CommOptions:
    """What Comm.get_options gives. A communicator does not keep its store, so `store` is None."""

    abort_process_on_timeout_or_error: bool = field(default_factory=_aborts_by_default)
    timeout: timedelta = field(default_factory=lambda: as_timedelta(default_timeout()))
    is_high_priority_stream: bool = False
    store: Any = None
    name: str = ""
    enable_reconfigure: bool = False
    hints: dict[str, str] = field(default_factory=dict)


@dataclass
class CallOptions:
    """The options of any call, under each of torchcomms' names. A timeout of 0 is the default."""

    timeout: Timeout = timedelta(0)
    hints: dict[str, str] = field(default_factory=dict)


@dataclass
class ReconfigureOptions:
    """The arguments of Comm.reconfigure."""

    uuid: int = -1
    init_handles: list[str] | set[str] = field(default_factory=list)
    timeout: Timeout = None
    hints: dict[str, str] = field(default_factory=dict)


def _refuse_unless_interfaces_are_set(what: str) -> None:
    if not os.environ.get(_INTERFACES):
        raise NotSupportedError(
            f"{what} cannot take effect, since a process's communicators share their sockets: "
            f"set {_INTERFACES}, which then takes its place"
        )


def apply_hints(function: str, options: CommOptions, hints: Hints) -> None:
    """Adds to the options. Any hint that is not named here only tunes some backend."""
    if hints is None:
        return
    if not isinstance(hints, Mapping):
        raise TypeError(f"{function}: hints must be a dict, not {type(hints).__name__}")
    for key in ("interface", "hostname"):
        if key in hints:
            _refuse_unless_interfaces_are_set(f'{function}: the hint "{key}"')
    if (priority := hints.get("is_high_priority_stream")) is not None:
        what = f'{function}: the hint "is_high_priority_stream"'
        options.is_high_priority_stream = _read_flag(what, str(priority))
    options.hints = options.hints | dict(hints)


def apply_network_variables() -> None:
    if interface := os.environ.get("TORCHCOMM_GLOO_INTERFACE"):
        os.environ.setdefault(_INTERFACES, f"={interface}")
    if os.environ.get("TORCHCOMM_GLOO_HOSTNAME"):
        _refuse_unless_interfaces_are_set("new_comm: TORCHCOMM_GLOO_HOSTNAME")


def check_query_method(rank: int | None) -> None:
    """Refuses to give this process another rank than torchcomms would, if it is told where to look.

    `rank` is None if it is to come from the launcher.
    """
    method = os.environ.get(_QUERY_METHOD, "").lower()
    if method not in _RANK_VARIABLES or os.environ.get("TORCHCOMM_RANK"):
        return
    wanted = next(filter(None, map(os.environ.get, _RANK_VARIABLES[method])), None)
    if rank is None:
        rank, _ = _native.rank_from_env() or (0, 1)
    if wanted != str(rank):
        raise NotSupportedError(
            f"new_comm: {_QUERY_METHOD}={method} gives "
            f"{'no rank' if wanted is None else f'rank {wanted[:40]}'}, but this process is rank "
            f"{rank} of its job: unset it, or pass a store with rank and size"
        )
