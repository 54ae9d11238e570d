"""The communicator."""

from typing import Any

from . import _native
from ._arguments import Timeout
from ._base_comm import BaseComm
from ._reshard import new_plan_cache, reshard


class Comm(BaseComm):
    """One rank of a communicator, from new_comm. It is thread-safe.

    A `with` block finalizes it, and first aborts it if the block raises.
    """

    def _adopt(self, handle: _native.Comm) -> None:
        super()._adopt(handle)
        self._plan_for = new_plan_cache(handle)

    def reshard(
        self,
        array: Any,
        target: Any = None,
        *,
        mesh: Any = None,
        out: Any = None,
        timeout: Timeout = None,
    ) -> Any:
        """A blocking collective: a ShardedArray, a DTensor or a state dict, in another layout.

        `target` is a Sharding, or a PartitionSpec or list of placements on `mesh`, which defaults
        to the array's own. `out` receives the result: a local array, or a ShardedArray or DTensor,
        which makes `target` needless. For a state dict, either may be a dict like it. An array may
        be a jax.Array, and one of JAX's own shardings or PartitionSpecs as the target gives one.
        """
        return reshard(self, self._plan_for, array, target, mesh, out, timeout)


def native_comm(function: str, comm: Comm | None) -> _native.Comm | None:
    """Checks an optional `comm` argument, and gives its handle."""
    if comm is not None and not isinstance(comm, Comm):
        raise TypeError(f"{function}: comm must be a Comm, not {type(comm).__name__}")
    return None if comm is None else comm._handle
