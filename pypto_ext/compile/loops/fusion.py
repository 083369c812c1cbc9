"""Computes the values of a graph's writes on their way into them, for backend="pypto".

It runs on the joint graph, before the partitioner decides what to save for the backward pass. So a
tensor that no longer has a reader is neither made nor saved. A write that gets no loop stays a call
of the operator, and so do all of them if this compiler fails.
"""

from __future__ import annotations

import logging
import os
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..._runtime.unstable import without_modes
from .. import views, writes
from ..builder import Builder, SizeNodes
from ..siblings import is_plain
from ..sizes import is_contiguous
from ..views import aten, operand, value
from . import choice, log, sinks
from .capture import Capture
from .expressions import NotCaptured
from .legality import READS, Rules, needed_by_forward, slice_inputs
from .linear import Linear
from .lower import Lowered, lower
from .positions import is_indexed_write
from .respelling import Respelling
from .rewrite import Rewrite, lists_of
from .row_sizes import RowSizes, fixable_sizes
from .schedule import Schedule
from .totals import sum_by_tables


class Settings(NamedTuple):
    # Inductor's code has more than one thread.
    threads: bool = True
    # A linear layer may be applied before its gather.
    linear_first: bool = True
    # A sort may be kept from one call to the next.
    keeps_sorts: bool = False
    # The sizes that no guard may fix, or None for all.
    pinned: tuple[Any, ...] | None = None


class _Fusion:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self._graph, self._settings = graph, settings
        self._refused: dict[Node, str] = {}

    def _read(self, fixable: dict[Any, torch.SymInt] | None = None) -> None:
        self._graph.eliminate_dead_code()
        self._rules = Rules(self._graph)
        with without_modes():
            self._capture = Capture(self._graph, self._rules, RowSizes(fixable or {}))

    def _writes(self, refused: dict[Node, str]) -> dict[Node, sinks.Write]:
        with without_modes():
            return choice.find_writes(self._graph, self._capture, self._rules, refused)

    def _fix_row_sizes(self) -> bool:
        """Fixes the sizes within rows that a loop or a linear layer needs.

        It says whether the capture is still valid.
        """
        if not (fixable := fixable_sizes(self._graph, self._settings.pinned)):
            return False
        self._read(fixable)
        row_sizes = self._capture.row_sizes
        if self._writes({}) or self._capture.has_linear_layer():
            row_sizes.guard()
        return not row_sizes.assumed

    def _lowered(self, fused: dict[Node, sinks.Write]) -> tuple[list[Lowered], Any] | None:
        """The loops in the IR, or None if some of their writes have had to be refused."""
        culprits = everyone = [each.anchor for each in fused.values()]
        try:
            with without_modes():
                found = choice.find_sinks(self._graph, self._capture, self._rules, fused)
            schedule, loops = Schedule(self._graph, found), []
            lists = lists_of(schedule, self._capture)
            for loop in schedule.loops:
                culprits = [each.anchor for each in loop.sinks if each.node in fused] or everyone
                listed = [*lists[loop.sorted_by.key]] if loop.sorted_by else []
                threads = self._settings.threads
                loops.append(lower(loop, schedule, self._capture.made, listed, threads))
        except NotCaptured as reason:
            self._refused.update(dict.fromkeys(culprits, str(reason)))
            return None
        return loops, lists

    def run(self) -> None:
        slice_inputs(self._graph)
        Respelling(self._graph).run()
        is_read = self._fix_row_sizes()
        if self._settings.linear_first and Linear(self._graph).run():
            Respelling(self._graph).join_indices()
            is_read = False
        if not is_read:
            self._read()
        if sum_by_tables(self._graph, self._capture):
            self._read()
        plan = None
        while plan is None:
            fused, count = self._writes(self._refused), len(self._graph.nodes)
            _share_values_of_extremes(self._graph, self._rules, [*self._refused])
            if len(self._graph.nodes) > count:
                self._read()
            else:
                plan = self._lowered(fused)
        early = needed_by_forward(self._graph)
        reported = sorted({*(each.anchor for each in fused.values()), *self._refused})
        for node in reported if log.logger.isEnabledFor(logging.INFO) else ():
            log.report(node, self._capture, node in early, self._refused.get(node))
        tables = [
            tensor
            for each in fused.values()
            if self._rules.is_compared(each.node)
            for tensor in (*choice.tensors_of(each), *[operand(each.node)] * bool(each.index))
        ]
        loops, lists = plan
        rewrite = Rewrite(self._graph, self._capture, lists, self._settings.keeps_sorts)
        made = rewrite.carry_out(loops) if loops else {}
        self._rules.store([made.get(each, each) for each in tables])


def _share_values_of_extremes(graph: Graph, rules: Rules, unfused: list[Node]) -> None:
    pytorchs = graph.find_nodes(op="call_function", target=aten.scatter_reduce.two)
    for node in filter(rules.is_compared, [*unfused, *pytorchs]):
        rules.store(node.all_input_nodes)


def _pass_one_number(node: Node, position: int, sizes: SizeNodes) -> None:
    """Passes one number in the place of a tensor of zeros or ones.

    The partitioner would make that tensor, and even save it.
    """
    given, build = operand(node, position), Builder(node, sizes)
    full = views.origin(given)
    # The result takes its layout from the input.
    any_layout = position > 0 or is_contiguous(value(given))
    if full.target is not aten.full.default or value(full).dtype != value(given).dtype:
        return
    if any_layout and is_plain(value(full)) and not value(full).is_complex():
        number = build(aten.full.default, [], full.args[1], **full.kwargs)
        node.update_arg(position, build(aten.expand.default, number, build.sizes(given)))


def fuse(graph: Graph, settings: Settings) -> None:
    """Needs the fake mode."""
    reads = (node for node in graph.nodes if node.target in READS and value(node).is_cpu)
    if not any(map(is_indexed_write, graph.nodes)) and not any(reads):
        return
    try:
        _Fusion(graph, settings).run()
    except Exception:
        if os.environ.get("PYPTO_EXT_MUST_FUSE"):
            raise
        log.logger.info(
            "no write of a graph is fused, since the loop compiler failed", exc_info=True
        )
        graph.eliminate_dead_code()
        _share_values_of_extremes(graph, Rules(graph), [*filter(writes.is_write, graph.nodes)])
    graph.eliminate_dead_code()
    sizes = SizeNodes(graph.nodes)
    for node in [node for node in graph.nodes if writes.is_write(node)]:
        _pass_one_number(node, 0, sizes)
        if node.target is writes.WRITE:
            _pass_one_number(node, writes.position(node, "values"), sizes)
    graph.eliminate_dead_code()
