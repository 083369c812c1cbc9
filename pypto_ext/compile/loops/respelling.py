"""Spells other indexed operators as the plain gathers and writes that loops take.

Each rule selects the same elements and refuses the same indices as the nodes that it replaces, and
does no arithmetic on floats.
"""

from __future__ import annotations

import functools
import math
from typing import Any, cast

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import views, writes
from ..builder import Builder, SizeNodes
from ..siblings import varying_dims
from ..sizes import all_same, is_contiguous, same, usual
from ..views import aten, operand, value
from . import reads
from .expressions import NotCaptured
from .legality import CHECKED, PUT_BACKWARD, WINNERS, Rules, is_within
from .operators import NARROW
from .positions import (
    WITH_POSITIONS,
    Domains,
    Shape,
    common_shape,
    indices_of,
    table_shape,
)
from .sinks import IN_STRETCHES, SERIAL_BYTES


class Respelling:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._rules, self._sizes = graph, Rules(graph), SizeNodes(graph.nodes)
        self._places: dict[Any, Node] = {}

    def run(self) -> None:
        extremes = [*self._calls(WINNERS), *Domains(self._graph).reductions]
        for node in (each for each in extremes if each.target in WITH_POSITIONS):
            for found in [e for e in node.users if e.args[1:] == (1,) and value(e).is_cpu]:
                self._gradient_of_extreme(node, found)
        for copy in self._calls(CHECKED):
            for shaped in _reshapes(copy) if self._rules.is_plain_check(copy) else ():
                for user in [*shaped.users]:
                    self._without_check(copy, user, shaped)
        for node in self._calls(aten.gather.default):
            self._batched_gather(node)
        self.join_indices()

    def join_indices(self) -> None:
        for node in [*filter(writes.is_write, self._graph.nodes)]:
            try:
                self._with_one_index(node)
            except NotCaptured:
                continue
        self._graph.eliminate_dead_code()

    def _calls(self, target: Any) -> list[Node]:
        return [*self._graph.find_nodes(op="call_function", target=target)]

    def _builder(self, anchor: Node) -> Builder:
        return Builder(anchor, self._sizes)

    def _without_check(self, copy: Node, user: Node, shaped: Node) -> None:
        """torch_scatter's functions check a copy of their index, and then skip what is outside."""
        is_read = user.target is PUT_BACKWARD and user.args[3]
        if not (is_read or writes.is_write(user)):
            return
        given, build = indices_of(user), self._builder(user)
        if not is_checked_for(copy, shaped, given, table_shape(user)):
            return
        index = build.reshape(operand(copy), build.sizes(shaped))
        tensors = [index if each is shaped else each for each in given]
        if is_read:
            selected = reads.gathered(build, operand(user), reads.Indices(tensors, wraps=False))
            plain = selected
        else:
            options = {**writes.options_of(user), "indices": tensors, "wraps": False}
            options["skip_out_of_bounds"], selected = False, options["values"]
            plain = build(writes.WRITE, *writes.arguments(operand(user), **options))
        # PyTorch does not look at the indices of a call that selects nothing.
        if all_same(value(plain).shape, value(user).shape) and not same(value(selected).numel(), 0):
            user.replace_all_uses_with(build.laid_out_as(plain, value(user)))

    def _gradient_of_extreme(self, node: Node, found: Node) -> None:
        """A scatter into zeros at the winners' positions is a comparison with each position.

        That holds because a row's winner is one of the positions that were reduced into that row.
        """
        is_dense, args = node.target is not WINNERS, cast(Any, node.args)
        shape = value(args[0 if is_dense else 2]).shape
        dim = args[1 if is_dense else 3] % len(shape)
        sizes = [*shape[:dim], 1, *shape[dim + 1 :]] if is_dense else value(found).shape
        for index in (each for each in _reshapes(found) if all_same(value(each).shape, sizes)):
            for scatter in [*index.users]:
                grad = _scattered_into_zeros(scatter, index, dim)
                results = [scatter] if is_dense else [*scatter.users]
                if grad is None or not all(_is_start_of(each, scatter, shape) for each in results):
                    continue
                # Twice as many of these fit in a vector, or in the memory of the backward pass.
                narrow = Builder(found).cast(found, torch.int32)
                found.append(narrow)
                build = self._builder(scatter)
                tables = [build.reshape(each, build.sizes(index)) for each in (narrow, grad)]
                if not (rows := self._for_each_position(build, node, tables)):
                    return
                count = self._sizes.node(build, shape[dim])
                own = reads.numbers(build, count, len(shape) - dim - 1, torch.int32)
                zero = build.full([], 0, value(grad).dtype)
                result = build(aten.where.self, build(aten.eq.Tensor, rows[0], own), rows[1], zero)
                for each in results:
                    each.replace_all_uses_with(self._builder(each).laid_out_as(result, value(each)))

    def _for_each_position(self, build: Builder, node: Node, tables: list[Node]) -> list[Node]:
        """Each position's row of tables that have the shape of an extreme's result."""
        if node.target is not WINNERS:
            return [build.expand(each, build.sizes(operand(node))) for each in tables]
        *leading, index = indices_of(node)
        groups = table_shape(node)[len(leading)]
        if any(leading) or index is None or value(index).dim() != 1:
            return []
        if index.target is CHECKED and is_checked_for(
            index, index, indices_of(node), table_shape(node)
        ):
            index = operand(index) if self._rules.is_plain_check(index) else index
        elif statically_known_true(groups > 0):
            # A position that is in no group wins in none.
            last = self._sizes.node(build, groups - 1)
            index = build(aten.clamp_max.default, build(aten.clamp_min.default, index, 0), last)
        else:
            return []
        indices = reads.Indices([*leading, index], wraps=False)
        return [reads.gathered(build, each, indices) for each in tables]

    def _batched_gather(self, node: Node) -> None:
        """One whose index differs by batch, and is expanded over channels, gathers rows."""
        table, index = operand(node), operand(node, 2)
        if value(table).dim() == 0 or not value(table).is_cpu:
            return
        dim = cast(int, node.args[1]) % value(table).dim()
        dims = varying_dims(value(index), dim, value(table))
        if len(dims) < 2:
            return
        build = self._builder(node)
        index = reads.unexpanded(build, index, dims)
        tensors: list[Node | None] = [None] * dims.start
        for other in dims:
            size = build.size(table, other)
            if other == dim:
                tensors.append(reads.checked(build, index, size, dim, wraps=False))
            else:
                tensors.append(reads.numbers(build, size, dims.stop - other - 1, torch.int64))
        rows = build(aten.index.Tensor, table, tensors)
        node.replace_all_uses_with(build.laid_out_as(rows, value(node)))

    def _with_one_index(self, node: Node) -> None:
        """A write through several indices can be sorted once they are joined into its places."""
        given, table = writes.options_of(node), operand(node)
        indices, tensor = reads.as_indices(given["indices"], given.get("wraps", True)), value(table)
        if not indices or len(dims := indices.dims) < 2 or given.get("skip_out_of_bounds"):
            return
        row_bytes = usual(math.prod(tensor.shape[dims[-1] + 1 :])) * tensor.itemsize
        is_plain = given.get("reduce") != "mean" and given.get("include_self", True)
        if row_bytes <= SERIAL_BYTES and is_plain and tensor.dtype not in NARROW:
            return
        if row_bytes <= tensor.itemsize or not (tensor.is_cpu and tensor.is_floating_point()):
            return
        if given.keys() & {"values_index", "strict"} or self._rules.may_update_input(table):
            return
        rows = math.prod(tensor.shape[dim] for dim in dims)
        count = math.prod(common_shape([each for each in indices.tensors if each]))
        is_new = views.origin(table).target is aten.full.default
        is_cheap = is_new or (is_contiguous(tensor) and is_within(rows, count))
        if same(rows * count, 0) or not is_cheap:
            return
        build = self._builder(node)
        sizes = build.sizes(table)
        key = indices.key, str(tensor.shape[dims[0] : dims[-1] + 1])
        if key not in self._places:
            self._places[key] = _places(build, indices, sizes)
        joined = [*sizes[: dims[0]], self._sizes.node(build, rows), *sizes[dims[-1] + 1 :]]
        given.update(indices=[*[None] * dims[0], self._places[key]], wraps=False)
        write = build(writes.WRITE, *writes.arguments(build.reshape(table, joined), **given))
        write.meta.update(dict.fromkeys(node.meta.keys() & {IN_STRETCHES}, True))
        node.replace_all_uses_with(build.laid_out_as(build.reshape(write, sizes), value(node)))


def _places(build: Builder, indices: reads.Indices, sizes: list[int | Node]) -> Node:
    def entries(dim: int) -> Node:
        index = indices.tensors[dim]
        assert index
        index = build.cast(reads.checked(build, index, sizes[dim], dim, indices.wraps), torch.int64)
        if not indices.wraps:
            return index
        wrapped = build(aten.add.Tensor, index, sizes[dim])
        return build(aten.where.self, build(aten.lt.Scalar, index, 0), wrapped, index)

    def joined(places: Node, dim: int) -> Node:
        return build(aten.add.Tensor, build(aten.mul.Tensor, places, sizes[dim]), entries(dim))

    return functools.reduce(joined, indices.dims[1:], entries(indices.dims[0]))


def _reshapes(node: Node) -> list[Node]:
    """The node, and each view of it that keeps its order."""
    users = [each for each in node.users if each.target in views.RESHAPES]
    return [node, *(each for user in users for each in _reshapes(user))]


def is_checked_for(copy: Node, shaped: Node, indices: list[Node | None], shape: Shape) -> bool:
    """Whether that view of it is the index for its dimension, and any others count the batch."""
    if not (found := reads.as_indices(indices, wraps=False)) or shaped not in indices:
        return False
    dim, size = indices.index(shaped), cast(Any, copy.args[2])
    if not same(size.meta["val"] if isinstance(size, Node) else size, shape[dim]):
        return False
    first, end = found.dims[0], len(found.tensors)
    others = [(each, d) for d, each in enumerate(indices) if each and d != dim]
    return all(reads.counts_along(each, d - first, shape[first:end]) for each, d in others)


def _scattered_into_zeros(node: Node, index: Node, dim: int) -> Node | None:
    """The values, if the node is `zeros.scatter(dim, index, values)`."""
    shape = value(index).shape
    if node.target is aten.scatter.src:
        own: Any = node.args[1]
        values = operand(node, 3) if own % len(shape) == dim and node.args[2] is index else None
    elif writes.is_write(node):
        given = writes.options_of(node)
        is_plain = given.keys() <= {"indices", "values", "wraps"}
        is_scatter = len(given["indices"]) == len(shape) and all(
            each is index if d == dim else each and reads.counts_along(each, d, shape)
            for d, each in enumerate(given["indices"])
        )
        values = given["values"] if is_plain and is_scatter else None
    else:
        return None
    zeros = views.origin(operand(node))
    is_zeros = zeros.target is aten.full.default and str(zeros.args[1]) in ("0", "0.0")
    return values if values and is_zeros and all_same(value(values).shape, shape) else None


def _is_start_of(part: Node, whole: Node, shape: Any) -> bool:
    """Whether it has the shape, and is all of the whole or a slice from its start."""
    is_slice = part.target is aten.slice.Tensor and not part.args[2] and part.args[4:] in ((), (1,))
    return (part is whole or is_slice) and all_same(value(part).shape, shape)
