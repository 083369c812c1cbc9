"""Our loops under stock Inductor and AOTInductor, which take a config but no decompositions."""

from __future__ import annotations

from typing import Any

from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from . import siblings


def _as_our_write(node: Node) -> Graph | None:
    """What the backend would have decomposed it into. It takes the node's operands."""
    decompose, found = siblings.WRITES[node.target], []

    def call(*operands: Any) -> Any:
        given = dict(zip(node.all_input_nodes, operands, strict=True))
        args, keywords = map_arg((node.args, node.kwargs), given.__getitem__)
        found.append(decompose(*args, **keywords))
        return found[0]

    traced = make_fx(call)(*(each.meta["val"] for each in node.all_input_nodes))
    return None if found[0] is None else traced.graph


def take_over_writes(graph: Graph) -> None:
    """Needs the fake mode."""
    for node in [node for node in graph.nodes if node.target in siblings.WRITES]:
        if (own := _as_our_write(node)) is None:
            continue
        copies = dict(zip(own.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
        with graph.inserting_before(node):
            result = graph.graph_copy(own, copies)
        assert isinstance(result, Node)
        node.replace_all_uses_with(result)
        graph.erase_node(node)
