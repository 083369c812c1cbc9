"""Keeps the calls that wait for their device out of Inductor's CUDA graphs.

That depends on the arguments, so a tag on the operators would keep out too much.
"""

from __future__ import annotations

from typing import Any

from torch import fx

from .._dispatch.waits import waits
from .._runtime.unstable import MissingName, wrap


def _node_waits(node: fx.Node) -> bool:
    if getattr(node.target, "namespace", "") != "pypto":
        return False
    args, keywords = fx.map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
    return waits(node.target, args, keywords)


def install() -> None:
    def of_a_node(theirs: Any) -> Any:
        return lambda node: _node_waits(node) or theirs(node)

    def of_a_graph(theirs: Any) -> Any:
        return lambda gm: theirs(gm) or next(filter(_node_waits, gm.graph.nodes), None)

    try:
        # Inductor asks this of ATen's index_put, and can cut its graph around the node.
        wrap("node_is_unsafe", of_a_node)
    except MissingName:
        wrap("first_unsafe_node", of_a_graph)
