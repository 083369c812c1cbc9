"""The arithmetic of generated loops: what each operator takes, costs and is called in lanes.h."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

import torch

NARROW = (torch.float16, torch.bfloat16)
_FLOATS = (torch.float32, torch.float64)
_INTEGERS = (torch.int32, torch.int64)
_NUMBERS = (*_FLOATS, *_INTEGERS)
_BITS = (*_INTEGERS, torch.bool)
# The dtypes that a computed value may have. A tensor in memory may also have a narrower one.
COMPUTED = (*_NUMBERS, torch.bool)
# The cost of a call into ATen's vector functions.
_CALL = 40


def computed_in(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in NARROW else dtype


class Entry(NamedTuple):
    function: str
    operands: int
    # All operands have one of these, apart from the condition of `where`.
    dtypes: tuple[torch.dtype, ...]
    # For each lane, where an addition costs 1.
    cost: int = 1
    # C++'s own, which serves floats and compiles faster than a call.
    sign: str = ""
    compares: bool = False


class Op(enum.Enum):
    ADD = Entry("add", 2, _NUMBERS, sign="+")
    SUB = Entry("sub", 2, _NUMBERS, sign="-")
    MUL = Entry("mul", 2, _NUMBERS, sign="*")
    DIV = Entry("div", 2, _FLOATS, 6, sign="/")
    FMA = Entry("fma", 3, _FLOATS)
    NEG = Entry("neg", 1, _NUMBERS)
    ABS = Entry("abs", 1, _NUMBERS)
    # A NaN wins, and of equal values the first.
    MAXIMUM = Entry("maximum", 2, _NUMBERS, 2)
    MINIMUM = Entry("minimum", 2, _NUMBERS, 2)
    # The divisor is positive.
    FLOOR_DIVIDE = Entry("floor_divide", 2, _INTEGERS, 6)
    REMAINDER = Entry("remainder", 2, _INTEGERS, 6)

    EQ = Entry("eq", 2, COMPUTED, compares=True)
    NE = Entry("ne", 2, COMPUTED, compares=True)
    LT = Entry("lt", 2, _NUMBERS, compares=True)
    LE = Entry("le", 2, _NUMBERS, compares=True)
    AND = Entry("both", 2, _BITS)
    OR = Entry("either", 2, _BITS)
    NOT = Entry("opposite", 1, _BITS)
    WHERE = Entry("where", 3, COMPUTED)

    CAST = Entry("cast<{result}>", 1, _NUMBERS)
    ROUND_TO_FLOAT16 = Entry("round<c10::Half>", 1, (torch.float32,), 2)
    ROUND_TO_BFLOAT16 = Entry("round<c10::BFloat16>", 1, (torch.float32,), 4)
    FLOOR = Entry("floor", 1, _FLOATS)
    CEIL = Entry("ceil", 1, _FLOATS)
    TRUNC = Entry("trunc", 1, _FLOATS)

    SQRT = Entry("sqrt", 1, _FLOATS, 8)
    EXP = Entry("exp", 1, _FLOATS, 12)
    TANH = Entry("tanh", 1, _FLOATS, 18)
    EXPM1 = Entry("expm1", 1, _FLOATS, _CALL)
    LOG = Entry("log", 1, _FLOATS, _CALL)
    LOG1P = Entry("log1p", 1, _FLOATS, _CALL)
    SIN = Entry("sin", 1, _FLOATS, _CALL)
    COS = Entry("cos", 1, _FLOATS, _CALL)
    ERF = Entry("erf", 1, _FLOATS, _CALL)
    POW = Entry("pow", 2, _FLOATS, 2 * _CALL)

    def takes(self, dtypes: Sequence[torch.dtype]) -> bool:
        condition = [torch.bool] * (self is Op.WHERE)
        rest = [dtypes[-1]] * (self.value.operands - len(condition))
        return dtypes[-1] in self.value.dtypes and [*dtypes] == [*condition, *rest]

    def gives(self, operand: torch.dtype) -> tuple[torch.dtype, ...]:
        """The dtypes that its result may have. Only a cast has a choice."""
        if self is Op.CAST:
            return _NUMBERS
        return (torch.bool if self.value.compares else operand,)


ROUNDINGS = {torch.float16: Op.ROUND_TO_FLOAT16, torch.bfloat16: Op.ROUND_TO_BFLOAT16}
