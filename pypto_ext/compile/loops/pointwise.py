"""ATen's pointwise operators as expressions, whose operands are in the dtype that they work in."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .expressions import Expr, Expressions, Kind, NotCaptured
from .operators import Op

# Each takes the Expressions, then the operands, then the operator's keywords.
Formula = Callable[..., Expr]


def _plain(op: Op) -> Formula:
    return lambda made, *args: made.apply(op, *args)


def _order(op: Op, swapped: bool = False) -> Formula:
    def formula(made: Expressions, *sides: Expr) -> Expr:
        numbers = [made.cast(x, torch.int32) if x.dtype == torch.bool else x for x in sides]
        return made.apply(op, *(numbers[::-1] if swapped else numbers))

    return formula


def _add(op: Op, made: Expressions, a: Expr, b: Expr, alpha: Any = 1) -> Expr:
    if not isinstance(alpha, (int, float)):
        raise NotCaptured("its alpha is not a fixed number")
    return made.apply(op, a, made.apply(Op.MUL, b, alpha))


def _inverse(made: Expressions, x: Expr) -> Expr:
    return made.apply(Op.DIV, 1, x)


def _sigmoid(made: Expressions, x: Expr) -> Expr:
    return _inverse(made, made.apply(Op.ADD, made.apply(Op.EXP, made.apply(Op.NEG, x)), 1))


def _clamp(made: Expressions, x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    x = made.apply(Op.MAXIMUM, x, min) if min else x
    return made.apply(Op.MINIMUM, x, max) if max else x


def _power(made: Expressions, x: Expr, exponent: Expr) -> Expr:
    power = exponent.data if exponent.op is Kind.CONSTANT else math.nan
    if power in (0.5, -0.5):
        result = made.apply(Op.SQRT, x)
    elif power in range(-2, 13):
        multiply = functools.partial(made.apply, Op.MUL)
        result = functools.reduce(multiply, [x] * abs(int(power)), made.constant(1, x.dtype))
    else:
        return made.apply(Op.POW, x, exponent)
    return _inverse(made, result) if power < 0 else result


def _by_a_constant(op: Op, made: Expressions, a: Expr, b: Expr) -> Expr:
    """No such division of integers can fail."""
    if a.dtype.is_floating_point or b.op is not Kind.CONSTANT or b.data <= 0:
        raise NotCaptured("it is not of integers by a positive constant")
    if op is Op.REMAINDER and b.data.bit_count() == 1:
        return made.apply(Op.AND, a, b.data - 1)
    return made.apply(op, a, b)


def _divide(made: Expressions, a: Expr, b: Expr, rounding_mode: str | None = None) -> Expr:
    if rounding_mode == "trunc":
        raise NotCaptured("it rounds towards zero")
    if rounding_mode:
        return _by_a_constant(Op.FLOOR_DIVIDE, made, a, b)
    return made.apply(Op.DIV, a, b)


def _sign(made: Expressions, x: Expr) -> Expr:
    above, below = (made.cast(made.apply(Op.LT, *pair), x.dtype) for pair in ((0, x), (x, 0)))
    return made.apply(Op.SUB, above, below)


_AS_THEY_ARE = (
    *(Op.NEG, Op.ABS, Op.MUL, Op.FMA, Op.MAXIMUM, Op.MINIMUM, Op.WHERE),
    *(Op.FLOOR, Op.CEIL, Op.TRUNC, Op.SQRT, Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P),
    *(Op.TANH, Op.SIN, Op.COS, Op.ERF),
)

FORMULAS: dict[str, Formula] = {
    **{op.name.lower(): _plain(op) for op in _AS_THEY_ARE},
    "add": functools.partial(_add, Op.ADD),
    "sub": functools.partial(_add, Op.SUB),
    "div": _divide,
    "remainder": functools.partial(_by_a_constant, Op.REMAINDER),
    "reciprocal": _inverse,
    "rsqrt": lambda made, x: _inverse(made, made.apply(Op.SQRT, x)),
    "pow": _power,
    "sigmoid": _sigmoid,
    "sign": _sign,
    "relu": lambda made, x: made.apply(Op.MAXIMUM, x, 0),
    "clamp": _clamp,
    "clamp_min": _plain(Op.MAXIMUM),
    "clamp_max": _plain(Op.MINIMUM),
}

# These work in their operands' common dtype, and give a bool.
TESTS: dict[str, Formula] = {
    "eq": _plain(Op.EQ),
    "ne": _plain(Op.NE),
    "lt": _order(Op.LT),
    "le": _order(Op.LE),
    "gt": _order(Op.LT, swapped=True),
    "ge": _order(Op.LE, swapped=True),
    "isnan": lambda made, x: made.apply(Op.NE, x, x),
}

# These take bools, or for the bitwise ones integers too.
LOGIC: dict[str, Formula] = {
    f"{kind}_{op.name.lower()}": _plain(op)
    for kind in ("logical", "bitwise")
    for op in (Op.AND, Op.OR, Op.NOT)
}
