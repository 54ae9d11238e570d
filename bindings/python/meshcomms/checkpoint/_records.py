"""What a save notes beside a state's entries: how they are nested, and a model's configuration.

Each container has a record of its own, so that ranks with different names share all others.
"""

import json
from typing import Any, NamedTuple

from .._native import RESERVED_PREFIX
from .._state import containers, elements, values
from .._state.arrays import is_sharded
from .._state.owners import is_module
from .._state.tree import Form, Node
from ..errors import DamagedError, InvalidArgumentError
from ..sharding import ShardedArray
from ..sharding._arrays import blaming, quoted
from ..sharding._dtensor import is_dtensor
from ..sharding._jax import is_jax_array, spans_job
from ._hugging_face import configurations

PREFIX = RESERVED_PREFIX + "keys:"

# A child's form is one of these, or its array's library: in capitals if it was sharded.
VALUE, NESTED, REPLICATED_DTENSOR = "vxR"


class Record(NamedTuple):
    kind: containers.Kind
    forms: dict[Any, str]  # by the children's keys, in their order


def parse(text: str) -> Record:
    try:
        tag, detail, keys, forms = json.loads(text)
        return Record(containers.Kind(tag, detail), dict(zip(keys, forms, strict=True)))
    except (ValueError, TypeError) as error:
        raise DamagedError(f"the record of its keys is malformed: {error}") from None


def _form_of(node: Node) -> str:
    while node.form is Form.OBJECT:
        node = node.inner
    if node.form is not Form.ARRAY:
        return VALUE if node.form is Form.VALUE else NESTED
    array = node.value
    if is_jax_array(array):
        return elements.NUMPY.upper() if spans_job(array.sharding) else elements.NUMPY
    if not is_sharded(array):
        return elements.library_of(array)
    if is_dtensor(array):
        is_replicated = all(each.is_replicate() for each in array.placements)
        return REPLICATED_DTENSOR if is_replicated else elements.TORCH.upper()
    assert isinstance(array, ShardedArray)
    sample = array._samples()[0]
    return (elements.TORCH if elements.is_tensor(sample) else elements.library_of(sample)).upper()


def _record_of(node: Node, kind: containers.Kind) -> str:
    for key in node.children:
        if type(key) not in (str, int, bool):
            raise TypeError(f"the key {key!r} leads to an array, and is no str or int")
    return json.dumps([*kind, list(node.children), "".join(map(_form_of, node.children.values()))])


def texts_of(root: Node) -> list[tuple[str, str]]:
    """The state's values, and the notes about it."""
    texts, kinds = [], {}
    for node in root.walk():
        if node.name.startswith(RESERVED_PREFIX):
            raise InvalidArgumentError(
                f"save: the name {quoted(node.name)} starts with the reserved {RESERVED_PREFIX}"
            )
        if node.form is Form.ARRAY:
            continue
        with blaming("save", node.name):
            if node.form is Form.VALUE:
                texts.append((node.name, values.encode(node.value)))
            elif node.form is Form.OPTIMIZER:
                groups = len(node.value["param_groups"])
                kinds[node.inner] = containers.Kind("optimizer", [groups, node.detail.parameters])
            elif node.form is Form.WRAPPER:
                kind = containers.Kind("wrapper", node.detail[0].recipe)
                texts.append((PREFIX + node.name, _record_of(node, kind)))
            elif node.form is Form.CONTAINER:
                kind = kinds.get(node) or containers.kind_of(node.value)
                texts.append((PREFIX + node.name, _record_of(node, kind)))
            elif is_module(node.value):
                texts += configurations(node)
    return texts
