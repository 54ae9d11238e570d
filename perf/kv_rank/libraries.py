"""Each library's way to move pages between two pools. In a write they go from rank 0's source to
rank 1's target, and in a read from rank 1's source to rank 0's target."""

import importlib
import importlib.util
import os
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from meshcomms.transport import RdmaMemory, RdmaTransport
from numpy.typing import NDArray

Pool = NDArray[np.uint64]  # a row for each page
Pages = NDArray[np.int32]
Swap = Callable[[Any], Any]  # gives the peer a value, and returns the peer's


class Library(Protocol):
    def move(self, writes: bool, way: str, local: Pages, remote: Pages) -> None:
        """Returns once the bytes are at their destination."""


class Meshcomms:
    def __init__(self, source: Pool, target: Pool, swap: Swap) -> None:
        self._transport = RdmaTransport()
        self._source, self._target = RdmaMemory(source), RdmaMemory(target)
        self._page_bytes = source[0].nbytes
        mine = self._source.to_remote_buffer(), self._target.to_remote_buffer()
        url, self._peers_source, self._peers_target = swap((self._transport.bind(), *mine))
        self._peer = self._transport.add_peer(url)

    def move(self, writes: bool, way: str, local: Pages, remote: Pages) -> None:
        peer, memory = self._peer, self._source if writes else self._target
        buffer = self._peers_target if writes else self._peers_source
        if way == "contiguous":
            view = memory.to_mutable_view(0, len(local) * self._page_bytes)
            (peer.write if writes else peer.read)(view, buffer)
            return
        move = peer.write_pages if writes else peer.read_pages
        view = memory.to_mutable_view()
        move(view, buffer, self._page_bytes, local, remote, async_op=way == "asynchronous").wait()


class Nixl:
    """As inference servers use it: the pools' descriptors are prepared once, and a transfer picks
    its pages by index. The target has a progress thread, which makes writes three times as fast as
    polling from Python. The caller polls, since such a thread would only share its core."""

    def __init__(self, source: Pool, target: Pool, swap: Swap) -> None:
        for name in [name for name in os.environ if name.startswith("NIXL_")]:
            del os.environ[name]  # such as the address of an etcd
        os.environ.update(NIXL_TELEMETRY_ENABLE="n", NIXL_LOG_LEVEL="WARN")
        package = "nixl_cu13" if importlib.util.find_spec("nixl_cu13") else "nixl_cu12"
        api = importlib.import_module(f"{package}._api")
        is_target = os.environ["RANK"] == "1"
        config = api.nixl_agent_config(enable_prog_thread=is_target, capture_telemetry=False)
        agent = self._agent = api.nixl_agent(f"rank{os.environ['RANK']}", config)
        self._pools = source, target
        agent.register_memory([(p.ctypes.data, p.nbytes, 0, "") for p in self._pools], "DRAM")
        addresses = [pool.ctypes.data for pool in self._pools]
        metadata, peers_addresses = swap((agent.get_agent_metadata(), addresses))
        self._peer = agent.add_remote_agent(metadata)

        def prepare(owner: str, address: int) -> Any:
            size = source[0].nbytes
            pages = [(address + page * size, size, 0) for page in range(len(source))]
            return agent.prep_xfer_dlist(owner, pages, "DRAM")

        self._source, self._target = (prepare("NIXL_INIT_AGENT", at) for at in addresses)
        self._peers_source, self._peers_target = (prepare(self._peer, at) for at in peers_addresses)

    def move(self, writes: bool, way: str, local: Pages, remote: Pages) -> None:
        agent = self._agent
        if writes:
            call = agent.make_prepped_xfer("WRITE", self._source, local, self._peers_target, remote)
        else:
            call = agent.make_prepped_xfer("READ", self._target, local, self._peers_source, remote)
        state = agent.transfer(call)
        while state == "PROC":
            state = agent.check_xfer_state(call)
        if state != "DONE":
            raise RuntimeError(f"NIXL's transfer ended in {state}")
        call.release()


LIBRARIES: dict[str, Callable[[Pool, Pool, Swap], Library]] = {"meshcomms": Meshcomms, "NIXL": Nixl}
