"""MESHCOMMS_REPLACE_GLOO. Every `import torch` runs `autoload`, through an entry point.

So this lies outside the package, and loads nothing of it until a group asks for Gloo.
"""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

_SETTING = "MESHCOMMS_REPLACE_GLOO"
_VALUES = {"": False, "off": False, "0": False, "on": True, "1": True}


def is_requested() -> bool:
    value = os.environ.get(_SETTING, "")
    if value.lower() not in _VALUES:
        raise ValueError(f'{_SETTING} is "{value}", but must be one of on, off, 1, 0')
    return _VALUES[value.lower()]


def autoload() -> None:
    if is_requested():
        replace_gloo(
            lambda *given: importlib.import_module("meshcomms.torch")._create_for_gloo(*given)
        )


def replace_gloo(create: Callable[[Any, object], Any]) -> None:
    """The backend's type is CUSTOM, since torch casts any whose type is GLOO to Gloo's class."""
    import torch
    import torch.distributed as dist

    if not dist.is_available() or not hasattr(dist.distributed_c10d, "_create_gloo_process_group"):
        raise RuntimeError(
            f"torch {torch.__version__} lets no backend take Gloo's name, which torch 2.14 does: "
            f'ask for "meshcomms", and leave {_SETTING} unset'
        )

    def create_alone(group: Any, options: object) -> Any:
        # A group holds one backend of each type, so ours would get the other one's tensors too.
        config = sys._getframe(1).f_locals.get("backend_config")
        for name in config.get_device_backend_map().values() if config else ():
            custom = dist.ProcessGroup.BackendType.CUSTOM
            if (
                name not in ("gloo", "meshcomms")
                and dist.Backend.backend_type_map.get(name) == custom
            ):
                raise RuntimeError(
                    f'meshcomms cannot replace Gloo in "{config}", since a group of torch\'s holds '
                    f'only one backend that is not built in: give "{name}" a group of its own'
                )
        return create(group, options)

    devices = dist.Backend.backend_capability["gloo"]
    dist.Backend.register_backend("gloo", create_alone, extended_api=True, devices=devices)
