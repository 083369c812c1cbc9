"""ATen's pointwise operators as expressions, whose operands are in the dtype that they work in."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .expressions import Expr, Expressions
from .widths import NotCaptured

# Each takes the Expressions, then the operands, then the operator's keywords.
Formula = Callable[..., Expr]


def _named(name: str) -> Formula:
    return lambda made, *args: made.apply(name, args[-1].dtype, *args)


def _of_floats(name: str) -> Formula:
    def formula(made: Expressions, *args: Expr) -> Expr:
        if not args[0].dtype.is_floating_point:
            raise NotCaptured("it is not on floats")
        return made.apply(name, args[0].dtype, *args)

    return formula


def _test(name: str, swapped: bool = False) -> Formula:
    def formula(made: Expressions, a: Expr, b: Expr) -> Expr:
        # True is -1 in a lane, and so the less.
        is_reversed = swapped != (a.dtype == torch.bool)
        return made.make(name, torch.bool, *((b, a) if is_reversed else (a, b)))

    return formula


def _number(made: Expressions, like: Expr, number: Any) -> Expr:
    return made.constant(number, like.dtype)


_mul, _div, _max, _min = _named("mul"), _of_floats("div"), _named("maximum"), _named("minimum")


def _add(name: str, made: Expressions, a: Expr, b: Expr, alpha: Any = 1) -> Expr:
    if not isinstance(alpha, (int, float)):
        raise NotCaptured("its alpha is not a number")
    return made.apply(name, a.dtype, a, _mul(made, b, _number(made, b, alpha)))


def _inverse(made: Expressions, x: Expr) -> Expr:
    return _div(made, _number(made, x, 1), x)


def _sigmoid(made: Expressions, x: Expr) -> Expr:
    falling = made.apply("exp", x.dtype, made.apply("neg", x.dtype, x))
    return _inverse(made, _add("add", made, falling, _number(made, x, 1)))


def _clamp(made: Expressions, x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    x = _max(made, x, min) if min else x
    return _min(made, x, max) if max else x


def _power(made: Expressions, x: Expr, exponent: Expr) -> Expr:
    power = exponent.data if exponent.op == "constant" else math.nan
    if power in (0.5, -0.5):
        result = _of_floats("sqrt")(made, x)
    elif power in range(-2, 13):
        factors = [x] * abs(int(power))
        result = functools.reduce(functools.partial(_mul, made), factors, _number(made, x, 1))
    else:
        return _of_floats("pow")(made, x, exponent)
    return _inverse(made, result) if power < 0 else result


def _by_a_constant(name: str, made: Expressions, a: Expr, b: Expr) -> Expr:
    """No such division of integers can fail."""
    if a.dtype.is_floating_point or b.op != "constant" or b.data <= 0:
        raise NotCaptured("it is not of integers by a positive constant")
    if name == "remainder" and b.data.bit_count() == 1:
        return made.apply("both", a.dtype, a, _number(made, a, b.data - 1))
    return made.apply(name, a.dtype, a, b)


def _divide(made: Expressions, a: Expr, b: Expr, rounding_mode: str | None = None) -> Expr:
    if rounding_mode == "trunc":
        raise NotCaptured("it rounds towards zero")
    return _by_a_constant("floor_divide", made, a, b) if rounding_mode else _div(made, a, b)


def _sign(made: Expressions, x: Expr) -> Expr:
    zero = _number(made, x, 0)
    above, below = (
        made.cast(made.make("lt", torch.bool, *pair), x.dtype) for pair in ((zero, x), (x, zero))
    )
    return made.apply("sub", x.dtype, above, below)


FORMULAS: dict[str, Formula] = {
    **{name: _named(name) for name in ("neg", "abs", "mul", "maximum", "minimum", "where")},
    **{
        name: _of_floats(name)
        for name in (
            *("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf"),
            *("sqrt", "floor", "ceil", "trunc", "fma"),
        )
    },
    "add": functools.partial(_add, "add"),
    "sub": functools.partial(_add, "sub"),
    "div": _divide,
    "remainder": functools.partial(_by_a_constant, "remainder"),
    "reciprocal": _inverse,
    "rsqrt": lambda made, x: _inverse(made, _of_floats("sqrt")(made, x)),
    "pow": _power,
    "sigmoid": _sigmoid,
    "sign": _sign,
    "relu": lambda made, x: _max(made, x, _number(made, x, 0)),
    "clamp": _clamp,
    "clamp_min": _max,
    "clamp_max": _min,
}

# These work in their operands' common dtype, and give a bool.
TESTS: dict[str, Formula] = {
    **{name: _test(name) for name in ("eq", "ne", "lt", "le")},
    "gt": _test("lt", swapped=True),
    "ge": _test("le", swapped=True),
    "isnan": lambda made, x: made.make("ne", torch.bool, x, x),
}

# These take bools, or for the bitwise ones integers too.
LOGIC: dict[str, Formula] = {
    f"{kind}_{name}": _named(function)
    for kind in ("logical", "bitwise")
    for name, function in (("and", "both"), ("or", "either"), ("not", "opposite"))
}
