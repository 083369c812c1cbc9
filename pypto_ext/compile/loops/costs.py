"""What computing a value takes, against keeping it in memory. An addition in one lane costs 1.

These are estimates, which decide only what is stored or fused. No result depends on them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable

from .expressions import Expr, Kind, cone
from .operators import Op

# To read an element of a gathered row, which is mostly in cache, and of a position's own row.
_GATHERED = 4
_STREAMED = 12
# To write an element for each position and read it back, and the memory that this holds meanwhile.
_STORED = 64
# To add up the lanes of a vector.
_TOTAL = 20
# Arithmetic on fewer lanes than this takes as long as on so many.
_VECTOR = 8
# The passes over an index that the operator, or Inductor's gather, makes by itself.
_INDEX_PASSES = 100
# The elements of a row such as an edge's spherical harmonics.
NARROW_ROW = 32


def _own_cost(value: Expr) -> int:
    if isinstance(value.op, Op):
        return value.op.value.cost * value.lanes
    if value.op is Kind.LOAD and value.args:
        return (_GATHERED if value.is_gathered else _STREAMED) * value.lanes
    if value.op is Kind.TOTAL:
        return _TOTAL + max(each.lanes for each in value.args)
    return len(value.args) // 2 * value.lanes if value.op is Kind.SERIES else 0


def is_dearer_than_memory(
    values: Iterable[Expr], elements: int, stored: Container[Expr] = ()
) -> bool:
    """Whether computing these expressions again costs more than storing so many elements."""
    budget, seen, pending = _STORED * elements, set(), [*values]
    while pending and budget >= 0:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            budget -= _STREAMED * value.lanes if value in stored else _own_cost(value)
            pending += () if value in stored or value.op is Kind.LOAD else value.args
    return budget < 0


def is_a_layer(values: Iterable[Expr]) -> bool:
    """Whether computing these expressions costs several times as much as storing a narrow row."""
    return is_dearer_than_memory(values, 4 * NARROW_ROW)


def would_lose(values: Iterable[Expr], width: int, entries: Iterable[Expr]) -> bool:
    """Whether Inductor and the operator would beat a loop that writes rows of that width.

    Inductor fills its vectors with several positions, and a loop only with one position's row. But
    Inductor stores the written values, each computed index, and what a product of rows reads.
    """
    lost, gained = 0, _STORED * width
    for each in cone([*values, *entries]):
        if isinstance(each.op, Op) and each.dtype.is_floating_point:
            lost += each.op.value.cost * max(_VECTOR - each.lanes, 0)
        elif each.op is Kind.ENTRY:
            gained += _INDEX_PASSES + 2 * _STORED * (each.args[0].op is not Kind.LOAD)
        elif each.op in (Kind.TOTAL, Kind.SERIES) or each.is_gathered:
            gained += _STORED * max(part.lanes for part in (each, *each.args))
    return lost > gained
