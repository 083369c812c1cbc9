"""Adding nodes to a graph of ATen operators, with their fake values. Needs the fake mode."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from .._runtime.unstable import starts_backward
from . import views
from .sizes import Size, all_same, expression, same, usual
from .views import aten, value

# The partitioner reads which pass a node belongs to, and whether it is checkpointed.
_INHERITED = {"partitioner_tag", "recompute", "ac_graph_id", "custom"}
# By the names of sympy's classes, and PyTorch's.
_ARITHMETIC = {"Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv}
CAST = torch.ops.prims.convert_element_type.default


class Builder:
    """Adds nodes just before a given one, which they will mostly replace.

    With `known`, a size is taken from a node that is there anyway, so that no tensor is kept only
    for its size.
    """

    def __init__(self, anchor: Node, known: SizeNodes | None = None) -> None:
        self.anchor, self._known = anchor, known

    def __call__(self, op: Any, *args: Any, **keywords: Any) -> Node:
        fakes, fake_keywords = map_arg((args, keywords), lambda node: node.meta["val"])
        result = op(*fakes, **fake_keywords)
        with self.anchor.graph.inserting_before(self.anchor):
            node = self.anchor.graph.call_function(op, args, keywords)
        node.meta = {key: each for key, each in self.anchor.meta.items() if key in _INHERITED}
        node.meta["val"], node.stack_trace = result, self.anchor.stack_trace
        return node

    def size(self, node: Node, dim: int) -> int | Node:
        size = value(node).shape[dim]
        if isinstance(size, int):
            return size
        found = self._known and self._known.find(self, expression(size))
        return self(aten.sym_size.int, node, dim) if found is None else found

    def sizes(self, node: Node) -> list[int | Node]:
        return [self.size(node, dim) for dim in range(value(node).dim())]

    def reshape(self, node: Node, sizes: list[int | Node]) -> Node:
        wanted: Any = map_arg(sizes, value)
        if all_same(value(node).shape, wanted):
            return node
        if views.apply(aten.view.default, value(node), [sizes], {}) is None:
            node = self(aten.clone.default, node, memory_format=torch.contiguous_format)
        return self(aten.view.default, node, sizes)

    def expand(self, node: Node, sizes: list[int | Node]) -> Node:
        wanted: Any = map_arg(sizes, value)
        return (
            node if all_same(value(node).shape, wanted) else self(aten.expand.default, node, sizes)
        )

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if value(node).dtype == dtype else self(CAST, node, dtype)

    def full(self, sizes: list[int | Node], number: float, dtype: torch.dtype) -> Node:
        return self(aten.full.default, sizes, number, dtype=dtype, device=torch.device("cpu"))

    def flattened(self, node: Node) -> Node:
        if value(node).dim() == 1:
            return node
        dense = self(aten.clone.default, node, memory_format=torch.contiguous_format)
        return self(aten.view.default, dense, [-1])

    def narrow(self, node: Node, dim: int, start: int, length: int) -> Node:
        is_whole = same(value(node).shape[dim], length)
        return node if is_whole else self(aten.slice.Tensor, node, dim, start, start + length)

    def permute(self, node: Node, order: list[int]) -> Node:
        return node if order == sorted(order) else self(aten.permute.default, node, order)

    def laid_out_as(self, node: Node, like: Tensor) -> Node:
        """Later views count on the strides of the dense tensor that it replaces."""
        if views.same_layout(value(node), like):
            return node
        order = sorted(range(like.dim()), key=lambda dim: -usual(like.stride()[dim]))
        copy = self(
            aten.clone.default, self.permute(node, order), memory_format=torch.contiguous_format
        )
        return self.permute(copy, [*map(order.index, sorted(order))])


class SizeNodes:
    """Finds a size in the earliest of some nodes that has it, so no tensor is kept for its size."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._holders: dict[Any, tuple[Node, int | None]] = {}
        # A gradient that comes in stands early, but the forward pass cannot read it.
        for node in sorted(nodes, key=starts_backward):
            found = node.meta.get("val")
            for dim, size in enumerate(found.shape if isinstance(found, Tensor) else ()):
                self._holders.setdefault(expression(size), (node, dim))
            if isinstance(found, torch.SymInt):
                if node.op == "placeholder" or expression(found) not in self._holders:
                    self._holders[expression(found)] = (node, None)

    def find(self, build: Builder, size: Any) -> int | Node | None:
        """The node for a size, given as its sympy expression."""
        if not getattr(size, "free_symbols", None):
            return int(size)
        op = _ARITHMETIC.get(type(size).__name__)
        if op and all(each.is_integer for each in size.args):
            parts = [self.find(build, each) for each in size.args]
            if None not in parts:
                return functools.reduce(functools.partial(build, op), parts)
        holder, dim = self._holders.get(size, (None, None))
        return holder if holder is None or dim is None else build(aten.sym_size.int, holder, dim)

    def node(self, build: Builder, size: Size) -> int | Node:
        found = self.find(build, expression(size))
        assert found is not None, f"no node has the size {size}"
        return found
