"""Puts the sinks into loops, and chooses which values are stored.

A loop over one index's segments takes each segment in *turns*: a sink that gathers a write's result
back through that index comes a turn after it, while the segment is in cache. Any other dependence
between two sinks puts them into two loops. Sinks may share a loop because each only reads tensors
that are whole before it starts, or the row that its own segment has just finished.

A turn computes its values from the tables again, unless an earlier one has computed one that is
dearer than memory. That one is then *kept* for each position, with its exact bits. So no turn
repeats more than a fixed amount of work for each element, however many layers come before it.
"""

from __future__ import annotations

import collections
import dataclasses
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..sizes import Size, expression, same
from ..views import operand
from . import costs
from .expressions import Expr, Kind, cone
from .sinks import Sink, Write


@dataclasses.dataclass(eq=False)
class Turn:
    sinks: list[Sink] = dataclasses.field(default_factory=list)
    # The kept values that it stores, and those that it loads.
    keeps: list[Kept] = dataclasses.field(default_factory=list)
    loads: dict[Expr, Kept] = dataclasses.field(default_factory=dict)

    @property
    def roots(self) -> list[Expr]:
        return [root for sink in self.sinks for root in sink.roots]

    def computed(self) -> list[Expr]:
        return [e for e in cone(self.roots, self.loads.__contains__) if e not in self.loads]


@dataclasses.dataclass(eq=False)
class Loop:
    domain: Size
    phase: tuple[bool, int]
    turns: list[Turn] = dataclasses.field(default_factory=list)
    # The write whose index it is sorted by. With none, the positions are in their own order.
    sorted_by: Write | None = None
    # It has writes that are not sorted, so one thread takes all positions in each turn.
    is_serial: bool = False
    after: set[Loop] = dataclasses.field(default_factory=set)
    # For each row that it reads, its columns.
    reads: dict[Any, int] = dataclasses.field(default_factory=dict)
    # Its kept values of one dtype lie side by side.
    kept_widths: dict[torch.dtype, int] = dataclasses.field(default_factory=collections.Counter)

    @property
    def sinks(self) -> list[Sink]:
        return [sink for turn in self.turns for sink in turn.sinks]

    def follows(self, other: Loop) -> bool:
        seen, pending = set(), [self]
        while pending:
            if (loop := pending.pop()) not in seen:
                seen.add(loop)
                pending += loop.after
        return other in seen


class Kept(NamedTuple):
    value: Expr
    loop: Loop
    column: int


class Schedule:
    """Its loops are in an order in which they can run."""

    def __init__(self, graph: Graph, sinks: list[Sink]) -> None:
        self.loops: list[Loop] = []
        self._by_node = {sink.node: sink for sink in sinks}
        self._placed: dict[Sink, tuple[Loop, int]] = {}
        # The nearest sinks that each node is made from.
        self._sources: dict[Node, frozenset[Sink]] = {}
        for node in graph.nodes:
            before = (self._sources[each] for each in node.all_input_nodes)
            own = self._by_node.get(node)
            self._sources[node] = frozenset([own]) if own else frozenset().union(*before)
        # A store has all writes to choose from.
        for sink in sorted(sinks, key=lambda sink: (sink.phase, not isinstance(sink, Write))):
            self._place(sink)
        self.loops = self._in_order()
        for domain in dict.fromkeys(expression(loop.domain) for loop in self.loops):
            _keep_dear_values([each for each in self.loops if expression(each.domain) == domain])

    def loop_of(self, sink: Sink) -> Loop:
        return self._placed[sink][0]

    def computed_by(self, loop: Loop) -> list[Expr]:
        return [*dict.fromkeys(each for turn in loop.turns for each in turn.computed())]

    def writer_in(self, loop: Loop, load: Expr) -> Write | None:
        """The loop's write, if the load is of the row that its segment has just finished."""
        write = self._by_node.get(load.data.tensor)
        if not (isinstance(write, Write) and write.is_sorted and self.loop_of(write) is loop):
            return None
        is_own = load.data.dims == write.first_dims and load.args == write.selection.entries
        return write if is_own and write.keeps_layout else None

    def continued(self, sink: Sink) -> Write | None:
        """The write into whose result a serial one can go on writing."""
        is_serial = isinstance(sink, Write) and not sink.is_sorted
        before = self._by_node.get(operand(sink.node)) if is_serial else None
        if not (isinstance(sink, Write) and isinstance(before, Write)):
            return None
        alike = before.selection.dims == sink.selection.dims and len(before.node.users) == 1
        is_read = any(e.op is Kind.LOAD and e.data.tensor is before.node for e in cone(sink.roots))
        is_plain = not any(each.is_sorted or each.skips for each in (sink, before))
        return before if alike and is_plain and not is_read else None

    def _place(self, sink: Sink) -> None:
        if sink in self._placed:
            return
        loads = [each for each in cone(sink.roots) if each.op is Kind.LOAD]
        tensors = [*(each.data.tensor for each in loads), *sink.others]
        earlier = {each for tensor in tensors for each in self._sources[tensor]}
        for source in sorted(earlier, key=lambda each: each.node):
            self._place(source)
        reads: dict[Any, int] = {}
        for each in loads:
            key = (each.data.tensor, each.args)
            reads[key] = reads.get(key, 0) + each.lanes * bool(each.args)
        choices = []
        for number, loop in enumerate(self.loops):
            turn = self._turn_in(loop, sink, loads) if self._suits(loop, sink) else None
            shared = sum(min(count, loop.reads.get(key, 0)) for key, count in reads.items())
            is_sorted_alike = isinstance(sink, Write) and (loop.sorted_by or loop.is_serial)
            if turn is not None and (shared or is_sorted_alike):
                choices.append((bool(is_sorted_alike), shared, number, turn))
        if not choices:
            self.loops.append(Loop(sink.domain, sink.phase))
        *_, number, turn = max(choices, default=(-1, 0))
        loop = self.loops[number]
        self._placed[sink] = loop, turn
        loop.turns += [Turn()] * (turn == len(loop.turns))
        loop.turns[turn].sinks.append(sink)
        loop.after |= {*map(self.loop_of, earlier)} - {loop}
        loop.reads.update({key: max(count, loop.reads.get(key, 0)) for key, count in reads.items()})
        if isinstance(sink, Write):
            loop.sorted_by = loop.sorted_by or (sink if sink.is_sorted else None)
            loop.is_serial = not sink.is_sorted

    def _suits(self, loop: Loop, sink: Sink) -> bool:
        if loop.phase != sink.phase or not same(loop.domain, sink.domain):
            return False
        if not isinstance(sink, Write) or not sink.is_sorted:
            return loop.is_serial == isinstance(sink, Write)
        return not loop.is_serial and (loop.sorted_by or sink).key == sink.key

    def _turn_in(self, loop: Loop, sink: Sink, loads: list[Expr]) -> int | None:
        """The turn in which a sink can join the loop.

        It is None if the sink needs something that is not finished until the loop has ended.
        """
        follows, others = list[Sink](), sink.others
        if (before := self.continued(sink)) and self.loop_of(before) is loop:
            follows, others = [before], []
        for each in loads:
            if write := self.writer_in(loop, each):
                follows.append(write)
            else:
                others = [*others, each.data.tensor]
        loops = {self.loop_of(each) for tensor in others for each in self._sources[tensor]}
        if any(each.follows(loop) for each in loops):
            return None
        return max((self._placed[each][1] + 1 for each in follows), default=0)

    def _in_order(self) -> list[Loop]:
        ordered: dict[Loop, None] = {}

        def add(loop: Loop) -> None:
            for each in () if loop in ordered else sorted(loop.after, key=self.loops.index):
                add(each)
            ordered.setdefault(loop)

        for loop in sorted(self.loops, key=lambda loop: loop.phase):
            add(loop)
        return [*ordered]


def _keep_dear_values(loops: list[Loop]) -> None:
    """For the loops of one domain, in their order."""
    owners: dict[Expr, tuple[Loop, Turn]] = {}
    kept: dict[Expr, Kept] = {}
    for loop in loops:
        for turn in loop.turns:
            stored = {*kept}
            for each in _candidates(turn.roots, owners.keys() - stored, stored):
                if costs.is_dearer_than_memory([each], each.lanes, stored):
                    stored.add(each)
            for each in cone(turn.roots, stored.__contains__):
                if each not in stored:
                    owners.setdefault(each, (loop, turn))
                    continue
                if each not in kept:
                    owner, own_turn = owners[each]
                    kept[each] = Kept(each, owner, owner.kept_widths[each.dtype])
                    owner.kept_widths[each.dtype] += each.lanes
                    own_turn.keeps.append(kept[each])
                turn.loads[each] = kept[each]


def _candidates(roots: list[Expr], earlier: set[Expr], kept: set[Expr]) -> list[Expr]:
    """The floats that an earlier turn has computed, operands first.

    One is left out if its only reader could be kept in its stead, and in no more memory.
    """
    values = cone(roots, kept.__contains__)
    readers: dict[Expr, set[Expr | None]] = {each: set() for each in values}
    for each in values:
        for arg in () if each in kept else each.args:
            readers[arg].add(each)
    for each in roots:
        readers[each].add(None)

    def can_be_kept(value: Expr | None) -> bool:
        return value in earlier and value is not None and value.dtype.is_floating_point

    def is_passed_on(value: Expr) -> bool:
        reader, *others = readers[value]
        if others or reader is None or not can_be_kept(reader):
            return False
        sizes = [each.lanes * each.dtype.itemsize for each in (reader, value)]
        return sizes[0] <= sizes[1] or reader.op is Kind.PACK

    return [each for each in values if can_be_kept(each) and not is_passed_on(each)]
