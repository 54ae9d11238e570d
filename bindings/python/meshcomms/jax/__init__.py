"""Runs stock JAX's CPU collectives on meshcomms. Import this before jax."""

from . import _library  # noqa: F401 (it must come before jax)

# isort: split

import atexit
import contextlib
import os
import sys

import jax

from .. import _native
from .._arguments import Timeout
from .._base_comm import reason_to_abort
from .._comm import Comm
from .._creation import new_comm
from ..errors import InvalidArgumentError, NotSupportedError
from ..sharding._agreement import Agreement
from . import _coordinator
from ._groups import Groups

__all__ = ["initialize"]

_FUNCTION = "meshcomms.jax.initialize"


def initialize(timeout: Timeout = None) -> Comm:
    """In the place of jax.distributed.initialize: joins the processes that a launcher started.

    Call it before JAX's first computation. Each process has one CPU device. `timeout` is for
    joining, and for each collective. The result is a communicator of the same processes, whose
    ranks are their `jax.process_index()`, for checkpoints, reshard and weight sync.
    """
    if jax.distributed.is_initialized() or jax._src.xla_bridge.backends_are_initialized():
        raise InvalidArgumentError(
            f"{_FUNCTION}: call it once, before JAX's first computation, and in the place of "
            "jax.distributed.initialize"
        )
    comm = new_comm(timeout=timeout)
    if comm.get_size() == 1:
        return comm
    groups = Groups(comm)
    at_exit = comm._handle.split(0, comm.get_rank(), "jax exit", None)
    _coordinator.start(comm)
    jax.config.update("jax_cpu_collectives_implementation", "mpi")
    try:
        with Agreement(comm, _FUNCTION):
            if (count := len(jax.local_devices(backend="cpu"))) != 1:
                raise NotSupportedError(
                    f"{_FUNCTION}: XLA allows one CPU device in each process, not {count} (start "
                    "more processes, and unset JAX_NUM_CPU_DEVICES and XLA's device count)"
                )
        groups.watch_programs()
    finally:
        # After JAX's own handlers are registered, so that it runs before them.
        atexit.register(_leave, comm, groups, at_exit, os.getpid())
    return comm


def _leave(comm: Comm, groups: Groups, at_exit: _native.Comm, process: int) -> None:
    """JAX waits at exit for every process, so those that wait for this one must hear first."""
    if process != os.getpid():
        return
    # An uncaught exception is left there. In a session, it may be long past.
    is_session = hasattr(sys, "ps1")
    failure = None if is_session else reason_to_abort(getattr(sys, "last_value", None))
    if failure is not None:
        with contextlib.suppress(InvalidArgumentError):  # the program has finalized it
            comm.abort(failure)
    groups.close(failure)
    comm.finalize()
    _coordinator.prepare_exit(at_exit)
