"""Moves a linear layer from gathered rows onto their table, where that has fewer rows.

terms.py writes the layer's input as A = sum of P(x), where each P gathers, broadcasts or scales
rows, and Wx is the block of W that meets x's columns. With P' the transpose of P:

    A @ W     = sum of P(x @ Wx)
    G.T @ A   = sum of P'(G).T @ x
    P'(G @ W) = P'(G) @ W
    G.sum(0)  = P'(G).sum(0)

Each only reorders the sum inside a matrix product, or over the positions, which float32 and float64
can afford, given three things.

- Terms that are added in the same columns may cancel, as in `x[j] - x[i]` far from the origin. The
  program takes that difference before it rounds a product. So their products and sums are made in
  float64, and a program that is in float64 already is left alone.
- PyTorch sums over the positions in blocks, and one row may have any number of them. So P' sums
  in float64, or in short stretches whose totals are.
- Zero times a NaN would be NaN, so a row that no position selects is masked out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._runtime.unstable import by_name, stable_topological_sort
from .. import views, writes
from ..builder import Builder, SizeNodes
from ..siblings import is_plain
from ..sizes import Size, all_same, same, usual
from ..views import aten, operand, value
from . import log, reads
from .capture import MOST_COEFFICIENTS
from .expressions import NotCaptured
from .legality import Rules, is_size, is_within, needed_by_forward
from .positions import common_shape
from .sinks import IN_STRETCHES
from .terms import (
    Scale,
    Spread,
    Term,
    Terms,
    behind_reshapes,
    by_blocks,
    reshaped,
    sliced_columns,
    width_of,
)

WIDE = (torch.float32, torch.float64)
_FEW_COLUMNS = 16


def _saves(terms: list[Term], rows: Size) -> bool:
    """Whether the moved products take at most half of the arithmetic. float64 counts twice."""
    for block in by_blocks(terms):
        tables = {(each.source, each.offset): each.rows for each in block}
        cancels = len(block) > 1
        if not all(each.spread for each in block):
            return False
        if cancels and value(block[0].source).dtype == torch.float64:
            return False
        if not is_within((4 if cancels else 2) * sum(tables.values()), rows):
            return False
    return True


def _are_products(terms: list[Term], rows: Size) -> bool:
    return all(each.source.target is aten.mm.default and not each.spread for each in terms)


def _transposed(node: Node) -> Node | None:
    """The matrix whose transpose it is."""
    if node.target is not aten.permute.default or node.args[1] != [1, 0]:
        return None
    return operand(node)


def _untransposed(node: Node) -> Node:
    while (inner := _transposed(node)) and (same_again := _transposed(inner)):
        node = same_again
    return node


def _is_small(weights: Node) -> bool:
    """A loop multiplies by such a matrix itself."""
    return usual(value(weights).numel()) <= MOST_COEFFICIENTS


def _spread_undone_by(node: Node) -> tuple[Node, Spread] | None:
    """If the node is P' of some rows: those, and P."""
    if node.target is aten.sum.dim_IntList:
        rows, given = operand(node), by_name(node.target, node.args, node.kwargs)
        outer: list[Size] = [*value(rows).shape[:-1]]
        dims = {dim % (len(outer) + 1) for dim in given.get("dim") or ()}
        if not dims or len(outer) in dims or value(rows).dtype != value(node).dtype:
            return None
        return rows, Spread([1 if dim in dims else size for dim, size in enumerate(outer)], outer)
    if not writes.is_write(node):
        return None
    given, zeros = writes.options_of(node), views.origin(operand(node))
    indices = reads.as_indices(given["indices"], given.get("wraps", True))
    if given.keys() - {"indices", "values", "reduce", "wraps"} or given.get("reduce") != "sum":
        return None
    if not indices or zeros.target is not aten.full.default or zeros.args[1] != 0:
        return None
    shape, first, end = value(node).shape, indices.dims[0], len(indices.tensors)
    outer = [
        *shape[:first],
        *common_shape([each for each in indices.tensors if each]),
        *shape[end:],
    ]
    if end == len(shape) or not all_same(value(given["values"]).shape, outer):
        return None
    return given["values"], Spread(shape[:-1], outer[:-1], indices)


class Linear:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._rules, self._sizes = graph, Rules(graph), SizeNodes(graph.nodes)
        self._early = needed_by_forward(graph)
        self._made: dict[Any, Node] = {}
        # For each pass and matrix G, some P'(G).
        self._totals: dict[Any, Node] = {}
        self._changed = False

    def run(self) -> bool:
        """Says whether it has changed the graph."""
        floats = [
            node
            for node in self._graph.nodes
            if isinstance(tensor := node.meta.get("val"), torch.Tensor)
            and tensor.dtype in WIDE
            and is_plain(tensor)
        ]
        for node in floats:
            if node.target in (aten.mm.default, aten.addmm.default) and not node.kwargs:
                self._replace(node, self._of_product)
        self._tidy()
        self._move_past_sums(floats)
        for node in floats:
            self._replace(node, self._of_total)
        self._tidy()
        return self._changed

    def _tidy(self) -> None:
        """A sum that is shared may have been made for a later node."""
        if self._changed:
            stable_topological_sort(self._graph)
            self._graph.eliminate_dead_code()
            self._sizes = SizeNodes(self._graph.nodes)

    def _replace(self, node: Node, rule: Any, *more: Any) -> None:
        build = Builder(node, self._sizes)
        if node.users and (found := rule(build, node, *more)):
            found = build.reshape(build.cast(found, value(node).dtype), build.sizes(node))
            node.replace_all_uses_with(build.laid_out_as(found, value(node)))
            self._early.update([found] * (node in self._early))
            self._changed = True
            if rule == self._of_product:
                log.report_linear(node, node in self._early)

    def _once(self, build: Builder, key: Any, make: Any) -> Node:
        key = (key, build.anchor in self._early)
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _shaped(self, build: Builder, rows: Node, shape: Sequence[Size], width: int) -> Node:
        return build.reshape(rows, [*(self._sizes.node(build, each) for each in shape), width])

    def _matrix(self, build: Builder, rows: Node, width: int | None = None) -> Node:
        width = width or width_of(rows)
        assert width
        return self._shaped(build, rows, [value(rows).numel() // width], width)

    def _table(self, build: Builder, term: Term, dtype: torch.dtype) -> Node:
        rows = self._matrix(build, term.source, term.width)
        return build.cast(build.narrow(rows, 1, term.offset, term.length), dtype)

    def _scaled(self, build: Builder, rows: Node, scale: Scale) -> Node:
        rows = self._shaped(build, rows, scale.shape, value(rows).shape[-1])
        return build(scale.op, rows, build.cast(scale.factor, value(rows).dtype))

    def _pushed(self, build: Builder, rows: Node, term: Term) -> Node:
        """Applies P to the rows: gathers, broadcasts and scales them."""
        if spread := term.spread:
            width = value(rows).shape[-1]
            rows = self._shaped(build, rows, spread.inner, width)
            if spread.indices:
                rows = reads.gathered(build, rows, spread.indices)
            else:
                rows = build.expand(
                    rows, [*(self._sizes.node(build, e) for e in spread.outer), width]
                )
        for scale in reversed(term.scales):
            rows = self._scaled(build, rows, scale)
        return self._matrix(build, rows)

    def _summed(self, build: Builder, rows: Node, spread: Spread, **options: Any) -> Node:
        width = value(rows).shape[-1]
        rows = self._shaped(build, rows, spread.outer, width)
        if not spread.indices:
            dims = [
                dim for dim, size in enumerate(spread.inner) if not same(size, spread.outer[dim])
            ]
            return build(aten.sum.dim_IntList, rows, dims, True)
        shape = [*(self._sizes.node(build, each) for each in spread.inner), width]
        zeros, indices = build.full(shape, 0, value(rows).dtype), spread.indices
        options.update(reduce="sum", wraps=indices.wraps)
        return build(writes.WRITE, *writes.arguments(zeros, indices.plain(build), rows, **options))

    def _pulled(self, build: Builder, rows: Node, term: Term, dtype: torch.dtype) -> Node:
        """Applies P' to the rows, which sums them back onto their table, in at least that dtype."""
        spread, source = term.spread, (behind_reshapes(_untransposed(rows)), width_of(rows))
        key = (source, *(each.key for each in term.scales), spread and spread.key)

        def make() -> Node:
            own = build.cast(rows, dtype)
            for scale in term.scales:
                own = self._scaled(build, own, scale)
            if term.is_gathered and spread and dtype != torch.float64:
                own = self._summed(build, own, spread, accumulate_dtype=torch.float64)
                own.meta[IN_STRETCHES] = True
            elif spread:
                own = self._summed(build, own, spread)
            if spread and not term.scales:
                self._totals.setdefault((source, build.anchor in self._early), own)
            return self._matrix(build, own)

        wide = self._made.get(((key, torch.float64), build.anchor in self._early))
        return build.cast(wide or self._once(build, (key, dtype), make), dtype)

    def _masked(self, build: Builder, table: Node, term: Term) -> Node:
        """The table with zeros in the rows that no position selects."""
        if not (term.is_gathered and (spread := term.spread)):
            return table

        def count() -> Node:
            shape = [*(self._sizes.node(build, each) for each in spread.outer), 1]
            counts = self._summed(build, build.full(shape, 1, torch.float32), spread)
            return self._matrix(build, counts)

        is_selected = build(aten.gt.Scalar, self._once(build, spread.key, count), 0)
        return build(aten.where.self, is_selected, table, build.full([], 0, value(table).dtype))

    def _gathered_terms(self, matrix: Node | None) -> list[list[Term]]:
        """The terms of a matrix, by blocks of columns. Empty unless some of them are gathered."""
        if matrix is None or not width_of(matrix):
            return []
        terms = Terms(self._rules, _saves).of(matrix)
        return by_blocks(terms) if any(each.is_gathered for each in terms) else []

    def _of_product(self, build: Builder, node: Node) -> Node | None:
        *bias, left, right = (operand(node, k) for k in range(len(node.args)))
        if width_of(node) and not _is_small(right) and (blocks := self._gathered_terms(left)):
            parts = [self._of_block(build, each, right) for each in blocks]
            return _total(build, [(1, each) for each in (*parts, *bias)])
        if bias:
            return None
        left = _untransposed(left)
        if blocks := self._gathered_terms(right):
            rows = _transposed(left) or build.permute(left, [1, 0])
            return self._of_weights(build, blocks, rows)
        if blocks := self._gathered_terms(_transposed(left)):
            found = self._of_weights(build, blocks, right)
            return found and build.permute(found, [1, 0])
        return None

    def _of_block(self, build: Builder, block: list[Term], weights: Node) -> Node:
        """The share of A @ W that comes from one block of A's columns."""
        dtype = torch.float64 if len(block) > 1 else value(weights).dtype
        own = build.cast(build.narrow(weights, 0, block[0].start, block[0].length), dtype)
        products: dict[Any, Node] = {}
        for each in block:
            if (key := (each.source, each.offset)) not in products:
                products[key] = build(aten.mm.default, self._table(build, each, dtype), own)
        parts = [
            (e.coefficient, self._pushed(build, products[e.source, e.offset], e)) for e in block
        ]
        return build.cast(_total(build, parts), value(weights).dtype)

    def _of_weights(self, build: Builder, blocks: list[list[Term]], rows: Node) -> Node | None:
        """Rewrites the weights' gradient, G.T @ A."""
        if not width_of(rows):
            return None
        columns = []
        for block in sorted(blocks, key=len, reverse=True):
            dtype, parts = torch.float64 if len(block) > 1 else value(rows).dtype, []
            for each in block:
                sums = self._pulled(build, rows, each, dtype)
                table = self._masked(build, self._table(build, each, dtype), each)
                parts.append((each.coefficient, _over_rows(build, sums, table)))
            columns.append((block[0].start, build.cast(_total(build, parts), value(rows).dtype)))
        return _side_by_side(build, [each for _, each in sorted(columns)])

    def _move_past_sums(self, floats: list[Node]) -> None:
        """P'(G @ W), unless something else needs those columns of the product."""
        search, found = Terms(self._rules, _are_products), dict[Node, list[Term]]()
        for node in floats:
            try:
                undone = node.users and width_of(node) and _spread_undone_by(node)
            except NotCaptured:
                continue
            if not undone or not _are_products(terms := search.of(undone[0]), 0):
                continue
            spread, products = undone[1], {each.source for each in terms}
            if any(
                _is_small(operand(each, 1))
                or not width_of(operand(each))
                or not self._rules.may_look_behind(each)
                or (each in self._early) != (node in self._early)
                for each in products
            ):
                continue
            if is_within(2 * math.prod(spread.inner), math.prod(spread.outer)):
                found[node] = [each._replace(spread=spread) for each in terms]

        def is_needed(node: Node, columns: range) -> bool:
            for user in (each for each in node.users if not is_size(each) and each not in found):
                if part := sliced_columns(user):
                    own = range(
                        max(columns.start - part.start, 0),
                        min(columns.stop, part.stop) - part.start,
                    )
                    if own and is_needed(user, own):
                        return True
                elif reshaped(user) is node and width_of(user) == width_of(node):
                    if is_needed(user, columns):
                        return True
                elif user not in search.opened or is_needed(user, range(width_of(user) or 0)):
                    return True
            return False

        while needed := [
            node
            for node, terms in found.items()
            if any(is_needed(e.source, range(e.offset, e.offset + e.length)) for e in terms)
        ]:
            found = {node: terms for node, terms in found.items() if node not in needed}
        for node, terms in found.items():
            self._replace(node, self._of_sum, terms)
        self._tidy()
        for product in {each.source for terms in found.values() for each in terms}:
            for node in views.with_views([product], also=[aten.clone.default]):
                if sliced_columns(node) and behind_reshapes(operand(node)) is product:
                    self._replace(node, self._of_slice, product)

    def _of_sum(self, build: Builder, node: Node, terms: list[Term]) -> Node:
        columns = []
        for block in by_blocks(terms):
            parts = []
            for each in block:
                sums = self._pulled(build, operand(each.source), each, value(node).dtype)
                weights = build.narrow(operand(each.source, 1), 1, each.offset, each.length)
                parts.append((each.coefficient, build(aten.mm.default, sums, weights)))
            columns.append(_total(build, parts))
        return self._masked(build, _side_by_side(build, columns), terms[0])

    def _of_slice(self, build: Builder, node: Node, product: Node) -> Node | None:
        """What is left of a product whose other columns have moved."""
        columns = sliced_columns(node)
        if not columns or width_of(operand(node)) != width_of(product):
            return None
        weights = build.narrow(operand(product, 1), 1, columns.start, len(columns))
        return build(aten.mm.default, operand(product), weights)

    def _of_total(self, build: Builder, node: Node) -> Node | None:
        """Rewrites a bias's gradient, G.sum(0)."""
        undone = node.target is aten.sum.dim_IntList and _spread_undone_by(node)
        if not undone or not same(math.prod(undone[1].inner), 1):
            return None
        source = behind_reshapes(undone[0]), width_of(node)
        sums = self._totals.get((source, node in self._early))
        return sums and build(aten.sum.dim_IntList, self._matrix(build, sums), [0])


def _total(build: Builder, parts: Sequence[tuple[float, Node]]) -> Node:
    def add(total: Node, part: tuple[float, Node]) -> Node:
        alpha = {} if abs(part[0]) == 1 else {"alpha": abs(part[0])}
        return build(aten.sub.Tensor if part[0] < 0 else aten.add.Tensor, total, part[1], **alpha)

    (coefficient, first), *others = parts
    first = first if coefficient == 1 else build(aten.mul.Tensor, first, coefficient)
    return functools.reduce(add, others, first)


def _over_rows(build: Builder, one: Node, other: Node) -> Node:
    """one.T @ other. MKL is several times as fast with a few columns on the left."""
    if value(other).shape[1] < min(value(one).shape[1], _FEW_COLUMNS):
        return build.permute(_over_rows(build, other, one), [1, 0])
    return build(aten.mm.default, build.permute(one, [1, 0]), other)


def _side_by_side(build: Builder, columns: list[Node]) -> Node:
    return build(aten.cat.default, columns, 1) if len(columns) > 1 else columns[0]
