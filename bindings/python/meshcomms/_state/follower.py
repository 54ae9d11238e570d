"""Keeps a state dict that is used again and again in step with the model that it came from."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from ..errors import InvalidArgumentError
from ..sharding import ShardedArray
from ..sharding._dtensor import is_dtensor
from .arrays import identity_of, storage_of
from .elements import is_ndarray, is_tensor
from .owners import Owners, Place, drop_gathered, places_in, root_modules, shares_storage

_CURE = "pass the module itself, or a new state dict"


# The modules around a tensor, from the outermost in: each with its class, and the path from it.
_Chain: TypeAlias = list[tuple["weakref.ref[Any]", type, str]]


class _Origin(NamedTuple):
    tensor: "weakref.ref[Any]"
    places: list[_Chain]
    is_whole: bool  # it is the module's tensor, and not some view of that
    is_buffer: bool
    was_shared: bool  # its memory, with some other tensor


def _tensor_behind(array: Any) -> Any:
    """The tensor that an array is, or is NumPy's view of; or None."""
    while is_ndarray(array):
        array = array.base
    return array if is_tensor(array) else None


def _chain_of(place: Place) -> _Chain:
    module, chain, parts = place.root, [], place.path.split(".")
    for depth, part in enumerate(parts):
        chain.append((weakref.ref(module), type(module), ".".join(parts[depth:])))
        module = module._modules.get(part)
    return chain


def _outermost(chain: _Chain) -> tuple[Any, str] | None:
    """A wrapper may be dropped while the model in it lives on."""
    return next(((each, path) for ref, _, path in chain if (each := ref()) is not None), None)


def _is_rebuilt(chains: list[_Chain]) -> bool:
    """Whether another model of its class has taken the place of one that is gone."""
    return any(
        place.path == path
        for _, kind, path in (chain[0] for chain in chains)
        for root in root_modules()
        if type(root) is kind
        for place in places_in(root)
    )


class Follower:
    """A state dict holds the memory that its model had at that time. This gives what it has now."""

    def __init__(self) -> None:
        self._origins: dict[int, _Origin] = {}  # by the tensors' ids
        self._ownerless: set[str] = set()  # names for which a search has found nothing
        self._present: dict[int, dict[str, Any]] = {}  # for one call: by roots' ids, and paths
        self._owners: Owners | None = None  # for one call
        self.buffers: set[str] = set()

    @contextlib.contextmanager
    def one_call(self) -> Iterator[None]:
        self._origins = {
            key: each for key, each in self._origins.items() if each.tensor() is not None
        }
        try:
            yield
        finally:
            self._present, self._owners = {}, None

    def _search(self, name: str, tensor: Any) -> list[Place]:
        if self._owners is None:
            chains = (chain for each in self._origins.values() for chain in each.places)
            roots = {id(root): root for root, _ in filter(None, map(_outermost, chains))}
            self._owners = Owners(roots.values())
        may_search = name not in self._ownerless
        places = self._owners.of(tensor, may_search)
        if not places and may_search and (left := self._owners.left_by(tensor)):
            raise InvalidArgumentError(f"the model's {left.path!r} has left its memory ({_CURE})")
        if not places:
            self._ownerless.add(name)
        return places

    def _origin_of(self, name: str, tensor: Any) -> _Origin:
        origin = self._origins.get(id(tensor))
        if origin is None or origin.tensor() is not tensor:
            places = self._search(name, tensor)
            origin = self._origins[id(tensor)] = _Origin(
                weakref.ref(tensor),
                list(map(_chain_of, places)),
                bool(places)
                and identity_of(places[0].tensor) == identity_of(tensor)
                and (places[0].tensor.shape, is_dtensor(places[0].tensor))
                == (tensor.shape, is_dtensor(tensor)),
                bool(places) and all(place.is_buffer for place in places),
                shares_storage(tensor),
            )
        return origin

    def _tensors_of(self, root: Any) -> dict[str, Any]:
        if id(root) not in self._present:
            drop_gathered(root)
            self._present[id(root)] = {place.path: place.tensor for place in places_in(root)}
        return self._present[id(root)]

    def _now(self, name: str, tensor: Any, may_replace: bool) -> Any:
        origin = self._origin_of(name, tensor)
        if origin.is_buffer:
            self.buffers.add(name)
        if not origin.places and origin.was_shared and not shares_storage(tensor):
            raise InvalidArgumentError(
                f"the tensor that it came from has left its memory ({_CURE})"
            )
        alive = list(filter(None, map(_outermost, origin.places)))
        if origin.places and not alive:
            if _is_rebuilt(origin.places):
                raise InvalidArgumentError(f"its model is gone, and there is a new one ({_CURE})")
            self._origins[id(tensor)] = origin._replace(places=[], was_shared=False)
        found = [(path, self._tensors_of(root).get(path)) for root, path in alive]
        # Of tied tensors that have come apart, the name says which is meant.
        found = [
            each
            for each in found
            if f".{name}".endswith(f".{each[0]}") or f".{each[0]}".endswith(f".{name}")
        ] or found
        now = {identity_of(each): each for _, each in found if each is not None}
        if not found:
            return tensor
        if origin.is_whole and may_replace and len(now) == 1:
            return next(iter(now.values()))
        if not now or any(storage_of(each) != storage_of(tensor) for each in now.values()):
            raise InvalidArgumentError(f"the model's {found[0][0]!r} has left its memory ({_CURE})")
        return tensor

    def __call__(self, name: str, array: Any) -> Any:
        if is_tensor(array):
            return self._now(name, array, may_replace=True)
        for part in array._parts() if isinstance(array, ShardedArray) else [array]:
            if (tensor := _tensor_behind(part)) is not None:
                self._now(name, tensor, may_replace=False)
        return array
