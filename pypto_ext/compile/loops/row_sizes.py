"""The sizes within a row, such as heads and width, which a loop needs as real numbers.

Where one is dynamic, a guard fixes it. That is never done to a number of positions or of rows, or
to a size that the user has marked, and only for a few shapes in each function. Each of those has
Dynamo's limit on recompiling to itself, so our guards never send a function back to eager mode.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from ..._runtime import unstable
from ..sizes import Size, expression, usual
from .expressions import NotCaptured
from .positions import indexings

# The shapes that have been fixed, by Dynamo's number for each frame. Layers that break the graph in
# one function share a frame.
_fixed: dict[int | None, set[frozenset[int]]] = collections.defaultdict(set)


def _with_a_limit_for_each_shape(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def is_over_limit(*args: Any, **keywords: Any) -> Any:
        # Frames are numbered again after a reset.
        if not unstable.earlier_compilations():
            _fixed.pop(unstable.current_frame(), None)
        config, shapes = unstable.dynamo_config, _fixed.get(unstable.current_frame(), ())
        with config.patch(recompile_limit=config.recompile_limit * (1 + len(shapes))):
            return theirs(*args, **keywords)

    return is_over_limit


unstable.wrap("is_over_limit", _with_a_limit_for_each_shape)


@contextlib.contextmanager
def noting_guards(inputs: Sequence[Any]) -> Iterator[None]:
    """Around the compilation of Dynamo's graph. One that comes from a cache brings its guards."""
    sizes = [e for e in inputs if isinstance(e, torch.SymInt) and _symbols(expression(e))]
    yield
    if shape := frozenset(usual(each) for each in sizes if not _symbols(expression(each))):
        _fixed[unstable.current_frame()].add(shape)


def pinned_sizes() -> tuple[Any, ...] | None:
    """The sizes that must stay dynamic in Dynamo's graph, or None if all must."""
    # With the static graph and the one that takes any shape, widths alone stay within the limit.
    if len(_fixed.get(unstable.current_frame(), ())) >= unstable.dynamo_config.recompile_limit - 2:
        return None
    return tuple(map(expression, unstable.marked_sizes()))


def _symbols(size: Any) -> set[Any]:
    return set(getattr(size, "free_symbols", ()))


def fixable_sizes(graph: fx.Graph, pinned: tuple[Any, ...] | None) -> dict[Any, torch.SymInt]:
    """The sizes that a guard may fix, by their symbols."""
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
    """Reads each of the `fixable` sizes as the number that it has now, and notes which it read."""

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
