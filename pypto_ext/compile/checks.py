"""Checks each index that Inductor's own code is left with, before that code runs.

Inductor's check throws inside a parallel region, which ends the process. Ours is an operator that
raises, or else returns a zero. Adding that to the index puts the check first, and copies nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from .._runtime.unstable import by_name, decomposed_from
from .builder import Builder, SizeNodes
from .packages import refuses_negatives
from .sizes import expression, same
from .views import aten, operand, value

_CHECK = torch.ops.pypto._check_index.default
_LISTED = (aten.index, aten.index_put, aten.index_put_)
_ALONG = (
    *(aten.gather, aten.scatter, aten.scatter_add, aten.scatter_reduce),
    *(aten.scatter_, aten.scatter_add_, aten.scatter_reduce_),
)
# These make indices that are in range, which a check would only force into memory.
_OWN_INDICES = (aten.grid_sampler_2d, aten.roll)


def _indices(node: Node) -> Iterator[tuple[Node, int, bool]]:
    """Each integer index, its dimension, and whether PyTorch wraps its negative entries."""
    kind = getattr(node.target, "overloadpacket", None)
    if kind is not aten.embedding and kind not in (*_LISTED, *_ALONG):
        return
    if decomposed_from(node) in _OWN_INDICES:
        return
    given = by_name(node.target, node.args, node.kwargs)
    if kind is aten.embedding:
        yield given["indices"], 0, False
    elif kind in _ALONG:
        yield given["index"], given["dim"] % max(value(node).dim(), 1), False
    else:
        dim = 0
        for index in given["indices"]:
            is_mask = index is not None and value(index).dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield index, dim, not refuses_negatives(node)
            dim += value(index).dim() if is_mask else 1


def _size(table: Node, dim: int) -> Any:
    return expression(value(table).shape[dim]) if value(table).dim() else 1


def _checked(build: Builder, index: Node, table: Node, dim: int, wraps: bool) -> Node:
    # If the table gets one more reader, even of its size, Inductor computes all of it. So the size
    # is taken from elsewhere.
    size = SizeNodes(table.graph.find_nodes(op="placeholder")).find(build, _size(table, dim))
    size = build.size(table, dim) if size is None else size
    # An index that is expanded is checked, and if need be computed, before it is.
    source = index
    while source.target is aten.expand.default:
        source = operand(source)
    return build(aten.add.Tensor, index, build(_CHECK, source, size, dim, wraps))


def check_indices(graph: Graph) -> None:
    """Needs the fake mode."""
    made: dict[Any, Node] = {}
    for node in list(graph.nodes):
        found = [each for each in _indices(node) if value(each[0]).is_cpu]
        # PyTorch does not look at the indices of a call that selects nothing.
        if not found or not value(node).is_cpu or same(value(node).numel(), 0):
            continue
        table, checked = operand(node), []
        for index, dim, wraps in found:
            key = (index, _size(table, dim), wraps)
            if key not in made:
                made[key] = _checked(Builder(node), index, table, dim, wraps)
            checked.append((index, made[key]))
        _replace(node, checked)


def _replace(node: Node, checked: list[tuple[Node, Node]]) -> None:
    """One tensor may be the index of two dimensions, or the table or the values as well."""
    if isinstance(given := node.args[1], (list, tuple)):
        rest, integers = iter(new for _, new in checked), dict(checked)
        node.update_arg(1, [next(rest) if each in integers else each for each in given])
    else:
        node.update_arg(1 if isinstance(given, Node) else 2, checked[0][1])
