"""A communicator's life: what it is, its children, its end, and watching it."""

import dataclasses
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterable, Set
from typing import Any, Protocol, TypeVar

from . import _native
from ._arguments import Data, Hints, Timeout, natural, read_cuda_device, read_device
from ._calls import Calls
from ._native import Work
from ._objects import ObjectCalls
from ._options import CommOptions, apply_hints, as_timedelta, default_timeout
from ._registration import Registrations
from ._streams import StreamSelector
from ._trace import Counters, Event, Hooks, RemovableHandle, make_event
from ._window import Window
from .errors import AbortedError, Error, InvalidArgumentError, MismatchError

_NO_COLOR = -1
_MAX_INT = 2**31 - 1

AnyComm = TypeVar("AnyComm", bound="BaseComm")


def reason_to_abort(error: BaseException | None) -> str | None:
    """What a `with` block that ends in this must tell the peers, if anything."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None
    return repr(error).replace("\0", " ")


class Dependent(Protocol):
    """What is aborted and ended together with a communicator."""

    def abort(self) -> None: ...

    def close(self) -> None: ...


class BaseComm(Calls, ObjectCalls):
    """All of Comm but reshard. The modules that reshard is built from see a Comm as this."""

    def __init__(
        self, handle: _native.Comm, device: Any, options: CommOptions | None = None
    ) -> None:
        self._device = device
        self._options = options = options or CommOptions()
        self._seconds = handle.get_timeout() if handle.size else default_timeout()
        self._name = handle.name() or options.name
        self._hooks = Hooks(handle)
        self._registrations = Registrations()
        self._dependents: list[Dependent] = []
        self._init_handle: _native.InitHandle | None = None
        self._init_lock = threading.RLock()
        self._uuids: set[int] = set()
        self._checks_nan = self._is_finalized = False
        self._adopt(handle)

    def _adopt(self, handle: _native.Comm) -> None:
        handle.set_stream_selector(StreamSelector(self._options.is_high_priority_stream))
        self._hosts = handle.hosts()
        self._parent_ranks = handle.parent_ranks()
        self._hooks.move_to(handle)
        self._handle = handle

    def _options_with(self, function: str, hints: Hints) -> CommOptions:
        apply_hints(function, options := dataclasses.replace(self._options), hints)
        return options

    def __repr__(self) -> str:
        handle = self._handle
        place = f"rank {handle.rank} of {handle.size}" if handle.size else "with no members"
        return f"<meshcomms.Comm {self._name!r}, {place}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a communicator cannot be pickled")

    def __copy__(self: AnyComm) -> AnyComm:
        return self

    def __deepcopy__(self: AnyComm, memo: dict[int, Any]) -> AnyComm:
        """Itself, so that a copy of a module that holds it communicates as the module does."""
        memo[id(self)] = self
        return self

    def get_rank(self) -> int:
        if not self._handle.size:
            self._handle.check_open("get_rank")
        return self._handle.rank

    def get_size(self) -> int:
        if not self._handle.size:
            self._handle.check_open("get_size")
        return self._handle.size

    def get_options(self) -> CommOptions:
        """A copy of the options that are in force."""
        options = dataclasses.replace(self._options, name=self._name, hints={**self._options.hints})
        options.timeout = as_timedelta(self._seconds)
        return options

    def set_timeout(self, timeout: Timeout) -> None:
        """The default of this rank's later calls, and of the children that it makes."""
        if not (seconds := _native.read_timeout("set_timeout", timeout)):
            raise InvalidArgumentError("set_timeout: timeout must be above 0; math.inf means none")
        if self._handle.size:
            self._handle.set_timeout(seconds)
        self._seconds = seconds

    def set_hints(self, hints: Hints) -> None:
        """Replaces the hints that get_options shows, and that children inherit."""
        options = dataclasses.replace(self._options, hints={})
        apply_hints("set_hints", options, hints)
        if options.is_high_priority_stream != self._options.is_high_priority_stream:
            self._handle.set_stream_selector(StreamSelector(options.is_high_priority_stream))
        self._options = options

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
        return self._parent_ranks.copy() if max(self._parent_ranks, default=-1) >= 0 else None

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
        members, options = self._read_ranks("split", ranks), self._options_with("split", hints)
        if not members:
            self._handle.split(_NO_COLOR, 0, name, timeout)
            return None
        if self.get_rank() not in members or len(set(members)) < len(members):
            message = f"split: ranks must list rank {self.get_rank()}, and no rank twice"
            raise InvalidArgumentError(message)
        handle = self._handle.split(min(members), members.index(self.get_rank()), name, timeout)
        child = type(self)(handle, self._device, options)
        if child._parent_ranks != members:
            message = (
                f'split on "{self._name}": rank {self.get_rank()} listed {members}, '
                f"but the ranks' lists together give it the group {child._parent_ranks}"
            )
            child.abort(message)
            child.finalize()
            raise MismatchError(message, sorted(set(members) ^ set(child._parent_ranks)))
        return child

    def split_by_color(
        self: AnyComm,
        color: int | None,
        key: int = 0,
        name: str | None = None,
        timeout: Timeout = None,
    ) -> AnyComm | None:
        """A blocking collective. Ranks of one color form a group, ordered by key and then by rank.

        A color of None joins no group, and gives None.
        """
        if color is None:
            self._handle.split(_NO_COLOR, 0, name, timeout)
            return None
        color = natural("split_by_color", "color", color, _MAX_INT)
        if abs(key := operator.index(key)) > _MAX_INT:
            raise InvalidArgumentError("split_by_color: key does not fit in 32 bits")
        handle = self._handle.split(color, key, name, timeout)
        return type(self)(handle, self._device, self._options)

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
        options = self._options_with("shrink", hints)
        return type(self)(self._handle.shrink(ranks, name, timeout, quorum), self._device, options)

    def _own_init_handle(self, function: str) -> _native.InitHandle:
        with self._init_lock:
            if self._is_finalized:
                raise InvalidArgumentError(f"{function}: the communicator has been finalized")
            if self._init_handle is None:
                self._init_handle = _native.InitHandle()
            return self._init_handle

    def get_init_handle(self) -> str:
        """This rank's text for reconfigure, which never changes. Pass it on as a password."""
        return self._own_init_handle("get_init_handle").text()

    def reconfigure(
        self,
        uuid: int,
        init_handles: Iterable[str],
        timeout: Timeout = None,
        hints: Hints = None,
    ) -> Work:
        """Leaves the present members, and blocks until the ranks with these handles have joined.

        A list gives the ranks' order, and a set is sorted. All pass the same handles, and a `uuid`
        that none of them has used. If that fails, there are no members until the next try.
        """
        own = self._own_init_handle("reconfigure")
        texts = sorted(init_handles) if isinstance(init_handles, Set) else list(init_handles)
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("reconfigure: each of init_handles must be a str")
        if own.text() not in texts or len(set(texts)) < len(texts):
            raise InvalidArgumentError(
                "reconfigure: init_handles must hold this rank's handle, and no handle twice"
            )
        if not -(2**63) <= (uuid := operator.index(uuid)) < 2**64 or uuid % 2**64 in self._uuids:
            raise InvalidArgumentError("reconfigure: uuid has been used, or exceeds 64 bits")
        seconds = _native.read_timeout("reconfigure", timeout) or self._seconds
        self._options = self._options_with("reconfigure", hints)

        self._uuids.add(uuid % 2**64)
        old = self._handle
        old.leave()
        self._adopt(_native.unconfigured())
        self._handle.is_reproducible = old.is_reproducible
        self._close_dependents()
        handle = own.join(texts, uuid % 2**64, self._name, seconds)
        handle.set_timeout(self._seconds)
        handle.is_reproducible = old.is_reproducible
        if self._checks_nan:
            handle.check_nan(True)
        done = handle.batch([], False, None)
        with self._init_lock:
            if self._is_finalized:
                handle.close()
                raise AbortedError("reconfigure: the communicator was finalized meanwhile")
            self._adopt(handle)
        self._attach_own_device()
        return done

    def _attach_own_device(self) -> None:
        kind, number = read_device("new_comm", self._device)
        if kind == "cuda" and number is not None:
            self.attach_device(number, self._handle.is_reproducible)

    def _close_dependents(self) -> None:
        while self._dependents:
            self._dependents.pop().close()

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
        if init_handle := self._init_handle:
            init_handle.abort()
        for dependent in self._dependents.copy():
            dependent.abort()

    def get_error(self) -> Error | None:
        """The error that has broken the communicator, if any."""
        return self._handle.error() if self._handle.size else None

    def is_aborted(self) -> bool:
        return isinstance(self.get_error(), AbortedError)

    def is_abort_supported(self) -> bool:
        return True

    def finalize(self) -> None:
        """Waits for this rank's pending calls, and leaves. It is not a collective."""
        self._handle.close()
        with self._init_lock:
            self._is_finalized = True
            init_handle, self._init_handle = self._init_handle, None
        if init_handle:
            init_handle.abort()  # ends another thread's reconfigure
        self._handle.close()  # which may have succeeded
        self._close_dependents()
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
        self._checks_nan = enabled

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
