"""Exported programs of format 1 hold `auto_functionalized(pypto.index_put_)`, or its v2.

PyTorch loses storage offsets when it compiles that, and no decomposition reaches into it. So each
is rewritten as it loads, into the form in which a write is traced today.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg

from .._runtime import unstable
from . import writes

aten = torch.ops.aten


def _is_old_write(node: Node) -> bool:
    is_wrapped = getattr(node.target, "__name__", "").startswith("auto_functionalized")
    return is_wrapped and node.args[0] is torch.ops.pypto.index_put_.default


def _as_block(base: Tensor, sizes: Any, strides: Any, offset: Any) -> tuple[Any, Any] | None:
    """A shape of the base, and the view's range in each of its dimensions, by falling stride."""
    numbers = (*base.shape, *sizes, *strides, offset)
    if not all(isinstance(each, int) for each in numbers) or not base.is_contiguous():
        return None
    shape, ranges, outer = [], [], base.numel()
    for stride, size in [*sorted(zip(strides, sizes, strict=True), reverse=True), (1, 1)]:
        if size == 1 and (not stride or outer % stride):
            stride = outer
        if not stride or outer % stride or offset // stride + size > outer // stride:
            return None
        shape.append(outer // stride)
        ranges.append((offset // stride, offset // stride + size))
        outer, offset = stride, offset % stride
    return shape, ranges


class _Rewrite:
    """The node gives None, and then the new value of `self` or of its base."""

    def __init__(self, node: Node) -> None:
        given: dict[str, Any] = dict(node.kwargs)
        self._node, self._options = node, given
        self._view = {name: given.pop(name) for name in node.kwargs if name.startswith("_")}
        self._base = given.pop("self") if "self" in given else self._view["_all_bases"][0]
        self._operands = (given.pop("indices"), given.pop("values"), given.pop("accumulate", False))

    def carry_out(self) -> None:
        result = self._new_base()
        for user in list(self._node.users):
            if user.args[1] == 0:
                user.graph.erase_node(user)
            else:
                # It keeps its name, which the program may use, and gets the base's strides.
                user.target, user.args = aten.copy.default, (self._base, result)
        self._node.graph.erase_node(self._node)

    def _add(self, op: Any, *args: Any, **keywords: Any) -> Node:
        with self._node.graph.inserting_before(self._node):
            node = self._node.graph.call_function(op, args, keywords)
        node.meta = {**self._node.meta, "val": op(*map_arg(args, _value), **keywords)}
        return node

    def _put(self, input: Node) -> Node:
        return self._add(torch.ops.pypto.index_put.default, input, *self._operands, **self._options)

    def _within(self, whole: Node, cuts: list[Any], update: Callable[[Node], Node]) -> Node:
        """Each cut is a slice's dimension, start and end."""
        if not cuts:
            return update(whole)
        part = self._within(self._add(aten.slice.Tensor, whole, *cuts[0]), cuts[1:], update)
        return self._add(aten.slice_scatter.default, whole, part, *cuts[0])

    def _new_base(self) -> Node:
        view, base = self._view, _value(self._base)
        if "_self_slice_dim" in view:
            cut = [view[f"_self_slice_{name}"] for name in ("dim", "start", "end")]
            return self._within(self._base, [cut], self._put)
        if "_self_size" not in view:
            return self._put(self._base)
        sizes, strides, offset = (view[f"_self_{n}"] for n in ("size", "stride", "storage_offset"))
        # It counts from the start of the storage that the program was traced with.
        if start := int(base.storage_offset()):
            is_fixed = isinstance(offset, int)
            offset = offset - start if is_fixed else self._add(operator.sub, offset, start)
        if block := _as_block(base, sizes, strides, offset):
            return self._in_block(*block, sizes, strides)
        return self._in_any_view(sizes, strides, offset)

    def _in_block(self, shape: list[int], ranges: Any, sizes: Any, strides: Any) -> Node:
        order = sorted(range(len(sizes)), key=lambda d: (strides[d], sizes[d]), reverse=True)

        def update(block: Node) -> Node:
            part = self._add(aten.squeeze.dim, block, -1)
            part = self._add(aten.permute.default, part, [*map(order.index, sorted(order))])
            part = self._add(aten.permute.default, self._put(part), order)
            return self._add(aten.unsqueeze.default, part, -1)

        cuts = [(dim, *each) for dim, each in enumerate(ranges) if each != (0, shape[dim])]
        whole = self._within(self._add(aten.view.default, self._base, shape), cuts, update)
        return self._add(aten.view.default, whole, list(_value(self._base).shape))

    def _in_any_view(self, sizes: Any, strides: Any, offset: Any) -> Node:
        base, (indices, values, accumulate) = _value(self._base), self._operands
        own = [
            stride if isinstance(stride, int) else self._add(aten.sym_stride.int, self._base, dim)
            for dim, stride in enumerate(base.stride())
        ]
        is_fixed = isinstance(offset, int)
        start = (
            offset * base.itemsize if is_fixed else self._add(operator.mul, offset, base.itemsize)
        )
        rest = writes.rest(indices, values, reduce="sum" if accumulate else None, **self._options)
        view = (sizes, strides, start, writes.as_text(base.dtype))
        return self._add(writes.WRITE, self._base, own, *view, *rest)


def _value(node: Node) -> Any:
    return node.meta["val"]


def migrate(root: GraphModule) -> None:
    for module in root.modules():
        if isinstance(module, GraphModule) and (
            old := [*filter(_is_old_write, module.graph.nodes)]
        ):
            for node in old:
                _Rewrite(node).carry_out()
            module.recompile()


def _migrating(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def read(*args: Any, **keywords: Any) -> Any:
        program = theirs(*args, **keywords)
        migrate(program.graph_module)
        return program

    return read


def join_reader() -> None:
    # PyTorch then refuses to run such a node, since the operator has a Functionalize kernel.
    with contextlib.suppress(unstable.MissingName):
        unstable.wrap("read_program", _migrating)
