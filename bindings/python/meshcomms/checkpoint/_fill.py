"""Matches a state with what is stored. It finds the arrays to read, and puts off other changes.

The caller's own dicts name what is wanted. Within an object, what was saved decides: containers get
the stored entries, and arrays the stored shapes, except for what belongs to a module.
"""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from .._native import DTYPES
from .._state import containers, elements, optimizers, subclasses
from .._state.arrays import Leaf, is_sharded
from .._state.owners import may_be_a_modules
from .._state.targets import new_like
from .._state.tree import Form, Node, Reader, give, is_replaced
from ..errors import Error, MismatchError, NotFoundError, NotSupportedError
from ..sharding._arrays import blame, name_within
from ..sharding._dtensor import is_dtensor
from ..sharding._jax import JaxOutput, is_jax_array
from ._optimizers import check_options, check_shapes, keys_with_state, stored_parameters
from ._records import NESTED, REPLICATED_DTENSOR, VALUE, Record
from ._stored import ARRAY, ArrayCopy, Stored, merged

# Gives what takes a node's place, once the arrays have arrived.
Promise: TypeAlias = Callable[[], Any]

_MAX_REPLACED_BYTES = 1 << 16

OMITTED = object()  # for an entry that is to be kept, where there is none


class Scope(NamedTuple):
    owner: Node | None = None  # the object whose state this is
    is_free: bool = False  # what is stored may take the place of what is there
    replaces: bool = False  # entries that were not saved are dropped, and not an error
    parameter: Any = None  # whose state this is


def _kind_of(array: Any) -> str:
    return f"{type(array)} {array.dtype} {array.shape} {getattr(array, 'device', '')}"


def _keep(node: Node | None) -> Promise:
    return lambda: OMITTED if node is None else node.value


class Filler:
    def __init__(self, function: str, stored: Stored, reader: Reader, casts: bool) -> None:
        self.leaves: list[Leaf] = []
        self.taken: set[str] = set()  # of the stored names
        self.wholes: list[Node] = []  # that must get all that was saved for them
        self.claimed: set[str] = set()  # the stored names that any rank's state has
        self.own_names: set[str] = set()  # of this rank's state
        self._function = function
        self._stored = stored
        self._reader = reader
        self._casts = casts
        self._made: dict[tuple[str, str | None], Any] = {}
        self._wraps_module: dict[Node, bool] = {}
        self._blamed: Exception | None = None

    def fill(self, name: str, noted: str | None, node: Node | None, scope: Scope) -> Promise:
        """`noted` is its form in its parent's record, and `node` its template, if there is one."""
        try:
            return self._fill(name, noted, node, scope)
        except Exception as error:
            if error is not self._blamed:
                blame(error, self._function, name)
            self._blamed = error
            raise

    def _fill(self, name: str, noted: str | None, node: Node | None, scope: Scope) -> Promise:
        kind = node.form if node else None
        if node and kind is Form.OBJECT:
            self.wholes.append(node)
            state = self._fill(name, noted, node.inner, Scope(node, is_free=True))
            return lambda: give(node, state(), keeps_types=not self._casts)
        if node and kind is Form.OPTIMIZER:
            return self._optimizer(name, node, scope)
        form = self._stored.form_of(name, noted, kind in (Form.ARRAY, Form.WRAPPER))
        if node is not None and not self._gives_way(node, form, scope):
            if kind is Form.ARRAY:
                return self._array(node.detail, noted, node, scope)
            if kind is Form.WRAPPER:
                return self._wrapper(name, node, scope)
            if kind is Form.CONTAINER or form != VALUE:
                return self._container(name, self._opened(node, form), scope)
        if form == VALUE:
            return self._value(name, node)
        if form == ARRAY:
            return self._new_array(name, noted, scope)
        if form is None:
            raise NotFoundError(f"{self._stored.place} has nothing of that name")
        return self._new_container(name, node, scope)

    # ---- What may change ----

    def _is_a_modules(self, node: Node) -> bool:
        is_tensor = node.form in (Form.ARRAY, Form.WRAPPER) and elements.is_tensor(node.value)
        return is_tensor and bool(self._reader.owners.of(node.value))

    def _is_free(self, node: Node, scope: Scope) -> bool:
        if not scope.is_free or node.detail is True:
            return False
        return scope.replaces or not any(map(self._is_a_modules, [node, *node.children.values()]))

    def _is_worth_replacing(self, node: Node) -> bool:
        """A new object's small arrays may be placeholders that it shares, such as a constant."""
        array = node.value
        is_plain = type(array).__name__ in ("Tensor", "ndarray")
        if not is_plain or array.nbytes > _MAX_REPLACED_BYTES:
            return False
        if not elements.is_tensor(array):
            return True
        return not array.requires_grad and not (
            may_be_a_modules(array) and self._is_a_modules(node)
        )

    def _stands_for_a_module(self, scope: Scope) -> bool:
        """Such an object's names may move between ranks, as a pipeline's stages do."""
        owner = scope.owner
        if owner is not None and owner not in self._wraps_module:
            self._wraps_module[owner] = any(map(self._is_a_modules, owner.walk()))
        return owner is not None and self._wraps_module[owner]

    def _gives_way(self, node: Node, form: str | None, scope: Scope) -> bool:
        """Whether what is stored is of another form, and takes the node's place."""
        if node.form is Form.VALUE:
            is_empty = containers.entries_of(node.value) == []
            if form == NESTED and containers.entries_of(node.value) is not None:
                # Without records, only the template says what kind of container it is.
                return (is_empty or scope.is_free) and bool(self._stored.all_records(node.name))
            return form is not None and (node.value is None or is_empty or scope.is_free)
        if form is None or form == (ARRAY if node.form is Form.ARRAY else NESTED):
            return False
        if node.form is Form.WRAPPER and form == ARRAY and not scope.replaces:
            return False
        return (form == VALUE and not node.leaves()) or self._is_free(node, scope)

    def _opened(self, node: Node, form: str | None) -> Node:
        if node.form is Form.CONTAINER:
            return node
        if form == NESTED and containers.entries_of(node.value) is not None:
            return self._reader.open(node.name, node.value)
        place = self._stored.place
        if form is None:
            raise NotFoundError(f"{place} has no value of that name")
        raise MismatchError(
            f"{place} has {'an array' if form == ARRAY else 'arrays'} for it, not a value"
        )

    # ---- Leaves ----

    def _value(self, name: str, node: Node | None) -> Promise:
        self.taken.add(name)
        if (copy := self._stored.choose(name, self._stored.texts[name])) is None:
            return _keep(node)
        value = self._stored.decode(copy.text, node and node.value)
        return lambda: value

    def _choose_array(self, leaf: Leaf, copies: list[ArrayCopy], like: Any) -> ArrayCopy | None:
        stored = self._stored
        if (own := stored.own(copies)) is not None:
            return own
        # A rank that has no elements of it has saved no copy. The library checks the others.
        if is_sharded(like) and stored.ranks == stored.saving_ranks:
            return copies[0]
        places = self._reader.owners.of(leaf.array) if elements.is_tensor(leaf.array) else []
        is_buffer = copies[0].use_first or bool(places) and all(each.is_buffer for each in places)
        leaf.use_first = True
        return copies[0] if is_buffer else stored.choose(leaf.name, copies)

    def _fits(self, array: Any, copy: ArrayCopy) -> bool:
        element = elements.name_of(getattr(array, "dtype", None))
        if self._stored.version < 2 and (element not in DTYPES or element.startswith("complex")):
            return True  # the library compares those, whose types were not recorded
        return copy.shape == tuple(array.shape) and (element == copy.element or self._casts)

    def _array(self, leaf: Leaf, noted: str | None, node: Node, scope: Scope) -> Promise:
        self.taken.add(leaf.name)
        if output := JaxOutput.like(leaf.array) if is_jax_array(leaf.array) else None:
            leaf.array = output.array
        if copies := self._stored.arrays.get(leaf.name):
            if (copy := self._choose_array(leaf, copies, leaf.array)) is None:
                return _keep(node)
            may_differ = scope.is_free and leaf is node.detail
            if may_differ and not self._fits(leaf.array, copy) and self._is_free(node, scope):
                return self._new_array(leaf.name, noted, scope)
            if may_differ and scope.parameter is None and self._is_worth_replacing(node):
                made = self._made.setdefault(
                    (copy.same_as or leaf.name, _kind_of(leaf.array)), new_like(leaf.array)
                )
                node = Node(Form.ARRAY, node.name, made)
                leaf.array = made
            is_bytes = elements.name_of(getattr(leaf.array, "dtype", None)) == "uint8"
            if is_bytes and elements.is_only_safetensors(copy.element):
                leaf.element = copy.element
        self.leaves.append(leaf)
        return output.finish if output else lambda: node.value

    def _new_array(self, name: str, noted: str | None, scope: Scope) -> Promise:
        leaf, copies = Leaf(name, None), self._stored.arrays[name]
        like = scope.parameter if noted and noted.isupper() else None
        self.taken.add(name)
        if (copy := self._choose_array(leaf, copies, like)) is None:
            return _keep(None)
        key = copy.same_as or name, noted
        if key not in self._made:
            self._made[key] = leaf.array = self._allocate(name, copy, noted, scope)
            leaf.element = copy.element if self._stored.version > 1 else None
            leaf.element = (
                copy.element if elements.is_only_safetensors(copy.element) else leaf.element
            )
            self.leaves.append(leaf)
        return lambda: self._made[key]

    def _allocate(self, name: str, copy: ArrayCopy, noted: str | None, scope: Scope) -> Any:
        parameter, shape, element = scope.parameter, copy.shape, copy.element
        was_sharded = noted is not None and noted.isupper()
        library = noted and (elements.TORCH if noted == REPLICATED_DTENSOR else noted.lower())
        if parameter is None:
            if was_sharded and scope.owner is not None:
                raise NotSupportedError(
                    "it was sharded, and there is no array to show how it is now"
                )
            array = elements.allocate(shape, element, library)
            is_for_device = library == elements.TORCH_ON_DEVICE and scope.owner is not None
            return array.cuda() if is_for_device else array
        if self._stored.version < 2 and parameter.is_complex() and shape == (*parameter.shape, 2):
            shape, element = shape[:-1], elements.name_of(parameter.dtype)
        is_like_it = shape == parameter.shape and not name.endswith(".step")
        if library in (elements.NUMPY, elements.OTHER):
            return elements.allocate(shape, element, library)
        torch, dtype = importlib.import_module("torch"), elements.torch_dtype(element)
        if is_like_it:
            local = parameter._local_tensor if is_dtensor(parameter) else parameter
            return subclasses.sharded_like(
                parameter, torch.empty(local.shape, dtype=dtype, device=local.device)
            )
        is_on_device = was_sharded or library == elements.TORCH_ON_DEVICE
        tensor = torch.empty(shape, dtype=dtype, device=parameter.device if is_on_device else "cpu")
        if is_dtensor(parameter) and noted == REPLICATED_DTENSOR:
            return type(parameter).from_local(tensor, parameter.device_mesh)
        if is_dtensor(parameter) and shape and (was_sharded or noted is None):
            raise MismatchError(
                f"it has the shape {shape}, and its parameter {tuple(parameter.shape)} (if that is "
                "right, take a step before loading, which shows how it is sharded)"
            )
        return tensor

    def _wrapper(self, name: str, node: Node, scope: Scope) -> Promise:
        flat, marker = node.detail
        own = self._stored.own(self._stored.arrays.get(name, ()))
        if own and own.element != flat.signature:
            if self._is_free(node, scope):
                return self._new_container(name, node, scope)
            raise MismatchError(f"it is stored as {own.element!r}, not {flat.signature!r}")
        self._array(marker, None, node, scope)
        for child in node.children.values():
            self.fill(child.name, None, child, scope._replace(is_free=False))
        return lambda: node.value

    # ---- Containers ----

    def _record(self, name: str, may_merge: Callable[[], bool]) -> Record | None:
        """None for one that is to be kept. There must be some."""
        if (own := self._stored.own_record(name)) is not None:
            return own
        records = self._stored.all_records(name)
        is_same = all(each.forms == records[0].forms for each in records)
        together = merged(records) if is_same or may_merge() else None
        return together or self._stored.choose_record(name)

    def _children(
        self, name: str, forms: dict[Any, Any], templates: dict[Any, Node], scope: Scope
    ) -> Callable[[], containers.Entries]:
        self.taken.add(name)
        promises = [
            (key, self.fill(name_within(name, key), form, templates.get(key), scope))
            for key, form in forms.items()
        ]
        return lambda: [(key, promise()) for key, promise in promises]

    def _container(self, name: str, node: Node, scope: Scope) -> Promise:
        stored, children, container = self._stored, node.children, node.value
        records = stored.all_records(name)
        record = stored.own_record(name) or merged(records)
        noted = record.forms if record else {}
        saved = noted if record else self._keys_beneath(name, node) if scope.is_free else {}
        has_changed = saved.keys() != children.keys() or (records and not record)
        if has_changed and self._is_free(node, scope):
            return self._changed_container(name, node, scope)
        is_sequence = containers.is_sequence(containers.kind_of(container))
        if scope.owner is None and (node.detail or is_sequence):
            self.wholes.append(node)
        is_frozen = scope.owner is None and not containers.can_change(container)
        if is_frozen and any(map(is_replaced, children.values())):
            raise TypeError(f"a {type(container).__name__} cannot be given new values")
        self.taken.add(name)
        promises = []
        for key in saved if scope.is_free and saved.keys() == children.keys() else children:
            # A module takes only its own shapes, but its extra state may be anything.
            is_free = scope.is_free and (not node.detail or str(key).endswith("_extra_state"))
            own = scope if is_free == scope.is_free else scope._replace(is_free=is_free)
            promises.append(
                (key, self.fill(children[key].name, noted.get(key), children[key], own))
            )

        def finish() -> Any:
            entries = [(key, promise()) for key, promise in promises]
            if scope.owner is None:
                return containers.update(container, entries)
            return _rebuilt(record if not node.detail else None, container, entries)

        return finish

    def _keys_beneath(self, name: str, node: Node | None) -> dict[Any, None]:
        """Where there is no record: those of which the names leave no doubt."""
        keys = {str(key): key for key in (node.children if node else ())}
        is_numbered = node is not None and (
            containers.is_sequence(containers.kind_of(node.value))
            or any(type(key) is int for key in node.children)
        )
        found: dict[Any, None] = {}
        for each in self._stored.beneath(name):
            key, dot, _ = each[len(name) + bool(name) :].partition(".")
            if key in keys or not (dot or key.isdecimal() != is_numbered):
                found[keys.get(key, int(key) if is_numbered and key.isdecimal() else key)] = None
        return dict.fromkeys(sorted(found)) if set(map(type, found)) == {int} else found

    def _changed_container(self, name: str, node: Node, scope: Scope) -> Promise:
        records, record = self._stored.all_records(name), None
        if records and not (record := self._record(name, lambda: self._stands_for_a_module(scope))):
            self.taken.update([name, *self._stored.beneath(name)])
            return _keep(node)
        forms: dict[Any, Any] = dict(record.forms if record else self._keys_beneath(name, node))
        for key in forms.keys() - node.children.keys():
            child = name_within(name, key)
            is_elsewhere = child in self.claimed or (
                not self._stored.own_record(name) and any(key not in r.forms for r in records)
            )
            if child in self.own_names or is_elsewhere and self._stands_for_a_module(scope):
                del forms[key]
        is_sequence = containers.is_sequence(containers.kind_of(node.value))
        if is_sequence and list(forms) != list(range(len(forms))):
            forms = dict.fromkeys(node.children)
        elif not (is_sequence and forms or scope.replaces):
            forms |= {key: None for key in node.children if key not in forms}
        entries = self._children(name, forms, node.children, scope)
        return lambda: _rebuilt(record, node.value, entries())

    def _new_container(self, name: str, node: Node | None, scope: Scope) -> Promise:
        stored, like = self._stored, node and node.value
        if not stored.all_records(name):
            flat = [
                each
                for each in stored.beneath(name)
                if each in stored.arrays or each in stored.texts
            ]
            keys = [each[len(name) + bool(name) :] for each in flat]
            forms = self._keys_beneath(name, None) if scope.owner else dict.fromkeys(keys)
            entries = self._children(name, forms, {}, scope)
            return lambda: _built(containers.Kind("dict"), entries(), like)
        if stored.all_records(name)[0].kind.tag == "optimizer":
            return self._optimizer(name, None, scope)
        if (record := self._record(name, lambda: scope.owner is None)) is None:
            self.taken.update([name, *stored.beneath(name)])
            return _keep(node)
        if record.kind.tag == "wrapper":
            return self._new_wrapper(name, record, like, scope)
        containers.build(record.kind, list(record.forms.items()), like)  # fails now, if at all
        entries = self._children(name, record.forms, {}, scope)
        return lambda: _built(record.kind, entries(), like)

    def _new_wrapper(self, name: str, record: Record, like: Any, scope: Scope) -> Promise:
        recipe, like = record.kind.detail, like if scope.parameter is None else scope.parameter
        is_own = bool(recipe and recipe["is_sharded"])
        inner_scope = scope._replace(parameter=None) if is_own else scope
        inner = dict(self._children(name, record.forms, {}, inner_scope)())
        if any(each is OMITTED for each in inner.values()):
            return _keep(None)
        made = subclasses.unflatten(recipe, inner, like)
        # Its class may have copied them, and the stored signature says whether it is sharded alike.
        arrays = set(map(id, inner.values()))
        self.leaves = [leaf for leaf in self.leaves if id(leaf.array) not in arrays]
        if is_sharded(made) or not any(map(str.isupper, record.forms.values())):
            self._wrapper(name, self._reader.read(name, made), Scope(scope.owner))
        else:
            self.leaves += self._reader.read(name, made).leaves()
        return lambda: made

    # ---- Optimizers ----

    def _optimizer(self, name: str, node: Node | None, scope: Scope) -> Promise:
        stored, state_name = self._stored, name_within(name, "state")
        groups, parameters, forms = stored_parameters(stored, name, self.taken)
        forms = self._keys_beneath(name, None) if forms is None else forms
        if node is None:
            parameters.sort(key=lambda each: each.group)
            own = optimizers.stand_in(parameters, groups)
        else:
            own = node.detail
            if len(node.value["param_groups"]) != groups:
                count = len(node.value["param_groups"])
                raise MismatchError(
                    f"it has {count} groups of parameters, and was saved with {groups}"
                )
            check_options(stored, name, own.optimizer)
            optimizers.check_positions(own, parameters)
            parameters = optimizers.match(own.parameters, parameters)
            self.wholes.append(node)
        within = Scope(node or scope.owner, is_free=True, replaces=True)
        # A state that holds no tensor is one value.
        is_nested = stored.own_record(name) is not None and forms.get("state") == NESTED
        copies = [] if is_nested else stored.texts.get(state_name, [])
        plain: dict[str, Any] = {}
        for copy in [own_copy] if (own_copy := stored.own(copies)) else copies[::-1]:
            plain |= {str(key): each for key, each in stored.decode(copy.text, ()).items()}
        self.taken.add(state_name)
        states: dict[str, Promise] = {}
        with_state = keys_with_state(stored, name, (each.key for each in parameters))
        for parameter, number, tensor in zip(parameters, own.numbers, own.tensors, strict=True):
            entry, existing = f"{state_name}.{parameter.key}", own.state_dict["state"].get(number)
            if parameter.key not in with_state:
                self.taken.update([entry, *stored.beneath(entry)])
                continue
            if (
                parameter.shape is None
                and tensor is not None
                and "LBFGS" not in type(own.optimizer).__name__
            ):
                check_shapes(stored, entry, tensor, existing or {})
            template = None if existing is None else self._reader.read(entry, existing)
            states[parameter.key] = self.fill(
                entry, None, template, within._replace(parameter=tensor)
            )
        templates = node.inner.children if node else {}
        others = (
            dict.fromkeys(templates.keys() - {"other_state"})
            | forms
            | {"param_groups": forms.get("param_groups")}
        )
        others.pop("state", None)
        entries = self._children(name, others, templates, within)

        def finish() -> Any:
            state = plain | {key: promise() for key, promise in states.items()}
            named = {"state": state} | _built(containers.Kind("dict"), entries(), None)
            if node is None and "param_groups" not in named:
                return OMITTED
            whole = own.by_position(named, [each.key for each in parameters])
            if node is None and stored.version > 1:
                return optimizers.with_names(whole, parameters)
            if node is None or scope.owner is not None:
                return whole
            node.value.update(whole)
            return node.value

        return finish


def _built(kind: containers.Kind, entries: containers.Entries, like: Any) -> Any:
    if containers.is_sequence(kind) or kind.tag == "dataclass":
        return containers.build(kind, [(k, None if v is OMITTED else v) for k, v in entries], like)
    return containers.build(kind, [entry for entry in entries if entry[1] is not OMITTED], like)


def _rebuilt(record: Record | None, template: Any, entries: containers.Entries) -> Any:
    """A new one, since an object may empty its own before it copies from what it is given."""
    if record is not None and not record.kind.tag.startswith("other"):
        try:
            return _built(record.kind, entries, template)
        except Error:  # its class is gone or has changed, and the template's stands in
            pass
    return containers.copy_with(template, [entry for entry in entries if entry[1] is not OMITTED])
