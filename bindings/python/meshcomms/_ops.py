"""The operators of reductions."""

import enum
from typing import Any, ClassVar, SupportsFloat


class RedOpType(enum.Enum):
    """The kinds of ReduceOp, with the values of mc_op."""

    SUM = 0
    PRODUCT = 1
    MIN = 2
    MAX = 3
    AVG = 4
    BAND = 5
    BOR = 6
    BXOR = 7
    PREMUL_SUM = 8


class ReduceOp:
    """How a reduction combines elements: one of the constants here, or PREMUL_SUM(factor)."""

    __slots__ = ("_encoded",)

    SUM: ClassVar["ReduceOp"]
    PRODUCT: ClassVar["ReduceOp"]
    MIN: ClassVar["ReduceOp"]
    MAX: ClassVar["ReduceOp"]
    AVG: ClassVar["ReduceOp"]
    BAND: ClassVar["ReduceOp"]
    BOR: ClassVar["ReduceOp"]
    BXOR: ClassVar["ReduceOp"]

    def __init__(self, type: RedOpType, factor: SupportsFloat = 1.0) -> None:
        self._encoded = RedOpType(type).value, float(factor)  # what the extension reads

    @staticmethod
    def PREMUL_SUM(factor: SupportsFloat) -> "ReduceOp":
        """The sum of each rank's input times its `factor`: a number, or a tensor of one."""
        return ReduceOp(RedOpType.PREMUL_SUM, factor)

    @property
    def type(self) -> RedOpType:
        return RedOpType(self._encoded[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReduceOp) and self._encoded == other._encoded

    def __hash__(self) -> int:
        return hash(self._encoded)

    def __reduce__(self) -> tuple[Any, ...]:
        return ReduceOp, (self.type, self._encoded[1])

    def __repr__(self) -> str:
        factor = f"({self._encoded[1]})" if self.type is RedOpType.PREMUL_SUM else ""
        return f"ReduceOp.{self.type.name}{factor}"


for _type in RedOpType:
    if _type is not RedOpType.PREMUL_SUM:
        setattr(ReduceOp, _type.name, ReduceOp(_type))
