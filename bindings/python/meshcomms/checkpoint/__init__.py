"""Checkpoints that are saved under one sharding and loaded under any other.

A state is a dict, which may be nested, of DTensors, ShardedArrays, plain arrays and Python's own
values. A model, an optimizer, a generator or any object with `state_dict` and `load_state_dict`
stands for its state. What differs between ranks is stored for each. Nothing is pickled.
"""

from ._inspect import Contents, StoredArray, describe, exists, export, latest, steps
from ._load import load, read
from ._save import Saver, save

__all__ = [
    "Contents",
    "Saver",
    "StoredArray",
    "describe",
    "exists",
    "export",
    "latest",
    "load",
    "read",
    "save",
    "steps",
]
