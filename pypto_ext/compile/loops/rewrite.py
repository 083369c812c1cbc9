"""Puts generated loops into a graph, in the place of its sinks."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._runtime.unstable import stable_topological_sort
from .. import views, writes
from ..builder import Builder, SizeNodes
from ..views import aten, operand, value
from .capture import Capture
from .cpp.program import LOOP, Program
from .expressions import Expr, Kind
from .lower import Lowered
from .schedule import Schedule
from .sinks import Sink, Write

SEGMENTS = torch.ops.pypto._segments.default


def lists_of(schedule: Schedule, capture: Capture) -> dict[Any, dict[Expr, Node]]:
    """For each sort, by its key: the index entries that its segments hold, with their vectors.

    One sort serves every loop over its index, in both passes.
    """
    lists: dict[Any, dict[Expr, Node]] = {}
    for loop in schedule.loops:
        if not (write := loop.sorted_by):
            continue
        if write.index is None:
            lists[write.key] = {}
            continue
        key = write.selection.entries[0]
        # The number of a sparse segment is not its place.
        listed = lists.setdefault(write.key, {key: write.index} if write.is_sparse else {})
        for entry in (each for each in schedule.computed_by(loop) if each.op is Kind.ENTRY):
            vector = capture.vectors.get(entry.args[0])
            # It must be sure to be there as soon as the sorted one is.
            owner = vector and views.path_to(vector)[0]
            is_there = owner and (views.is_input(owner) or owner is views.path_to(write.index)[0])
            if vector and is_there and entry is not key:
                listed[entry] = vector
    return lists


class Rewrite:
    """`keeps` lets a sort outlast its call."""

    def __init__(
        self, graph: Graph, capture: Capture, lists: dict[Any, dict[Expr, Node]], keeps: bool
    ) -> None:
        self._graph, self._lists, self._keeps = graph, lists, keeps
        self._bounds, self._sizes = capture.made.bounds, SizeNodes(graph.nodes)
        self._segments: dict[Any, Node] = {}
        self._outputs: dict[Any, Node] = {}
        self._replacements: dict[Node, Node] = {}

    def carry_out(self, loops: list[Lowered]) -> dict[Node, Node]:
        """Returns what has replaced each sink's node."""
        for each in loops:
            self._add(each)
        for old, new in self._replacements.items():
            old.replace_all_uses_with(new)
        stable_topological_sort(self._graph)
        self._graph.eliminate_dead_code()
        return self._replacements

    def _sorted(self, build: Builder, write: Write) -> Node:
        assert write.index
        if write.key not in self._segments:
            listed = [(write.selection.entries[0], write.index), *self._lists[write.key].items()]
            vectors = [build.flattened(vector) for _, vector in listed]
            sizes = [self._sizes.node(build, self._bounds[entry].size) for entry, _ in listed]
            rules = [int(self._bounds[entry].outside) for entry, _ in listed]
            arguments = (vectors, sizes, rules, self._keeps, write.is_sparse)
            self._segments[write.key] = build(SEGMENTS, *arguments)
        return self._segments[write.key]

    def _add(self, lowered: Lowered) -> None:
        loop, kernel, memory = lowered
        build = Builder(min(each.anchor for each in loop.sinks))

        def input_for(kind: str, *details: Any) -> Node:
            if kind == "kept":
                return self._outputs[(kind, *details)]
            if kind == "segments":
                assert loop.sorted_by
                return self._sorted(build, loop.sorted_by)
            tensor, dims, are_joined = details
            if not are_joined:
                return tensor
            shape = value(tensor).shape
            first, end = dims[0], dims[-1] + 1
            joined = [*shape[:first], math.prod(shape[first:end]), *shape[end:]]
            return build.reshape(tensor, [self._sizes.node(build, each) for each in joined])

        shapes = [shape for _, shape in memory.outputs.values()]
        sizes = [*(size for _, size in memory.sizes.values()), *(n for s in shapes for n in s)]
        strides = [each for _, each in memory.inputs.values()]
        node = build(
            LOOP,
            Program.of(kernel, strides, [*map(len, shapes)]).text(),
            [input_for(*key) for key in memory.inputs],
            [self._sizes.node(build, each) for each in sizes],
        )
        for number, key in enumerate(memory.outputs):
            self._outputs[key] = build(operator.getitem, node, number)
        for sink in loop.sinks:
            if sink in memory.outputs:
                self._replacements[sink.node] = self._result(build, sink)

    def _result(self, build: Builder, sink: Sink) -> Node:
        made = self._outputs[sink]
        if isinstance(sink, Write) and sink.skips and not sink.is_stored_back:
            rows = self._sizes.node(build, value(sink.node).shape[sink.first_dims[0]])
            made = build(aten.slice.Tensor, made, 0, 0, rows)
        made = build.permute(made, [*map(sink.order.index, sorted(sink.order))])
        if isinstance(sink, Write) and sink.is_stored_back:
            indices = [*[None] * sink.first_dims[0], self._outputs["selected", sink]]
            options = {"skip_out_of_bounds": True, "unique_indices": True}
            return build(
                writes.WRITE, *writes.arguments(operand(sink.node), indices, made, **options)
            )
        return build.laid_out_as(made, value(sink.node))
