"""Under npugraph_ex, a write into a view of a cache is made in place, and so is each of several.

Its own pass takes only a node whose result goes straight back to an input. For the others it would
copy the whole cache, twice. Ours is the one that we run in Inductor, and is legal for the same
reasons: it sees a graph that changes nothing until its last nodes, and keeps each read of the old
value ahead of the write. npugraph_ex then runs the nodes in order.

It is held to inputs, since a later pass may move a temporary into the result of a `cat`.
"""

from __future__ import annotations

import functools
import re
from types import ModuleType
from typing import Any

from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from ..._runtime.unstable import detect_fake_mode, enable_python_dispatcher
from .. import views, writes
from ..in_place import rewrite
from ..views import aten, operand


def _uses_streams(node: Node) -> bool:
    """With several streams, the nodes do not run in the order in which they stand."""
    is_call = node.op == "call_function" and re.search("stream|scope|event", str(node.target))
    return bool(is_call) or "stream" in node.meta.get("custom", {})


def _returns_an_update(graph: Graph) -> bool:
    """Nothing in the graph says whether such a result is meant to be the input, or a copy."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    updated = {views.path_to(operand(copy, side))[0] for copy in copies for side in (0, 1)}
    (output,) = graph.find_nodes(op="output")
    paths = map(views.path_to, output.all_input_nodes)
    return any(path[0] in updated or path[0] in copies for path in paths)


def _describe_views(graph: Graph) -> None:
    """npugraph_ex's own pass tells whose memory a node has from the node's fake tensor."""
    for node in graph.nodes:
        if views.is_view(node) and views.is_input(views.path_to(node)[0]):
            args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
            node.meta["val"] = node.target(*args, **kwargs)


def _write_in_place(module: GraphModule) -> None:
    graph = module.graph
    if not any(map(writes.is_write, graph.nodes)) or not rewrite.updates_an_input(graph):
        return
    mode = detect_fake_mode([node.meta.get("val") for node in graph.nodes])
    if mode is None or any(map(_uses_streams, graph.nodes)) or _returns_an_update(graph):
        return
    with mode, enable_python_dispatcher():
        rewrite.plan(graph, (), only_inputs=True)
        rewrite.carry_out(graph, ())
        _describe_views(graph)
    module.recompile()


def install(converter: ModuleType) -> None:
    theirs = converter.AclConcreteGraph.optimize_graph_without_runtime

    @functools.wraps(theirs)
    def optimize(concrete: Any, *args: Any, **keywords: Any) -> Any:
        # torch_npu 2.10.0 has no such option yet.
        if getattr(concrete.config, "input_inplace_pass", True):
            _write_in_place(concrete.fx_graph)
        return theirs(concrete, *args, **keywords)

    converter.AclConcreteGraph.optimize_graph_without_runtime = optimize
