"""Our loops under stock Inductor and AOTInductor, which take a config but no decompositions."""

from __future__ import annotations

import functools
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from .._runtime.unstable import decomposed_from
from . import siblings
from .views import aten

# Inductor has made each of these an index or an index_put by the time that we see it.
_REFUSING = (aten.index_select, aten.index_add, aten.index_add_, aten.index_copy, aten.index_copy_)


def refuses_negatives(node: Node) -> bool:
    return decomposed_from(node) in _REFUSING


def _index_select(input: Tensor, indices: Any) -> Tensor | None:
    return siblings.index_select(input, len(indices) - 1, indices[-1])


def _decomposition(node: Node) -> siblings.Decomposition | None:
    if node.target is aten.index.Tensor and refuses_negatives(node):
        return _index_select
    if node.target is aten.index_put.default and refuses_negatives(node):
        return functools.partial(siblings.index_put, wraps=False)
    return siblings.WRITES.get(node.target)


def _as_ours(node: Node, decompose: siblings.Decomposition) -> Graph | None:
    """What the backend would have decomposed it into. It takes the node's operands."""
    found = []

    def call(*operands: Any) -> Any:
        given = dict(zip(node.all_input_nodes, operands, strict=True))
        args, keywords = map_arg((node.args, node.kwargs), given.__getitem__)
        found.append(decompose(*args, **keywords))
        return found[0]

    traced = make_fx(call)(*(each.meta["val"] for each in node.all_input_nodes))
    return None if found[0] is None else traced.graph


def take_over(graph: Graph) -> None:
    """Needs the fake mode."""
    for node in list(graph.nodes):
        decompose = _decomposition(node)
        if decompose is None or (own := _as_ours(node, decompose)) is None:
            continue
        copies = dict(zip(own.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
        with graph.inserting_before(node):
            result = graph.graph_copy(own, copies)
        assert isinstance(result, Node)
        node.replace_all_uses_with(result)
        graph.erase_node(node)
