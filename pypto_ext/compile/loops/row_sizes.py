"""The sizes within a row, such as heads and width, which a loop needs as real numbers.

Where one is dynamic, a guard fixes it. That is never done to a number of positions or of rows, or
to a size that the user has marked, and it stops well before Dynamo gives up on a function.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from ..._runtime import unstable
from ..sizes import Size, expression, usual
from .expressions import NotCaptured
from .positions import indexings


def pinned_sizes() -> tuple[Any, ...] | None:
    """Those that must stay dynamic in Dynamo's graph, or None if all must."""
    # The other half of the limit is left for the program's own reasons to compile again.
    if unstable.earlier_compilations() >= unstable.dynamo_config.recompile_limit // 2:
        return None
    return tuple(map(expression, unstable.marked_sizes()))


def _symbols(size: Any) -> set[Any]:
    return set(getattr(size, "free_symbols", ()))


def fixable_sizes(graph: fx.Graph, pinned: tuple[Any, ...] | None) -> dict[Any, torch.SymInt]:
    """By their symbols."""
    given = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    sizes = [each for each in given if isinstance(each, torch.SymInt) and usual(each)]
    if pinned is None or not sizes:
        return {}
    counts = [size for each in indexings(graph) for size in (*each.positions, *each.rows)]
    kept = [unstable.as_known_now(sizes[0], each) for each in pinned if _symbols(each)]
    dynamic = set().union(*map(_symbols, [*kept, *map(expression, counts)]))
    by_symbol = {expression(each): each for each in sizes}
    return {key: size for key, size in by_symbol.items() if key.is_Symbol and key not in dynamic}


class RowSizes:
    """Takes each of the `fixable` sizes to stay as it is, and notes the ones that it has."""

    def __init__(self, fixable: dict[Any, torch.SymInt]) -> None:
        self._fixable = fixable
        self.assumed: set[Any] = set()

    def number(self, size: Size) -> int:
        symbols = _symbols(expression(size))
        if not symbols:
            return int(expression(size))
        if not symbols <= self._fixable.keys():
            raise NotCaptured("a size or stride within its rows has to stay dynamic")
        self.assumed |= symbols
        return usual(size)

    def guard(self) -> None:
        for symbol in sorted(self.assumed, key=str):
            int(self._fixable[symbol])
