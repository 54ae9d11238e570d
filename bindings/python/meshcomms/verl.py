"""Weight sync as a checkpoint engine of verl's. Importing this registers it as "meshcomms"."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable
from typing import Any, TypeAlias

import torch
from verl.checkpoint_engine import CheckpointEngine, CheckpointEngineRegistry
from verl.utils.device import get_device_name, get_torch_device

from .weight_sync import Publisher, Pulled, Subscriber, list_published

__all__ = ["MeshcommsCheckpointEngine"]

# For each keyword of init_process_group, its value on each worker.
_Arguments: TypeAlias = dict[str, list[Any]]


def _new_notice() -> dict[str, Any]:
    return {"address": "", "version": torch.zeros((), dtype=torch.int64)}


class MeshcommsCheckpointEngine(CheckpointEngine):  # type: ignore[misc]
    """The first actor publishes whole tensors, and each rollout worker pulls them for itself.

    verl exchanges addresses before it shows any weight, and a Publisher needs its weights first.
    So each update has a small publisher of its own, whose notice says where they are. The weights'
    publisher and subscribers outlive an update, which is what gives deltas.

    `bucket_size` has no effect. `pulled` is the result of a rollout worker's last pull.
    """

    def __init__(self, bucket_size: int, is_master: bool = False) -> None:
        self.pulled: Pulled | None = None
        self._is_master = is_master
        self._notice = _new_notice()
        self._announcer: Publisher | None = None
        self._listener: Subscriber | None = None

        self._publisher: Publisher | None = None
        self._layout: list[tuple[str, torch.Size, torch.dtype]] = []
        self._version = 0

        self._subscriber: Subscriber | None = None
        self._address = ""
        self._weights: dict[str, torch.Tensor] = {}

    def prepare(self) -> dict[str, Any]:
        self.finalize()  # which verl leaves out after a failed update
        if not self._is_master:
            return {}
        self._announcer = Publisher(self._notice)
        return {"address": self._announcer.address}

    @classmethod
    def build_topology(
        cls, actor_wg_world_size: int, rollout_world_size: int, metadata: list[dict[str, Any]]
    ) -> tuple[_Arguments, _Arguments]:
        return {}, {"address": [metadata[0]["address"]] * rollout_world_size}

    def init_process_group(self, address: str | None = None) -> None:
        if address is not None:
            self._listener = Subscriber(address, self._notice)

    def finalize(self) -> None:
        for party in self._announcer, self._listener:
            if party is not None:
                party.close()
        self._announcer = self._listener = None

    async def send_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None
    ) -> None:
        """Versions are counted here, since `global_steps` may be absent or repeat."""
        if not self._is_master:
            for _ in weights:  # Yielding a tensor is a collective of the actors.
                pass
            return
        if self._announcer is None:
            raise RuntimeError("send_weights: prepare comes before each update")
        try:
            self._notice["address"] = self._publish(weights)
            self._notice["version"].fill_(self._version)
            self._announcer.publish(1)
        except BaseException:
            self.finalize()  # which ends the rollout workers' wait
            raise

    def _publish(self, weights: Iterable[tuple[str, torch.Tensor]]) -> str:
        # Copies, since an actor may reuse a tensor's memory for the next. The numbers keep the
        # order, in which a loader may expect a weight and its scales.
        state = {
            f"{number} {name}": tensor.detach().to("cpu", copy=True)
            for number, (name, tensor) in enumerate(weights)
        }
        layout = [(key, tensor.shape, tensor.dtype) for key, tensor in state.items()]
        if self._publisher is not None and layout != self._layout:
            self._publisher.close()
            self._publisher = None
        try:
            if self._publisher is None:
                self._publisher, self._layout = Publisher(state), layout
            self._version += 1
            self._publisher.publish(self._version, state)
        finally:
            state.clear()  # A publisher keeps its first state.
        return self._publisher.address

    async def receive_weights(
        self, global_steps: int | None = None
    ) -> AsyncIterator[tuple[str, torch.Tensor]]:
        """Yields nothing until a whole version is here. The next update reuses host tensors."""
        if self._listener is None:
            raise RuntimeError("receive_weights: init_process_group comes before each update")
        self.pulled = await asyncio.to_thread(self._pull, self._listener)
        device = get_device_name() if get_torch_device().is_available() else "cpu"
        for key, tensor in self._weights.items():
            yield key.partition(" ")[2], tensor.to(device)

    def _pull(self, listener: Subscriber) -> Pulled:
        listener.pull(wait=math.inf)  # It fails if the actor fails or dies.
        address = self._notice["address"]
        if self._subscriber is not None and address != self._address:
            self._subscriber.close()
            self._subscriber = None
        if self._subscriber is None:
            published = list_published(address)
            self._weights.clear()
            for key in sorted(published, key=lambda key: int(key.partition(" ")[0])):
                shape, dtype, _ = published[key]
                self._weights[key] = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
            self._subscriber, self._address = Subscriber(address, self._weights), address
        try:
            return self._subscriber.pull(int(self._notice["version"]))
        except BaseException:
            self._address = ""  # The connection may be lost, so the next update makes another.
            raise


CheckpointEngineRegistry.register("meshcomms")(MeshcommsCheckpointEngine)
