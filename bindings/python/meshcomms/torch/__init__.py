"""The torch.distributed backend "meshcomms", for CPU and CUDA tensors.

Importing this registers it, and the first import with each torch compiles it. That comes before
`init_process_group`, so that the compiler does not run against the ranks' timeout.
"""

import os
import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from meshcomms._arguments import natural
from meshcomms.torch import _build
from meshcomms.torch._build import BuildError

__all__ = ["BuildError", "register", "shrink_options"]

NAME = "meshcomms"


def _share_ddp_buckets() -> None:
    """DDP asks a backend for its buckets only with this setting, which would affect NCCL too."""
    if torch.accelerator.device_count() == 0:
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")


def _create_backend(group: Any, _options: object) -> Any:
    # Older versions of torch have the description at hand, but do not pass it on.
    description = getattr(group, "group_desc", None) or sys._getframe(1).f_locals.get("group_desc")
    _share_ddp_buckets()
    return _build.load().create(
        store=group.store,
        rank=group.group_rank,
        size=group.group_size,
        id=group.group_id,
        description=description or "",
        milliseconds=group.timeout // timedelta(milliseconds=1),
        global_ranks=list(group.global_ranks_in_group),
    )


def shrink_options(quorum: int, timeout: timedelta | None = None) -> Any:
    """For `shrink_group`'s `pg_options`: across hosts, `quorum` ranks go on, even as a minority.

    Two groups may then both go on, unless something else makes sure that the others have ended.
    """
    milliseconds = -1 if timeout is None else timeout // timedelta(milliseconds=1)
    quorum = natural("shrink_options", "quorum", quorum, sys.maxsize)
    return _build.load().ShrinkOptions(quorum, milliseconds)


def register() -> None:
    """Makes "meshcomms" a backend of torch.distributed. Calling it again does no harm."""
    _build.check_torch()
    from meshcomms.torch import _shrink  # which needs torch.distributed

    _shrink.install(NAME, _build.load().Backend)
    devices = ["cpu", "cuda"] if torch.version.cuda else ["cpu"]
    dist.Backend.register_backend(NAME, _create_backend, extended_api=True, devices=devices)


# `python -m meshcomms.torch` imports this before it has read its arguments.
if not (sys.argv[:1] == ["-m"] and __name__ in sys.orig_argv):
    register()
