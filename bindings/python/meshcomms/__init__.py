"""Collectives, messages and one-sided transfers among processes."""

from . import checkpoint, ncclx, sharding, transport, weight_sync
from ._calls import AllGatherPHandle, BatchSendRecv
from ._comm import Comm
from ._creation import Store, new_comm, new_local_comms
from ._files import get_include, get_library_dir
from ._memory import empty
from ._native import VERSION as __version__
from ._native import Array, Work
from ._ops import RedOpType, ReduceOp
from ._streams import use_stream
from ._trace import Counters, Event, EventBuffer, RemovableHandle, get_traffic, set_log_callback
from ._window import Window
from .errors import (
    AbortedError,
    AccessDeniedError,
    DamagedError,
    Error,
    InvalidArgumentError,
    MismatchError,
    NotFoundError,
    NotSupportedError,
    OutOfMemoryError,
    OutOfRangeError,
    PeerFailedError,
    SystemCallError,
    TimeoutError,
    TruncatedError,
)

# torchcomms' names, for its programs' annotations.
TorchComm = Comm
TorchCommWindow = Window
TorchWork = Work

__all__ = [
    "AbortedError",
    "AccessDeniedError",
    "AllGatherPHandle",
    "Array",
    "BatchSendRecv",
    "Comm",
    "Counters",
    "DamagedError",
    "Error",
    "Event",
    "EventBuffer",
    "InvalidArgumentError",
    "MismatchError",
    "NotFoundError",
    "NotSupportedError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "PeerFailedError",
    "RedOpType",
    "ReduceOp",
    "RemovableHandle",
    "Store",
    "SystemCallError",
    "TimeoutError",
    "TorchComm",
    "TorchCommWindow",
    "TorchWork",
    "TruncatedError",
    "Window",
    "Work",
    "__version__",
    "checkpoint",
    "empty",
    "get_include",
    "get_library_dir",
    "get_traffic",
    "ncclx",
    "new_comm",
    "new_local_comms",
    "set_log_callback",
    "sharding",
    "transport",
    "use_stream",
    "weight_sync",
]
