"""torchft's process group and checkpoint transport, on meshcomms."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torchft.checkpointing.transport import CheckpointTransport
from torchft.process_group import ProcessGroupWrapper

import meshcomms.torch
from meshcomms.torch.errors import MismatchError

__all__ = ["MeshcommsTransport", "ProcessGroupMeshcomms"]

_TAG = 2**31 - 1  # messages with one tag arrive in order


class ProcessGroupMeshcomms(ProcessGroupWrapper):  # type: ignore[misc]
    """Takes the place of `torchft.ProcessGroupGloo`."""

    def _create_pg(self, store: Store, rank: int, world_size: int) -> dist.ProcessGroup:
        name = "replicas" if self._quorum_id is None else f"quorum {self._quorum_id}"
        group = meshcomms.torch.new_process_group(store, rank, world_size, self._timeout, name=name)
        backend: Any = group._get_backend(torch.device("cpu"))
        backend._survive_failures()  # torchft discards the step, and goes on
        return group

    def getBackendName(self) -> str:  # noqa: N802
        return "torchft-meshcomms"

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        if self._pg is not None:
            self._pg.set_timeout(timeout)

    def shutdown(self) -> None:
        if self._pg is not None:
            self._pg.shutdown()
        super().shutdown()


class _Pickler(pickle.Pickler):
    """Leaves out the dense tensors, wherever they are, and lists each once."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[torch.Tensor] = []
        self._numbers: dict[object, int] = {}

    def persistent_id(self, value: object) -> int | None:
        if type(value) is not torch.Tensor or value.layout != torch.strided:
            return None
        if value.is_quantized or value.is_nested or value.is_meta:
            return None
        view = (value.data_ptr(), value.stride(), value.is_conj(), value.is_neg())
        key = (view, value.shape, value.dtype, value.device, value.requires_grad)
        if key not in self._numbers:
            self._numbers[key] = len(self.tensors)
            self.tensors.append(value)
        return self._numbers[key]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, tensors: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(data))
        self._tensors = tensors

    def persistent_load(self, number: int) -> torch.Tensor:
        return self._tensors[number]


class MeshcommsTransport(CheckpointTransport):  # type: ignore[misc]
    """Sends a state to replicas that are behind, over the manager's process group.

    All tensors are under way at once, from where they lie. The rest of the state is pickled, as in
    torchft's own transports, so replicas must trust each other.
    """

    def __init__(self, group: ProcessGroupMeshcomms) -> None:
        if not isinstance(group, ProcessGroupMeshcomms):
            raise TypeError(f"group is a {type(group).__name__}, not a ProcessGroupMeshcomms")
        self._group = group

    def metadata(self) -> str:
        return "meshcomms"

    def send_checkpoint(
        self, dst_ranks: list[int], step: int, state_dict: Any, timeout: timedelta
    ) -> None:
        with self._transfer(timeout) as group:
            pickler = _Pickler(rest := io.BytesIO())
            pickler.dump(state_dict)
            table = [(t.shape, t.dtype, t.device.type, t.requires_grad) for t in pickler.tensors]
            text = bytearray(pickle.dumps((table, rest.getvalue())))
            parts = [torch.tensor([step, len(text)], device="cpu")]
            parts.append(torch.frombuffer(text, dtype=torch.uint8))
            parts += [tensor.detach().cpu() for tensor in pickler.tensors]
            for work in [group.send([part], rank, _TAG) for part in parts for rank in dst_ranks]:
                work.wait()

    def recv_checkpoint(self, src_rank: int, metadata: str, step: int, timeout: timedelta) -> Any:
        with self._transfer(timeout) as group:

            def receive(*forms: tuple[Any, torch.dtype]) -> list[torch.Tensor]:
                parts = [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in forms]
                for work in [group.recv([part], src_rank, _TAG) for part in parts]:
                    work.wait()
                return parts

            sent_step, length = receive((2, torch.int64))[0].tolist()
            if sent_step != step:
                message = f"recv_checkpoint: rank {src_rank} sent step {sent_step}, not {step}"
                raise MismatchError(message, [src_rank])
            text = bytearray(length)
            group.recv([torch.frombuffer(text, dtype=torch.uint8)], src_rank, _TAG).wait()
            table, rest = pickle.loads(text)
            received = receive(*((shape, dtype) for shape, dtype, *_ in table))
        tensors = [
            tensor.to(device).requires_grad_(requires_grad)
            for tensor, (*_, device, requires_grad) in zip(received, table, strict=True)
        ]
        return _Unpickler(rest, tensors).load()

    @contextmanager
    def _transfer(self, timeout: timedelta) -> Iterator[dist.ProcessGroup]:
        """A failure aborts the group, so that no peer waits, and no later one gets its rest."""
        group = self._group.parent
        group.set_timeout(timeout)
        try:
            yield group
        except BaseException:
            group.abort()
            raise
        finally:
            group.set_timeout(self._group._timeout)
