"""A communicator's life: what it is, its children, its end, and watching it."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _native
from ._arguments import Data, Hints, Timeout, natural, read_cuda_device
from ._calls import Calls
from ._registration import Registrations
from ._streams import StreamSelector
from ._trace import Counters, Event, Hooks, RemovableHandle, make_event
from ._window import Window
from .errors import AbortedError, Error, InvalidArgumentError, MismatchError

_NO_COLOR = -1

AnyComm = TypeVar("AnyComm", bound="BaseComm")


def reason_to_abort(error: BaseException | None) -> str | None:
    """What a `with` block that ends in this must tell the peers, if anything."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None
    return repr(error).replace("\0", " ")


class BaseComm(Calls):
    """All of Comm but reshard. The modules that reshard is built from see a Comm as this."""

    def __init__(self, handle: _native.Comm, device: Any, high_priority: bool = False) -> None:
        self._handle = handle
        self._high_priority = high_priority
        handle.set_stream_selector(StreamSelector(high_priority))
        self._device = device
        self._name = handle.name()
        self._hosts = handle.hosts()
        self._parent_ranks = handle.parent_ranks()
        self._hooks = Hooks(handle)
        self._registrations = Registrations()

    def __repr__(self) -> str:
        return f"<meshcomms.Comm {self._name!r}, rank {self.get_rank()} of {self.get_size()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a communicator cannot be pickled or copied")

    def get_rank(self) -> int:
        return self._handle.rank

    def get_size(self) -> int:
        return self._handle.size

    def get_name(self) -> str:
        return self._name

    def get_device(self) -> Any:
        """What new_comm was given."""
        return self._device

    def attach_device(
        self, device: Any, reproducible: bool = False, timeout: Timeout = None
    ) -> None:
        """A blocking collective that binds this rank to a CUDA device for good, and starts NCCL.

        The first device call does so otherwise. With `reproducible`, which children inherit, every
        reduction gives the bits that it gives on one host.
        """
        self._handle.attach(read_cuda_device("attach_device", device), reproducible, timeout)

    def get_backend(self) -> str:
        return "meshcomms"

    def get_backend_version(self) -> str:
        return _native.VERSION

    def get_hosts(self) -> list[int]:
        """Each rank's host, numbered in the order of their lowest ranks."""
        return self._hosts.copy()

    def get_parent_ranks(self) -> list[int] | None:
        """What each rank was in the communicator that this one was split or shrunk from."""
        return self._parent_ranks.copy() if self._parent_ranks[0] >= 0 else None

    def split(
        self: AnyComm,
        ranks: Iterable[int],
        name: str | None = None,
        hints: Hints = None,
        timeout: Timeout = None,
    ) -> AnyComm | None:
        """A blocking collective. Each rank lists its group, in the order of their new ranks.

        An empty list joins no group, and gives None.
        """
        members = self._read_ranks("split", ranks)
        if not members:
            self._handle.split(_NO_COLOR, 0, name, timeout)
            return None
        if self.get_rank() not in members or len(set(members)) < len(members):
            message = f"split: ranks must list rank {self.get_rank()}, and no rank twice"
            raise InvalidArgumentError(message)
        handle = self._handle.split(min(members), members.index(self.get_rank()), name, timeout)
        child = type(self)(handle, self._device, self._high_priority)
        if child._parent_ranks != members:
            message = (
                f'split on "{self._name}": rank {self.get_rank()} listed {members}, '
                f"but the ranks' lists together give it the group {child._parent_ranks}"
            )
            child.abort(message)
            child.finalize()
            raise MismatchError(message, sorted(set(members) ^ set(child._parent_ranks)))
        return child

    def shrink(
        self: AnyComm,
        excluded: Iterable[int] = (),
        name: str | None = None,
        hints: Hints = None,
        timeout: Timeout = None,
        *,
        quorum: int = 0,
    ) -> AnyComm:
        """After a failure, a new communicator of the survivors, each of which must call this.

        Pass the error's culprits, so that nobody waits for a rank that has stopped. This
        communicator is broken afterwards, and should be finalized.

        Across hosts, only a majority goes on, or half with rank 0. If every survivor passes a
        `quorum`, that many are enough; then two groups can both go on, unless the caller makes
        sure that the other ranks have ended.
        """
        ranks = self._read_ranks("shrink", excluded)
        quorum = natural("shrink", "quorum", quorum, sys.maxsize)
        handle = self._handle.shrink(ranks, name, timeout, quorum)
        return type(self)(handle, self._device, self._high_priority)

    def _read_ranks(self, function: str, ranks: Iterable[int]) -> list[int]:
        return [natural(function, "a rank", rank, self.get_size() - 1) for rank in ranks]

    def new_window(self, tensor: Data = None) -> Window:
        """With a tensor, this includes tensor_register, and so is a blocking collective."""
        window = Window(self._handle)
        if tensor is not None:
            window.tensor_register(tensor)
        return window

    def tensor_register(self, tensor: Data) -> None:
        """Lets RDMA reach this host memory without a copy, in any call of the process.

        A local call. Until tensor_deregister or finalize, the tensor is kept alive, and resizing or
        sharing its storage raises. Registering it again does nothing.
        """
        self._registrations.add("tensor_register", tensor)

    def tensor_deregister(self, tensor: Data) -> None:
        """Raises, and changes nothing, while a pending call uses the memory."""
        self._registrations.remove("tensor_deregister", tensor)

    def abort(self, reason: str = "") -> None:
        """Breaks the communicator on every rank, at once. Their errors give `reason`."""
        self._handle.abort(reason)

    def get_error(self) -> Error | None:
        """The error that has broken the communicator, if any."""
        return self._handle.error()

    def is_aborted(self) -> bool:
        return isinstance(self.get_error(), AbortedError)

    def is_abort_supported(self) -> bool:
        return True

    def finalize(self) -> None:
        """Waits for this rank's pending calls, and leaves. It is not a collective."""
        self._handle.close()
        self._registrations.close()

    def __enter__(self: AnyComm) -> AnyComm:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if (reason := reason_to_abort(error)) is not None:
            self.abort(reason)
        self.finalize()

    def get_counters(self) -> Counters:
        return Counters(*self._handle.counters())

    def dump(self, folder: str | os.PathLike[str] | None = None) -> None:
        """Writes this rank's recent calls into `folder`, or MESHCOMMS_TRACE_DIR."""
        self._handle.dump(None if folder is None else os.fsencode(folder))

    def check_nan(self, enabled: bool = True) -> None:
        """While this is on, a NaN in this rank's inputs aborts the communicator."""
        self._handle.check_nan(enabled)

    def register_pre_hook(self, callback: Callable[[str, int, Event], object]) -> RemovableHandle:
        """Calls `callback(function, id, event)` before each call. If it raises, that aborts."""

        def arguments(*fields: Any) -> tuple[str, int, Event]:
            event = make_event(*fields)
            return event.function, event.id, event

        return self._hooks.add("before", callback, arguments)

    def register_post_hook(self, callback: Callable[[int, Event], object]) -> RemovableHandle:
        """Calls `callback(id, event)` as each call completes, on any thread."""

        def arguments(*fields: Any) -> tuple[int, Event]:
            event = make_event(*fields)
            return event.id, event

        return self._hooks.add("after", callback, arguments)

    def register_abort_hook(self, callback: Callable[[], object]) -> RemovableHandle:
        """Calls `callback()` once, on any thread, when this rank finds the communicator broken."""
        return self._hooks.add("broken", callback, tuple)
