"""Arrays that a call writes, of which some may share memory or need a cast that NumPy must do."""

import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..errors import MismatchError, NotSupportedError
from ..sharding._arrays import blaming, of_known_shape, quoted
from . import elements
from .arrays import Leaf, as_if_reduced, borrow_all, by_identity, is_pending, neutral_term
from .elements import is_ndarray, is_only_numpys_float, is_tensor


class Source(NamedTuple):
    """What there is to read under a name."""

    origin: str  # the same for names that share memory there
    element: str


class _Span(NamedTuple):
    device: int
    first: int
    end: int
    steps: tuple[tuple[int, int], ...]
    leaf: Leaf


def _are_interleaved(spans: list[_Span]) -> bool:
    """Whether they are different columns of the same rows, as parts of a fused matrix are."""
    columns = []
    for span in spans:
        length, stride = max(span.steps, key=lambda step: abs(step[1]), default=(1, 0))
        start = (span.first - spans[0].first) % abs(stride or 1)
        columns.append(
            (start, start + span.end - span.first - (length - 1) * abs(stride), abs(stride))
        )
    columns.sort()
    return columns[-1][1] <= columns[-1][2] and all(
        one[1] <= other[0] and one[2] == other[2] for one, other in itertools.pairwise(columns)
    )


def _overlapping(leaves: Iterable[Leaf]) -> set[Leaf]:
    spans = [_Span(leaf.parts.device, *span, leaf) for leaf in leaves for span in leaf.spans]
    spans.sort(key=lambda span: span[:2])
    runs: list[list[_Span]] = []
    reach = (-2, 0)
    for span in spans:
        if span[:2] >= reach:
            runs.append([])
        runs[-1].append(span)
        reach = max(reach, (span.device, span.end))
    return {s.leaf for run in runs if len(run) > 1 and not _are_interleaved(run) for s in run}


def new_like(part: Any, dtype: Any = None) -> Any:
    if is_tensor(part) and dtype is None:
        return sys.modules["torch"].empty(part.shape, dtype=part.dtype, device=part.device)
    if dtype is None and not is_ndarray(part):
        raise NotSupportedError(
            "it shares memory with another entry, and is not NumPy's or torch's"
        )
    return sys.modules["numpy"].empty(part.shape, part.dtype if dtype is None else dtype)


def _native_float(name: str) -> Any:
    """The nearest type to one of NumPy's own that the library casts."""
    dtype = elements.numpy_dtype(name)
    return sys.modules["numpy"].dtype(
        f"{dtype.kind}{min(dtype.itemsize, 8 << (dtype.kind == 'c'))}"
    )


def assign(part: Any, data: Any) -> None:
    if not is_tensor(part):
        part[...] = data
        return
    if not is_tensor(data):
        native = data.astype(_native_float(elements.name_of(data.dtype)))
        data = sys.modules["torch"].from_numpy(native)
    with elements.writing([part]):
        part.detach().copy_(data)


def _copy_of(part: Any, data: Any) -> Any:
    assign(made := new_like(part), data)
    return made


def _are_equal(one: Any, other: Any) -> bool:
    if not is_tensor(one):
        return bool(one.tobytes() == other.tobytes())
    torch = sys.modules["torch"]
    dense = (_copy_of(each, each).view(-1).view(torch.uint8) for each in (one, other))
    return bool(torch.equal(*dense))


def _bridge(leaf: Leaf, source: Source | None) -> Any:
    """The type to read into, where the library cannot cast to the leaf's; or None."""
    ours, theirs = leaf.element or "", source.element if source else ""
    if ours == theirs or not source:
        return None
    if not is_only_numpys_float(theirs):
        return _native_float(ours) if is_only_numpys_float(ours) else None
    dtype = elements.numpy_dtype(theirs)
    kind = elements.numpy_dtype(ours).kind if is_only_numpys_float(ours) else ""
    kind = "c" if "complex" in ours else "f" if "float" in ours and "_x2" not in ours else kind
    part = leaf.sharded._samples()[0]
    return dtype if kind == dtype.kind and (is_tensor(part) or is_ndarray(part)) else None


class Targets:
    """Chooses what to read. Names of one array are filled once, from whichever the source has.

    Where the source has several arrays for the same memory, they are read into `buffers`, and
    written only if they agree. `source_of` is asked only about such names, and about all if
    `casts`.
    """

    def __init__(
        self,
        function: str,
        leaves: list[Leaf],
        source_of: Callable[[str], Source | None],
        casts: bool = False,
    ) -> None:
        self._function = function
        chosen = []
        for group in by_identity(leaves):
            found = {
                s.origin: leaf
                for leaf in group[::-1]
                if len(group) > 1 and (s := source_of(leaf.name))
            }
            chosen += list(found.values()) or group[:1]
        self._shared = _overlapping(chosen)
        self.direct: list[Leaf] = []
        self.buffers: list[Leaf] = []
        self._staged: list[Leaf] = []
        for leaf in chosen:
            bridge = _bridge(leaf, source_of(leaf.name)) if casts else None
            if bridge is None and leaf not in self._shared:
                self.direct.append(leaf)
                continue
            with blaming(function, leaf.name):
                array = leaf.sharded
                parts = [new_like(part, bridge) for part in array._samples()]
                buffer = Leaf(leaf.name, of_known_shape(parts, array.shape, array.sharding))
                buffer.borrow(array.sharding, True)
            buffer.use_first = leaf.use_first
            self.buffers.append(buffer)
            self._staged.append(leaf)

    def _pairs(self) -> list[tuple[Leaf, Any, Any]]:
        return [
            (leaf, part, data)
            for leaf, buffer in zip(self._staged, self.buffers, strict=True)
            for part, data in zip(leaf.sharded._parts(), buffer.sharded._parts(), strict=False)
        ]

    def compare(self) -> None:
        """Once the buffers are filled. It tries them out, and puts back what was there."""
        pairs = [
            (leaf, part, data if data.dtype == part.dtype else _copy_of(part, data))
            for leaf, part, data in self._pairs()
            if leaf in self._shared
        ]
        distinct = {
            (leaf.identity(), part.shape, len(leaf.spans) > 1 and id(part)): part
            for leaf, part, _ in pairs
        }
        earlier = [(part, _copy_of(part, part)) for part in distinct.values()]
        try:
            for _, part, data in pairs:
                assign(part, data)
            odd = next((leaf for leaf, part, data in pairs if not _are_equal(part, data)), None)
        finally:
            for part, data in earlier:
                assign(part, data)
        if odd is not None:
            others = (
                leaf for leaf in self._staged if leaf is not odd and _overlapping([odd, leaf])
            )
            raise MismatchError(
                f"{self._function}: {quoted(odd.name)} and {quoted(next(others, odd).name)} share "
                "memory here, but their values in the source differ (untie them, or leave one out)"
            )

    def write(self) -> None:
        for _, part, data in self._pairs():
            assign(part, data)


def borrow_targets(function: str, leaves: list[Leaf], rank: int) -> Callable[[], None]:
    """Returns what to call once they are filled. A DTensor that has a pending reduction is filled
    as if replicated, and then the other ranks' terms are made neutral."""
    terms = []
    for leaf in leaves:
        if is_pending(leaf.array):
            with blaming(function, leaf.name):
                terms.append((leaf.array._local_tensor, neutral_term(leaf.array)))
                leaf.array = as_if_reduced(leaf.array)
    borrow_all(function, leaves, rank, writes=True)

    def finish() -> None:
        for local, term in terms:
            if term is not None:
                local.detach().fill_(term)

    return finish
