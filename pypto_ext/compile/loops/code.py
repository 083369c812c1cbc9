"""A loop's C++. A sorted one is:

    each thread, for each place of its share, and for each turn:
        totals = the old row, or the reduction's identity
        for each position of the segment: request later rows, compute, and totals <- values
        the result's row = totals

One thread owns a place and takes its positions in their first order, so the bits are those of the
serial loop, on any number of threads.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator

import torch

from ..views import value
from .expressions import Expr, computed_in
from .kernels import LIST_PADDING
from .memory import Memory, over_share
from .sinks import Kept, Piece, Sink, Store, Write
from .statements import TYPES, Statements, Task, literal, over_lanes

_STEPS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "greater", "amin": "lesser"}
_IDENTITIES = {"prod": "1", "amax": "-INFINITY", "amin": "INFINITY"}
# The totals of a longer row are in memory whatever is unrolled.
_IN_REGISTERS = 128
# So many terms are added in the totals before those are carried into float64.
_STRETCH = 32
# A worker thread may have a small one.
_ON_THE_STACK = 8192


def _update(write: Write, at: str, step: int, term: str) -> str:
    if write.reduce:
        term = f"pypto_lanes::{_STEPS[write.reduce]}(load<{step}>(n, {at}), {term})"
    if write.rounds:
        term = f"pypto_lanes::round<{TYPES[value(write.node).dtype]}>({term})"
    return f"store<{step}>({at}, {term});"


class Code:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._loop = memory, memory.loop
        self._count = memory.signature.size(memory.loop.domain)
        self._scratch: list[str] = []

    def _at(self, row: str, piece: Piece) -> str:
        return f"{row} + {self._memory.number(piece.offset)} + k * {piece.step}"

    def _totals(self, write: Write, piece: int) -> str:
        return f"totals{self._loop.sinks.index(write)}_{piece}"

    def _tasks(self, sink: Sink, statements: Statements) -> Iterator[Task]:
        memory = self._memory
        for number, piece in enumerate(sink.pieces):
            if isinstance(sink, Kept) and sink.column is not None:
                text = f"{memory.kept_row(sink, 'position')}[{sink.column} + k] = {{}};"
                yield Task(piece.value, 1, text.format)
            elif isinstance(sink, Store):
                at = self._at(memory.result_row(sink, "position"), piece)
                yield Task(piece.value, piece.lanes, f"store<{piece.step}>({at}, {{}});".format)
            elif isinstance(sink, Write):
                at, step = f"{self._totals(sink, number)} + k", 1
                if not sink.is_sorted:
                    place = "0"
                    for entry in sink.selection.entries:
                        place = f"({place}) * {memory.size_of(entry)} + {statements.scalar(entry)}"
                    at, step = self._at(memory.result_row(sink, place), piece), piece.step
                yield Task(piece.value, piece.lanes, functools.partial(_update, sink, at, step))

    def _position(self, sinks: list[Sink]) -> list[str]:
        statements = Statements(self._memory)
        serial = [each for each in sinks if isinstance(each, Write) and not each.is_sorted]
        # Their places have to be named before any statement that writes them.
        entries = [entry for each in serial for entry in each.selection.entries]
        statements.add([Task(entry, 1, "(void)({} + k);".format) for entry in entries])
        statements.add([task for sink in sinks for task in self._tasks(sink, statements)])
        return statements.lines

    def _declare(self, name: str, kind: str, lanes: str, write: Write) -> str:
        if lanes.isdigit() and write.width <= _ON_THE_STACK:
            return f"alignas(kVectorBytes) {kind} {name}[{lanes}];"
        self._scratch.append(f"std::vector<{kind}> {name}_room({lanes});")
        return f"{kind}* __restrict const {name} = {name}_room.data();"

    def _carry(self, write: Write) -> list[str]:
        """What follows each position."""
        if not write.in_stretches:
            return []
        kind, lines = TYPES[value(write.node).dtype], []
        for number, piece in enumerate(write.pieces):
            totals, lanes = self._totals(write, number), self._memory.number(piece.lanes)
            body = [
                f"auto sum = cast<double>(load<1>(n, {totals} + k));",
                f"if (i - begin >= {_STRETCH}) sum += load<1>(n, {totals}_carried + k);",
                f"store<1>({totals}_carried + k, sum);",
                f"store<1>({totals} + k, splat(n, {kind}(0)));",
            ]
            lines += over_lanes(lanes, kind, body, write.width <= _IN_REGISTERS)
        return [f"if ((i - begin) % {_STRETCH} == {_STRETCH - 1}) {{", *lines, "}"]

    def _around_segment(self, write: Write) -> tuple[list[str], list[str]]:
        memory, kind = self._memory, TYPES[computed_in(value(write.node).dtype)]
        identity = f"splat(n, {kind}({_IDENTITIES.get(write.reduce or '', '-0.0')}))"
        before, after, unrolls = [], [], write.width <= _IN_REGISTERS
        for number, piece in enumerate(write.pieces):
            totals, lanes = self._totals(write, number), memory.number(piece.lanes)
            if write.filling:
                old = f"splat(n, {literal(write.filling)})"
            else:
                row = f"{memory.old(write)} + place * {memory.number(write.width)}"
                old = f"load<{piece.step}>(n, {self._at(row, piece)})"
            first, last = old if write.include_self else identity, f"load<1>(n, {totals} + k)"
            if write.reduce == "mean":
                last = f"{last} / splat(n, {kind}(end - begin + {int(write.include_self)}))"
            if not write.include_self:
                last = f"end > begin ? {last} : {old}"
            before.append(self._declare(totals, kind, lanes, write))
            if write.in_stretches:
                before.append(self._declare(f"{totals}_carried", "double", lanes, write))
                carried = f"cast<{kind}>(load<1>(n, {totals}_carried + k) + cast<double>({last}))"
                last = f"end - begin >= {_STRETCH} ? {carried} : {last}"
            target = self._at(memory.result_row(write, "place"), piece)
            before += over_lanes(lanes, kind, [f"store<1>({totals} + k, {first});"], unrolls)
            after += over_lanes(lanes, kind, [f"store<{piece.step}>({target}, {last});"], unrolls)
        if write.in_place:
            after.append(f"{memory.selected(write)}[place] = end > begin ? place : -1;")
        return before, after

    def _turns(self) -> Iterator[list[Sink]]:
        for turn in range(1 + max(sink.turn for sink in self._loop.sinks)):
            self._memory.turn = turn
            yield [sink for sink in self._loop.sinks if sink.turn == turn]

    def _by_segments(self, key: Expr) -> list[str]:
        places = self._memory.size_of(key)
        starts = self._memory.signature.contiguous(("segments",), torch.int32)
        lines = [f"const int32_t* const order = {starts} + {places} + 1;"]
        for k in range(len(self._memory.listed)):
            list = f"order + {k + 1} * ({self._count} + {LIST_PADDING})"
            lines.append(f"[[maybe_unused]] const int32_t* const list{k} = {list};")
        lines += [
            f"const int64_t first = share.first_place({starts}, {places});",
            f"const int64_t last = share.next().first_place({starts}, {places});",
            "for (int64_t place = first; place < last; ++place) {",
            f"const int64_t begin = {starts}[place], end = {starts}[place + 1];",
        ]
        for sinks in self._turns():
            writes = [each for each in sinks if isinstance(each, Write)]
            ends = [*map(self._around_segment, writes)]
            lines += [
                "{",
                *(line for before, _ in ends for line in before),
                "for (int64_t i = begin; i < end; ++i) {",
                "[[maybe_unused]] const int64_t position = order[i];",
                *self._memory.requests(sinks),
                *self._position(sinks),
                *(line for write in writes for line in self._carry(write)),
                "}",
                *(line for _, after in ends for line in after),
                "}",
            ]
        return [*self._scratch, *lines, "}"]

    def _in_order(self) -> list[str]:
        memory, lines = self._memory, []
        for sinks in self._turns():
            for write in (each for each in sinks if isinstance(each, Write)):
                if (before := memory.schedule.continued(write)) and before.loop is self._loop:
                    continue
                sizes = [*map(memory.size_of, write.selection.entries), memory.number(write.width)]
                count, result = " * ".join(sizes), memory.result(write)
                if write.filling:
                    lines.append(f"std::fill_n({result}, {count}, {literal(write.filling)});")
                else:
                    lines.append(f"std::copy_n({memory.old(write)}, {count}, {result});")
            lines += [over_share("position", self._count), *self._position(sinks), "}"]
        return lines

    def program(self, threads: bool) -> str:
        memory = self._memory
        body = self._by_segments(memory.key) if memory.key else self._in_order()
        lanes = collections.Counter(each.lanes for each in memory.values)
        work = " + ".join(f"{n} * {memory.number(each)}" for each, n in sorted(lanes.items()))
        parts = [(memory.packing(), threads), (body, threads and not self._loop.is_serial)]
        parts = [part for part in parts if part[0]]
        return memory.signature.program(parts, f"{self._count} * ({work})")
