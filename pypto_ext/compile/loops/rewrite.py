"""Puts generated loops into a graph, in the place of its sinks."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._runtime.unstable import stable_topological_sort
from .. import views, writes
from ..builder import Builder
from ..sizes import Size, expression
from ..views import operand, value
from .capture import Capture
from .code import Code
from .expressions import Expr
from .kernels import LOOP, SEGMENTS
from .memory import Memory
from .schedule import Loop, Schedule
from .sinks import Sink, Store, Write


class Rewrite:
    """`threads` lets the loops use them, and `keeps` lets a sort outlast its call."""

    def __init__(
        self, graph: Graph, capture: Capture, sinks: list[Sink], threads: bool, keeps: bool
    ) -> None:
        self._graph, self._capture, self._threads, self._keeps = graph, capture, threads, keeps
        self.schedule = Schedule(graph, sinks)
        self._bounds = capture.made.bounds
        self._segments: dict[Any, tuple[Node, list[Expr]]] = {}
        self._outputs: dict[Any, Node] = {}
        self._replacements: dict[Node, Node] = {}
        self._sizes: dict[Any, Node] = {}
        self._holders: dict[Any, tuple[Node | None, int]] = {}
        for node in graph.nodes:
            found = node.meta.get("val")
            if isinstance(found, torch.SymInt):
                self._sizes.setdefault(expression(found), node)
            for dim, size in enumerate(found.shape if isinstance(found, torch.Tensor) else ()):
                self._holders.setdefault(expression(size), (node, dim))

    def carry_out(self) -> dict[Node, Node]:
        """Returns what has replaced each sink's node."""
        done: list[Loop] = []
        for loop in sorted(self.schedule.loops, key=lambda loop: loop.phase):
            self._add_in_order(loop, done)
        for old, new in self._replacements.items():
            old.replace_all_uses_with(new)
        stable_topological_sort(self._graph)
        self._graph.eliminate_dead_code()
        return self._replacements

    def _add_in_order(self, loop: Loop, done: list[Loop]) -> None:
        if loop not in done:
            for each in sorted(loop.after, key=self.schedule.loops.index):
                self._add_in_order(each, done)
            done.append(loop)
            self._add(loop)

    def _size(self, build: Builder, size: Size) -> int | Node:
        """From the earliest node that has it, so that no tensor is kept for its size."""
        if not getattr(expression(size), "free_symbols", None):
            return int(expression(size))
        holder, dim = self._holders.get(expression(size), (None, 0))
        own = self._sizes.get(expression(size))
        if holder and not (own and (own < holder or own.op == "placeholder")):
            return build.size(holder, dim)
        return self._sizes[expression(size)]

    def _can_list(self, entry: Expr, write: Write) -> bool:
        """Whether its vector is sure to be there as soon as the sorted one is."""
        vector = self._capture.vectors.get(entry.args[0]) if entry.op == "entry" else None
        if vector is None or entry is write.key[0]:
            return False
        owner = views.path_to(vector)[0]
        return views.is_input(owner) or owner is views.path_to(write.index)[0]

    def _sorted(self, build: Builder, write: Write) -> tuple[Node, list[Expr]]:
        """One sort serves every loop of that index, in both passes."""
        if write.key not in self._segments:
            loops = [
                each
                for each in self.schedule.loops
                if each.sorted_by and each.sorted_by.key == write.key
            ]
            values = [
                e for each in loops for sink in each.sinks for e in self.schedule.expressions(sink)
            ]
            listed = [each for each in dict.fromkeys(values) if self._can_list(each, write)]
            vectors = [write.index, *(self._capture.vectors[each.args[0]] for each in listed)]
            bounds = [self._bounds[each] for each in (write.key[0], *listed)]
            sizes = [self._size(build, each.size) for each in bounds]
            wraps = [int(each.wraps) for each in bounds]
            self._segments[write.key] = build(SEGMENTS, vectors, sizes, wraps, self._keeps), listed
        return self._segments[write.key]

    def _add(self, loop: Loop) -> None:
        anchors = [each.anchor if isinstance(each, Store) else each.node for each in loop.sinks]
        build = Builder(min(anchors))
        segments, listed = self._sorted(build, loop.sorted_by) if loop.sorted_by else (None, [])
        memory = Memory(loop, self.schedule, self._capture.made, listed)
        program, signature = Code(memory).program(self._threads), memory.signature

        def input_for(kind: str, *details: Any) -> Node | None:
            if kind == "old":
                (write,) = details
                return build.permute(operand(write.node), write.order)
            if kind == "strided":
                return details[0]
            return self._outputs[(kind, *details)] if kind == "kept" else segments

        sizes = [self._size(build, size) for size in signature.sizes.values()]
        node = build(LOOP, program, [input_for(*key) for key in signature.inputs], sizes)
        for number, key in enumerate(signature.outputs):
            self._outputs[key] = build(operator.getitem, node, number)
        for sink in loop.sinks:
            if sink in signature.outputs:
                self._replacements[sink.node] = self._result(build, sink)

    def _result(self, build: Builder, sink: Sink) -> Node:
        made = build.permute(self._outputs[sink], [*map(sink.order.index, sorted(sink.order))])
        if isinstance(sink, Write) and sink.in_place:
            indices = [*[None] * sink.selection.dim, self._outputs["selected", sink]]
            options = {"skip_out_of_bounds": True, "unique_indices": True}
            return build(
                writes.WRITE, *writes.arguments(operand(sink.node), indices, made, **options)
            )
        return build.laid_out_as(made, value(sink.node))
