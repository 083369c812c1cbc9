"""Which dimensions of a tensor count the positions of a write.

A *domain* is the number of positions of some write. They are numbered in row-major order over one
dimension or several neighbours. A lone dimension may hold a *share* of several entries for each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from .. import writes
from ..sizes import Size, all_same, expression, same, usual
from ..views import aten, operand, value
from .expressions import Expr, Expressions, NotCaptured
from .legality import READS
from .operators import Op

Shape = Sequence[Size]
INDEX_DTYPES = (torch.int64, torch.int32)


class Indexing(NamedTuple):
    """Of a read or a write: the sizes of its indices, and of the dimensions that they index."""

    positions: list[Size]
    rows: list[Size]


def indices_of(node: Node) -> list[Node | None]:
    """Those of a read or a write, for the leading dimensions of its table."""
    args: Any = node.args
    if writes.is_write(node):
        return writes.options_of(node)["indices"]
    if node.target is aten.gather.default:
        return [*[None] * (args[1] % max(value(args[2]).dim(), 1)), args[2]]
    return [args[1]] if node.target is aten.embedding.default else args[1]


def indexings(graph: Graph) -> Iterator[Indexing]:
    for node in graph.nodes:
        if not (writes.is_write(node) or node.target in READS):
            continue
        for dim, index in enumerate(indices_of(node)):
            if index is not None:
                shape = value(index).shape
                # The rest of a gather's index is a row.
                own = shape[dim : dim + 1] if node.target is aten.gather.default else shape
                yield Indexing([*own], [*value(operand(node)).shape[dim : dim + 1]])


def common_shape(indices: Sequence[Node]) -> list[Size]:
    """What they broadcast to, found with no guard."""
    shapes = [value(index).shape for index in indices]
    common: list[Size] = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = [each[-back] for each in shapes if len(each) >= back and not same(each[-back], 1)]
        if not all(same(size, sizes[0]) for size in sizes):
            raise NotCaptured("its indices may differ in length")
        common.append(sizes[0] if sizes else 1)
    return common


def trimmed(shape: Shape) -> tuple[int, list[Size]]:
    """The first dimension whose size is not 1, and the sizes from it to the last such."""
    dims = [dim for dim, size in enumerate(shape) if not same(size, 1)]
    return (dims[0], [*shape[dims[0] : dims[-1] + 1]]) if dims else (0, [])


def share_of(size: Size, domain: Size) -> int | None:
    """The size over the domain, if that is a fixed whole number."""
    if same(size, domain):
        return 1
    whole, part = expression(size), expression(domain)
    if isinstance(whole, int) and isinstance(part, int):
        return whole // part if whole % part == 0 else None
    return int(ratio) if (ratio := whole / part).is_Integer else None


def dims_of(shape: Shape, dim: int, domain: Size) -> range:
    """The dimensions from `dim` on that count the positions. Empty if there are none."""
    if not 0 <= dim < len(shape) or same(shape[dim], 1):
        return range(0)
    if share_of(shape[dim], domain):
        return range(dim, dim + 1)
    ends = range(dim + 2, len(shape) + 1)
    return range(dim, next((e for e in ends if same(math.prod(shape[dim:e]), domain)), dim))


def coordinate(made: Expressions, sizes: Shape, dim: int) -> Expr:
    """Where the position stands along one of the dimensions that count it."""
    found = made.position
    for size in reversed(sizes[dim + 1 :]):
        found = made.apply(Op.FLOOR_DIVIDE, found, made.size(size))
    return made.apply(Op.REMAINDER, found, made.size(sizes[dim])) if dim else found


class Domains:
    def __init__(self, graph: Graph) -> None:
        shapes: list[list[Size]] = []
        for node in filter(writes.is_write, graph.nodes):
            indices = [each for each in indices_of(node) if each]
            if any(value(each).dtype not in INDEX_DTYPES for each in indices):
                continue
            try:
                _, sizes = trimmed(common_shape(indices))
            except NotCaptured:
                continue
            count = math.prod(sizes)
            if sizes and not same(count, 0) and usual(count) < 2**31 - 1:
                shapes += [sizes] * (not any(all_same(sizes, each) for each in shapes))
        self._shapes = sorted(shapes, key=len, reverse=True)

    def of_size(self, count: Size) -> Size | None:
        return next((each for each in map(math.prod, self._shapes) if same(count, each)), None)

    def leading(self, shape: Shape) -> Size | None:
        """That of a tensor which starts with the shape of some write's indices."""
        found = (each for each in self._shapes if all_same(shape[: len(each)], each))
        return next(map(math.prod, found), None)
