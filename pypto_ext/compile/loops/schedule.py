"""Puts the sinks into loops.

A loop over one index's segments takes each segment in *turns*: a sink that gathers a write's result
back through that index comes a turn after it, while the segment is in cache. Any other dependence
between two sinks puts them into two loops. Sinks may share a loop because each only reads tensors
that are whole before it starts, or the row that its own segment has just finished.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from torch.fx import Graph, Node

from ..sizes import Size, expression, same
from ..views import operand
from .expressions import Expr, cone
from .sinks import Kept, Piece, Sink, Write

# A shorter sum is computed again wherever it is needed.
_KEPT_LANES = 8


@dataclasses.dataclass(eq=False)
class Loop:
    domain: Size
    phase: tuple[bool, int]
    sinks: list[Sink] = dataclasses.field(default_factory=list)
    # The write whose index it is sorted by. With none, the positions are in their own order.
    sorted_by: Write | None = None
    # It has writes that are not sorted, so one thread takes all positions in each turn.
    is_serial: bool = False
    after: set[Loop] = dataclasses.field(default_factory=set)
    # For each row that it reads, its columns.
    reads: dict[Any, int] = dataclasses.field(default_factory=dict)

    def follows(self, other: Loop) -> bool:
        seen, pending = set(), [self]
        while pending:
            if (loop := pending.pop()) not in seen:
                seen.add(loop)
                pending += loop.after
        return other in seen


def is_kept(value: Expr) -> bool:
    return value.op == "total" and value.args[0].lanes >= _KEPT_LANES


class Schedule:
    def __init__(self, graph: Graph, sinks: list[Sink]) -> None:
        self.loops: list[Loop] = []
        self._by_node = {sink.node: sink for sink in sinks}
        self._kept: dict[tuple[Expr, Any], Kept] = {}
        # The nearest sinks that each node is made from.
        self._sources: dict[Node, frozenset[Sink]] = {}
        for node in graph.nodes:
            before = (self._sources[each] for each in node.all_input_nodes)
            own = self._by_node.get(node)
            self._sources[node] = frozenset([own]) if own else frozenset().union(*before)
        # A kept sum joins the pass of its first reader. A store has all writes to choose from.
        for sink in sorted(sinks, key=lambda sink: (sink.phase, not isinstance(sink, Write))):
            self._place(sink)
        self._give_columns()

    def kept(self, total: Expr, domain: Size) -> Kept:
        return self._kept[total, expression(domain)]

    def expressions(self, sink: Sink) -> list[Expr]:
        """Those that it computes itself, and the kept sums that it reads."""
        roots = sink.roots[0].args if isinstance(sink, Kept) else sink.roots
        return list(cone(roots, is_kept))

    def writer_in(self, loop: Loop, load: Expr) -> Write | None:
        """The loop's write, if the load is of the row that its segment has just finished."""
        write = self._by_node.get(load.data.tensor)
        if not (isinstance(write, Write) and write.loop is loop and write.is_sorted):
            return None
        is_own = load.data.dims == (0,) and load.args == write.selection.entries
        return write if is_own and write.keeps_layout else None

    def continued(self, sink: Sink) -> Write | None:
        """The write into whose result a serial one can go on writing."""
        before = self._by_node.get(operand(sink.node)) if isinstance(sink, Write) else None
        if not (isinstance(sink, Write) and isinstance(before, Write)):
            return None
        alike = before.selection.dims == sink.selection.dims and len(before.node.users) == 1
        is_read = any(e.op == "load" and e.data.tensor is before.node for e in cone(sink.roots))
        return before if alike and not (sink.is_sorted or before.is_sorted or is_read) else None

    def _place(self, sink: Sink) -> None:
        if sink.loop:
            return
        values = self.expressions(sink)
        loads = [each for each in values if each.op == "load"]
        tensors = [*(each.data.tensor for each in loads), *sink.others]
        earlier = {each for tensor in tensors for each in self._sources[tensor]}
        for source in sorted(earlier, key=lambda each: each.node):
            self._place(source)
        sums = [self._keep(each, sink) for each in values if is_kept(each)]
        reads: dict[Any, int] = {}
        for each in loads:
            key = (each.data.tensor, each.args)
            reads[key] = reads.get(key, 0) + each.lanes * bool(each.args)
        choices = []
        for number, loop in enumerate(self.loops):
            turn = self._turn_in(loop, sink, loads, sums) if self._suits(loop, sink) else None
            shared = sum(min(count, loop.reads.get(key, 0)) for key, count in reads.items())
            is_sorted_alike = isinstance(sink, Write) and (loop.sorted_by or loop.is_serial)
            is_near = shared or is_sorted_alike or any(each.loop is loop for each in sums)
            if turn is not None and is_near:
                choices.append((bool(is_sorted_alike), shared, number, turn))
        if not choices:
            self.loops.append(Loop(sink.domain, sink.phase))
        *_, number, sink.turn = max(choices, default=(-1, 0))
        loop = sink.loop = self.loops[number]
        loop.sinks.append(sink)
        loop.after |= {each.loop for each in (*earlier, *sums) if each.loop} - {loop}
        loop.reads.update({key: max(count, loop.reads.get(key, 0)) for key, count in reads.items()})
        if isinstance(sink, Write):
            loop.sorted_by = loop.sorted_by or (sink if sink.is_sorted else None)
            loop.is_serial = not sink.is_sorted

    def _keep(self, total: Expr, reader: Sink) -> Kept:
        key = (total, expression(reader.domain))
        if key not in self._kept:
            self._kept[key] = Kept(
                reader.node, reader.domain, [Piece(total, 1, 0, 1)], reader.phase
            )
            self._place(self._kept[key])
        return self._kept[key]

    def _suits(self, loop: Loop, sink: Sink) -> bool:
        if loop.phase != sink.phase or not same(loop.domain, sink.domain):
            return False
        if not isinstance(sink, Write) or not sink.is_sorted:
            return loop.is_serial == isinstance(sink, Write)
        return not loop.is_serial and (loop.sorted_by or sink).key == sink.key

    def _turn_in(self, loop: Loop, sink: Sink, loads: list[Expr], sums: list[Kept]) -> int | None:
        """None if it needs something that is not whole until the loop has ended."""
        turns = [0, *(each.turn for each in sums if each.loop is loop)]
        outside: set[Sink] = {each for each in sums if each.loop is not loop}
        others = sink.others
        if (before := self.continued(sink)) and before.loop is loop:
            turns, others = [*turns, before.turn + 1], []
        for each in loads:
            if write := self.writer_in(loop, each):
                turns.append(write.turn + 1)
            else:
                outside |= self._sources[each.data.tensor]
        outside = outside.union(*(self._sources[each] for each in others))
        loops = {each.loop for each in outside if each.loop}
        return None if any(each.follows(loop) for each in loops) else max(turns)

    def _give_columns(self) -> None:
        read = set()
        for sink in (sink for loop in self.loops for sink in loop.sinks):
            sums = [self.kept(e, sink.domain) for e in self.expressions(sink) if is_kept(e)]
            read |= {each for each in sums if (each.loop, each.turn) != (sink.loop, sink.turn)}
        for loop in self.loops:
            columns: dict[Any, int] = {}
            for each in loop.sinks:
                if isinstance(each, Kept) and each in read:
                    dtype = each.roots[0].dtype
                    each.column = columns.get(dtype, 0)
                    columns[dtype] = each.column + 1
