"""What an open checkpoint holds, and which of the ranks' copies one reader gets."""

import bisect
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from .. import _native
from .._state import containers, elements, values
from ..errors import InvalidArgumentError, MismatchError
from ..sharding._arrays import name_within, quoted
from ..sharding._values import Shape
from . import _records
from ._records import NESTED, VALUE, Record

Rule: TypeAlias = Literal["refuse", "first", "keep"]
PerRank: TypeAlias = Rule | Mapping[str, Rule]

ARRAY = "a"  # beside VALUE and NESTED


class _Copy(Protocol):
    @property
    def ranks(self) -> tuple[int, ...]: ...  # empty unless the ranks differed


_Chosen = TypeVar("_Chosen", bound=_Copy)


class ArrayCopy(NamedTuple):
    ranks: tuple[int, ...]
    use_first: bool
    stored_shape: Shape
    element: str
    same_as: str | None

    @property
    def shape(self) -> Shape:
        return elements.shape_of(self.stored_shape, self.element)


class TextCopy(NamedTuple):
    ranks: tuple[int, ...]
    text: str


class Stored:
    def __init__(self, checkpoint: _native.Checkpoint, folder: bytes) -> None:
        self.version, self.saving_ranks = checkpoint.info()
        self.place = quoted(os.fsdecode(folder))
        self.arrays: dict[str, list[ArrayCopy]] = {}
        self.texts: dict[str, list[TextCopy]] = {}
        self._records: dict[str, list[TextCopy]] = {}
        for name, ranks, use_first, described in checkpoint.arrays():
            self.arrays.setdefault(name, []).append(ArrayCopy(ranks, use_first, *described))
        for name, ranks, text in checkpoint.values():
            if self.version == 1 or not name.startswith(_native.RESERVED_PREFIX):
                self.texts.setdefault(name, []).append(TextCopy(ranks, text))
            elif name.startswith(_records.PREFIX):
                copies = self._records.setdefault(name.removeprefix(_records.PREFIX), [])
                copies += [TextCopy(ranks, text)] if text else []
        self.rank, self.ranks = 0, 1
        self._rules: Mapping[str, Rule] = {}

    def set_reader(self, rank: int, ranks: int, per_rank: PerRank) -> None:
        self.rank, self.ranks = rank, ranks
        self._rules = per_rank if isinstance(per_rank, Mapping) else {"": per_rank}
        if any(rule not in ("refuse", "first", "keep") for rule in self._rules.values()):
            raise InvalidArgumentError(
                'load: per_rank is "refuse", "first" or "keep", or a dict of those by name'
            )

    # ---- Names ----

    @cached_property
    def names(self) -> list[str]:
        return sorted({*self.arrays, *self.texts, *self._records})

    def beneath(self, name: str) -> list[str]:
        names = self.names  # "/" follows "."
        if not name:
            return [each for each in names if each]
        return names[bisect.bisect_left(names, f"{name}.") : bisect.bisect_left(names, f"{name}/")]

    def form_of(self, name: str, noted: str | None, wants_array: bool = False) -> str | None:
        """VALUE, ARRAY, NESTED or None. `noted` is what the parent's record says, if anything."""
        if noted:
            return noted if noted in (VALUE, NESTED) else ARRAY
        if self._records.get(name):
            return NESTED
        if name in self.arrays and (wants_array or name not in self.texts):
            return ARRAY
        return VALUE if name in self.texts else NESTED if self.beneath(name) or not name else None

    def own_names(self, name: str) -> Iterator[str]:
        """Those that this rank saved under the name."""
        yield name
        for key in record.forms if (record := self.own_record(name)) else ():
            yield from self.own_names(name_within(name, key))

    # ---- Copies ----

    def own(self, copies: Sequence[_Chosen]) -> _Chosen | None:
        is_same_job = self.ranks == self.saving_ranks
        found = (
            each for each in copies if not each.ranks or is_same_job and self.rank in each.ranks
        )
        return next(found, None)

    def choose(self, name: str, copies: Sequence[_Chosen]) -> _Chosen | None:
        """This rank's, or what the caller has asked for instead: None to keep what is there."""
        if (own := self.own(copies)) is not None:
            return own
        within = (key for key in self._rules if not key or f"{name}.".startswith(f"{key}."))
        rule = self._rules.get(max(within, key=len, default=""), "refuse")
        if rule != "refuse":
            return copies[0] if rule == "first" else None
        is_same_job = self.ranks == self.saving_ranks
        raise MismatchError(
            f"the ranks saved different copies of it in {self.place}, and "
            + (
                f"none is rank {self.rank}'s (pass "
                if is_same_job
                else f"they were {self.saving_ranks}, not {self.ranks} (load on as many, or pass "
            )
            + f'per_rank={{{quoted(name)}: "first"}} for the lowest rank\'s, or "keep" to leave it)'
        )

    def decode(self, text: str, like: object = None) -> Any:
        """Texts from C and other tools stay texts, unless the template is no text."""
        if "" in self._records:
            return values.decode(text, like) if self.version or text != "pt" else text
        is_wanted = self.version == 1 or not (like is None or isinstance(like, str))
        return values.decode_if_exact(text) if is_wanted else text

    def split_value(self, name: str) -> None:
        """Makes each entry of a dict that was stored whole a value of its own."""
        if name in self.texts and isinstance(whole := self.decode(self.texts[name][0].text), dict):
            del self.texts[name]
            for key, each in whole.items():
                self.texts[name_within(name, key)] = [TextCopy((), values.encode(each))]

    # ---- Records ----

    def own_record(self, name: str) -> Record | None:
        own = self.own(self._records.get(name, ()))
        return own and _records.parse(own.text)

    def all_records(self, name: str) -> list[Record]:
        return [_records.parse(each.text) for each in self._records.get(name, ())]

    def ranks_by_record(self, name: str) -> list[tuple[set[int], Record]]:
        return [
            (set(each.ranks or range(self.saving_ranks)), _records.parse(each.text))
            for each in self._records.get(name, ())
        ]

    def choose_record(self, name: str) -> Record | None:
        chosen = self.choose(name, self._records[name])
        return chosen and _records.parse(chosen.text)


def merged(records: Sequence[Record]) -> Record | None:
    """All ranks' keys together, or None if they contradict each other."""
    forms: dict[Any, str] = {}
    for record in records:
        if record.kind.tag != records[0].kind.tag:
            return None
        if containers.is_sequence(record.kind) and len(record.forms) != len(records[0].forms):
            return None
        for key, form in record.forms.items():
            if (forms.setdefault(key, form) == VALUE) != (form == VALUE):
                return None
    return Record(records[0].kind, forms) if records else None
