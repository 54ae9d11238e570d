"""Starts JAX's own coordination service, through which its processes learn of their devices."""

import contextlib
import ctypes
import os
import socket
from array import array
from pathlib import Path

import jax
from jax._src.distributed import global_state

from .. import _native
from .._comm import Comm
from .._ops import ReduceOp
from ..errors import Error
from ..sharding._agreement import Agreement

_ADDRESS_BYTES = 300  # for a host's name and a port
_EXIT_SECONDS = 300  # as long as JAX waits at exit


def _share_one_loopback(comm: Comm) -> bool:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")
    own = array("Q", [int(boot[:16], 16), int(boot[16:], 16), os.stat("/proc/self/ns/net").st_ino])
    comm.all_reduce(in_any := array("Q", own), ReduceOp.BOR)
    comm.all_reduce(own, ReduceOp.BAND)
    return own == in_any


def _reserve_port(stack: contextlib.ExitStack, host: str) -> int:
    """The socket does not listen, so gRPC can bind the port too, and nobody else is given it."""
    reserved = stack.enter_context(socket.socket())
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind((host, 0))
    return int(reserved.getsockname()[1])


def prepare_exit(everyone: _native.Comm) -> None:
    """JAX's own shutdown would wait minutes for a dead process, and then abort this one.

    So this waits for the live ones, and if any is missing, leaves JAX nothing to shut down.
    """
    try:
        with contextlib.closing(everyone.shrink([], None, _EXIT_SECONDS, 1)) as alive:
            if alive.size == everyone.size:
                return
    except Error:
        pass
    for name in ("preemption_sync_manager", "client", "service"):
        # Their destructors would wait too, so they are never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(global_state, name)))
        setattr(global_state, name, None)


def start(comm: Comm) -> None:
    """A blocking collective. On one host, the service listens on loopback only."""
    is_local = _share_one_loopback(comm)
    with contextlib.ExitStack() as stack:
        text = b""
        with Agreement(comm, "meshcomms.jax.initialize"):
            if comm.get_rank() == 0:
                host = os.environ.get("MASTER_ADDR") or socket.gethostname()
                host = "127.0.0.1" if is_local else f"[{host}]" if ":" in host else host
                chosen = os.environ.get("JAX_COORDINATOR_ADDRESS")
                text = (
                    chosen or f"{host}:{_reserve_port(stack, host if is_local else '')}"
                ).encode()
        comm.broadcast(shared := bytearray(text.ljust(_ADDRESS_BYTES)), 0)
        address = shared.decode().strip()
        jax.distributed.initialize(
            address,
            comm.get_size(),
            comm.get_rank(),
            cluster_detection_method="deactivate",  # which would ask clouds' metadata servers
            coordinator_bind_address=address if address.startswith("127.") and is_local else None,
        )
