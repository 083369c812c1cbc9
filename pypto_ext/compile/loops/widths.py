"""Rows whose width is dynamic.

Codes need a fixed shape, so a large number stands for one dynamic size W of a graph. Offsets and
numbers of lanes are only ever added and scaled, so each reads back as a * W + b. That is clear
while every b is small, and right while W is never unrolled: it must be a row's last axis.

Where a cut falls must not depend on how large W is. So a dynamic size is a multiple of W, and is
cut only at multiples.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ..sizes import Size, expression

_STAND_IN = 4099
# Less than the stand-in over the longest period that rows.py looks for.
_LARGEST_REST = 300


class NotCaptured(Exception):
    """Its message says why a node stays outside the loop."""


def linear_form(size: Size, symbol: Size | None) -> tuple[int, int] | None:
    """a and b, if the size is a * symbol + b."""
    given = expression(size)
    if not getattr(given, "free_symbols", None):
        return 0, int(given)
    if symbol is None:
        return None
    rest = given.as_coeff_Add()[0]
    times = (given - rest) / expression(symbol)
    return (int(times), int(rest)) if times.is_Integer and rest.is_Integer else None


class Widths:
    def __init__(self, symbol: Size | None) -> None:
        self.symbol = symbol

    def number(self, size: Size) -> int:
        form = linear_form(size, self.symbol)
        if form is None:
            raise NotCaptured("a size or stride within a row is dynamic, and is not the width")
        if self.form(number := form[0] * _STAND_IN + form[1]) != form:
            raise NotCaptured("a row is long, beside one whose width is dynamic")
        return number

    def shape(self, sizes: Sequence[Size]) -> list[int]:
        shape, count = [*map(self.number, sizes)], (0, 1)
        for size in shape:
            if count[0] and size != 1:
                raise NotCaptured("a dynamic size is not the last of its row")
            times, rest = self.form(size)
            if times and rest:
                raise NotCaptured("a row joins a dynamic width and a fixed one")
            count = (count[0] * rest + count[1] * times, count[1] * rest)
        if self.form(count[0] * _STAND_IN + count[1]) != count:
            raise NotCaptured("a row is long, beside one whose width is dynamic")
        return shape

    def is_dynamic(self, number: int) -> bool:
        return self.form(number)[0] != 0

    def check_cuts(self, length: int, cuts: Sequence[Size]) -> None:
        """For an axis whose size is that number."""
        for cut in cuts:
            times, rest = linear_form(cut, self.symbol) or (1, 1)
            # A slice that has no end is traced with this one.
            if rest != sys.maxsize and (rest if self.is_dynamic(length) else times):
                raise NotCaptured("where it cuts a row depends on a dynamic width")

    def form(self, number: int) -> tuple[int, int]:
        times = 0 if self.symbol is None else round(number / _STAND_IN)
        if self.symbol is not None and abs(number - times * _STAND_IN) > _LARGEST_REST:
            raise NotCaptured("a row is long, or cut unevenly, where a width is dynamic")
        return times, number - times * _STAND_IN
