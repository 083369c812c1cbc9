"""Shortens a trace's chains of views. Each node costs the compiler about ten milliseconds.

Most of an e3nn model's trace is the views that `einsum` makes, and those of their gradients. A view
is replaced only by a shorter way to the same memory, with the same sizes and strides.
"""

from __future__ import annotations

from typing import Any

from torch import Tag, Tensor
from torch.fx import Graph, Node

from ..sizes import expression, fixed, is_contiguous
from ..views import RESHAPES, aten, operand, value
from .slices import memory_of

_REORDERINGS = {*RESHAPES, aten.permute.default, aten.t.default, aten.transpose.int}
_MAY_BE_WHOLE = (aten.expand.default, aten.slice.Tensor)


def _axes(tensor: Tensor) -> list[tuple[Any, Any]]:
    """The size and stride of each dimension that has more than one entry."""
    pairs = zip(map(expression, tensor.shape), map(expression, tensor.stride()), strict=True)
    return [(size, stride) for size, stride in pairs if size != 1]


def shape_of(node: Node) -> list[Any]:
    return [*map(expression, value(node).shape)]


def _keeps_elements(node: Node) -> bool:
    is_whole = node.target in _MAY_BE_WHOLE and shape_of(node) == shape_of(operand(node))
    return node.target in _REORDERINGS or is_whole


def _made(like: Node, op: Any, *args: Any) -> Node:
    with like.graph.inserting_before(like):
        node = like.graph.call_function(op, args)
    node.meta.update(like.meta)
    return node


def _from(source: Node, node: Node) -> Node | None:
    """The node as the source itself, or as one view of it."""
    theirs, own = _axes(value(source)), _axes(value(node))
    if theirs == own and shape_of(source) == shape_of(node):
        return source
    if source is operand(node):
        return None
    sizes = [-1 if (size := fixed(each)) is None else size for each in value(node).shape]
    is_in_order = theirs == own or (is_contiguous(value(source)) and is_contiguous(value(node)))
    if is_in_order and sizes.count(-1) <= 1 and 0 not in sizes:
        return _made(node, aten.view.default, source, sizes)
    if len(theirs) == len({*own}) == value(source).dim() == value(node).dim() and {*own} == {
        *theirs
    }:
        return _made(node, aten.permute.default, source, [*map(theirs.index, own)])
    return None


def shorten_views(graph: Graph, trains: bool) -> None:
    known: dict[Any, Node] = {}
    # An operator such as `squeeze_` changes one tensor's sizes, and so not those of its aliases.
    resizing = (e for e in graph.nodes if Tag.inplace_view in getattr(e.target, "tags", ()))
    resized = set().union(*(memory_of(operand(each)) for each in resizing))
    for node in [*graph.nodes]:
        if node.target is aten.detach.default and not trains:
            node.target = aten.alias.default
        if (
            not (node.target in _REORDERINGS or node.target in _MAY_BE_WHOLE)
            or memory_of(node) & resized
        ):
            continue
        chain = [node]
        while _keeps_elements(chain[-1]):
            chain.append(operand(chain[-1]))
        shorter = next(filter(None, (_from(each, node) for each in chain[:0:-1])), node)
        if shorter not in chain[1:]:
            shorter = known.setdefault(
                (shorter.target, str(shorter.args), str(shorter.kwargs)), shorter
            )
        if shorter is not node:
            node.replace_all_uses_with(shorter)
            graph.erase_node(node)
    graph.eliminate_dead_code()
