"""Loading into a state, in place, or into a new one."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from .. import _native
from .._arguments import Path, Timeout, natural, read_path
from .._comm import Comm, native_comm
from .._state.arrays import borrowing, identity_of, lend_all
from .._state.elements import is_tensor
from .._state.follower import Follower
from .._state.owners import is_module
from .._state.targets import Source, Targets, borrow_targets
from .._state.tree import Node, Reader, check_state
from .._state.world import World, job_place, lies_on_job_ranks
from ..errors import InvalidArgumentError, MismatchError
from ..sharding import ShardedArray
from ..sharding._agreement import Agreement, anyone
from ..sharding._arrays import quoted
from ..sharding._values import MAX_RANK
from ._fill import OMITTED, Filler, Scope
from ._inspect import choices
from ._stored import PerRank, Stored

# A mapping, or an object with a state_dict.
State: TypeAlias = Any


def _sharded_if_gathered() -> Callable[[str, Any], Any] | None:
    """What is written to a parameter that FSDP2 has gathered would be dropped with that copy."""
    if "torch.distributed.fsdp" not in sys.modules:
        return None
    follow, kind = Follower(), sys.modules["torch"].nn.Parameter
    return lambda name, array: follow(name, array) if isinstance(array, kind) else array


def _place_of(
    root: Node | None, comm: Comm | None, given: int | None, saved: int
) -> tuple[int, int]:
    """This reader's rank, and the number of ranks in its job."""
    rank = None if given is None else natural("load", "rank", given, MAX_RANK)
    if comm is not None:
        if rank not in (None, comm.get_rank()):
            message = f"load: this could be rank {rank} or {comm.get_rank()}; leave out `rank`"
            raise InvalidArgumentError(message)
        return comm.get_rank(), comm.get_size()
    arrays = [node.value for node in root.walk()] if root else []
    shardings = {each.sharding for each in arrays if isinstance(each, ShardedArray)}
    if any(map(lies_on_job_ranks, arrays)):
        own, size = job_place()
        return own if rank is None else rank, max(size, (rank or 0) + 1)
    ranks = {each for sharding in shardings for each in sharding.device_set}
    if rank is None and not ranks and job_place()[1] > 1:
        return job_place()
    if rank is None and len(ranks) > 1:
        message = f"load: this could be rank {min(ranks)} or {max(ranks)}; pass `comm` or `rank`"
        raise InvalidArgumentError(message)
    if rank is None:
        return min(ranks, default=0), 1 + min(ranks, default=0)
    return rank, max(rank + 1, max(ranks) + 1 if len(ranks) > 1 else saved)


def _on_any_rank(comm: Comm | None, stored: Stored, names: set[str], seconds: float) -> set[str]:
    if comm is None or comm.get_size() == 1:
        return names
    flags = anyone(comm, bytearray(name in names for name in stored.names), seconds)
    return {name for name, flag in zip(stored.names, flags, strict=True) if flag} | names


def _left_over(node: Node, stored: Stored, taken: set[str], is_alone: bool) -> Iterator[str]:
    names = [name for name in stored.beneath(node.name) if name not in taken]
    if names and is_alone and 1 < stored.ranks == stored.saving_ranks and stored.version > 1:
        own = set(stored.own_names(node.name))
        names = [name for name in names if name in own or len(own) == 1]
    # A published model may hold what its class now computes, as from_pretrained knows.
    model = node.value if stored.version == 0 and is_module(node.value) else None
    patterns = getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ()
    buffers = dict(model.named_buffers()) if model is not None and names else {}
    for name in names:
        key = name[len(node.name) + bool(node.name) :]
        is_entry = name in stored.arrays or (name in stored.texts and stored.version > 0)
        if is_entry and key not in buffers and not any(re.search(each, key) for each in patterns):
            yield name


def _absent(filler: Filler, stored: Stored) -> set[str]:
    """The arrays that are stored under none of their names."""
    names: dict[Any, set[str]] = {}
    for leaf in filler.leaves:
        key = identity_of(leaf.array) if is_tensor(leaf.array) else id(leaf.array)
        names.setdefault(key, set()).add(leaf.name)
    return {name for each in names.values() if each.isdisjoint(stored.arrays) for name in each}


def _check_whole(filler: Filler, stored: Stored, taken: set[str], is_alone: bool) -> None:
    for node in filler.wholes:
        if left := list(_left_over(node, stored, taken, is_alone)):
            owner = quoted(node.name) if node.name else f"the {type(node.value).__name__}"
            more = f" and {len(left) - 1} more" if len(left) > 1 else ""
            if absent := {leaf.name for leaf in node.leaves()} & _absent(filler, stored):
                raise MismatchError(
                    f"load: {owner} has names such as {quoted(min(absent))}, and {stored.place} "
                    f"such as {quoted(left[0])} (DDP and torch.compile add to names: save and load "
                    "the module within; from_pretrained renames some models' weights)"
                )
            raise MismatchError(
                f"load: {owner} has no room for {quoted(left[0])}{more}, which {stored.place} "
                "holds (to load only a part, pass partial=True)"
            )


@borrowing()
def _load(
    state: State,
    name: str,
    path: Path,
    comm: Comm | None,
    *,
    step: int | None,
    cast: bool,
    partial: bool,
    per_rank: PerRank,
    rank: int | None,
    timeout: Timeout,
) -> Any:
    handle, reader = native_comm("load", comm), Reader("load", _sharded_if_gathered())
    with Agreement(comm, "load", timeout) as call:
        if state is not OMITTED:
            check_state("load", state)
        folder = read_path("load", path)
        chosen = choices("load", step, timeout=call.seconds, cast=bool(cast))
    with contextlib.closing(_native.Checkpoint(handle, folder, chosen)) as opened:
        with Agreement(comm, "load", timeout):
            stored = Stored(opened, folder)
            root = None if state is OMITTED else reader.read_state(state)
            chosen.rank, chosen.ranks = _place_of(root, comm, rank, stored.saving_ranks)
            stored.set_reader(chosen.rank, chosen.ranks, per_rank)
            filler = Filler("load", stored, reader, chosen.cast)
            filler.own_names = {node.name for node in root.walk()} if root else set()
        filler.claimed = _on_any_rank(comm, stored, filler.own_names, call.seconds)
        with Agreement(comm, "load", timeout):
            promise = filler.fill(name, None, root, Scope())
        taken = _on_any_rank(comm, stored, filler.taken, call.seconds)

        def source_of(name: str) -> Source | None:
            copies = stored.arrays.get(name)
            copy = copies and (stored.own(copies) or copies[0])
            return Source(copy.same_as or name, copy.element) if copy else None

        with Agreement(comm, "load", timeout) as last:
            if not partial:
                _check_whole(filler, stored, taken, is_alone=comm is None)
            finish = borrow_targets("load", filler.leaves, chosen.rank)
            targets = Targets("load", filler.leaves, source_of, chosen.cast)
            world = World(chosen.rank, None)
            buffers, direct = (
                lend_all("load", each, world) for each in (targets.buffers, targets.direct)
            )
            last.flags = bool(buffers)
        if last.flags:
            opened.load(buffers, chosen)
            with Agreement(comm, "load", timeout):
                targets.compare()
        opened.load(direct, chosen)
    with Agreement(comm, "load", timeout):
        targets.write()
        finish()
        return promise()


def load(
    state: State,
    path: Path,
    comm: Comm | None = None,
    *,
    step: int | None = None,
    cast: bool = False,
    partial: bool = False,
    per_rank: PerRank = "refuse",
    rank: int | None = None,
    timeout: Timeout = None,
) -> State:
    """Fills the state's arrays in place, replaces its values and jax.Arrays, and returns it.

    Its dicts name any part of a checkpoint, or of a Hugging Face model, in any sharding. An object
    must take all that was saved for it, unless `partial`. Of numbered checkpoints it takes `step`,
    or the latest. With `cast`, a floating type may differ from the stored one.

    Where the ranks saved different copies, each gets its own. On another number of ranks `per_rank`
    decides, for all entries or by their names: "first" takes the lowest rank's, and "keep" leaves
    the entry as it is.

    With `comm` this is a blocking collective, which fails on all ranks or none; without, `rank`
    says whose shards and copies these are, and defaults to the rank in torch.distributed or JAX.
    """
    options = {"step": step, "cast": cast, "partial": partial, "per_rank": per_rank, "rank": rank}
    return _load(state, "", path, comm, timeout=timeout, **options)  # type: ignore[arg-type]


def read(
    path: Path,
    name: str = "",
    comm: Comm | None = None,
    *,
    step: int | None = None,
    per_rank: PerRank = "refuse",
    rank: int | None = None,
    timeout: Timeout = None,
) -> Any:
    """A load with no template: the state as it was saved, or its entry of that name.

    Arrays come whole, in host memory, and objects as their state dicts. The rest is as in `load`.
    """
    options = {"step": step, "cast": False, "partial": True, "per_rank": per_rank, "rank": rank}
    loaded = _load(OMITTED, name, path, comm, timeout=timeout, **options)  # type: ignore[arg-type]
    return None if loaded is OMITTED else loaded
