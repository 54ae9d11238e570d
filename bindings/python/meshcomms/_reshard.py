"""Comm.reshard: from arrays and state dicts to one plan, and back."""

import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._arguments import Timeout
from ._base_comm import BaseComm
from ._state import containers, elements, subclasses
from ._state.arrays import Leaf, borrowing, is_pending, is_sharded, reduced
from ._state.targets import Source, Targets
from ._state.tree import Form, Node, Reader, accessors_of, assemble
from ._state.world import World, job_place
from .errors import InvalidArgumentError, MismatchError, NotSupportedError
from .sharding._agreement import Agreement
from .sharding._arrays import (
    ShardedArray,
    allocate,
    blame,
    blaming,
    in_library_of,
    name_within,
    of_known_shape,
    quoted,
    require_one_device,
)
from .sharding._base import Sharding
from .sharding._dtensor import is_dtensor, placed, to_dtensor
from .sharding._jax import JaxOutput, is_jax_array, is_jax_target, read_jax_target
from .sharding._mesh import Mesh
from .sharding._named import NamedSharding, PartitionSpec
from .sharding._placements import PlacementSharding, is_placement, read_mesh, read_placement
from .sharding._plans import Layouts
from .sharding._tiled import PmapSharding
from .sharding._values import Shape

_KEPT_PLANS = 128
_MISSING = object()  # from a dict of targets or outputs

_ON_DEVICE, _IS_STAGED = 1, 2  # flags of the ranks' vote

# Gives a result, once the data has arrived.
_Promise: TypeAlias = Callable[[], Any]


class _Change(NamedTuple):
    name: str
    shape: Shape
    dtype_number: int
    source: Sharding
    target: Sharding


class _Entry(NamedTuple):
    change: _Change
    source: Leaf
    output: Leaf
    is_new: bool  # the output is ours


_PlanCache: TypeAlias = Callable[[tuple[_Change, ...]], _native.Plan]


def new_plan_cache(handle: _native.Comm) -> _PlanCache:
    @functools.lru_cache(maxsize=_KEPT_PLANS)
    def plan_for(changes: tuple[_Change, ...]) -> _native.Plan:
        layouts, lowered = Layouts(), []
        for name, shape, number, source, target in changes:
            try:
                ends = layouts.get(source, shape, number), layouts.get(target, shape, number)
            except Exception as error:
                blame(error, "reshard", name)
                raise
            lowered.append((name, *ends))
        return handle.plan(lowered)

    return plan_for


@borrowing()
def reshard(
    comm: BaseComm,
    plan_for: _PlanCache,
    array: Any,
    target: Any,
    mesh: Any,
    out: Any,
    timeout: Timeout,
) -> Any:
    with Agreement(comm, "reshard", timeout, job_place()[0]) as call:
        batch = _Batch(comm, World(comm.get_rank(), call.numbers), mesh)
        promise = batch.add_state(array, target, out)
        entries, twins = batch.choose()
        # Moving an array once for two names changes the plan, so all ranks must find the same.
        call.digest = zlib.crc32(repr(sorted(twins.items())).encode()) + 1
        call.flags = _IS_STAGED * bool(batch.targets.buffers)
        plans = [_plan(plan_for, entries, on_device) for on_device in (False, True)]
        call.flags |= _ON_DEVICE * bool(plans[1])
    if call.digest and twins:
        entries = batch.share(entries, twins)
        plans = [None, None]
    for on_device in (False, True) if call.flags & _ON_DEVICE else (False,):
        own = _within(entries, on_device)
        plan = plans[on_device] or plan_for(tuple(each.change for each in own))
        inputs, outputs = [each.source.parts for each in own], [each.output.parts for each in own]
        comm._handle.reshard(plan, inputs, outputs, on_device, call.seconds)
    if call.flags & _IS_STAGED:
        with Agreement(comm, "reshard", timeout):
            batch.targets.compare()
        batch.targets.write()
    return promise()


def _plan(plan_for: _PlanCache, entries: list[_Entry], on_device: bool) -> _native.Plan | None:
    changes = tuple(each.change for each in _within(entries, on_device))
    return plan_for(changes) if changes else None


def _within(entries: list[_Entry], on_device: bool) -> list[_Entry]:
    """The arrays in one kind of memory move in one call of the library."""
    return [
        e for e in entries if (max(e.source.parts.device, e.output.parts.device) >= 0) == on_device
    ]


@functools.lru_cache(maxsize=16)
def _replicated(size: int) -> Sharding:
    return PmapSharding(range(size), None)


class _Batch:
    def __init__(self, comm: BaseComm, world: World, mesh: Any) -> None:
        self._world = world
        self._everywhere = _replicated(comm.get_size())
        self._mesh = mesh
        self._reader = Reader("reshard", names_raw_optimizers=False)
        self._entries: dict[str, _Entry] = {}
        self._results: dict[str, _Promise] = {}

    def choose(self) -> tuple[list[_Entry], dict[str, str]]:
        """All by name, since ranks may have filled their dicts differently; and for those that need
        not move, the name that moves for them."""
        entries = [self._entries[name] for name in sorted(self._entries)]
        require_one_device("reshard", (leaf.parts for each in entries for leaf in each[1:3]))
        firsts: dict[Any, str] = {}
        twins = {}
        for change, source, output, is_new in entries if len(entries) > 1 else ():
            key = source.identity(), change.target, is_new or output.identity()
            if firsts.setdefault(key, change.name) != change.name:
                twins[change.name] = firsts[key]
        given = [e.output for e in entries if not e.is_new and e.change.name not in twins]
        self.targets = Targets("reshard", given if len(given) > 1 else [], lambda n: Source(n, ""))
        buffers = {leaf.name: leaf for leaf in self.targets.buffers}
        return [e._replace(output=buffers.get(e.change.name, e.output)) for e in entries], twins

    def share(self, entries: list[_Entry], twins: dict[str, str]) -> list[_Entry]:
        for name, first in twins.items():
            if self._entries[name].is_new:
                self._entries[name].output.sharded.local = self._entries[first].output.sharded.local
        return [each for each in entries if each.change.name not in twins]

    def add_state(self, state: Any, target: Any, out: Any) -> _Promise:
        is_one = is_sharded(state) or is_jax_array(state)
        if not (is_one or accessors_of(state) or containers.entries_of(state) is not None):
            kind = type(state).__name__
            raise TypeError(f"reshard: needs a ShardedArray, a DTensor or a state dict, not {kind}")
        root = self._reader.read_state(state)
        outputs = None if out is None else self._reader.read_state(out)
        self._add(root, target, outputs)
        objects = [node for node in outputs.walk() if node.form is Form.OBJECT] if outputs else []
        values = {node.name: node.value for node in root.walk() if node.form is Form.VALUE}

        def result_of(node: Node) -> Any:
            return self._results[node.name]() if node.name in self._results else node.value

        def finish() -> Any:
            for node in objects:
                assemble(node, lambda each: values.get(each.name, each.value), in_place=True)
            return assemble(root, result_of, in_place=False)

        return finish

    def _add(self, node: Node, target: Any, out: Any) -> None:
        """`out` is a Node, None or missing."""
        while node.form in (Form.OBJECT, Form.OPTIMIZER):
            node = node.inner
        while isinstance(out, Node) and out.form in (Form.OBJECT, Form.OPTIMIZER):
            out = out.inner
        out = None if isinstance(out, Node) and out.value is None else out
        if node.form is Form.VALUE or (target is None and out is None and node.name):
            return
        if node.form is Form.ARRAY:
            given = out.value if isinstance(out, Node) else out
            self._results[node.name] = self._add_array(node.name, node.value, target, given)
        elif node.form is Form.WRAPPER:
            self._add_wrapper(node, target, out)
        else:
            is_shared = target is None or target is _MISSING or _is_target(target)
            targets = (
                {}
                if is_shared
                else _matching(node, containers.entries_of(target), target, "target")
            )
            outs = self._outputs_within(node, out) if isinstance(out, Node) else {}
            for key, child in node.children.items():
                own_target = target if is_shared else targets.get(key, _MISSING)
                self._add(child, own_target, None if out is None else outs.get(key, _MISSING))

    def _outputs_within(self, node: Node, out: Node) -> dict[Any, Any]:
        if out.form is Form.VALUE and containers.entries_of(out.value) is not None:
            out = self._reader.open(out.name, out.value)
        entries = list(out.children.items()) if out.form is Form.CONTAINER else None
        return _matching(node, entries, out.value, "output")

    def _add_wrapper(self, node: Node, target: Any, out: Any) -> None:
        flat = node.detail[0]
        with blaming("reshard", node.name):
            if not flat.is_sharded_alike and (is_sharded(node.value) or out is None):
                raise NotSupportedError(f"it is a {flat.signature}, which only its class can split")
            if isinstance(out, Node) and (
                out.form is not Form.WRAPPER or out.detail[0].signature != flat.signature
            ):
                raise MismatchError(f"it is a {flat.signature}, and the output is not")
        for key, child in node.children.items():
            self._add(child, target, out.children[key] if isinstance(out, Node) else out)

        def finish() -> Any:
            if out is not None:
                return out.value
            inner = {key: self._results[child.name]() for key, child in node.children.items()}
            return subclasses.with_inner(node.value, inner)

        self._results[node.name] = finish

    def _add_array(self, name: str, value: Any, target: Any, out: Any) -> _Promise:
        try:
            if target is _MISSING or out is _MISSING:
                raise InvalidArgumentError(
                    f"there is no {'output' if out is _MISSING else 'target'}"
                )
            leaf = Leaf(name, reduced(value) if _only_torch_reduces(value) else value)
            leaf.borrow(self._everywhere, writes=False)
            source, inputs = leaf.sharded, leaf.parts
            mesh, for_jax = self._mesh, None
            if is_jax_array(out) or (out is not None and is_jax_target(target)):
                raise InvalidArgumentError(
                    "JAX's arrays cannot be written: pass a sharding as the target, and no `out`"
                )
            if is_jax_target(target):
                dtype = elements.numpy_dtype(leaf.element or "")
                for_jax = JaxOutput(
                    source.shape, dtype, read_jax_target(target, value, mesh), value
                )
                target, out = None, for_jax.array
            if mesh is None:
                mesh = (
                    value.device_mesh
                    if is_dtensor(value)
                    else getattr(source.sharding, "mesh", None)
                )
            sharding = None if target is None else self._read_target(target, mesh)
            if out is None:
                output = Leaf(name, self._new_output(source, inputs, sharding))
            elif sharding is not None and not is_sharded(out):
                output = Leaf(name, of_known_shape(out, source.shape, sharding, source.dtype))
            else:
                output = Leaf(name, out)
            output.borrow(self._everywhere, writes=True)
            result = output.sharded
            if out is not None:
                self._check_output(source, result, sharding)
            is_known = inputs.dtype >= 0 or out is not None
            if output.element != leaf.element and is_known:
                raise InvalidArgumentError(f"the output is {result.dtype}, not {source.dtype}")
            if inputs.device != output.parts.device and source._parts() and result._parts():
                raise InvalidArgumentError("the output is not on the array's device")
            ends = self._world.renumber(source.sharding), self._world.renumber(result.sharding)
        except Exception as error:
            blame(error, "reshard", name)
            raise
        change = _Change(name, source.shape, inputs.dtype, *ends)
        self._entries[name] = _Entry(change, leaf, output, out is None)

        if for_jax is not None:
            return for_jax.finish
        if is_sharded(out) or target is None:
            return lambda: out
        if is_dtensor(value) and isinstance(sharding, PlacementSharding):
            placements = sharding.placements
            if sharding is not target and not isinstance(mesh, Mesh):
                return lambda: to_dtensor(result.local, result.shape, mesh, placements)
        return (lambda: result) if out is not None else lambda: _handed_over(source, result)

    def _read_target(self, target: Any, mesh: Any) -> Sharding:
        if isinstance(target, Sharding):
            return target
        if not _is_target(target):
            raise TypeError(
                "the target must be a Sharding, a PartitionSpec or a list of placements, "
                f"not {type(target).__name__}"
            )
        if mesh is None:
            raise InvalidArgumentError(f"{target} needs a mesh, and the array's sharding has none")
        ranks = read_mesh(mesh)
        if isinstance(target, PartitionSpec):
            return _named(ranks, target)
        return placed(ranks, tuple(map(read_placement, target)))

    def _new_output(
        self, source: ShardedArray, inputs: _native.Parts, to: Sharding | None
    ) -> ShardedArray:
        if to is None:
            raise InvalidArgumentError("needs a target or `out`")
        like = source._samples()[0]
        shape = _local_shape(self._world.renumber(to), source.shape, self._world.rank)
        kind = like, inputs.dtype, inputs.device
        if isinstance(shape, list) and shape:
            return of_known_shape([allocate(*kind, s) for s in shape], source.shape, to)
        local = allocate(*kind, shape if isinstance(shape, tuple) else (0,))
        return of_known_shape(local, source.shape, to)

    def _check_output(
        self, source: ShardedArray, result: ShardedArray, to: Sharding | None
    ) -> None:
        if result.shape != source.shape:
            raise InvalidArgumentError(
                f"the output has the shape {result.shape}, not {source.shape}"
            )
        own = self._world.renumber(result.sharding)
        to = own if to is None else self._world.renumber(to)
        if to != own and not to.is_equivalent_to(own, len(source.shape)):
            raise InvalidArgumentError("the output's sharding is not the target")


def _only_torch_reduces(value: Any) -> bool:
    """Norms, masked sums, and two kinds of reduction in one DTensor."""
    pending = {each for each in value.placements if each.is_partial()} if is_pending(value) else ()
    return len(pending) > 1 or any(type(each).__name__ != "Partial" for each in pending)


def _is_target(target: object) -> bool:
    """As opposed to a dict or list of them."""
    if isinstance(target, list | tuple) and not isinstance(target, PartitionSpec):
        return bool(target) and is_placement(target[0])
    return isinstance(target, Sharding | PartitionSpec) or is_jax_target(target)


def _matching(node: Node, entries: Any, given: object, what: str) -> dict[Any, Any]:
    if entries is None:
        kind, place = type(given).__name__, quoted(node.name) if node.name else "a state dict"
        raise TypeError(f"reshard: a {kind} cannot be the {what} of {place}")
    for key, _ in entries:
        if key not in node.children:
            name = quoted(name_within(node.name, key))
            raise InvalidArgumentError(f"reshard: the {what} {name} has no array")
    return dict(entries)


def _handed_over(source: ShardedArray, result: ShardedArray) -> ShardedArray:
    parts = result._parts()
    if isinstance(parts[0], _native.Array):
        parts = [in_library_of(source._samples()[0], part) for part in parts]
        result.local = parts if isinstance(result.local, list) else parts[0]
    return result


_named = functools.lru_cache(maxsize=256)(NamedSharding)


@functools.lru_cache(maxsize=1024)
def _local_shape(sharding: Sharding, shape: Shape, rank: int) -> Shape | list[Shape] | None:
    return sharding._local_shape(shape, rank)
