"""A loop of the schedule as a kernel of the IR. A sorted one is:

    each thread, for each segment of its share, and for each turn:
        totals = the old row, or the reduction's identity
        for each position of the segment: request later rows, compute, and totals <- values
        the result's row = totals

One thread owns a place and takes its positions in their first order, so the bits are those of the
serial loop, on any number of threads.

The graph's expressions are first written again as the loop's own, in which each position, entry
and tensor has become an integer or a buffer of the kernel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ..views import value
from . import ir
from .expressions import Access, Expr, Expressions, Kind, NotCaptured, Outside, cone
from .log import logger
from .memory import Memory
from .operators import ROUNDINGS, Op
from .positions import coordinate
from .rolling import Task
from .schedule import Loop, Schedule, Turn
from .sinks import STRETCH, Piece, Write
from .statements import FEWEST_ROLLED, IN_REGISTERS, Block
from .verifier import verify

_STEPS = {"sum": Op.ADD, "mean": Op.ADD, "prod": Op.MUL, "amax": Op.MAXIMUM, "amin": Op.MINIMUM}
_IDENTITIES = {"prod": 1.0, "amax": -math.inf, "amin": math.inf}
# As in csrc/core/segments/segments.h.
_LIST_PADDING = 32
# The most bytes of a row that are requested. The processor prefetches the rest of a longer row by
# itself.
_MOST_REQUESTED = 512
# The processor does not prefetch a row that is read in this many parts at once, each of a line or
# more. So each load then requests the same vector of the next position. That makes SevenNet's
# convolution 1.5 times as fast.
_FEWEST_STREAMS = 4
_LINE = 64
# A vector of the totals that straddled two lines would be slow to read back.
_LINE_LANES = 16
# Sizes of a kernel as `size_of` counts them. g++ takes about a millisecond for each unit. Beyond
# the first size, a kernel loops over its rows' axes if that leaves a quarter of its code. Beyond
# the second it has to, and a kernel that is still larger is not made.
MOST_UNROLLED = 1500
MOST_STATEMENTS = 6500
# A vector with gaps is read or written a lane at a time.
_WITH_GAPS = 32


class Lowered(NamedTuple):
    loop: Loop
    kernel: ir.Kernel
    memory: Memory


def size_of(kernel: ir.Kernel) -> int:
    """The number of a kernel's statements.

    Those of an unrolled loop count once more for each 32 lanes.
    """

    def size(statement: object) -> int:
        match statement:
            case ir.Load(address=address) | ir.Store(address=address) if address.step not in (0, 1):
                return _WITH_GAPS
            case ir.ForLanes(count, is_unrolled=True, body=body):
                return 1 + count // 32 * sum(map(size, body))
        return 1

    return sum(size(each) for _, each in ir.walk(kernel.passes))


def lower(
    loop: Loop, schedule: Schedule, source: Expressions, listed: list[Expr], threads: bool
) -> Lowered:
    """`listed` are the entries that the loop's segments hold, after the positions."""

    def lowered(rolls: bool) -> tuple[Lowered, int]:
        lowering = _Lowering(loop, schedule, source, listed, threads, rolls)
        kernel = lowering.kernel()
        return Lowered(loop, kernel, lowering.memory), size_of(kernel)

    chosen, size = lowered(rolls=False)
    if size > MOST_UNROLLED:
        rolled, smaller = lowered(rolls=True)
        if size > min(MOST_STATEMENTS, 4 * smaller):
            chosen, size = rolled, smaller
    if size > MOST_STATEMENTS:
        raise NotCaptured("its loop would be too long to compile quickly")
    verify(chosen.kernel)
    logger.debug("%s", chosen.kernel)
    return chosen


class _Totals(NamedTuple):
    """Where a sorted write reduces a segment, piece by piece."""

    own: list[Expr]
    carried: list[Expr]
    # For a write with ranks: the extremes before this position, and where those were found.
    earlier: list[Expr]
    found: list[Expr]


class _Lowering:
    def __init__(
        self,
        loop: Loop,
        schedule: Schedule,
        source: Expressions,
        listed: list[Expr],
        threads: bool,
        rolls: bool,
    ) -> None:
        self._loop, self._schedule, self._source, self._listed = loop, schedule, source, listed
        self._threads, self._rolls = threads, rolls
        self._made = Expressions(deepest=math.inf)
        self._apply = self._made.apply
        self.memory = Memory(loop, schedule, self._made)
        self._count = self.memory.size(loop.domain)
        self._root = Block(self._made, rolls)
        self._passes: list[ir.Pass] = []
        self._requested: set[object] = set()

    def kernel(self) -> ir.Kernel:
        for table in self.memory.packed:
            self._pack(table)
        if self._loop.sorted_by:
            self._by_segments(self._loop.sorted_by)
        for turn in () if self._loop.sorted_by else self._loop.turns:
            self._in_order(turn)
        inputs, strides = zip(*self.memory.inputs.values(), strict=True)
        numbers = [each for each, _ in self.memory.sizes.values()]
        numbers += [by for each in strides for by in each or () if isinstance(by, ir.Value)]
        outputs = [each for each, _ in self.memory.outputs.values()]
        return ir.Kernel(inputs, outputs, numbers, self._passes)

    def _add_pass(
        self,
        counter: Expr,
        count: Expr,
        block: Block,
        work: tuple[Expr, int] | None,
        starts: ir.Buffer | None = None,
    ) -> None:
        """`work` is a number of rows and about the elements of each, or None for one thread."""
        shared = (work[0].data, work[1]) if work and work[1] and self._threads else None
        scratch = [*block.scratch]
        self._passes.append(ir.Pass(counter.data, count.data, starts, shared, scratch, block.body))
        block.scratch.clear()

    def _piece(self, rows: Access, row: Expr, piece: Piece) -> Expr:
        access = rows._replace(offset=piece.offset, step=piece.step)
        return self._made.load(access, [row], piece.lanes)

    def _pack(self, table: torch.fx.Node) -> None:
        block, made, columns = self._root.inner(), self._made, self.memory.packed[table]
        row, rows = block.counter("row"), self.memory.packed_rows(table)
        tasks = [
            Task(
                made.load(rows._replace(offset=column), [row], lanes),
                made.load(self.memory.strided(access, 1), [row], lanes),
            )
            for (access, lanes), column in columns.items()
        ]
        block.add(tasks, unrolls=False)
        count = self.memory.size(value(table).shape[0])
        self._add_pass(row, count, block, (count, rows.dims[0]))

    def _translator(self, turn: Turn, given: dict[Expr, Expr]) -> Callable[[Expr], Expr]:
        """`given` has the loop's own for the position, and for the entries that it knows."""
        made, position = self._made, given[self._source.position]

        @functools.cache
        def own(theirs: Expr) -> Expr:
            if theirs in given:
                return given[theirs]
            if theirs in turn.loads:
                return self.memory.kept(turn.loads[theirs], position)
            args = [*map(own, theirs.args)]
            if theirs.op is Kind.SIZE:
                return self.memory.size(self._source.sizes[theirs.data])
            if theirs.op is Kind.ENTRY:
                return self._checked(theirs, made.cast(args[0], torch.int64), position)
            if theirs.op is Kind.LOAD:
                return self.memory.load(theirs, args)
            if theirs.op is Kind.SERIES and (len(args) < 2 * FEWEST_ROLLED or not self._rolls):
                return self._unrolled(args)
            return made.make(theirs.op, theirs.dtype, *args, data=theirs.data, lanes=theirs.lanes)

        return own

    def _unrolled(self, factors: list[Expr]) -> Expr:
        """A series, with the bits that its loop would give."""
        total = self._apply(Op.MUL, *factors[:2])
        for one, other in zip(factors[2::2], factors[3::2], strict=True):
            is_plain = other is self._made.constant(1, other.dtype)
            args = (Op.ADD, one, total) if is_plain else (Op.FMA, one, other, total)
            total = self._apply(*args)
        return total

    def _checked(self, entry: Expr, index: Expr, position: Expr) -> Expr:
        bounds, apply = self._source.bounds[entry], self._apply
        size, counted = self.memory.size(bounds.size), index
        if bounds.outside is Outside.SKIP:
            inside = apply(Op.AND, apply(Op.LE, 0, index), apply(Op.LT, index, size))
            return apply(Op.WHERE, inside, index, size)
        if bounds.outside is Outside.WRAP:
            counted = apply(Op.ADD, index, apply(Op.WHERE, apply(Op.LT, index, 0), size, 0))
        operands = (counted, size, index, position)
        return self._made.make(Kind.ENTRY, torch.int64, *operands, data=bounds.dim)

    def _updated(self, write: Write, total: Expr, term: Expr) -> Expr:
        dtype, apply = value(write.node).dtype, self._apply
        if write.alpha != 1 and dtype == total.dtype:
            return apply(Op.FMA, term, write.alpha, total)
        if write.reduce:
            term = apply(_STEPS[write.reduce], total, apply(Op.MUL, term, write.alpha))
        return apply(ROUNDINGS[dtype], term) if write.rounds else term

    def _tasks(
        self, turn: Turn, given: dict[Expr, Expr], totals: dict[Write, _Totals]
    ) -> list[Task]:
        """The tasks of one position. A write with no totals goes straight into its result."""
        own, position = self._translator(turn, given), given[self._source.position]
        tasks = [Task(self.memory.kept(each, position), own(each.value)) for each in turn.keeps]
        for sink in turn.sinks:
            rows = self.memory.result(sink)
            if not isinstance(sink, Write):
                tasks += [Task(self._piece(rows, position, p), own(p.value)) for p in sink.pieces]
                continue
            if sink.ranks:
                terms = [own(each.value) for each in sink.pieces]
                tasks += self._ranked(sink, totals[sink], terms, own(sink.ranks[0]))
                continue
            place, *inner = map(own, sink.selection.entries)
            for entry, size in zip(inner, sink.shape[1:], strict=False):
                place = self._apply(
                    Op.ADD, self._apply(Op.MUL, place, self.memory.size(size)), entry
                )
            targets = [self._piece(rows, place, each) for each in sink.pieces]
            targets = totals[sink].own if sink in totals else targets
            for target, piece in zip(targets, sink.pieces, strict=True):
                tasks.append(Task(target, self._updated(sink, target, own(piece.value))))
        return tasks

    def _ranked(self, write: Write, totals: _Totals, terms: list[Expr], rank: Expr) -> list[Task]:
        """The first NaN wins, and so does the first of equal values."""
        tasks, apply = [], self._apply
        for own, earlier, found, term in zip(
            totals.own, totals.earlier, totals.found, terms, strict=True
        ):
            is_within = apply(Op.LE, *(term, earlier)[:: 1 if write.reduce == "amax" else -1])
            stays = apply(Op.OR, is_within, apply(Op.NE, earlier, earlier))
            tasks.append(Task(own, apply(Op.WHERE, stays, earlier, term)))
            tasks.append(Task(found, apply(Op.WHERE, stays, found, rank)))
        return tasks

    def _old(self, write: Write, places: Sequence[Expr]) -> list[Expr]:
        """The pieces of the table's row. The spare place reads the first."""
        if write.old[0].op is Kind.CONSTANT:
            return [self._made.constant(each.data, each.dtype) for each in write.old]
        if write.skips:
            size = self.memory.size(value(write.node).shape[write.first_dims[0]])
            places = [self._apply(Op.WHERE, self._apply(Op.LT, *places, size), *places, 0)]
        rows = [self.memory.strided(each.data, len(places)) for each in write.old]
        return [self._made.load(a, places, e.lanes) for a, e in zip(rows, write.old, strict=True)]

    def _work(self, turns: Sequence[Turn]) -> tuple[Expr, int]:
        return self._count, sum(each.lanes for turn in turns for each in turn.computed())

    def _in_order(self, turn: Turn) -> None:
        for write in (each for each in turn.sinks if isinstance(each, Write)):
            before = self._schedule.continued(write)
            if not (before and self._schedule.loop_of(before) is self._loop):
                self._start(write)
        block = self._root.inner()
        position = block.counter("position")
        block.add(self._tasks(turn, {self._source.position: position}, {}))
        work = None if self._loop.is_serial else self._work([turn])
        self._add_pass(position, self._count, block, work)

    def _start(self, write: Write) -> None:
        """Gives the result of a serial write its old values."""
        block = outer = self._root.inner()
        sizes = [*map(self.memory.size, write.shape[: len(write.first_dims)])]
        places = [block.counter("place") for _ in sizes]
        row, blocks = places[0], [outer]
        for place, size in zip(places[1:], sizes[1:], strict=True):
            row = self._apply(Op.ADD, self._apply(Op.MUL, row, size), place)
            block = block.inner()
            blocks[-1].body.append(ir.For(place.data, ir.Number(0), size.data, block.body))
            blocks.append(block)
        targets = [self._piece(self.memory.result(write), row, each) for each in write.pieces]
        block.add([*map(Task, targets, self._old(write, places))])
        self._add_pass(places[0], sizes[0], outer, None)

    def _by_segments(self, key: Write) -> None:
        """A pass over segments, as csrc/torch/segments/for_loops.cpp lists them.

        A dense reduction's segments need no lists.
        """
        made, block, position = self._made, self._root.inner(), self._source.position
        segments = self.memory.input(("segments",), torch.int32) if key.index else None
        count = self.memory.size(math.prod(key.shape[: len(key.first_dims)]))
        segment = block.counter("segment")

        def read(pitches: tuple[int, ...], where: list[Expr], offset: int) -> Expr:
            access = Access(segments, torch.int32, pitches, offset)
            return made.cast(made.load(access, where, 1), torch.int64)

        def listed_at(i: Expr, ahead: int = 0) -> dict[Expr, Expr]:
            return {
                each: read((1, k, 1), [count, self._count, i], 1 + k * _LIST_PADDING + ahead)
                for k, each in enumerate([position, *self._listed] if segments else [])
            }

        if segments:
            begin, end = (read((1,), [segment], offset) for offset in (0, 1))
        else:
            begin = self._apply(Op.MUL, segment, run := self.memory.size(key.run))
            end = self._apply(Op.ADD, begin, run)
        entry = key.selection.entries[0]
        place = listed_at(begin)[entry] if key.is_sparse else segment
        is_selected = self._apply(Op.LT, begin, end)
        for write in (e for e in self._loop.sinks if isinstance(e, Write) and e.is_stored_back):
            selected = made.load(self.memory.selected(write), [segment], 1)
            block.add([Task(selected, self._apply(Op.WHERE, is_selected, place, -1))])
        body = self._only_if(block, is_selected) if key.is_sparse else block
        for turn in self._loop.turns:
            writes = [each for each in turn.sinks if isinstance(each, Write)]
            totals = {each: self._before_segment(body, each, place) for each in writes}
            bounds, inner = (body.scalar(begin), body.scalar(end)), body.inner()
            i = inner.counter("i")
            given, number = listed_at(i), self._apply(Op.SUB, i, begin)
            later, following = (
                dict(zip(given.values(), listed_at(i, ahead).values(), strict=True))
                for ahead in (_LIST_PADDING // 2, 1)
            )
            if not segments:
                last = len(key.selection.shape) - 1
                rank = coordinate(self._source, key.selection.shape, range(last, last + 1))
                given = {position: i, rank: number}
            tasks = self._tasks(turn, {**given, entry: place}, totals)
            self._request(inner, tasks, later, following)
            inner.add(tasks)
            for write in writes:
                if write.in_stretches:
                    self._carry(inner, write, totals[write], number)
                if write.ranks:
                    self._copy(inner, write, totals[write].earlier, totals[write].own)
            body.body.append(ir.For(i.data, *bounds, inner.body))
            for write in writes:
                length = self._apply(Op.SUB, end, begin)
                self._after_segment(body, write, totals[write], segment, place, length)
        self._add_pass(segment, count, block, self._work(self._loop.turns), segments)

    def _only_if(self, block: Block, condition: Expr) -> Block:
        holds, inner = block.scalar(condition), block.inner()
        block.body.append(ir.If(holds, inner.body))
        return inner

    def _copy(self, block: Block, write: Write, to: Sequence[Expr], values: Sequence[Expr]) -> None:
        block.add([*map(Task, to, values)], unrolls=write.width <= IN_REGISTERS)

    def _before_segment(self, block: Block, write: Write, place: Expr) -> _Totals:
        starts = [0]
        for piece in write.pieces:
            unit = _LINE_LANES if piece.lanes > _LINE_LANES else 1
            starts.append(starts[-1] + math.ceil(piece.lanes / unit) * unit)

        def room(dtype: torch.dtype, name: str) -> list[Expr]:
            array = block.array(dtype, starts[-1], name)
            pairs = zip(starts, write.pieces, strict=False)
            return [self._made.load(array._replace(offset=at), (), p.lanes) for at, p in pairs]

        dtype = write.pieces[0].value.dtype
        carried = room(torch.float64, "carried") if write.in_stretches else []
        ranked = (room(dtype, "earlier"), room(torch.int32, "found")) if write.ranks else ([], [])
        totals = _Totals(room(dtype, "totals"), carried, *ranked)
        identity = self._made.constant(_IDENTITIES.get(write.reduce or "", -0.0), dtype)
        first = self._old(write, [place]) if write.include_self else [identity] * len(totals.own)
        self._copy(block, write, totals.earlier or totals.own, first)
        if write.ranks:
            own = self._translator(Turn(), {self._source.position: place})
            self._copy(block, write, totals.found, [own(write.ranks[1])] * len(totals.found))
        return totals

    def _carried(self, totals: _Totals) -> list[Expr]:
        pairs = zip(totals.carried, totals.own, strict=True)
        return [self._apply(Op.ADD, to, self._made.cast(own, torch.float64)) for to, own in pairs]

    def _carry(self, block: Block, write: Write, totals: _Totals, number: Expr) -> None:
        """What follows the position of that number in its segment."""
        made, apply, last = self._made, self._apply, STRETCH - 1
        block = self._only_if(block, apply(Op.EQ, apply(Op.AND, number, last), last))
        zeros = [made.constant(0, each.dtype) for each in (*totals.carried, *totals.own)]
        first = self._only_if(block, apply(Op.EQ, number, last))
        self._copy(first, write, totals.carried, zeros)
        self._copy(block, write, totals.carried, self._carried(totals))
        self._copy(block, write, totals.own, zeros[len(totals.own) :])

    def _after_segment(
        self, block: Block, write: Write, totals: _Totals, segment: Expr, place: Expr, length: Expr
    ) -> None:
        made, apply, results = self._made, self._apply, totals.own
        dtype = results[0].dtype
        if write.in_stretches:
            sums = [made.cast(each, dtype) for each in self._carried(totals)]
            self._copy(self._only_if(block, apply(Op.LE, STRETCH, length)), write, results, sums)
        if write.reduce == "mean":
            counts_old = write.include_self and write.index is not None
            count = made.cast(apply(Op.ADD, length, int(counts_old)), dtype)
            results = [apply(Op.DIV, each, count) for each in results]
        if not value(write.node).is_floating_point():
            results = [made.cast(each, value(write.node).dtype) for each in totals.found or results]
        elif write.limit is not None:
            results = [apply(Op.WHERE, apply(Op.EQ, e, write.limit), 0, e) for e in results]
        targets = [self._piece(self.memory.result(write), segment, each) for each in write.pieces]
        if not write.include_self:
            empty = self._only_if(block, apply(Op.EQ, length, 0))
            self._copy(empty, write, targets, self._old(write, [place]))
            block = self._only_if(block, apply(Op.LT, 0, length))
        self._copy(block, write, targets, results)

    def _request(
        self, block: Block, tasks: list[Task], later: dict[Expr, Expr], following: dict[Expr, Expr]
    ) -> None:
        """Requests the rows of a later position, unless an earlier turn has read them."""
        columns: dict[tuple[Access, Expr], list[int]] = {}
        for each in cone(part for task in tasks for part in task):
            if each.op is Kind.LOAD and len(each.args) == 1 and each.args[0] in later:
                first, step = each.data.offset, each.data.step
                row = (each.data._replace(offset=0, step=1), each.args[0])
                columns.setdefault(row, []).extend([first, first + step * (each.lanes - 1)])
        for (rows, index), ends in columns.items():
            if (key := (rows, [*later].index(index))) not in self._requested:
                self._requested.add(key)
                span, parts = (max(ends) - min(ends) + 1) * rows.dtype.itemsize, len(ends) // 2
                if parts >= _FEWEST_STREAMS and span >= max(2 * _MOST_REQUESTED, parts * _LINE):
                    block.next_rows = {**block.next_rows, (rows.tensor, index): following[index]}
                    continue
                length = min(span, _MOST_REQUESTED)
                first_lane = self._made.load(rows._replace(offset=min(ends)), [later[index]], 1)
                block.body.append(ir.Request(block.address(first_lane), length))
