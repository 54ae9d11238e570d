"""Collectives, messages and one-sided transfers among processes."""

import datetime as _datetime

from . import checkpoint, ncclx, objcol, sharding, transport, weight_sync
from ._calls import AllGatherPHandle, BatchSendRecv, P2POp, P2POpType
from ._comm import Comm
from ._creation import Store, new_comm, new_local_comms
from ._files import get_include, get_library_dir
from ._memory import empty
from ._native import VERSION as __version__
from ._native import Array, Status, Work
from ._ops import RedOpType, ReduceOp
from ._options import CallOptions as _CallOptions
from ._options import CommOptions, ReconfigureOptions
from ._streams import use_stream
from ._trace import Counters, Event, EventBuffer, RemovableHandle, get_traffic, set_log_callback
from ._window import TorchCommWinAccessType, TorchCommWindowAttr, Window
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

# A receive's wildcards.
ANY_SOURCE = ANY_TAG = None

# torchcomms' names.
InitHandle = str
Timeout = _datetime.timedelta
TorchComm = Comm
TorchCommWindow = Window
TorchWork = Work
AllGatherOptions = _CallOptions
AllGatherPExecOptions = _CallOptions
AllGatherPInitOptions = _CallOptions
AllGatherSingleOptions = _CallOptions
AllReduceOptions = _CallOptions
AllToAllOptions = _CallOptions
AllToAllSingleOptions = _CallOptions
AllToAllvSingleOptions = _CallOptions
BarrierOptions = _CallOptions
BatchP2POptions = _CallOptions
BroadcastOptions = _CallOptions
GatherOptions = _CallOptions
RecvOptions = _CallOptions
ReduceOptions = _CallOptions
ReduceScatterOptions = _CallOptions
ReduceScatterSingleOptions = _CallOptions
ScatterOptions = _CallOptions
SendOptions = _CallOptions

__all__ = [
    "AllGatherOptions",
    "AllGatherPExecOptions",
    "AllGatherPInitOptions",
    "AllGatherSingleOptions",
    "AllReduceOptions",
    "AllToAllOptions",
    "AllToAllSingleOptions",
    "AllToAllvSingleOptions",
    "BarrierOptions",
    "BatchP2POptions",
    "BroadcastOptions",
    "GatherOptions",
    "RecvOptions",
    "ReduceOptions",
    "ReduceScatterOptions",
    "ReduceScatterSingleOptions",
    "ScatterOptions",
    "SendOptions",
    "ANY_SOURCE",
    "ANY_TAG",
    "CommOptions",
    "InitHandle",
    "P2POp",
    "P2POpType",
    "ReconfigureOptions",
    "Status",
    "Timeout",
    "TorchCommWinAccessType",
    "TorchCommWindowAttr",
    "objcol",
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
