"""Gives FSDP2's collectives their buffers from the backend, on groups that are ours.

Torch does that only after a call on each sharded module, and offers no hook. So this wraps the
constructor of FSDP2's parameter groups, and changes their default allocation. Any later choice of
the program's replaces that. Where torch lacks a name that is used here, nothing changes.
"""

import functools
import importlib.util
import math
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

_MODULE = "torch.distributed.fsdp._fully_shard._fsdp_param_group"
_CPU = torch.device("cpu")


@functools.cache
def install(backend_class: type) -> None:
    """Importing FSDP2 takes a second, so it is left to the program."""
    if _MODULE in sys.modules:
        _wrap(sys.modules[_MODULE], backend_class)
    else:
        sys.meta_path.insert(0, _AfterImport(backend_class))


class _AfterImport:
    def __init__(self, backend_class: type) -> None:
        self._backend_class = backend_class
        self._is_searching = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != _MODULE or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        # Only a loader of this one file is ours to change.
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                _wrap(module, self._backend_class)

            vars(spec.loader)["exec_module"] = execute_and_wrap
        return spec


def _wrap(module: ModuleType, backend_class: type) -> None:
    kind = getattr(module, "FSDPParamGroup", None)
    if kind is None:
        return
    original = kind.__init__

    @functools.wraps(original)
    def construct(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        group = getattr(getattr(self, "mesh_info", None), "shard_process_group", None)
        if group is None or _CPU not in getattr(group, "_device_types", ()):
            return
        if isinstance(backend := group._get_backend(_CPU), backend_class):
            for name in ("_all_gather_comm", "_reduce_scatter_comm"):
                if collective := getattr(self, name, None):
                    collective.allocate = functools.partial(_allocate, backend)

    kind.__init__ = construct


def _is_tracing() -> bool:
    """The compiler, fake tensors and make_fx must see each allocation."""
    keys = torch._C._TorchDispatchModeKey
    return torch.compiler.is_compiling() or any(
        torch._C._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY)
    )


def _allocate(
    backend: Any, size: Sequence[int], *, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    if device.type != "cpu" or _is_tracing():
        return torch.empty(size, dtype=dtype, device=device)
    flat: torch.Tensor = backend.allocate_tensor(math.prod(size), dtype=dtype, device=device)
    return flat if len(size) == 1 else flat.view(*size)
