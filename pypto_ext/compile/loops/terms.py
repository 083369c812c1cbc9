"""A matrix as a sum of terms, each some columns of another matrix whose rows are spread or scaled.

Every tensor here is read as a matrix, whose columns are its last dimension. A *step* does the same
to each column, so it commutes with a product on the right. It also has a transpose: that of a
gather is a sum by its index, and that of a broadcast is a sum along the same dimensions.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch.fx import Node

from ..._runtime.unstable import by_name
from .. import views
from ..sizes import Size, all_same, expression, fixed, same
from ..views import aten, operand, value
from . import reads
from .expressions import NotCaptured
from .legality import Rules

# A longer chain is read from memory. The search would otherwise follow a residual stream.
_DEEPEST = 8


class Scale(NamedTuple):
    """`op(rows, factor)`, with the rows in that shape."""

    op: Any
    factor: Node
    shape: Sequence[Size]

    @property
    def key(self) -> Any:
        return self.op, reads.form_of(self.factor), *map(expression, self.shape)


class Spread(NamedTuple):
    """Makes rows of the `outer` shape from those of the `inner`. With no indices it broadcasts."""

    inner: Sequence[Size]
    outer: Sequence[Size]
    indices: reads.Indices | None = None

    @property
    def key(self) -> Any:
        if self.indices:
            return self.indices.key, *map(expression, self.inner)
        pairs = zip(self.inner, self.outer, strict=True)
        return tuple((expression(a), expression(b)) for a, b in pairs if not same(b, 1))


class Term(NamedTuple):
    """Columns from `offset` of the source, read with `width` of them, become those from `start`."""

    source: Node
    width: int
    offset: int
    start: int
    length: int
    coefficient: float = 1
    # The outermost first. They come after the spread.
    scales: tuple[Scale, ...] = ()
    spread: Spread | None = None

    @property
    def rows(self) -> Size:
        return (
            math.prod(self.spread.inner)
            if self.spread
            else value(self.source).numel() // self.width
        )

    @property
    def is_gathered(self) -> bool:
        return bool(self.spread and self.spread.indices)


def reshaped(node: Node) -> Node | None:
    """The operand whose elements it has, all of them and in their order."""
    if node.target in (*views.RESHAPES, aten.clone.default):
        return operand(node)
    if node.target not in (aten.select.int, aten.select_scatter.default):
        return None
    source = operand(node, int(node.target is not aten.select.int))
    is_whole = same(value(source).numel(), value(node).numel())
    return source if is_whole and value(source).dtype == value(node).dtype else None


def behind_reshapes(node: Node) -> Node:
    while source := reshaped(node):
        node = source
    return node


def width_of(node: Node) -> int | None:
    """The number of a tensor's columns, if that is fixed."""
    tensor = node.meta.get("val")
    if not isinstance(tensor, torch.Tensor) or tensor.dim() == 0:
        return None
    return fixed(tensor.shape[-1]) or None


def by_blocks(terms: Sequence[Term]) -> list[list[Term]]:
    """The terms that are added to each other, from the first columns to the last."""
    starts = sorted({each.start for each in terms})
    return [[each for each in terms if each.start == start] for start in starts]


def _columns(terms: Sequence[Term], start: int, end: int) -> list[Term]:
    found = []
    for each in terms:
        first, last = max(each.start, start), min(each.start + each.length, end)
        offset = each.offset + first - each.start
        found += [each._replace(offset=offset, start=first - start, length=last - first)] * (
            first < last
        )
    return found


def sliced_columns(node: Node) -> range | None:
    """The columns of its operand that a node takes, if it is a slice of neighbouring ones."""
    if (
        node.target is not aten.slice.Tensor
        or len(node.args) < 4
        or node.args[4:] not in ((), (1,))
    ):
        return None
    args: Any = node.args
    source, dim = args[:2]
    if not isinstance(dim, int) or dim % value(source).dim() != value(source).dim() - 1:
        return None
    width, length, start = width_of(source), width_of(node), args[2] or 0
    start = fixed(start.meta["val"]) if isinstance(start, Node) else start
    return range(width)[start:][:length] if width and length and start is not None else None


def _split_columns(part: Node) -> range | None:
    whole, number = operand(part), cast(int, part.args[1])
    if whole.target not in (aten.split.Tensor, aten.split_with_sizes.default):
        return None
    dim, rank = by_name(whole.target, whole.args, whole.kwargs).get("dim", 0), value(part).dim()
    widths = [fixed(each.shape[-1]) or 0 for each in whole.meta["val"]]
    start = sum(widths[:number])
    return range(start, start + widths[number]) if dim % rank == rank - 1 and all(widths) else None


class Terms:
    """Takes a sum or a scale apart only if `pays` accepts the terms for so many rows."""

    def __init__(self, rules: Rules, pays: Callable[[list[Term], Size], bool]) -> None:
        self._rules, self._pays = rules, pays
        # The nodes that some result has taken apart.
        self.opened: set[Node] = set()

    def of(self, node: Node, depth: int = 0) -> list[Term]:
        """The terms of a tensor whose width is fixed."""
        width = width_of(node)
        assert width
        base = node
        while (source := reshaped(base)) and self._rules.may_look_behind(base):
            base = source
        try:
            is_open = depth < _DEEPEST and self._rules.may_look_behind(base)
            found = self._parts(base, width, depth + 1) if is_open else []
        except NotCaptured:
            found = []
        if found:
            self.opened.add(base)
        return found or [Term(base if width_of(base) == width else node, width, 0, 0, width)]

    def _parts(self, node: Node, width: int, depth: int) -> list[Term]:
        if node.op != "call_function":
            return []
        shape = value(node).shape
        if indices := reads.indices_read_by(node):
            return self._of_gather(node, indices, width)
        if width_of(node) != width:
            return []
        if columns := sliced_columns(node):
            return _columns(self.of(operand(node), depth), columns.start, columns.stop)
        if node.target is operator.getitem and (columns := _split_columns(node)):
            whole = self.of(operand(operand(node)), depth)
            return _columns(whole, columns.start, columns.stop)
        if node.target is aten.cat.default:
            return self._of_cat(node, depth)
        if node.target is aten.select.int:
            return self._of_select(node, depth)
        found = []
        if node.target is aten.expand.default:
            found = self._broadcast(operand(node), node, depth)
        elif node.target is aten.neg.default:
            found = _times(self.of(operand(node), depth), -1)
        elif node.target in (aten.add.Tensor, aten.sub.Tensor):
            found = self._of_sum(node, depth)
        elif node.target in (aten.mul.Tensor, aten.div.Tensor):
            found = self._of_scale(node, depth)
        return found if found and self._pays(found, math.prod(shape[:-1])) else []

    def _of_gather(self, node: Node, indices: reads.Indices, width: int) -> list[Term]:
        table, end = operand(node), len(indices.tensors)
        shape, row = value(table).shape, value(table).shape[end:]
        if not row or not (count := fixed(math.prod(row))) or count % width:
            return []
        parts = [count // width] * (count != width)
        outer = [*value(node).shape[: -len(row)], *parts]
        spread = Spread([*shape[:end], *parts], outer, indices)
        found = [self._source(table, width, spread)]
        return found if self._pays(found, math.prod(outer)) else []

    def _source(self, node: Node, width: int, spread: Spread) -> Term:
        while node.target in views.RESHAPES and width_of(operand(node)) == width:
            node = operand(node)
        return Term(node, width, 0, 0, width, spread=spread)

    def _of_cat(self, node: Node, depth: int) -> list[Term]:
        parts: Any = node.args[0]
        dim: Any = node.args[1] if len(node.args) > 1 else 0
        if dim % value(node).dim() != value(node).dim() - 1:
            return []
        found, start = list[Term](), 0
        for each in parts:
            if not (width := width_of(each)) or value(each).dtype != value(node).dtype:
                return []
            found += [term._replace(start=start + term.start) for term in self.of(each, depth)]
            start += width
        return found

    def _of_select(self, node: Node, depth: int) -> list[Term]:
        """The terms of one of several heads. The heads' columns are read as lying side by side."""
        args: Any = node.args
        source, dim, number = args
        shape = value(source).shape
        heads = fixed(shape[dim])
        if dim % len(shape) != len(shape) - 2 or not heads or not isinstance(number, int):
            return []
        found = []
        for each in self.of(source, depth):
            spread = each.spread
            if each.scales or (spread and not (spread.indices and same(spread.inner[-1], heads))):
                return []
            if spread and spread.indices and len(spread.inner) == len(spread.indices.tensors):
                return []
            spread = spread and Spread(spread.inner[:-1], spread.outer[:-1], spread.indices)
            offset = each.offset + number % heads * each.width
            found.append(each._replace(width=each.width * heads, offset=offset, spread=spread))
        return found if any(each.spread for each in found) else []

    def _broadcast(self, given: Any, node: Node, depth: int) -> list[Term]:
        """The terms of an operand, in the node's shape."""
        width, outer = width_of(node), value(node).shape[:-1]
        if not isinstance(given, Node) or not width or width_of(given) != width:
            return []
        if value(given).dtype != value(node).dtype:
            return []
        inner = [*[1] * (value(node).dim() - value(given).dim()), *value(given).shape[:-1]]
        if all_same(inner, outer):
            return self.of(given, depth)
        return [self._source(given, width, Spread(inner, outer))]

    def _of_sum(self, node: Node, depth: int) -> list[Term]:
        alpha = node.kwargs.get("alpha", 1)
        one, other = (self._broadcast(each, node, depth) for each in node.args[:2])
        if not (one and other and isinstance(alpha, (int, float))):
            return []
        found = one + _times(other, -alpha if node.target is aten.sub.Tensor else alpha)
        ends = sorted({0, *(each.start + each.length for each in found)})
        return [
            each._replace(start=start + each.start)
            for start, end in itertools.pairwise(ends)
            for each in _columns(found, start, end)
        ]

    def _of_scale(self, node: Node, depth: int) -> list[Term]:
        is_product = node.target is aten.mul.Tensor
        for rows, factor in (node.args, node.args[::-1])[: 1 + is_product]:
            if isinstance(factor, (int, float)):
                if not is_product and factor == 0:
                    return []
                return _times(
                    self._broadcast(rows, node, depth), factor if is_product else 1 / factor
                )
            tensor = factor.meta["val"] if isinstance(factor, Node) else None
            if not isinstance(tensor, torch.Tensor) or not all_same(tensor.shape[-1:] or [1], [1]):
                continue
            assert isinstance(factor, Node)
            scale = Scale(node.target, factor, value(node).shape[:-1])
            if found := self._broadcast(rows, node, depth):
                return [each._replace(scales=(scale, *each.scales)) for each in found]
        return []


def _times(terms: list[Term], number: float) -> list[Term]:
    return [each._replace(coefficient=each.coefficient * number) for each in terms]
