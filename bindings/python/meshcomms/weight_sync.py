"""Weights from trainers to servers that share no communicator with them.

Both take a state as checkpoints do: a module, or a dict, which may be nested, of arrays, objects
and values. They read it anew at each call. Arrays may be on the host and on one CUDA device, in
any mix.
"""

import contextlib
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias, TypeVar

from . import _native
from ._arguments import Timeout, natural, read_cuda_device
from ._comm import Comm, native_comm
from ._creation import new_local_comms
from ._memory import view_as
from ._registration import Registrations
from ._state import containers, elements, values
from ._state.arrays import Leaf, borrow_all, borrowing, is_pending, lend_all, mark_shared, reduced
from ._state.follower import Follower
from ._state.names import Fused, NameMap, Names
from ._state.owners import is_module
from ._state.targets import Source, Targets, assign, borrow_targets
from ._state.tree import Form, Node, Reader, assemble, check_state
from ._state.waits import slices
from ._state.world import World, job_place, lies_on_job_ranks
from .errors import (
    AbortedError,
    InvalidArgumentError,
    MismatchError,
    NotSupportedError,
    TimeoutError,
)
from .sharding import Move, Plan, ShardedArray
from .sharding._agreement import Agreement, anyone
from .sharding._arrays import NO_DEVICE, blaming, of_known_shape, quoted
from .sharding._jax import JaxOutput, is_jax_array
from .sharding._values import MAX_RANK, Shape

__all__ = ["Fused", "Published", "Publisher", "Pulled", "Subscriber", "list_published"]

_MAX_VERSION = 2**64 - 1

# A value travels as its text, in an array of this type, which has room for it to grow.
_VALUE_ELEMENT = "a Python value"
_LEAST_VALUE_BYTES = 4096

# A module, a mapping, or another object with a state_dict.
State: TypeAlias = Any

_Self = TypeVar("_Self", bound="_Party")


class Pulled(NamedTuple):
    version: int
    nbytes: int  # read from the trainers: weights, or their deltas


class Published(NamedTuple):
    shape: Shape
    dtype: str  # torch's name for it; "object", with no shape, for a value such as a number
    same_as: str | None  # the entry whose memory it is on the trainers


def _as_published(stored: Shape, element: str, same_as: str | None) -> Published:
    if element == _VALUE_ELEMENT:
        return Published((), "object", None)
    return Published(elements.shape_of(stored, element), element, same_as)


def list_published(address: str, timeout: Timeout = None) -> dict[str, Published]:
    """What the trainers at this address publish, by name. It needs no version yet."""
    seconds = _native.read_timeout("list_published", timeout)
    with contextlib.closing(_native.Subscriber(address, [], None, 0, seconds, False)) as probe:
        return {name: _as_published(*facts) for name, facts in probe.published()}


def _value_leaf(name: str, nbytes: int, text: bytes = b"") -> Leaf:
    array = view_as(_native.allocate_private(nbytes), (nbytes,), "uint8")
    memoryview(array)[:] = text.ljust(nbytes)
    return Leaf(name, array, _VALUE_ELEMENT)


def _values_in(root: Node) -> list[Node]:
    return [node for node in root.walk() if node.form is Form.VALUE]


def _host_parts(leaves: list[Leaf]) -> Iterator[Any]:
    for leaf in leaves:
        if leaf.parts.device == NO_DEVICE and leaf.element != _VALUE_ELEMENT:
            yield from leaf.sharded._parts()


def _spare_like(leaf: Leaf) -> Leaf:
    """In host memory, so that filling it needs neither a device's memory nor its streams."""
    if leaf.element == _VALUE_ELEMENT:
        return _value_leaf(leaf.name, leaf.sharded.shape[0])
    array, parts = leaf.sharded, []
    for part in array._samples():
        library = elements.TORCH if elements.is_tensor(part) else elements.library_of(part)
        if library == elements.OTHER and array._parts():
            raise NotSupportedError(
                f"prefetch: {quoted(leaf.name)} is not NumPy's, torch's or JAX's"
            )
        parts.append(elements.allocate(tuple(part.shape), leaf.element or "", library))
    return Leaf(leaf.name, of_known_shape(parts, array.shape, array.sharding), leaf.element)


def _copy_leaf(target: Leaf, source: Leaf) -> None:
    if target.element == _VALUE_ELEMENT:
        memoryview(target.array)[:] = memoryview(source.array)
        return
    for part, data in zip(target.sharded._parts(), source.sharded._parts(), strict=False):
        assign(part, data)


def _release(handles: list[Any], comm: Comm | None, lock: "threading.RLock") -> None:
    # At exit, a daemon thread may be in a call.
    if not lock.acquire(blocking=False):
        return
    try:
        for handle in handles:
            handle.close()
        if comm is not None:
            comm.finalize()
    finally:
        lock.release()


class _Party:
    """A trainer or a server. It serves one call at a time, and a `with` block closes it."""

    _world: World

    def __init__(self, state_dict: State, comm: Comm | None) -> None:
        native_comm(type(self).__name__, comm)
        # One of its own, which the program can neither finalize early nor use at the same time.
        self._comm = comm and comm.split(range(comm.get_size()), type(self).__name__.lower())
        self._state_dict = state_dict
        self._follower = Follower()
        # What must not change, in the library's order.
        self._weights: dict[str, tuple[Any, ...]] = {}
        self._lock = threading.RLock()
        self._is_closing = False
        self._handles: list[Any] = []
        self._close = weakref.finalize(self, _release, self._handles, self._comm, self._lock)

    def close(self) -> None:
        """A local call, which waits for one that another thread is making."""
        self._is_closing = True
        with self._lock:
            self._close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied")

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            with borrowing():
                yield
        except Exception:
            self.close()
            raise
        except BaseException:
            # Closing would wait for an interrupted search for the trainers. Dropping does not.
            self._close.detach()
            raise

    @contextlib.contextmanager
    def _using(self, function: str) -> Iterator[None]:
        with self._lock, borrowing():
            if self._is_closing:
                raise InvalidArgumentError(f"{function}: the {type(self).__name__} is closed")
            try:
                yield
            except (KeyboardInterrupt, SystemExit) as interruption:
                if self._comm is not None:
                    self._comm.abort(f"interrupted by {type(interruption).__name__}")
                raise

    def _read(self, function: str, state: State) -> Node:
        state = self._state_dict if state is None else state
        check_state(function, state)
        with self._follower.one_call():
            root = Reader(function, self._follower).read_state(state)
        if not root.leaves():
            raise InvalidArgumentError(f"{function}: the state dict has no array")
        return root

    def _facts_of(self, leaf: Leaf) -> tuple[Any, ...]:
        return leaf.sharded.shape, leaf.element, leaf.sharded.sharding

    def _describe(self, leaves: Iterable[Leaf]) -> list[Any]:
        # By name, since ranks may have filled their dicts in different orders.
        leaves = sorted(leaves, key=lambda leaf: leaf.name)
        self._weights = {leaf.name: self._facts_of(leaf) for leaf in leaves}
        return [lent[:3] for lent in lend_all(type(self).__name__, leaves, self._world)]

    def _shards(self, function: str, leaves: Iterable[Leaf]) -> list[_native.Parts]:
        named: dict[str, Leaf] = {}
        for leaf in leaves:
            if named.setdefault(leaf.name, leaf) is not leaf:
                raise InvalidArgumentError(
                    f"{function}: {quoted(leaf.name)} is wanted by two entries that share no memory"
                )
        if odd := named.keys() ^ self._weights.keys():
            state = "is new" if min(odd) in named else "is missing"
            raise InvalidArgumentError(
                f"{function}: {quoted(min(odd))} {state} (if entries were added, dropped, tied or "
                f"untied, make a new {type(self).__name__})"
            )
        for name, facts in self._weights.items():
            if self._facts_of(named[name]) != facts:
                message = f"{function}: {quoted(name)}: its shape, type or sharding has changed"
                raise InvalidArgumentError(message)
        return [named[name].parts for name in self._weights]


class Publisher(_Party):
    """One trainer's side, which holds two snapshots of its shards.

    Making one is a blocking collective of `comm`; without one, this is the only trainer. The
    snapshots are in host memory, unless `snapshots_on` names a device for an RDMA card to read.
    """

    def __init__(
        self, state_dict: State, comm: Comm | None = None, *, snapshots_on: Any = None
    ) -> None:
        with contextlib.ExitStack() as alone:
            super().__init__(state_dict, comm or alone.enter_context(new_local_comms(1)[0]))
        assert self._comm is not None
        self._value_bytes: dict[str, int] = {}
        with self._opening():
            with Agreement(self._comm, "Publisher", own_number=job_place()[0]) as call:
                self._world = World(self._comm.get_rank(), call.numbers)
                on_host = snapshots_on is None
                device = NO_DEVICE if on_host else read_cuda_device("Publisher", snapshots_on)
                leaves = self._leaves_of("Publisher", None)
                mark_shared(leaves)
                weights = self._describe(leaves)
            self._handle = _native.Publisher(self._comm._handle, weights, device)
            self._handles.append(self._handle)
        self._address = self._handle.address()

    def _leaves_of(self, function: str, state: State) -> list[Leaf]:
        root = self._read(function, state)
        leaves = sorted(root.leaves(), key=lambda leaf: leaf.name)
        for leaf in leaves:
            leaf.use_first |= leaf.name in self._follower.buffers
            leaf.array = reduced(leaf.array) if is_pending(leaf.array) else leaf.array
        for node in _values_in(root):
            with blaming(function, node.name):
                text = values.encode(node.value).encode()
                room = max(_LEAST_VALUE_BYTES, 4 << len(text).bit_length())
                if len(text) > self._value_bytes.setdefault(node.name, room):
                    raise InvalidArgumentError("it has outgrown its room; make a new Publisher")
            leaves.append(_value_leaf(node.name, self._value_bytes[node.name], text))
        borrow_all(function, leaves, self._world.rank, writes=False)
        return leaves

    @property
    def address(self) -> str:
        """What servers need, the same on every trainer. It holds a secret, like a password."""
        return self._address

    def publish(self, version: int, state_dict: State = None) -> None:
        """A blocking collective: offers a copy of the weights as they are now.

        Versions go up from 1. The weights are those of the first state, or of this one, which must
        be laid out alike. If the trainers' replicas of one differ, nothing is published; but a
        module's buffers are the lowest rank's.
        """
        with self._using("publish"):
            with Agreement(self._comm, "publish"):
                number = natural("publish", "version", version, _MAX_VERSION)
                shards = self._shards("publish", self._leaves_of("publish", state_dict))
            self._handle.publish(number, shards)


class Subscriber(_Party):
    """One server's side. Its state has any of the published entries, sharded in any way.

    A module must take all that is published under its name, on some server of `comm`, unless
    `partial`.
    It may hold bfloat16 for float32, and with `cast` any floating type for any other. `rank` is
    this server's in those shardings. With `comm`, it is the rank there, every call is a collective,
    and all servers get the same version. `timeout` is how long a trainer may take to answer.

    `names` is a dict or a function, which gives the published name of an entry, a list of those or
    a `Fused` for one that joins several, or None for one to leave alone.

    With `register`, the host arrays of the last pull stay registered, as by Comm.tensor_register,
    so that RDMA fills them without a copy.
    """

    def __init__(
        self,
        address: str,
        state_dict: State,
        comm: Comm | None = None,
        *,
        cast: bool = False,
        names: NameMap = None,
        partial: bool = False,
        rank: int | None = None,
        register: bool = False,
        timeout: Timeout = None,
    ) -> None:
        super().__init__(state_dict, comm)
        self._version: int | None = None
        self._casts = bool(cast)
        self._registrations = Registrations() if register else None
        self._published: dict[str, Any] | None = None
        self._spares: list[Leaf] = []
        self._prefetched: Future[Pulled] | None = None  # until the switch
        with self._opening(), Agreement(self._comm, "Subscriber", timeout) as call:
            root = self._read("Subscriber", None)
            self._names = Names(names)
            self._names.check_keys(_entry_names(root))
            self._world = World(_server_rank(root, self._names, comm, rank), None)
            own = self._comm._handle if self._comm else None

            def subscribe(weights: list[Any]) -> _native.Subscriber:
                rank = self._world.rank
                return _native.Subscriber(address, weights, own, rank, call.seconds, self._casts)

            self._subscribe = subscribe
            targets = self._targets_of("Subscriber", root)[0]
            self._handle = subscribe(self._describe(targets.direct + targets.buffers))
            self._handles.append(self._handle)
            if self._registrations:
                self._handles.append(self._registrations)
            del self._subscribe  # which refers to this object, and so would delay its end
            found = (node for node in root.walk() if is_module(node.value) and not partial)
            modules = tuple(f"{node.name}." if node.name else "" for node in found)
            call.flags = bool(modules)
        if call.flags:
            with self._opening():
                self._check_whole(root, modules, timeout)

    def _check_whole(self, root: Node, modules: tuple[str, ...], timeout: Timeout) -> None:
        self._find("")
        origins = {name: found[2] or name for name, found in (self._published or {}).items()}
        own = {
            origins.get(each) for name in _entry_names(root) for each in self._names.sources(name)
        }
        taken = anyone(self._comm, bytearray(each in own for each in origins.values()), timeout)
        with Agreement(self._comm, "Subscriber", timeout):
            for name, is_taken in zip(origins, taken, strict=True):
                if not is_taken and name.startswith(modules):
                    raise MismatchError(
                        f"Subscriber: the module has no room for {quoted(name)}, which is "
                        "published (to pull only a part, pass partial=True)"
                    )

    def _find(self, name: str) -> Any:
        """Its shape, element and `same_as`; or None. Most servers never need to ask."""
        if self._published is None and self._handles:
            self._published = dict(self._handle.published())
        elif self._published is None:
            with contextlib.closing(self._subscribe([])) as probe:
                self._published = dict(probe.published())
        return self._published.get(name)

    def _shape_of(self, name: str) -> Shape:
        if not (found := self._find(name)):
            raise InvalidArgumentError(
                f"{quoted(name)} is not among those that the trainers publish"
            )
        return _as_published(*found).shape

    def _source_of(self, name: str) -> Source | None:
        found = self._find(name)
        return found and Source(found[2] or name, found[1])

    def _targets_of(self, function: str, root: Node) -> tuple[Targets, Callable[[], None]]:
        """With what to call once they are filled."""
        texts = {}
        for node in _values_in(root):
            if (name := self._names.origin(node.name)) is None:
                continue
            if isinstance(name, Fused):
                raise TypeError(f"{function}: {quoted(node.name)} is no array, and cannot be fused")
            found = self._find(name)
            texts[node] = _value_leaf(
                name, found[0][0] if found and found[1] == _VALUE_ELEMENT else 1
            )
        outputs = {
            n: JaxOutput.like(n.value)
            for n in root.walk()
            if is_jax_array(n.value) and self._names.sources(n.name)
        }
        for node, output in outputs.items():
            node.detail.array = output.array
        if outputs and isinstance(root.value, tuple):
            raise TypeError(f"{function}: a tuple cannot be given new arrays; put it in a dict")
        for node in root.walk() if texts or outputs else ():
            is_frozen = not containers.can_change(node.value)
            if is_frozen and any(n in texts or n in outputs for n in node.children.values()):
                raise TypeError(
                    f"{function}: a {type(node.value).__name__} cannot be given new values"
                )
        leaves = self._names.translate(function, root.leaves(), self._shape_of, self._world)
        leaves += texts.values()
        neutralise = borrow_targets(function, leaves, self._world.rank)
        targets = Targets(function, leaves, self._source_of, self._casts)

        def finish() -> None:
            targets.compare()
            new = {
                n: values.decode(bytes(memoryview(t.array)).decode(), n.value)
                for n, t in texts.items()
            }
            targets.write()
            neutralise()
            new |= {node: output.finish() for node, output in outputs.items()}
            assemble(root, lambda node: new.get(node, node.given), in_place=True)

        return targets, finish

    @property
    def version(self) -> int | None:
        """The version in the arrays last pulled into; None at first, or if they hold a mix."""
        return self._version

    @property
    def published(self) -> dict[str, Published]:
        """All that the trainers publish, as `list_published` gives it."""
        if self._published is None:
            with self._using("published"):
                self._find("")
        return {name: _as_published(*facts) for name, facts in (self._published or {}).items()}

    @property
    def plan(self) -> Plan:
        """What this server reads. A move's source is a trainer's rank."""
        with self._using("plan"):
            moves, names = self._handle.moves(), list(self._weights)
        return Plan(lambda: (Move(names[move[0]], *move[1:]) for move in moves))

    def pull(
        self,
        min_version: int = 1,
        wait: Timeout = 0,
        state_dict: State = None,
    ) -> Pulled:
        """Fills the first state, or this one, with the newest version.

        If that is below `min_version`, this waits up to `wait` seconds (math.inf for ever), and
        then raises a TimeoutError with no culprits, after which it may be tried again. Every
        exception has `changed`, which says whether any array was written to.
        """
        writes: set[bool] = set()
        try:
            self._check_idle("pull")
            with self._using("pull"):
                with Agreement(self._comm, "pull"):
                    least = natural("pull", "min_version", min_version, _MAX_VERSION)
                    seconds = _native.read_timeout("pull", wait)
                    targets, finish = self._targets_of("pull", self._read("pull", state_dict))
                    shards = self._shards("pull", targets.direct + targets.buffers)
                    if self._registrations:
                        self._registrations.keep_only("pull", _host_parts(targets.direct))
                self._prefetched = None
                try:
                    pulled = self._pull_in_slices(least, seconds, shards, writes)
                finally:
                    self._version = None if any(writes) else self._version
                self._version = None
                with Agreement(self._comm, "pull"):
                    finish()
                self._version = pulled.version
                return pulled
        except BaseException as failure:
            failure.changed = any(writes)  # type: ignore[attr-defined]
            raise

    def _check_idle(self, function: str) -> None:
        if self._prefetched and not self._prefetched.done():
            raise InvalidArgumentError(
                f"{function}: a prefetch is under way (`switch` waits for it)"
            )

    def prefetch(self, min_version: int = 1, wait: Timeout = 0) -> Future[Pulled]:
        """Pulls in the background into a spare copy, in host memory, which the subscriber keeps.

        The state is untouched until `switch`. The future has what `pull` would give or raise.
        """
        self._check_idle("prefetch")
        with self._using("prefetch"):
            with Agreement(self._comm, "prefetch"):
                least = natural("prefetch", "min_version", min_version, _MAX_VERSION)
                seconds = _native.read_timeout("prefetch", wait)
                if not self._spares:
                    targets = self._targets_of("prefetch", self._read("prefetch", None))[0]
                    self._shards("prefetch", targets.direct + targets.buffers)
                    self._spares = list(map(_spare_like, targets.direct + targets.buffers))
            self._find("")  # so that `published` need not wait
            future: Future[Pulled] = Future()
            future.set_running_or_notify_cancel()
            arguments = future, least, seconds
            threading.Thread(
                None, self._fill_spares, "meshcomms prefetch", arguments, daemon=True
            ).start()
            self._prefetched = future
        return future

    def _fill_spares(self, future: Future[Pulled], least: int, wait: float) -> None:
        try:
            with self._using("prefetch"):
                with Agreement(self._comm, "prefetch"):
                    borrow_all("prefetch", self._spares, self._world.rank, writes=True)
                    shards = self._shards("prefetch", self._spares)
                    if self._registrations:
                        self._registrations.keep_only("prefetch", _host_parts(self._spares))
                pulled = self._pull_in_slices(least, wait, shards, set())
        except BaseException as failure:
            failure.changed = False  # type: ignore[attr-defined]
            future.set_exception(failure)
        else:
            future.set_result(pulled)

    def switch(self, state_dict: State = None) -> Pulled:
        """Waits for the last prefetch, and copies its version into the first state, or this one.

        If the prefetch has failed, this raises its error, and the state is untouched.
        """
        if self._prefetched is None:
            raise InvalidArgumentError("switch: nothing has been prefetched since the last version")
        pulled = self._prefetched.result()
        with self._using("switch"):
            with Agreement(self._comm, "switch"):
                targets, finish = self._targets_of("switch", self._read("switch", state_dict))
                self._shards("switch", targets.direct + targets.buffers)
            self._version = None
            with Agreement(self._comm, "switch"):
                spares = {leaf.name: leaf for leaf in self._spares}
                for leaf in targets.direct + targets.buffers:
                    _copy_leaf(leaf, spares[leaf.name])
                finish()
            self._version, self._prefetched = pulled.version, None
        return pulled

    def _pull_in_slices(
        self, least: int, wait: float, shards: list[_native.Parts], writes: set[bool]
    ) -> Pulled:
        for length, is_last in slices(wait):
            error, version, nbytes, wrote = self._handle.pull(least, length, shards)
            writes.add(wrote)
            if error is None:
                return Pulled(version, nbytes)
            if not isinstance(error, TimeoutError) or error.culprits:
                raise error
            if anyone(self._comm, bytearray([is_last or self._is_closing]))[0]:
                break
        if self._is_closing:
            raise AbortedError("pull: the Subscriber was closed")
        # The library knows only of the last slice.
        raise TimeoutError(re.sub(r"(?<=published within )\S+", f"{wait:g}", str(error)))


def _entry_names(root: Node) -> list[str]:
    return [leaf.name for leaf in root.leaves()] + [node.name for node in _values_in(root)]


def _server_rank(root: Node, names: Names, comm: Comm | None, given: int | None) -> int:
    if given is not None:
        rank = natural("Subscriber", "rank", given, MAX_RANK)
        if comm is not None and rank != comm.get_rank():
            raise InvalidArgumentError(f"Subscriber: this is rank {comm.get_rank()}, not {rank}")
        return rank
    if comm is not None:
        return comm.get_rank()
    ranks: set[int] = set()
    arrays = [leaf.array for leaf in root.leaves()]
    arrays += (
        ShardedArray(None, (), s) for name in _entry_names(root) for s in names.shardings(name)
    )
    for array in arrays:
        if lies_on_job_ranks(array):
            return job_place()[0]
        if isinstance(array, ShardedArray):
            ranks |= array.sharding.device_set
    if len(ranks) > 1:
        raise InvalidArgumentError(
            "Subscriber: the shardings have several ranks; pass rank or comm"
        )
    return min(ranks, default=0)
