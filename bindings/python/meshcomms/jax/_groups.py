"""Makes a communicator for each group of processes, before XLA needs it.

XLA asks for one with MPI_Comm_split, but only on the members, and only on those that lack it. That
call cannot find out who they are. So before a program first runs, this reads its groups and makes
their communicators. XLA is made to ask for each at once, by a program that moves no data, and keeps
the answer under that list of devices.
"""

import contextlib
import ctypes
import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy
from jax._src.interpreters.pxla import UnloadedMeshExecutable
from jax._src.lib import xla_client
from jax.extend.backend import get_compile_options

from .. import _native
from .._comm import Comm
from ..errors import Error, OutOfMemoryError
from ._hlo import groups_in
from ._library import library

_MAX_NAME = 63

# Each device sends to itself, which XLA does by a copy.
_ASK_FOR_GROUP = """
func.func @main() -> tensor<ui32> {
  %own = stablehlo.replica_id : tensor<ui32>
  %same = "stablehlo.collective_permute"(%own)
      {source_target_pairs = dense<PAIRS> : tensor<SIZEx2xi64>}
      : (tensor<ui32>) -> tensor<ui32>
  return %same : tensor<ui32>
}
"""


def _offer(handle: _native.Comm) -> None:
    if library.meshcomms_jax_offer(ctypes.c_void_p(handle.address)):
        raise OutOfMemoryError("meshcomms.jax: out of memory")


def _asking_program(devices: Sequence[Any]) -> Callable[[], object]:
    size = len(devices)
    pairs = str([[place, place] for place in range(size)])
    text = _ASK_FOR_GROUP.replace("PAIRS", pairs).replace("SIZE", str(size))
    options = get_compile_options(size, 1, numpy.array(devices).reshape(size, 1))
    program = devices[0].client.compile_and_load(
        text, xla_client.DeviceList(tuple(devices)), options
    )
    return lambda: jax.block_until_ready(
        program.execute_sharded([]).disassemble_into_single_device_arrays()
    )


class Groups:
    """Those of this process. `comm` has one rank for each of JAX's processes."""

    def __init__(self, comm: Comm) -> None:
        self._parent = comm._handle.split(0, comm.get_rank(), "jax", None)
        self._messages = Comm(self._parent, "cpu")
        self._made: dict[tuple[int, ...], _native.Comm] = {}
        self._lock = threading.Lock()
        self._run_behind_others: Callable[[], object] = lambda: None
        _offer(self._parent)

    def watch_programs(self) -> None:
        """Every program passes through this private method of JAX's, just before its first run."""
        build = UnloadedMeshExecutable.build_unsafe_call

        def prepare_and_build(program: Any) -> Any:
            if len(program.device_list) > 1 and program.backend.platform == "cpu":
                self._prepare(program.xla_executable, list(program.device_list))
            return build(program)

        UnloadedMeshExecutable.build_unsafe_call = prepare_and_build

    def _prepare(self, executable: Any, devices: list[Any]) -> None:
        processes = [device.process_index for device in devices]
        if self._parent.rank not in processes:
            return
        own = processes.index(self._parent.rank)
        # All members meet a group at the same place in the text, so they cannot deadlock.
        for module in executable.hlo_modules():
            for group in list(groups_in(module.to_string(), own, len(devices))):
                with self._lock:
                    self._make([devices[place] for place in group])

    def _make(self, devices: list[Any]) -> None:
        members = tuple(device.process_index for device in devices)
        if members in self._made:
            return
        ask = _asking_program(devices)
        listed = ",".join(map(str, members))
        is_world = members == tuple(range(self._parent.size))
        name = "jax" if is_world else f"jax {listed}"
        name = name if len(name) <= _MAX_NAME else name[: _MAX_NAME - 3] + "..."
        tag = int.from_bytes(hashlib.blake2b(listed.encode(), digest_size=8).digest(), "little")
        try:
            self._meet(members)
            self._made[members] = self._parent.create_group(list(members), tag, name, None)
        except Error as error:
            self._abort(str(error))
            raise
        _offer(self._made[members])
        ask()
        self._run_behind_others = ask

    def _meet(self, members: tuple[int, ...]) -> None:
        """A message fails at once if its peer has left or aborted, where a creation would wait."""
        first, *others = members
        if self._parent.rank != first:
            self._messages.send(bytearray(1), first)
            self._messages.recv(bytearray(1), first)
            return
        for other in others:
            self._messages.recv(bytearray(1), other)
        for other in others:
            self._messages.send(bytearray(1), other)

    def _abort(self, reason: str) -> None:
        for handle in (*self._made.values(), self._parent):
            handle.abort(reason)

    def close(self, failure: str | None) -> None:
        """Peers may need programs that this process has started and never waited for."""
        if failure is not None:
            self._abort(failure)
        with contextlib.suppress(RuntimeError, ValueError):  # an earlier program's failure
            self._run_behind_others()
        library.MPIABI_Finalize()
        for handle in (*self._made.values(), self._parent):
            handle.close()
