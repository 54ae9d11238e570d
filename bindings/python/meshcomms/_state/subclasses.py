"""Tensor subclasses that wrap other tensors, such as torchao's, by torch's flattening protocol."""

import hashlib
import re
import sys
from typing import Any, NamedTuple

from ..errors import NotSupportedError
from ..sharding import ShardedArray
from ..sharding._arrays import of_known_shape
from ..sharding._dtensor import is_dtensor, local_of
from . import containers, elements, values

_LONGEST_SIGNATURE = 600  # bytes, within the library's limit for an element's name


class Flattened(NamedTuple):
    inner: dict[str, Any]
    signature: str  # the same for two that give their inner tensors the same meaning
    recipe: dict[str, Any] | None  # for `unflatten`; None if that could not be stored
    is_sharded_alike: bool  # every inner tensor has the outer one's shape and sharding


def _local(value: Any) -> Any:
    if isinstance(value, ShardedArray):
        return value.local
    return local_of(value) if is_dtensor(value) else value


def is_wrapper(value: Any) -> bool:
    """Refuses a subclass that keeps data where no reader would find it."""
    local = _local(value)
    kind = type(local)
    if kind.__name__ in ("UninitializedParameter", "UninitializedBuffer"):
        raise NotSupportedError(
            "it is of a lazy module, and has no shape yet (run the module once)"
        )
    if kind.__module__ in ("torch", "torch.nn.parameter", "numpy"):
        return False
    if hasattr(local, "__tensor_flatten__"):
        return True
    if elements.is_ndarray(local) and hasattr(local, "mask"):
        raise NotSupportedError("it is a masked array; give its data and its mask as two entries")
    for name, attribute in vars(local).items() if elements.is_tensor(local) else ():
        within = [attribute, *getattr(attribute, "__dict__", {}).values()]
        if any(map(elements.is_tensor, within)) and not isinstance(local, _parameter_class()):
            raise NotSupportedError(
                f"a {kind.__name__} keeps a tensor in .{name}, and has no __tensor_flatten__"
            )
    return False


def _parameter_class() -> Any:
    # What frameworks hang on parameters, such as gradients and modules, is not their value.
    return sys.modules["torch"].nn.Parameter


def _described(context: Any, depth: int = 0) -> str:
    """Without what differs between processes: addresses, and the numbers of devices."""
    values.check_depth(depth)
    if elements.is_tensor(context):
        raise NotSupportedError("its __tensor_flatten__ leaves a tensor among its metadata")
    if (entries := containers.entries_of(context)) is not None:
        return f"({', '.join(f'{key}={_described(each, depth + 1)}' for key, each in entries)})"
    if isinstance(context, sys.modules["torch"].device):
        return "device"
    if repr(context) == object.__repr__(context) and hasattr(context, "__dict__"):
        return type(context).__name__ + _described(vars(context), depth)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(context))


def sharded_like(value: Any, local: Any) -> Any:
    """`local` in the place of a DTensor's or ShardedArray's own. For a plain tensor, just that."""
    if isinstance(value, ShardedArray):
        return of_known_shape(local, value.shape, value.sharding)
    if not is_dtensor(value):
        return local
    spec = value._spec
    meta = spec.tensor_meta._replace(dtype=local.dtype)
    return type(value)(
        local.detach(), spec.shallow_copy_with_tensor_meta(meta), requires_grad=False
    )


def flatten(value: Any) -> Flattened:
    local = _local(value)
    names, context = local.__tensor_flatten__()
    inner = {name: getattr(local, name) for name in names}
    is_alike = all(tensor.shape == local.shape for tensor in inner.values())
    signature = f"{type(local).__name__} of {elements.name_of(local.dtype)} {tuple(value.shape)}"
    signature += f" with {', '.join(names)} and {_described(context)}"
    if is_alike:
        inner = {name: sharded_like(value, tensor) for name, tensor in inner.items()}
    elif local is not value:
        # The inner tensors are then each rank's own, and mean something only in the same shards.
        mesh = value.device_mesh.shape if is_dtensor(value) else ""
        signature += f" in {mesh}{value.placements if is_dtensor(value) else value.sharding}"
    if len(whole := signature.encode(errors="replace")) > _LONGEST_SIGNATURE:
        start = whole[:_LONGEST_SIGNATURE].decode(errors="ignore")
        signature = f"{start}... {hashlib.sha256(whole).hexdigest()}"
    try:
        recipe: dict[str, Any] | None = {
            "class": containers.class_path(type(local)),
            "context": values.encode(context),
            "shape": list(value.shape),
            "is_sharded": local is not value and not is_alike,
        }
    except TypeError:
        recipe = None
    return Flattened(inner, signature, recipe, is_alike)


def _assemble(kind: Any, inner: dict[str, Any], context: Any, shape: Any) -> Any:
    strides = sys.modules["torch"].empty(shape, device="meta").stride()
    return kind.__tensor_unflatten__(inner, context, sys.modules["torch"].Size(shape), strides)


def with_inner(value: Any, inner: dict[str, Any]) -> Any:
    """A wrapper like `value` around these, which are all sharded alike, and sharded as they are."""
    local, first = _local(value), next(iter(inner.values()))
    locals_ = {name: _local(each) for name, each in inner.items()}
    context = local.__tensor_flatten__()[1]
    return sharded_like(first, _assemble(type(local), locals_, context, _local(first).shape))


def unflatten(recipe: dict[str, Any] | None, inner: dict[str, Any], like: Any) -> Any:
    """A wrapper around these tensors. `like` is one with its sharding, or None."""
    if recipe is None or (recipe["is_sharded"] and not is_dtensor(like)):
        raise NotSupportedError("it is a tensor subclass that needs one like it as its template")
    kind = containers.require_class(recipe["class"], _local(like))
    if not hasattr(kind, "__tensor_unflatten__"):
        raise NotSupportedError(f"{recipe['class']!r} has no __tensor_unflatten__")
    is_sharded = is_dtensor(like) and list(like.shape) == recipe["shape"]
    shape = _local(like).shape if is_sharded else recipe["shape"]
    locals_ = {name: _local(each) for name, each in inner.items()}
    local = _assemble(kind, locals_, values.decode(recipe["context"]), shape)
    return sharded_like(like, local) if is_sharded else local
