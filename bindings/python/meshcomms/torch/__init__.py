"""The torch.distributed backend "meshcomms", for CPU and CUDA tensors.

Importing this registers it, and the first import with each torch compiles it. That comes before
`init_process_group`, so that the compiler does not run against the ranks' timeout.

`Backend(store, rank, size, timeout)` is its class, which is made as `ProcessGroupGloo` is.
"""

import os
import sys
from datetime import timedelta
from typing import Any

import _meshcomms_autoload
import torch
import torch.distributed as dist

from meshcomms._arguments import natural
from meshcomms.torch import _build, _fsdp
from meshcomms.torch._build import BuildError

__all__ = [
    "Backend",
    "BuildError",
    "new_process_group",
    "register",
    "replace_gloo",
    "shrink_options",
]

NAME = "meshcomms"

Backend: Any  # set by register()


def _set_defaults() -> None:
    """Torch has only process-wide settings for these, which would affect NCCL too."""
    if torch.accelerator.device_count() > 0:
        return
    os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")  # or DDP does not ask us for its buckets
    # An abort hook of torch's would leave a file at each failure, even if nobody asked for one.
    asks = ("TORCH_FR_", "TORCH_NCCL_DUMP_ON_TIMEOUT", "TORCH_NCCL_TRACE_BUFFER_SIZE")
    if not any(name.startswith(asks) for name in os.environ):
        os.environ["TORCH_FR_DUMP_ON_TIMEOUT"] = "0"


def _open_default_backend() -> Any:
    """The default group's, if that is ours and has members. Otherwise None."""
    if (world := dist.group.WORLD) is None:
        return None
    for device in world._device_types:
        backend = world._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if isinstance(backend, Backend) and backend._is_open():
            return backend
    return None


def _create_backend(group: Any, options: Any) -> Any:
    # Older versions of torch have the description at hand, but do not pass it on.
    description = getattr(group, "group_desc", None) or sys._getframe(1).f_locals.get("group_desc")
    global_ranks = list(group.global_ranks_in_group)
    is_reconfigurable = getattr(group, "enable_reconfigure", False)
    _set_defaults()
    if global_ranks and not is_reconfigurable and (world := _open_default_backend()):
        backend = world._subgroup(global_ranks, group.group_id, description or "", group.timeout)
    else:
        name = _build.load().name_of(group.group_id, description or "") if global_ranks else "world"
        backend = _build.load().Backend(
            group.store,
            group.group_rank,
            group.group_size,
            group.timeout,
            name=name,
            enable_reconfigure=is_reconfigurable,
            global_ranks=global_ranks,
        )
    backend._use_nccl_options(options)
    return backend


def _create_for_gloo(group: Any, options: object) -> Any:
    if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
        os.environ.setdefault("MESHCOMMS_SOCKET_IFNAME", f"={interfaces}")
    backend = _create_backend(group, options)
    backend._profiler_prefix = "gloo"
    return backend


def replace_gloo() -> None:
    """Groups that ask for "gloo" from now on get this backend, as under MESHCOMMS_REPLACE_GLOO."""
    _meshcomms_autoload.replace_gloo(_create_for_gloo)


def new_process_group(
    store: "torch._C._distributed_c10d.Store",
    rank: int,
    size: int,
    timeout: timedelta = timedelta(minutes=30),
    *,
    name: str = "world",
) -> "dist.ProcessGroup":
    """A group that needs no default group, and of which torch keeps no record."""
    backend = _build.load().Backend(store, rank, size, timeout, name=name)
    group, custom = dist.ProcessGroup(store, rank, size), dist.ProcessGroup.BackendType.CUSTOM
    for device in _devices():
        group._register_backend(torch.device(device), custom, backend)
    group._set_default_backend(custom)
    return group


def shrink_options(quorum: int, timeout: timedelta | None = None) -> Any:
    """For `shrink_group`'s `pg_options`: across hosts, `quorum` ranks go on, even as a minority.

    Two groups may then both go on, unless something else makes sure that the others have ended.
    """
    milliseconds = -1 if timeout is None else timeout // timedelta(milliseconds=1)
    quorum = natural("shrink_options", "quorum", quorum, sys.maxsize)
    return _build.load().ShrinkOptions(quorum, milliseconds)


def _devices() -> list[str]:
    return ["cpu", "cuda"] if torch.version.cuda else ["cpu"]


def register() -> None:
    """Makes "meshcomms" a backend of torch.distributed. Calling it again does no harm."""
    global Backend
    _build.check_torch()
    from meshcomms.torch import _shrink  # which needs torch.distributed

    Backend = _build.load().Backend
    _shrink.install(Backend)
    _fsdp.install(Backend)
    dist.Backend.register_backend(NAME, _create_backend, extended_api=True, devices=_devices())
    if _meshcomms_autoload.is_requested():
        replace_gloo()


# `python -m meshcomms.torch` imports this before it has read its arguments.
if not (sys.argv[:1] == ["-m"] and __name__ in sys.orig_argv):
    register()
