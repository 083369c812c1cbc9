"""The part of a traced graph that one value needs. The graph may update tensors in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from ..._runtime.unstable import by_name, schema_of, tree_leaves


def memory_of(node: Node) -> set[Any]:
    tensors = (each for each in tree_leaves(node.meta.get("val")) if isinstance(each, Tensor))
    return {each.untyped_storage() for each in tensors if each.layout == torch.strided}


def written_arguments(op: Any, args: Sequence[Any], keywords: Any) -> Iterator[Any]:
    if hasattr(op, "overloadpacket") and schema_of(op).is_mutable:
        given = by_name(op, args, keywords)
        for each in schema_of(op).arguments:
            if each.alias_info and each.alias_info.is_write:
                yield from tree_leaves(given.get(each.name))


def written_by(node: Node) -> set[Any]:
    written = written_arguments(node.target, node.args, node.kwargs)
    return set().union(*(memory_of(each) for each in written if isinstance(each, Node)))


def written_in(graph: Graph) -> set[Any]:
    return set().union(*map(written_by, graph.nodes))


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


class Slice:
    """Computes one value from the values of `inputs`, and changes none of them."""

    def __init__(self, root: torch.nn.Module, last: Node) -> None:
        needed, read, written = {last}, set[Any](), set[Any]()
        nodes = [*last.graph.nodes]
        for node in reversed(nodes[: nodes.index(last) + 1]):
            if node in needed or written_by(node) & read:
                needed.update([node, *node.all_input_nodes])
                read.update(*map(memory_of, node.all_input_nodes))
                written |= written_by(node)
        self.nodes = [node for node in nodes if node in needed]
        self.inputs = [node for node in self.nodes if node.op == "placeholder"]
        graph, copies = Graph(), dict[Node, Node]()
        for node in sorted(self.nodes, key=lambda each: each.op != "placeholder"):
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
        for node in (each for each in self.inputs if memory_of(each) & written):
            with graph.inserting_before(
                copies[next(n for n in self.nodes if n not in self.inputs)]
            ):
                clone = graph.call_function(torch.clone, (copies[node],))
            copies[node].replace_all_uses_with(clone)
            clone.args = (copies[node],)
        graph.output(copies[last])
        self._module = GraphModule(root, graph)

    def __call__(self, given: dict[Node, Any]) -> Any:
        with torch.no_grad():
            return self._module.forward(*map(given.__getitem__, self.inputs))
