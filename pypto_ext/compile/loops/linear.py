"""Moves a linear layer from gathered rows onto their table, where that has fewer rows.

With A = cat(x[i], y[j], e), W cut into the same blocks, and S(i, G) the sum of G's rows by i:

    A @ W             = (x @ Wx)[i] + (y @ Wy)[j] + e @ We
    G.T @ A           = cat(S(i, G).T @ x, S(j, G).T @ y, G.T @ e)
    S(i, (G @ W)[:c]) = S(i, G) @ W[:, :c]
    G.sum(0)          = S(i, G).sum(0)

Each only reorders the sum inside a matrix product, or over the positions, which float32 and float64
can afford. PyTorch makes those sums in blocks, and one row may have any number of positions. So S
is summed in float64, or in short stretches whose totals are. A row that no position selects is
masked out of the second and third, since zero times a NaN in it would be NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..._runtime.unstable import without_modes
from .. import writes
from ..builder import Builder
from ..sizes import all_same, same
from ..views import aten, operand, value
from .capture import Capture, Row
from .choice import IN_STRETCHES, outside_of
from .expressions import Expr, Kind, NotCaptured, Outside, cone
from .legality import is_within, needed_by_forward

_WIDE = (torch.float32, torch.float64)


class _Block(NamedTuple):
    """Some columns of a matrix that are a run of a contiguous row of `load.data.tensor`."""

    start: int
    load: Expr

    @property
    def entry(self) -> Expr | None:
        return self.load.args[0] if self.load.args[0].op is Kind.ENTRY else None


class Linear:
    def __init__(self, graph: Graph, capture: Capture, splits: bool) -> None:
        self._graph, self._capture = graph, capture
        self._splits = splits
        self._early = needed_by_forward(graph)
        self._made: dict[Any, Node] = {}

    def run(self) -> bool:
        """Says whether it has changed the graph."""
        rules: dict[Any, Callable[[Builder, Node], Node | None]] = {
            writes.WRITE: self._of_write,
            aten.mm.default: self._of_product,
            aten.addmm.default: self._of_product,
            aten.sum.dim_IntList: self._of_total,
        }
        changed = False
        for node in list(self._graph.nodes):
            rule = rules.get(writes.WRITE if writes.is_write(node) else node.target)
            if rule is None or value(node).dtype not in _WIDE or node in self._capture.captured:
                continue
            build = Builder(node)
            try:
                found = rule(build, node)
            except NotCaptured:
                continue
            if found:
                node.replace_all_uses_with(build.laid_out_as(found, value(node)))
                changed = True
        return changed

    def _is_smaller(self, entry: Expr, domain: Any) -> bool:
        size = self._capture.made.bounds[entry].size
        skips = self._capture.made.bounds[entry].outside is Outside.SKIP
        return entry.args[0] in self._capture.vectors and not skips and is_within(2 * size, domain)

    def _vector(self, build: Builder, entry: Expr) -> Node:
        return build.flattened(self._capture.vectors[entry.args[0]])

    def _blocks(self, node: Node, dim: int) -> list[_Block]:
        """Empty unless the matrix is only such blocks, with the positions along `dim`."""
        row = self._capture.captured.get(node)
        if not self._splits or row is None or row.dim != dim or not _counts(node, row):
            return []
        blocks = []
        with without_modes():
            lines = self._capture.rows.lines(row.codes.flatten())
        for run, (load,) in lines:
            if load.op is not Kind.LOAD or load.data.dims != (0,) or load.lanes != len(run):
                return []
            if load.args[0].op not in (Kind.ENTRY, Kind.POSITION):
                return []
            table = value(load.data.tensor)
            if (
                run[-1] - run[0] >= len(run)
                or load.data.step != 1
                or table.dtype != value(node).dtype
            ):
                return []
            if table.dim() < 2 or not _has_contiguous_rows(table):
                return []
            blocks.append(_Block(run[0], load))
        fits = all(
            each.entry is None or self._is_smaller(each.entry, row.domain) for each in blocks
        )
        return sorted(blocks, key=lambda block: block.start) if fits else []

    def _table(self, build: Builder, block: _Block) -> Node:
        access = block.load.data
        width = int(value(access.tensor).shape[1:].numel())
        rows = build.reshape(access.tensor, [build.size(access.tensor, 0), width])
        return build.narrow(rows, 1, access.offset, block.load.lanes)

    def _gathered(self, build: Builder, table: Node, entry: Expr) -> Node:
        index = self._vector(build, entry)
        if self._capture.made.bounds[entry].outside is Outside.WRAP:
            return build(aten.index.Tensor, table, [index])
        return build(aten.embedding.default, table, index)

    def _summed(self, build: Builder, rows: Node, entry: Expr, **options: Any) -> Node:
        bounds, index = self._capture.made.bounds[entry], self._vector(build, entry)
        shape = [build.size(bounds.table, bounds.dim), *build.sizes(rows)[1:]]
        zeros = build(
            aten.full.default, shape, 0, dtype=value(rows).dtype, device=value(rows).device
        )
        options.update(reduce="sum", wraps=bounds.outside is Outside.WRAP)
        return build(writes.WRITE, *writes.arguments(zeros, [index], rows, **options))

    def _sum_of(self, build: Builder, rows: Node, entry: Expr) -> Node:
        """S, for a matrix or a vector."""
        while rows.target is aten.permute.default and operand(rows).target is aten.permute.default:
            if not rows.args[1] == operand(rows).args[1] == [1, 0]:
                break
            rows = operand(operand(rows))
        key = (rows, entry, build.anchor in self._early)
        if key not in self._made:
            self._made[key] = self._summed(build, rows, entry, accumulate_dtype=torch.float64)
            self._made[key].meta[IN_STRETCHES] = True
        return self._made[key]

    def _masked(self, build: Builder, table: Node, entry: Expr) -> Node:
        """With zeros in the rows that no position selects."""
        key = (entry, build.anchor in self._early)
        if key not in self._made:
            count = [build.size(self._vector(build, entry), 0), 1]
            ones = build(
                aten.full.default, count, 1, dtype=torch.float32, device=value(table).device
            )
            self._made[key] = self._summed(build, ones, entry)
        zero = build(aten.full.default, [], 0, dtype=value(table).dtype, device=value(table).device)
        return build(aten.where.self, build(aten.gt.Scalar, self._made[key], 0), table, zero)

    def _of_product(self, build: Builder, node: Node) -> Node | None:
        *bias, left, right = (
            node.all_input_nodes if len({*node.args}) == len(node.args) else [node] * 2
        )
        if node.kwargs or left is node:
            return None
        terms = []
        if any(each.entry for each in self._blocks(left, 0)):
            for block in self._blocks(left, 0):
                weights = build.narrow(right, 0, block.start, block.load.lanes)
                product = build(aten.mm.default, self._table(build, block), weights)
                terms.append(
                    self._gathered(build, product, block.entry) if block.entry else product
                )
            return functools.reduce(functools.partial(build, aten.add.Tensor), [*terms, *bias])
        is_transposed = not any(each.entry for each in self._blocks(right, 0))
        blocks = self._blocks(left, 1) if is_transposed else self._blocks(right, 0)
        if bias or not any(each.entry for each in blocks):
            return None
        rows = right if is_transposed else build(aten.permute.default, left, [1, 0])
        for block in blocks:
            table, own = self._table(build, block), rows
            if block.entry:
                table = self._masked(build, table, block.entry)
                own = self._sum_of(build, rows, block.entry)
            terms.append(build(aten.mm.default, build(aten.permute.default, own, [1, 0]), table))
        joined = build(aten.cat.default, terms, 1) if len(terms) > 1 else terms[0]
        return build(aten.permute.default, joined, [1, 0]) if is_transposed else joined

    def _of_write(self, build: Builder, node: Node) -> Node | None:
        given, table = writes.options_of(node), operand(node)
        values = given["values"]
        if given.keys() - {"indices", "values", "reduce", "wraps"} or given.get("reduce") != "sum":
            return None
        if not self._splits or len(given["indices"]) != 1 or value(values).dim() < 2:
            return None
        if value(given["indices"][0]).dim() != 1:
            return None
        with without_modes():
            found = self._capture.select(node, outside_of(given))
            lines = self._capture.rows.lines(self._capture.along(values, 0, found.domain).flatten())
            filling = self._capture.filling(table)
        (_, (load,)), (entry,) = lines[0], found.entries
        if (
            len(lines) > 1
            or load.op is not Kind.LOAD
            or load.data.step != 1
            or not filling
            or filling.data
        ):
            return None
        product = load.data.tensor
        if (
            product.target is not aten.mm.default
            or load.args[0].op is not Kind.POSITION
            or load.data.dims != (0,)
        ):
            return None
        if not all_same(value(values).shape[1:], value(table).shape[1:]) or load.lanes != len(
            lines[0][0]
        ):
            return None
        # Otherwise the product is made anyway.
        if (product in self._early) != (node in self._early) or not self._only_feeds_writes(
            product
        ):
            return None
        if not self._is_smaller(entry, found.domain) or not same(value(product).stride(1), 1):
            return None
        weights = build.narrow(operand(product, 1), 1, load.data.offset, load.lanes)
        sums = build(aten.mm.default, self._sum_of(build, operand(product), entry), weights)
        return build.reshape(self._masked(build, sums, entry), build.sizes(table))

    def _only_feeds_writes(self, node: Node) -> bool:
        return all(
            writes.is_write(user)
            or (user in self._capture.captured and self._only_feeds_writes(user))
            for user in node.users
        )

    def _of_total(self, build: Builder, node: Node) -> Node | None:
        """A bias's gradient would otherwise need the messages in memory."""
        rows, dims = operand(node), node.args[1] if len(node.args) > 1 else None
        row = self._capture.captured.get(rows)
        if row is None or row.dim != 0 or not _counts(rows, row) or node.kwargs:
            return None
        if not isinstance(dims, (list, tuple)) or 0 not in [dim % row.codes.dim() for dim in dims]:
            return None
        with without_modes():
            values = list(cone(self._capture.rows.sources(row.codes)))
        written = {key[1] for key in self._made if key[0] is rows}
        for entry in sorted(
            (each for each in values if each.op is Kind.ENTRY), key=lambda e: e not in written
        ):
            if self._is_smaller(entry, row.domain) and value(rows).dtype == value(node).dtype:
                return build(node.target, self._sum_of(build, rows, entry), *node.args[1:])
        return None


def _counts(node: Node, row: Row) -> bool:
    """Whether one dimension has exactly an entry for each position."""
    return same(value(node).shape[row.dim], row.domain)


def _has_contiguous_rows(table: torch.Tensor) -> bool:
    return all(
        same(size, 1) or same(table.stride(dim), table.shape[dim + 1 :].numel())
        for dim, size in list(enumerate(table.shape))[1:]
    )
