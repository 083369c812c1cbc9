"""Has Inductor compute a small table once, and not again for each row that it gathers from it."""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

from . import views
from .builder import Builder
from .loops.legality import READS, STORED, is_within
from .views import aten, operand, value

_DEAR = (aten.pow, aten.rsqrt, aten.sqrt, aten.exp, aten.log, aten.tanh, aten.sigmoid)


def _is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def _is_dear(node: Node, depth: int = 4) -> bool:
    node = views.origin(node)
    if not depth or not _is_pointwise(node):
        return False
    is_own = getattr(node.target, "overloadpacket", None) in _DEAR
    return is_own or any(_is_dear(each, depth - 1) for each in node.all_input_nodes)


def store_small_tables(graph: Graph) -> None:
    """In `degree.rsqrt()[edges]`, Inductor would take the root again for each edge."""
    for node in [node for node in graph.nodes if node.target in READS and value(node).is_cpu]:
        table = views.origin(operand(node))
        if _is_dear(table) and is_within(2 * value(table).numel(), value(node).numel()):
            stored = Builder(table)(STORED, table)
            table.append(stored)
            table.replace_all_uses_with(stored)
            stored.args = (table,)
