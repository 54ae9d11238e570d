"""Finds the module or optimizer that a state dict came from, which torch does not record."""

import gc
import itertools
import sys
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from ..sharding._dtensor import is_dtensor
from .arrays import identity_of, innermost, storage_of

_WRAPPERS = {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}


def is_module(value: object) -> bool:
    nn = sys.modules.get("torch.nn")
    return nn is not None and isinstance(value, nn.Module)


def without_wrappers(path: str) -> str:
    """A parameter's name as it is without DDP, torch.compile or activation checkpointing."""
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def _reachable(objects: list[Any]) -> list[Any]:
    """With those that gc.freeze has hidden from the collector, as inference servers do."""
    objects.append(sys.modules)
    for frame in sys._current_frames().values():
        while frame is not None:
            objects += frame.f_locals.values()
            frame = frame.f_back  # type: ignore[assignment]
    found = {id(each): each for each in objects}
    while objects:
        fresh = {id(each): each for each in gc.get_referents(*objects) if gc.is_tracked(each)}
        objects = [each for key, each in fresh.items() if key not in found]
        found |= fresh
    return list(found.values())


def instances_of(kind: type) -> list[Any]:
    objects = gc.get_objects()
    # Python itself freezes a few hundred.
    objects = _reachable(objects) if gc.get_freeze_count() > 10_000 else objects
    kinds = {each for each in set(map(type, objects)) if type.__subclasscheck__(kind, each)}
    return [each for each in objects if type(each) in kinds]


def root_modules() -> list[Any]:
    """All that are part of no other."""
    nn = sys.modules.get("torch.nn")
    modules = [each for each in instances_of(nn.Module) if "_modules" in vars(each)] if nn else []
    inner = {id(child) for module in modules for child in module._modules.values()}
    return [module for module in modules if id(module) not in inner]


def may_be_a_modules(tensor: Any) -> bool:
    """False if nothing else has its memory, and it is no parameter, so that no search is needed."""
    return isinstance(tensor, sys.modules["torch"].nn.Parameter) or shares_storage(tensor)


def shares_storage(tensor: Any) -> bool:
    if not storage_of(tensor):
        return False
    inner = innermost(tensor)
    storage = inner.untyped_storage()
    own = 2 + (inner._base is not None)  # the tensor, `storage`, and what it is a view of
    return bool(sys.modules["torch"]._C._storage_Use_Count(storage._cdata) > own)


def drop_gathered(root: Any) -> None:
    """While FSDP2 has parameters gathered, it hides their shards, and computes with the copies."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    for module in root.modules() if fsdp else ():
        if isinstance(module, fsdp.FSDPModule):  # type: ignore[union-attr]
            module.reshard()


class Place(NamedTuple):
    root: Any
    path: str
    tensor: Any
    is_buffer: bool


def places_in(root: Any) -> Iterator[Place]:
    for prefix, module in root.named_modules(remove_duplicate=False):
        for members in module._parameters, module._buffers:
            for name, tensor in members.items():
                if tensor is not None:
                    path = f"{prefix}.{name}" if prefix else name
                    yield Place(root, path, tensor, members is module._buffers)


class Owners:
    """The parameters and buffers of some modules, and on demand of all in this process."""

    def __init__(self, roots: Iterable[Any] = ()) -> None:
        self._by_storage: dict[int, list[Place]] = {}
        self._by_identity: dict[Hashable, list[Place]] = {}
        self._by_version: dict[Hashable, list[Place]] | None = None
        self._has_searched = self._has_resharded = False
        self._roots: list[Any] = []
        self._pending = list(roots)

    def _take_pending(self) -> None:
        for root in self._pending:
            for place in places_in(root):
                self._by_storage.setdefault(storage_of(place.tensor), []).append(place)
                self._by_identity.setdefault(identity_of(place.tensor), []).append(place)
        self._roots += self._pending
        self._pending = []

    def of(self, tensor: Any, may_search: bool = True) -> list[Place]:
        """Where it is, or failing that, where its memory is."""
        self._take_pending()
        storage = storage_of(tensor)
        if may_search and not self._has_searched and storage not in self._by_storage:
            self._has_searched, self._pending = True, root_modules()
            self._take_pending()
        is_hidden = storage not in self._by_storage and is_dtensor(tensor)
        if may_search and is_hidden and not self._has_resharded and may_be_a_modules(tensor):
            self._has_resharded, self._pending = True, self._roots
            self._by_storage, self._by_identity, self._roots = {}, {}, []
            for root in self._pending:
                drop_gathered(root)
            self._take_pending()
        found = self._by_identity.get(identity_of(tensor))
        return found or (self._by_storage.get(storage, []) if storage else [])

    def left_by(self, tensor: Any) -> Place | None:
        """The parameter that it was detached from, if that has other memory by now.

        The two still share torch's count of writes, so counting one for a moment finds it.
        """
        autograd = sys.modules["torch"].autograd
        if tensor.is_inference() or not tensor._version:
            return None
        if self._by_version is None:
            self._by_version = {}
            for place in itertools.chain(*self._by_storage.values()):
                if not place.tensor.is_inference():
                    key = place.tensor.shape, place.tensor._version
                    self._by_version.setdefault(key, []).append(place)
        if not (alike := self._by_version.get((tensor.shape, tensor._version))):
            return None
        with autograd._unsafe_preserve_version_counter(tensor):
            autograd.graph.increment_version(tensor)
            alike = [each for each in alike if each.tensor._version == tensor._version]
        return next((each for each in alike if each.tensor._version == tensor._version), None)
