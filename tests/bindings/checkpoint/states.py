"""Compares states, by their types and their bits."""

import collections
import dataclasses
import types
from collections.abc import Mapping

import numpy as np
import torch
from meshcomms.sharding import ShardedArray
from torch.distributed.tensor import DTensor


def bits_of(array):
    if isinstance(array, torch.Tensor):
        flat = (
            array.detach().resolve_conj().reshape(-1).clone(memory_format=torch.contiguous_format)
        )
        return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
    return array.tobytes()


def portrait(value):
    """Plain data that is equal only for states of the same types, order and bits."""
    if isinstance(value, DTensor):
        return "DTensor", value.placements, tuple(value.shape), portrait(value.to_local())
    if isinstance(value, ShardedArray):
        return ShardedArray, value.shape, value.sharding, portrait(value.local)
    if hasattr(value, "__tensor_flatten__"):
        inner = {name: getattr(value, name) for name in value.__tensor_flatten__()[0]}
        return type(value), tuple(value.shape), portrait(inner)
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return type(value), value.dtype, tuple(value.shape), bits_of(value)
    if hasattr(value, "state_dict"):
        return type(value), portrait(value.state_dict())
    if isinstance(value, Mapping):
        factory = getattr(value, "default_factory", None)
        return type(value), factory, [(portrait(k), portrait(v)) for k, v in value.items()]
    if isinstance(value, list | tuple | collections.deque | collections.UserList):
        return type(value), getattr(value, "maxlen", None), [portrait(each) for each in value]
    if dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
        return type(value), portrait(vars(value))
    return type(value), sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(
        value
    )


def first_difference(got, want):
    if type(got) is type(want) and isinstance(got, list | tuple) and len(got) == len(want):
        return next(filter(None, map(first_difference, got, want)), None)
    return None if got == want else (got, want)


def assert_same(got, want):
    difference = first_difference(portrait(got), portrait(want))
    assert difference is None, "got {!r:.300}, not {!r:.300}".format(*difference)


class Holder:
    """An object that has any state."""

    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state
