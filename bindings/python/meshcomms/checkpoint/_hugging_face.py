"""The files that save_pretrained would write beside a model's weights, for an export."""

import copy
import re
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from .._native import RESERVED_PREFIX
from .._state.owners import without_wrappers
from .._state.tree import Node
from ..sharding._arrays import name_within

# What adapters, parametrizations and pruning make of a weight's name.
_RENAMED = re.compile(r"\.(base_layer|parametrizations)\.|_(orig|g|v)$")

_own_names: "weakref.WeakKeyDictionary[Any, set[str]]" = weakref.WeakKeyDictionary()


def _class_of(model: Any) -> Any:
    """Without the subclass that FSDP2 makes."""
    return next(each for each in type(model).__mro__ if not each.__module__.startswith("torch."))


def _has_its_names(model: Any) -> bool:
    """from_pretrained makes up the weights whose names it does not find, and only warns."""
    names = (without_wrappers(name) for name, _ in model.named_parameters())
    if not (doubtful := set(filter(_RENAMED.search, names))):
        return True
    if model not in _own_names:  # some classes have such names themselves
        torch = sys.modules["torch"]
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            _own_names[model] = set(_class_of(model)(copy.deepcopy(model.config)).state_dict())
    return doubtful <= _own_names[model]


def _files_of(model: Any) -> dict[str, str]:
    """An empty configuration makes an export fail. A save must not fail for it."""
    try:
        config = copy.deepcopy(model.config)
        config.architectures = [_class_of(model).__name__]
        floats = (each.dtype for each in model.parameters() if each.is_floating_point())
        if (dtype := next(floats, None)) is not None:
            setattr(config, "dtype" if "dtype" in vars(config) else "torch_dtype", dtype)
        files = {"config.json": config.to_json_string() if _has_its_names(model) else ""}
        if (generation := getattr(model, "generation_config", None)) is not None:
            files["generation_config.json"] = generation.to_json_string()
        return files
    except (TypeError, ValueError):
        return {"config.json": ""}


def configurations(module: Node) -> Iterator[tuple[str, str]]:
    """As values of a checkpoint, for each outermost model within the module."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    outer: str | None = None
    for path, model in module.value.named_modules() if base else ():
        prefix = f"{path}." if path else ""
        if not isinstance(model, base) or (outer is not None and prefix.startswith(outer)):
            continue
        outer = prefix
        keys = module.inner.children
        is_all = not without_wrappers(path) and all(key.startswith(prefix) for key in keys)
        path = path.replace("._checkpoint_wrapped_module", "")
        name = module.name if is_all else name_within(module.name, path)
        for file, text in _files_of(model).items():
            yield f"{RESERVED_PREFIX}{file}:{name}", text
