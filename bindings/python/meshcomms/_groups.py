"""Bootstrap through torch's process groups. Nothing here imports torch."""

import hashlib
import os
import sys
from typing import Any

from . import _native
from .errors import InvalidArgumentError

_inherited: Any = None

# The groups of meshcomms.device_mesh have no store. Each maps to the default group before it.
storeless: dict[Any, Any] = {}


def _dist() -> Any:
    return sys.modules.get("torch.distributed")


def _world() -> Any:
    is_initialized = getattr(_dist(), "is_initialized", None)
    return _dist().group.WORLD if is_initialized and is_initialized() else None


def _note_inherited_group() -> None:
    global _inherited
    _inherited = _world()


os.register_at_fork(after_in_child=_note_inherited_group)


def default_group() -> Any:
    """torch's default group, if that is this process's job; otherwise None."""
    world = _world()
    while world in storeless:
        size, world = world.size(), storeless[world]
        if world is None and (_native.rank_from_env() or (0, 1))[1] != size:
            raise InvalidArgumentError(
                "new_comm: torch's default group is a device mesh's, and no launcher started its "
                "ranks: split the mesh's communicator, or pass a store with rank and size"
            )
    if world is None:
        return None
    if world is _inherited:
        # The child shares its parent's connection to the group's store, and may not use it.
        if world.size() > 1 and _native.rank_from_env() is None:
            raise InvalidArgumentError(
                "new_comm: torch's default group was inherited through fork(): pass a store of "
                "this process's own with rank and size, or for one rank call new_local_comms(1)"
            )
        return None
    # Some libraries give each process of a launcher a group of one, for their own use.
    if world.size() == 1 and "shrunk" not in world.group_desc:
        place = _native.rank_from_env()
        return None if place and place[1] > 1 else world
    return world


def bootstrap_store(group: Any) -> tuple[Any, list[int]]:
    """A store that only the group's ranks use, and their global ranks."""
    dist = _dist()
    if dist and isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
        raise InvalidArgumentError("new_comm: this process is no member of the group")
    if not (dist and isinstance(group, dist.ProcessGroup)):
        raise TypeError(f"new_comm: group must be a ProcessGroup, not a {type(group).__name__}")
    if group in storeless:
        raise InvalidArgumentError(
            "new_comm: a device mesh's group has no store; split its communicator"
        )
    try:
        members = dist.get_process_group_ranks(group)
    except (KeyError, ValueError):
        raise InvalidArgumentError(
            "new_comm: the group has been destroyed or shrunk, or torch.distributed did not make it"
        ) from None
    # Disjoint groups must not share keys, whatever names torch has given them.
    prefix = hashlib.sha256(repr(members).encode()).hexdigest()[:16]
    store = dist.PrefixStore(f"new_comm/{prefix}", group.get_group_store())
    return store, members
