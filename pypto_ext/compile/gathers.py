"""Finding the gather behind a node of an ATen graph, however it is spelled and viewed."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from . import views
from .legality import PUT_BACKWARD, READS, Rules
from .siblings import is_plain
from .sizes import all_same, is_expanded_along, same, same_beside, span_in
from .views import aten, operand, value

_RESHAPES = {*views.RESHAPES, aten.clone.default}
# The partitioner reads which pass a node belongs to, and whether it is checkpointed.
_INHERITED = {"partitioner_tag", "recompute", "ac_graph_id", "custom", "stack_trace"}
CAST = torch.ops.prims.convert_element_type.default
# How many steps a fold looks back. Each takes a few frames of Python's stack.
_DEEPEST = 48


def is_pointwise(node: Node) -> bool:
    """Inductor makes no tensor of such a node, unless a kernel like ours is to read it."""
    return node.target is CAST or torch.Tag.pointwise in getattr(node.target, "tags", ())


def same_node(a: Node, b: Node) -> bool:
    """Whether they are one node, or the same views of one."""
    while a is not b:
        if not views.is_view(a):
            return False
        if (a.target, a.kwargs, a.args[1:]) != (b.target, b.kwargs, b.args[1:]):
            return False
        a, b = operand(a), operand(b)
    return True


def first_form(vector: Node) -> Node:
    """The earliest node with a vector's entries, before any expand and select that cancel."""
    first, own = vector, value(vector)
    if own.dim() != 1 or same(own.stride(0), 0):
        return vector
    for each in reversed(views.path_to(vector)):
        tensor = each.meta.get("val")
        if not isinstance(tensor, Tensor) or tensor.dtype != own.dtype:
            break
        if all_same(tensor.shape, own.shape):
            first = each
        if each.target is aten.as_strided.default:
            break
    return first


class Builder:
    """Adds nodes, with their fake values, just before one that they will replace."""

    def __init__(self, anchor: Node, rules: Rules) -> None:
        self._anchor = anchor
        self.rules = rules
        # Whether the values must keep their bits, so that no step may move onto a table.
        self.is_exact = rules.is_compared(anchor)
        self.gathers: dict[tuple[Node, int], Gather | None] = {}
        self.depth = 0

    def source_of(self, node: Node) -> Node | None:
        """The node before any reshapes, if a fold may look behind all of them and it."""
        while self.depth < _DEEPEST and self.rules.may_look_behind(node):
            if node.target not in _RESHAPES:
                return node
            node = operand(node)
        return None

    def __call__(self, op: Any, *args: Any, **keywords: Any) -> Node:
        fakes, fake_keywords = map_arg((args, keywords), lambda node: node.meta["val"])
        result = op(*fakes, **fake_keywords)
        with self._anchor.graph.inserting_before(self._anchor):
            node = self._anchor.graph.call_function(op, args, keywords)
        node.meta = {key: each for key, each in self._anchor.meta.items() if key in _INHERITED}
        node.meta["val"] = result
        return node

    def size(self, node: Node, dim: int) -> int | Node:
        size = value(node).shape[dim]
        return size if isinstance(size, int) else self(aten.sym_size.int, node, dim)

    def sizes(self, node: Node) -> list[int | Node]:
        return [self.size(node, dim) for dim in range(value(node).dim())]

    def reshape(self, node: Node, sizes: list[int | Node]) -> Node:
        wanted: Any = map_arg(sizes, value)
        if all_same(value(node).shape, wanted):
            return node
        if views.apply(aten.view.default, value(node), [sizes], {}) is None:
            node = self(aten.clone.default, node, memory_format=torch.contiguous_format)
        return self(aten.view.default, node, sizes)

    def reshape_like(self, table: Node, dim: int, like: Node, like_dim: int) -> Node:
        """The table in the shape of `like`, but for its own size along the positions."""
        sizes = self.sizes(like)
        sizes[like_dim] = self.size(table, dim)
        return self.reshape(table, sizes)

    def with_rank(self, node: Node, rank: int) -> Node:
        while value(node).dim() < rank:
            node = self(aten.unsqueeze.default, node, 0)
        return node

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if value(node).dtype == dtype else self(CAST, node, dtype)

    def flat(self, node: Node) -> Node:
        if value(node).dim() == 1:
            return first_form(node)
        return self.reshape(node, [self(aten.sym_numel.default, node)])


@dataclasses.dataclass(frozen=True)
class Gather:
    """`table.index_select(dim, index)`. Negative entries count from the end if it wraps."""

    table: Node
    index: Node
    dim: int
    wraps: bool


def _as_read(build: Builder, node: Node, span: range) -> Gather | None:
    """`span` holds the dimensions of the node that count its positions."""
    dim = span.start
    table, args = operand(node), node.args
    if node.target is aten.gather.default:
        index = operand(node, 2)
        rank = value(table).dim()
        if len(span) > 1 or not isinstance(args[1], int) or rank == 0 or args[1] % rank != dim:
            return None
        if not same_beside(value(index).shape, value(table).shape, dim):
            return None
        if not is_expanded_along(value(index), dim):
            return None
        for other in reversed(range(rank)):
            index = index if other == dim else build(aten.select.int, index, other, 0)
        return Gather(table, first_form(index), dim, wraps=False)

    entries: Any = [args[1]] if node.target is aten.embedding.default else args[1]
    index = entries[-1]
    if len(entries) != dim + 1 or any(entries[:-1]) or not isinstance(index, Node):
        return None
    if value(index).dim() != len(span) or value(index).dtype not in (torch.int64, torch.int32):
        return None
    if node.target is PUT_BACKWARD:
        rows, accumulate, skip = value(table).shape, args[3], args[4]
        whole = (*rows[:dim], *value(index).shape, *rows[dim + 1 :])
        if not accumulate or skip or not all_same(value(node).shape, whole):
            return None
    return Gather(table, build.flat(index), dim, wraps=node.target is not aten.embedding.default)


def _through_view(build: Builder, node: Node, dim: int) -> Gather | None:
    """A view that leaves the positions alone is made of the table instead."""
    source, args = operand(node), node.args
    rank = value(source).dim()
    inner = dim
    if node.target is aten.permute.default:
        order: Any = args[1]
        inner = order[dim] % rank
    elif node.target is aten.expand.default:
        inner = dim - (value(node).dim() - rank)
        if inner < 0 or not same(value(source).shape[inner], value(node).shape[dim]):
            return None
    else:
        along: Any = args[1] if len(args) > 1 else 0
        along %= rank
        inner += node.target is aten.select.int and along <= dim
        if along == inner or node.meta.get("unbacked_bindings"):
            return None
    found = gather_behind(build, source, inner)
    if found is None:
        return None
    rest: Any = args[1:]
    if node.target is aten.expand.default:
        rest = [[-1 if each == dim else size for each, size in enumerate(build.sizes(node))]]
    return dataclasses.replace(found, table=build(node.target, found.table, *rest), dim=dim)


def _through_pointwise(build: Builder, node: Node, dim: int) -> Gather | None:
    """f(a[index], b[index], c) is f(a, b, c)[index], where c is the same for all positions."""
    result = node.meta["val"]
    # An integer division might fail on a row that no position selects.
    if not isinstance(result, Tensor) or not result.is_floating_point() or node.is_impure():
        return None
    if build.is_exact:
        return None
    found: dict[Node, Gather] = {}
    for each in node.all_input_nodes:
        tensor = each.meta.get("val")
        if not isinstance(tensor, Tensor):
            continue
        own = dim - result.dim() + tensor.dim()
        if own >= 0 and not same(tensor.shape[own], 1):
            if not (rows := gather_behind(build, each, own)):
                return None
            found[each] = rows
    if not found:
        return None
    first = next(iter(found.values()))
    count = value(first.table).shape[first.dim]
    if not all(
        same_node(rows.index, first.index) and same(value(rows.table).shape[rows.dim], count)
        for rows in found.values()
    ):
        return None
    args, keywords = map_arg(
        (node.args, node.kwargs), lambda n: found[n].table if n in found else n
    )
    wraps = all(rows.wraps for rows in found.values())
    return Gather(build(node.target, *args, **keywords), first.index, dim, wraps)


def gather_behind(build: Builder, node: Node, dim: int) -> Gather | None:
    """The node as a gather along `dim`. Any node that this adds may be left unused."""
    if (node, dim) not in build.gathers:
        build.depth += 1
        build.gathers[node, dim] = _find_gather(build, node, dim)
        build.depth -= 1
    return build.gathers[node, dim]


def _find_gather(build: Builder, node: Node, dim: int) -> Gather | None:
    source = build.source_of(node)
    if source is None or same(value(node).numel(), 0):
        return None
    views_of_rows = (aten.permute.default, aten.expand.default, aten.slice.Tensor, aten.select.int)
    known = source.target in (*READS, *views_of_rows) or is_pointwise(source)
    if not known or not is_plain(value(node)):
        return None
    span = span_in(value(source).shape, value(node).shape, dim)
    if span is None or same(value(node).shape[dim], 1):
        return None
    if source.target in READS:
        found = _as_read(build, source, span)
    elif len(span) == 1:
        through = _through_pointwise if is_pointwise(source) else _through_view
        found = through(build, source, span.start)
    else:
        return None
    if found is None or not is_plain(value(found.table), value(found.index)):
        return None
    if same(value(found.table).numel(), 0):
        return None
    table = build.reshape_like(found.table, found.dim, node, dim)
    return dataclasses.replace(found, table=table, dim=dim)
