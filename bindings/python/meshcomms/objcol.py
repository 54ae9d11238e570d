"""torchcomms' collectives on lists of objects, which need torch. Comm has its own, which do not.

Objects travel as `torch.save` writes them, and with `weights_only` a receiver takes only what
`torch.load` deems safe. Under TORCHCOMMS_SERIALIZATION=pickle they are plain pickles, unchecked.
"""

import io
import os
import pickle
from typing import Any

from . import _objects
from ._arguments import Timeout
from ._comm import Comm
from ._native import Status
from .errors import InvalidArgumentError, MismatchError

__all__ = [
    "all_gather_object",
    "broadcast_object_list",
    "gather_object",
    "recv_object_list",
    "scatter_object_list",
    "send_object_list",
]


def _uses_pickle() -> bool:
    return os.environ.get("TORCHCOMMS_SERIALIZATION") == "pickle"


def _dumps(value: object) -> bytes:
    if _uses_pickle():
        return pickle.dumps(value)
    import torch

    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def _loads(data: _objects.Bytes, weights_only: bool) -> Any:
    if _uses_pickle():
        return pickle.loads(data)
    import torch

    return torch.load(io.BytesIO(data), weights_only=weights_only)


def _fill(function: str, object_list: list[Any], received: list[Any], sender: int) -> None:
    if len(received) != len(object_list):
        message = f"rank {sender} sent {len(received)} objects, for a list of {len(object_list)}"
        raise MismatchError(f"{function}: {message}", [sender])
    object_list[:] = received


def all_gather_object(
    comm: Comm,
    object_list: list[Any],
    obj: object,
    timeout: Timeout = None,
    weights_only: bool = True,
) -> None:
    """Sets `object_list[r]` to rank r's `obj`."""
    _objects.check_one_per_rank("all_gather_object: object_list", comm._handle, object_list)
    parts = _objects.all_gather_bytes(comm._handle, _dumps(obj), timeout)
    object_list[:] = [_loads(data, weights_only) for data in parts]


def gather_object(
    comm: Comm,
    obj: object,
    root: int,
    object_gather_list: list[Any] | None = None,
    timeout: Timeout = None,
    weights_only: bool = True,
) -> None:
    """Sets the root's `object_gather_list[r]` to rank r's `obj`."""
    if receives := _objects.is_root("gather_object", comm._handle, root):
        what = "gather_object: the root's object_gather_list"
        _objects.check_one_per_rank(what, comm._handle, object_gather_list)
    parts = _objects.gather_bytes(comm._handle, _dumps(obj), root, timeout)
    if receives and object_gather_list is not None:
        object_gather_list[:] = [_loads(data, weights_only) for data in parts]


def send_object_list(comm: Comm, object_list: list[Any], dst: int, timeout: Timeout = None) -> None:
    """Sends the objects to a recv_object_list."""
    comm.send(_dumps(list(object_list)), dst, timeout=timeout)


def recv_object_list(
    comm: Comm,
    object_list: list[Any],
    src: int,
    timeout: Timeout = None,
    weights_only: bool = True,
) -> None:
    """Replaces the entries of `object_list`, which is as long as the sender's."""
    data = _objects.recv_bytes(comm._handle, src, 0, status := Status(), timeout)
    _fill("recv_object_list", object_list, _loads(data, weights_only), status.source)


def broadcast_object_list(
    comm: Comm,
    object_list: list[Any],
    root: int,
    timeout: Timeout = None,
    weights_only: bool = True,
) -> None:
    """Replaces the entries of `object_list`, which is as long as the root's, with the root's."""
    sends = _objects.is_root("broadcast_object_list", comm._handle, root)
    own = _dumps(list(object_list)) if sends else b""
    data = _objects.broadcast_bytes(comm._handle, own, root, timeout)
    if not sends:
        _fill("broadcast_object_list", object_list, _loads(data, weights_only), root)


def scatter_object_list(
    comm: Comm,
    root: int,
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    timeout: Timeout = None,
    weights_only: bool = True,
) -> None:
    """Sets the first entry of rank r's output list to entry r of the root's input list."""
    if not scatter_object_output_list:
        raise InvalidArgumentError("scatter_object_list: the output list needs an entry")
    outgoing = []
    if _objects.is_root("scatter_object_list", comm._handle, root):
        what = "scatter_object_list: the root's input list"
        given = _objects.check_one_per_rank(what, comm._handle, scatter_object_input_list)
        outgoing = [_dumps(value) for value in given]
    data = _objects.scatter_bytes(comm._handle, outgoing, root, timeout)
    scatter_object_output_list[0] = _loads(data, weights_only)
