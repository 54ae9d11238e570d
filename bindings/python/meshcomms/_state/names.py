"""The published names of a server's entries, of which one may be fused from several."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ..errors import InvalidArgumentError, MismatchError, NotSupportedError
from ..sharding import BoxSharding, Sharding, SingleDeviceSharding
from ..sharding._arrays import blaming, of_known_shape, quoted
from ..sharding._values import Index, Shape
from .arrays import Leaf, as_sharded
from .elements import is_ndarray, is_tensor
from .world import World


@dataclasses.dataclass(frozen=True)
class Fused:
    """An entry that holds several published arrays end to end along `dim`, as qkv does.

    Its own sharding, if any, is that of the joined array. With `shardings`, one for all or one for
    each, its local array instead holds this rank's shard of each, as in tensor parallelism.
    """

    names: Sequence[str]
    dim: int = 0
    shardings: Sharding | Sequence[Sharding] | None = None

    def __post_init__(self) -> None:
        names = () if isinstance(self.names, str) else tuple(self.names)
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"Fused: needs a list of names, not {self.names!r}")
        if not isinstance(self.dim, int):
            raise TypeError(f"Fused: dim is a whole number, not {self.dim!r}")
        object.__setattr__(self, "names", names)
        if self.shardings is None:
            return
        given = self.shardings
        each = tuple(given) if isinstance(given, Sequence) else (given,) * len(names)
        if len(each) != len(names) or not all(isinstance(one, Sharding) for one in each):
            raise TypeError(f"Fused: needs a Sharding, or one for each of the {len(names)} names")
        object.__setattr__(self, "shardings", each)


Origin: TypeAlias = str | Sequence[str] | Fused | None
NameMap: TypeAlias = Mapping[str, Origin] | Callable[[str], Origin] | None

# A published array's name, shape and sharding, and where its boxes lie: in which part, and where.
_Cut: TypeAlias = tuple[str, Shape, Sharding, list[tuple[int, Index]]]


def _with(items: Sequence[Any], dim: int, item: Any) -> tuple[Any, ...]:
    return (*items[:dim], item, *items[dim + 1 :])


def _offsets(shapes: list[Shape], dim: int, whole: Shape, what: str) -> list[int]:
    """Where each starts in `whole`, and where the last ends."""
    offsets = [0, *itertools.accumulate(sum(shape[dim : dim + 1]) for shape in shapes)]
    if offsets[-1] != whole[dim] or any(
        len(shape) != len(whole) or _with(shape, dim, whole[dim]) != whole for shape in shapes
    ):
        raise MismatchError(
            f"{what} {', '.join(map(str, shapes))}, which along dimension {dim} do not make {whole}"
        )
    return offsets


def _cut_joined(
    names: Sequence[str], shapes: list[Shape], dim: int, whole: Shape, sharding: Sharding, rank: int
) -> Iterator[_Cut]:
    offsets, pieces = _offsets(shapes, dim, whole, "its sources are"), sharding.pieces(whole)
    for name, shape, (first, end) in zip(names, shapes, itertools.pairwise(offsets), strict=True):
        boxes: dict[int, Any] = {}
        own = []
        for piece in pieces:
            span = piece.box[dim]
            start, stop = max(span.start, first), min(span.stop, end)
            if start >= stop:
                continue
            box = _with(piece.box, dim, slice(start - first, stop - first))
            boxes.setdefault(piece.rank, []).append(box)
            if piece.rank == rank:
                shift = piece.local_box[dim].start - span.start
                own.append(
                    (piece.part, _with(piece.local_box, dim, slice(start + shift, stop + shift)))
                )
        if boxes:
            yield name, shape, BoxSharding(boxes), own


def _cut_each(
    fused: Fused, shapes: list[Shape], dim: int, local: Shape, world: World
) -> Iterator[_Cut]:
    assert isinstance(fused.shardings, tuple)
    own = []
    for shape, sharding in zip(shapes, fused.shardings, strict=True):
        held = world.renumber(sharding).local_shape(shape, world.rank)
        if isinstance(held, list):
            raise NotSupportedError("a sharding gives this rank several arrays of one source")
        own.append(_with(local, dim, 0) if held is None else held)
    spans = itertools.pairwise(_offsets(own, dim, local, "this rank's shards of its sources are"))
    for name, shape, sharding, span in zip(
        fused.names, shapes, fused.shardings, spans, strict=True
    ):
        yield name, shape, sharding, [(0, (slice(None),) * dim + (slice(*span),))]


def _view(part: Any, index: Index) -> Any:
    if not is_tensor(part) and not is_ndarray(part):
        raise NotSupportedError("it is fused, and is not NumPy's or torch's")
    return (part.detach() if is_tensor(part) else part)[index]


class Names:
    def __init__(self, given: NameMap) -> None:
        if given is not None and not isinstance(given, Mapping) and not callable(given):
            raise TypeError(
                f"Subscriber: names is a dict or a function, not {type(given).__name__}"
            )
        self._given = dict(given) if isinstance(given, Mapping) else given
        self._origins: dict[str, str | Fused | None] = {}
        self._cuts: dict[tuple[str, Shape, Sharding], list[_Cut]] = {}

    def check_keys(self, names: Iterable[str]) -> None:
        if isinstance(self._given, dict) and (odd := self._given.keys() - names):
            raise InvalidArgumentError(
                f"Subscriber: names has {quoted(min(map(str, odd)))}, which the state has not"
            )

    def origin(self, name: str) -> str | Fused | None:
        if self._given is None:
            return name
        if name not in self._origins:
            given = self._given
            found = given.get(name, name) if isinstance(given, dict) else given(name)
            with blaming("Subscriber", name):
                is_plain = found is None or isinstance(found, str | Fused)
                self._origins[name] = found if is_plain else Fused(found)  # type: ignore[arg-type,assignment]
        return self._origins[name]

    def sources(self, name: str) -> Sequence[str]:
        origin = self.origin(name)
        return origin.names if isinstance(origin, Fused) else () if origin is None else (origin,)

    def shardings(self, name: str) -> Sequence[Sharding]:
        origin = self.origin(name)
        shardings = origin.shardings if isinstance(origin, Fused) else None
        return shardings if isinstance(shardings, tuple) else ()

    def translate(
        self, function: str, leaves: list[Leaf], shape_of: Callable[[str], Shape], world: World
    ) -> list[Leaf]:
        """The leaves under their published names. A fused one gives views of its arrays."""
        if self._given is None:
            return leaves
        translated: list[Leaf] = []
        for leaf in leaves:
            if isinstance(origin := self.origin(leaf.name), Fused):
                with blaming(function, leaf.name):
                    translated += self._split(leaf, origin, shape_of, world)
            elif origin is not None:
                translated.append(Leaf(origin, leaf.array, leaf.element))
        return translated

    def _split(
        self, leaf: Leaf, fused: Fused, shape_of: Callable[[str], Shape], world: World
    ) -> Iterator[Leaf]:
        array = as_sharded(leaf.array, SingleDeviceSharding(world.rank))
        parts = array._samples()
        shape = array.shape if fused.shardings is None else tuple(parts[0].shape)
        if (key := (leaf.name, shape, array.sharding)) not in self._cuts:
            if not -len(shape) <= fused.dim < len(shape):
                raise InvalidArgumentError(f"it has no dimension {fused.dim} to be fused along")
            if array.sharding.reduce_op or (fused.shardings and len(parts) > 1):
                raise NotSupportedError("it is fused, and has a pending reduction or several parts")
            shapes, dim = list(map(shape_of, fused.names)), fused.dim % len(shape)
            self._cuts[key] = list(
                _cut_each(fused, shapes, dim, shape, world)
                if fused.shardings
                else _cut_joined(
                    fused.names, shapes, dim, shape, world.renumber(array.sharding), world.rank
                )
            )
        for name, whole, sharding, boxes in self._cuts[key]:
            views = [_view(parts[part], index) for part, index in boxes]
            if not views:  # an empty array says that this rank has no shard
                views = [_view(parts[0], (slice(0),))] if array._parts() else parts
            yield Leaf(name, of_known_shape(views, whole, sharding))
