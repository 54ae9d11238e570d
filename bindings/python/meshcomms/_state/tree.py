"""Reads a state into a tree, in which every entry has a name and none is skipped."""

import enum
import random
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from .. import _native
from .._memory import view_as
from ..errors import InvalidArgumentError
from ..sharding._arrays import blame, name_within, quoted
from ..sharding._jax import is_jax_array
from . import containers, optimizers, subclasses
from .arrays import Leaf, identity_of, is_array
from .elements import is_tensor, writing
from .owners import Owners, is_module
from .values import check_depth

_SCALARS = {type(None), bool, int, float, str, bytes}


class Form(enum.Enum):
    ARRAY = enum.auto()
    VALUE = enum.auto()  # all that holds no array, however it is nested
    CONTAINER = enum.auto()
    WRAPPER = enum.auto()  # a tensor subclass, whose children are its inner tensors
    OBJECT = enum.auto()  # its one child is its state dict, under the same name
    OPTIMIZER = enum.auto()  # an optimizer's state dict; its one child has that by names


class Node:
    __slots__ = "children", "detail", "form", "given", "name", "value"

    def __init__(self, form: Form, name: str, value: Any, detail: Any = None) -> None:
        self.form = form
        self.name = name
        self.given = self.value = value  # as it was found; and for an array, as it was followed
        # An array's Leaf; a wrapper's Flattened and a Leaf for its signature; an object's function
        # that takes its state; an Optimizer; or whether a container is a module's state dict.
        self.detail = detail
        self.children: dict[Any, Node] = {}

    @property
    def inner(self) -> "Node":
        return self.children[None]

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children.values())

    def leaves(self) -> list[Leaf]:
        return [
            node.detail if node.form is Form.ARRAY else node.detail[1]
            for node in self.walk()
            if node.form in (Form.ARRAY, Form.WRAPPER)
        ]


def is_replaced(node: Node) -> bool:
    """Whether filling a state puts another object in this one's place."""
    return node.form is Form.VALUE or is_jax_array(node.value)


def accessors_of(value: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    """How to get and set the state of an object that has one."""
    if isinstance(value, type):
        return None
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return value.state_dict, value.load_state_dict
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy.random")
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    if (torch and isinstance(value, torch.Generator)) or (
        numpy and isinstance(value, numpy.RandomState)
    ):
        return value.get_state, value.set_state
    if numpy and isinstance(value, numpy.Generator | numpy.BitGenerator):
        bits = getattr(value, "bit_generator", value)
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    return None


def check_state(function: str, state: object) -> None:
    is_sequence = isinstance(state, list | tuple) and not hasattr(state, "_fields")
    if is_sequence or (containers.entries_of(state) is None and accessors_of(state) is None):
        raise TypeError(f"{function}: needs a state dict, not {type(state).__name__}")


def _holds_arrays(value: object, depth: int) -> bool:
    if type(value) in _SCALARS:
        return False
    check_depth(depth)
    if is_array(value) or accessors_of(value) or optimizers.is_state_dict(value):
        return True
    return any(_holds_arrays(each, depth + 1) for _, each in containers.entries_of(value) or ())


class Reader:
    """For one call. `follow` may replace each array that no object has just given."""

    def __init__(
        self,
        function: str,
        follow: Callable[[str, Any], Any] | None = None,
        names_raw_optimizers: bool = True,
    ) -> None:
        self.function = function
        self.owners = Owners()
        self._follow = follow
        self._names_raw_optimizers = names_raw_optimizers
        self._modules: list[Any] = []
        self._buffers: set[Hashable] = set()
        self._optimizers: list[Node] = []

    def read_state(self, state: Any) -> Node:
        root = self.read("", state, in_object=False)
        self.owners = Owners(self._modules)
        if self._optimizers:
            # Only now is every parameter that the state has among its entries known.
            leaves = sorted(root.leaves(), key=lambda leaf: leaf.name, reverse=True)
            entries = {
                identity_of(leaf.array): leaf.name for leaf in leaves if is_tensor(leaf.array)
            }
            for node in self._optimizers:
                node.detail.name_parameters(entries, self.owners)
                node.children[None] = self.open(node.name, node.detail.by_name(), 1)
        self._check_names(root)
        return root

    def _check_names(self, root: Node) -> None:
        taken: set[str] = set()
        for node in root.walk():
            name = node.name
            if not name or node.form in (Form.OBJECT, Form.OPTIMIZER):
                continue
            if "\0" in name or not (name.isascii() or _can_encode(name)):
                raise InvalidArgumentError(
                    f"{self.function}: the name {quoted(name)} holds a null or a surrogate"
                )
            if name in taken:
                raise InvalidArgumentError(
                    f"{self.function}: two entries have the name {quoted(name)}"
                )
            taken.add(name)

    def read(self, name: str, value: Any, depth: int = 0, in_object: bool = True) -> Node:
        try:
            if is_array(value):
                array = value if in_object or self._follow is None else self._follow(name, value)
                flat = subclasses.flatten(array) if subclasses.is_wrapper(array) else None
            elif not _holds_arrays(value, depth) and (name or containers.entries_of(value) is None):
                return Node(Form.VALUE, name, value)
            else:
                array = None
        except Exception as error:
            blame(error, self.function, name)
            raise
        if array is not None:
            node = self._read_array(name, array, flat, depth)
            node.given = value
            return node
        if accessors := accessors_of(value):
            return self._read_object(name, value, accessors, depth)
        if self._names_raw_optimizers and optimizers.is_state_dict(value):
            return self._read_optimizer(name, value, optimizers.find_optimizer(value))
        return self.open(name, value, depth, in_object)

    def open(self, name: str, container: Any, depth: int = 0, in_object: bool = True) -> Node:
        """Takes a container apart, even if it holds no array."""
        is_modules = hasattr(container, "_metadata") and isinstance(container, Mapping)
        node = Node(Form.CONTAINER, name, container, is_modules)
        return self._with_children(node, containers.entries_of(container) or [], depth, in_object)

    def _with_children(
        self, node: Node, entries: containers.Entries, depth: int, in_object: bool
    ) -> Node:
        for key, child in entries:
            if not (name := name_within(node.name, key)):
                raise InvalidArgumentError(f"{self.function}: an entry's name is empty")
            node.children[key] = self.read(name, child, depth + 1, in_object)
        return node

    def _read_array(
        self, name: str, array: Any, flat: subclasses.Flattened | None, depth: int
    ) -> Node:
        if flat is None:
            leaf = Leaf(name, array)
            if self._buffers and is_tensor(array):
                leaf.use_first = identity_of(array) in self._buffers
            return Node(Form.ARRAY, name, array, leaf)
        # An empty array whose element is the signature makes the library compare that.
        marker = Leaf(name, view_as(_native.allocate_private(0), (0,), "uint8"), flat.signature)
        node = Node(Form.WRAPPER, name, array, (flat, marker))
        return self._with_children(node, list(flat.inner.items()), depth, True)

    def _read_optimizer(self, name: str, state_dict: Any, optimizer: Any) -> Node:
        node = Node(Form.OPTIMIZER, name, state_dict, optimizers.Optimizer(state_dict, optimizer))
        self._optimizers.append(node)
        return node

    def _read_object(self, name: str, value: Any, accessors: Any, depth: int) -> Node:
        node, state = Node(Form.OBJECT, name, value, accessors[1]), accessors[0]()
        if is_module(value) and isinstance(state, Mapping):
            self._modules.append(value)
            self._buffers.update(map(identity_of, value.buffers()))
            node.children[None] = self.open(name, state, depth + 1)
            node.inner.detail = True
        elif optimizers.is_optimizer(value) and optimizers.is_state_dict(state):
            node.children[None] = self._read_optimizer(name, state, value)
        else:
            node.children[None] = self.read(name, state, depth + 1)
        return node


def _can_encode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


def give(node: Node, state: Any, keeps_types: bool = True) -> Any:
    """Hands an object its state, and returns the object."""
    with writing(leaf.array for leaf in node.leaves()):
        node.detail(state)
    if keeps_types and node.inner.form is Form.OPTIMIZER and node.inner.detail.optimizer:
        node.inner.detail.keep_types(state)
    return node.value


def assemble(
    node: Node, leaf_of: Callable[[Node], Any], in_place: bool, is_own: bool = False
) -> Any:
    """The state again, with what `leaf_of` gives for each array, wrapper and value.

    In place, containers change and objects are given their states. Otherwise containers are new,
    and objects become their state dicts.
    """
    if node.form is Form.OBJECT:
        # New containers, since an object may empty its own before it copies from those it is given.
        state = assemble(node.inner, leaf_of, in_place, is_own=True)
        return give(node, state) if in_place else state
    if node.form is Form.OPTIMIZER:
        named = assemble(node.inner, leaf_of, in_place, is_own=True)
        state = node.detail.by_position(named, [each.key for each in node.detail.parameters])
        return (
            containers.update(node.value, list(state.items())) if in_place and not is_own else state
        )
    if node.form is not Form.CONTAINER:
        return leaf_of(node)
    entries = [
        (key, assemble(each, leaf_of, in_place, is_own)) for key, each in node.children.items()
    ]
    return (containers.update if in_place and not is_own else containers.copy_with)(
        node.value, entries
    )
