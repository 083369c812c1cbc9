"""Which dimensions of a tensor count the positions of a write.

A *domain* is the number of positions of some write. They are numbered in row-major order over one
dimension or several neighbours. A lone dimension may hold a *share* of several entries for each.

A dense reduction of gathered rows over their last dimension of positions, such as a point's k
neighbours, counts as a write. Its place is the position divided by k.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..._runtime.unstable import by_name
from .. import writes
from ..sizes import Size, all_same, expression, same, usual
from ..views import aten, operand, value
from .expressions import Expr, Expressions, NotCaptured
from .legality import READS, WINNERS
from .operators import Op

Shape = Sequence[Size]
INDEX_DTYPES = (torch.int64, torch.int32)
DENSE: dict[Any, str] = {
    aten.sum.dim_IntList: "sum",
    aten.mean.dim: "mean",
    aten.amax.default: "amax",
    aten.amin.default: "amin",
    aten.max.dim: "amax",
    aten.min.dim: "amin",
}
# These give each extreme, and then where it is.
WITH_POSITIONS = (WINNERS, aten.max.dim, aten.min.dim)


class Indexing(NamedTuple):
    """The sizes of the indices of a read or a write, and of the dimensions that they index."""

    positions: list[Size]
    rows: list[Size]


def indices_of(node: Node) -> list[Node | None]:
    """The indices of a read or a write, for the leading dimensions of its table."""
    args: Any = node.args
    if writes.is_write(node):
        return writes.options_of(node)["indices"]
    if node.target is aten.gather.default:
        return [*[None] * (args[1] % max(value(args[2]).dim(), 1)), args[2]]
    return [args[1]] if node.target is aten.embedding.default else args[1]


def is_indexed_write(node: Node) -> bool:
    return writes.is_write(node) or node.target is WINNERS


def table_shape(node: Node) -> Shape:
    """The shape of the table that a node reads or writes."""
    return (node.meta["val"][0] if node.target is WINNERS else value(operand(node))).shape


def indexings(graph: Graph) -> Iterator[Indexing]:
    for node in graph.nodes:
        if not (is_indexed_write(node) or node.target in READS):
            continue
        for dim, index in enumerate(indices_of(node)):
            if index is not None:
                shape = value(index).shape
                # The rest of a gather's index is a row.
                own = shape[dim : dim + 1] if node.target is aten.gather.default else shape
                yield Indexing([*own], [*table_shape(node)[dim : dim + 1]])


def common_shape(indices: Sequence[Node]) -> list[Size]:
    """The shape that the indices broadcast to, found without adding a guard."""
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


def coordinate(made: Expressions, sizes: Shape, dims: range) -> Expr:
    """Where the position stands along some of the dimensions that count it, read as one."""

    def number(own: Shape) -> Expr:
        # A division by a constant is a multiplication.
        size = math.prod(own)
        return made.constant(size, torch.int64) if isinstance(size, int) else made.size(size)

    found = made.position
    if dims.stop < len(sizes):
        found = made.apply(Op.FLOOR_DIVIDE, found, number(sizes[dims.stop :]))
    if dims.start:
        found = made.apply(Op.REMAINDER, found, number(sizes[dims.start : dims.stop]))
    return found


def reduced_dim(node: Node) -> int | None:
    """The dimension that a dense reduction reduces, if it has just one."""
    dims = by_name(node.target, node.args, node.kwargs).get("dim")
    listed = [dims] if isinstance(dims, int) else [*(dims or ())]
    rank = value(operand(node)).dim()
    return listed[0] % rank if len(listed) == 1 and rank else None


def _count_of(read: Node) -> Size:
    indices = [each for each in indices_of(read) if each]
    if any(value(each).dtype not in INDEX_DTYPES for each in indices):
        return 0
    if read.target is aten.gather.default:
        return math.prod(value(read).shape[len(indices_of(read)) - 1 :][:1])
    try:
        return math.prod(common_shape(indices))
    except NotCaptured:
        return 0


def _over_neighbours(graph: Graph) -> dict[Node, list[Size]]:
    """The dense reductions that a gather leads to, with the sizes that count its positions."""
    counts = {e: _count_of(e) for e in graph.nodes if e.target in READS and value(e).is_cpu}
    found: dict[Node, list[Size]] = {}

    def has_positions(node: Node, count: Size) -> bool:
        tensor = node.meta.get("val")
        sizes = [*tensor.shape] if isinstance(tensor, torch.Tensor) else []
        return any(same(count, each) for each in itertools.accumulate(sizes, operator.mul))

    for node in graph.nodes if counts else ():
        if node.target not in DENSE or not (dim := reduced_dim(node)):
            continue
        if not value(operand(node)).is_cpu:
            continue
        shape = [*value(operand(node)).shape]
        count, (_, sizes) = math.prod(shape[: dim + 1]), trimmed(shape[: dim + 1])
        if len(sizes) < 2 or same(shape[dim], 1) or not usual(count):
            continue
        gathers = {
            e for e, own in counts.items() if usual(own) == usual(count) and same(own, count)
        }
        pending, seen = [operand(node)] * bool(gathers), set()
        while pending and pending[-1] not in gathers:
            if (each := pending.pop()) not in seen and has_positions(each, count):
                seen.add(each)
                pending += each.all_input_nodes
        if pending:
            found[node] = sizes
    return found


class Domains:
    def __init__(self, graph: Graph) -> None:
        self.reductions = _over_neighbours(graph)
        found = [*self.reductions.values()]
        for node in filter(is_indexed_write, graph.nodes):
            indices = [each for each in indices_of(node) if each]
            if all(value(each).dtype in INDEX_DTYPES for each in indices):
                with contextlib.suppress(NotCaptured):
                    found.append(trimmed(common_shape(indices))[1])
        shapes: list[list[Size]] = []
        for sizes in found:
            count = math.prod(sizes)
            if sizes and not same(count, 0) and usual(count) < 2**31 - 1:
                shapes += [sizes] * (not any(all_same(sizes, each) for each in shapes))
        self._shapes = sorted(shapes, key=len, reverse=True)

    def of_size(self, count: Size) -> Size | None:
        return next((each for each in map(math.prod, self._shapes) if same(count, each)), None)

    def leading(self, shape: Shape) -> Size | None:
        """The domain of a tensor whose shape starts with that of some write's indices."""
        found = (each for each in self._shapes if all_same(shape[: len(each)], each))
        return next(map(math.prod, found), None)
