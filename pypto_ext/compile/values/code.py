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
from typing import Any

import torch
from torch.fx import Node

from ..legality import is_within
from ..views import value
from .expressions import Expr, Expressions, computed_in
from .kernels import LIST_PADDING, Signature
from .schedule import Loop, Schedule, is_kept
from .sinks import Kept, Piece, Sink, Store, Write
from .statements import TYPES, Statements, Task, literal, over_lanes

_STEPS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "greater", "amin": "lesser"}
_IDENTITIES = {"prod": "1", "amax": "-INFINITY", "amin": "INFINITY"}
# The processor follows a longer row by itself.
_MOST_REQUESTED = 512
# The totals of a longer row are in memory whatever is unrolled.
_IN_REGISTERS = 128


class Code:
    """Its inputs and outputs are named by keys: a node, a sink, or a tuple that starts with a word.

    `listed` are the other entries that the segments hold.
    """

    def __init__(
        self, loop: Loop, schedule: Schedule, made: Expressions, listed: list[Expr]
    ) -> None:
        self.signature = Signature(made.widths.symbol)
        self._made = made
        self._loop, self._schedule, self._bounds, self._listed = loop, schedule, made.bounds, listed
        self._key = loop.sorted_by and loop.sorted_by.selection.entries[0]
        self._count = self.signature.size(loop.domain)
        self._turn = 0
        self._scratch: list[str] = []
        self._requested: set[Any] = set()
        self._values = [each for sink in loop.sinks for each in schedule.expressions(sink)]
        self._packed = self._strided_tables()

    # What Statements asks for.

    def given(self, value: Expr) -> str | None:
        if value.op == "position":
            return "position"
        if value.op == "size":
            return self.signature.size(self._made.sizes[value.data])
        if value is self._key:
            return "place"
        if value in self._listed:
            return f"int64_t({self._list_of(value)}[i])"
        if is_kept(value):
            kept = self._schedule.kept(value, self._loop.domain)
            if kept.loop is not self._loop or kept.turn != self._turn:
                return f"{self._kept_row(kept, 'position')}[{kept.column}]"
        return None

    def number(self, elements: int) -> str:
        widths = self._made.widths
        times, rest = widths.form(elements)
        if widths.symbol is None or not times:
            return str(rest)
        return f"({times} * {self.signature.size(widths.symbol)} + {rest})"

    def address(self, load: Expr, where: list[str]) -> tuple[str, int, int]:
        access = load.data
        if write := self._schedule.writer_in(self._loop, load):
            return (
                f"{self._result(write)} + place * {self.number(write.width)}",
                access.offset,
                access.step,
            )
        columns = self._packed.get(access.tensor, {})
        if load in columns:
            width = self._packed_width(access.tensor)
            return f"{self._packed_table(access.tensor)} + {where[0]} * {width}", columns[load], 1
        return self._row(access.tensor, access.dims, where), access.offset, access.step

    def check(self, entry: Expr, index: str, name: str) -> list[str]:
        bounds = self._bounds[entry]
        size = self.signature.size(bounds.size)
        wrapped = f"{index} + (int64_t({index}) >> 63 & {size})" if bounds.wraps else index
        return [
            f"const int64_t {name} = {wrapped};",
            f"if (uint64_t({name}) >= uint64_t({size}))",
            f"return fault.note(position, {index}, {bounds.dim}, {size});",
        ]

    # Tensors.

    def _row(self, tensor: Node, dims: tuple[int, ...], where: list[str]) -> str:
        name, pitches = self.signature.strided(tensor, dims)
        return " + ".join([name, *(f"{at} * {by}" for at, by in zip(where, pitches, strict=True))])

    def _at(self, row: str, piece: Piece) -> str:
        return f"{row} + {self.number(piece.offset)} + k * {piece.step}"

    def _list_of(self, value: Expr) -> str:
        return "order" if value.op == "position" else f"list{self._listed.index(value)}"

    def _kept_row(self, kept: Kept, position: str) -> str:
        assert kept.loop is not None
        dtype = kept.roots[0].dtype
        sums = [each for each in kept.loop.sinks if isinstance(each, Kept)]
        width = sum(each.column is not None and each.roots[0].dtype == dtype for each in sums)
        key = ("kept", kept.loop, dtype)
        if kept.loop is self._loop:
            name = self.signature.output(key, dtype, [self._loop.domain, width])
        else:
            name = self.signature.contiguous(key, dtype)
        return f"({name} + {position} * {width})"

    def _result(self, sink: Sink) -> str:
        later = (each for each in self._loop.sinks if self._schedule.continued(each) is sink)
        if following := next(later, None):
            return self._result(following)
        tensor = value(sink.node)
        shape = [tensor.shape[dim] for dim in sink.order]
        return self.signature.output(sink, tensor.dtype, shape, sink.domain)

    def _strided_tables(self) -> dict[Node, dict[Expr, int]]:
        """A gathered table's lanes that have gaps are put side by side once, before the loop."""
        tables: dict[Node, dict[Expr, int]] = {}
        for load in dict.fromkeys(self._values if self._made.widths.symbol is None else ()):
            if load.op != "load" or load.data.step == 1 or load.data.dims != (0,):
                continue
            if load.args[0].op != "entry" or self._schedule.writer_in(self._loop, load):
                continue
            if is_within(value(load.data.tensor).shape[0], self._loop.domain):
                columns = tables.setdefault(load.data.tensor, {})
                twins = (
                    at for e, at in columns.items() if (e.data, e.lanes) == (load.data, load.lanes)
                )
                columns[load] = next(
                    twins, max((at + e.lanes for e, at in columns.items()), default=0)
                )
        return tables

    def _packed_width(self, tensor: Node) -> int:
        return max(at + load.lanes for load, at in self._packed[tensor].items())

    def _packed_table(self, tensor: Node) -> str:
        shape = [value(tensor).shape[0], self._packed_width(tensor)]
        return self.signature.output(("packed", tensor), value(tensor).dtype, shape)

    def _packing(self) -> list[str]:
        lines = []
        for tensor, columns in self._packed.items():
            rows, width = self.signature.size(value(tensor).shape[0]), self._packed_width(tensor)
            lines.append(_over_share("row", rows))
            for at, load in {at: load for load, at in columns.items()}.items():
                to = f"({self._packed_table(tensor)} + row * {width})[{at} + k]"
                source = f"({self._row(tensor, (0,), ['row'])})[{load.data.offset} + k * {load.data.step}]"
                lines.append(f"for (int k = 0; k < {load.lanes}; ++k) {to} = {source};")
            lines.append("}")
        return lines

    # One position.

    def _step(self, write: Write, total: str, term: str) -> str:
        if write.reduce is None:
            return term
        text = f"pypto_lanes::{_STEPS[write.reduce]}({total}, {term})"
        return (
            f"pypto_lanes::round<{TYPES[value(write.node).dtype]}>({text})"
            if write.rounds
            else text
        )

    def _update(self, write: Write, at: str, step: int, term: str) -> str:
        return f"store<{step}>({at}, {self._step(write, f'load<{step}>(n, {at})', term)});"

    def _tasks(self, sink: Sink, statements: Statements) -> list[Task]:
        if isinstance(sink, Kept):
            if sink.column is None:
                return []
            text = f"{self._kept_row(sink, 'position')}[{sink.column} + k] = {{}};"
            return [Task(sink.roots[0], 1, text.format)]
        if isinstance(sink, Store):
            row = f"{self._result(sink)} + position * {self.number(sink.width)}"
            return [
                Task(
                    piece.value,
                    piece.lanes,
                    f"store<{piece.step}>({self._at(row, piece)}, {{}});".format,
                )
                for piece in sink.pieces
            ]
        assert isinstance(sink, Write)
        if sink.is_sorted:
            targets = [(f"{self._totals(sink, k)} + k", 1) for k in range(len(sink.pieces))]
        else:
            place = "0"
            for entry in sink.selection.entries:
                place = f"({place}) * {self.signature.size(self._bounds[entry].size)} + @{entry.number}@"
            row = f"{self._result(sink)} + ({place}) * {self.number(sink.width)}"
            targets = [(self._at(row, piece), piece.step) for piece in sink.pieces]

        def statement(at: str, step: int, term: str) -> str:
            for entry in () if sink.is_sorted else sink.selection.entries:
                at = at.replace(f"@{entry.number}@", statements.scalar(entry))
            return self._update(sink, at, step, term)

        return [
            Task(piece.value, piece.lanes, functools.partial(statement, *target))
            for piece, target in zip(sink.pieces, targets, strict=True)
        ]

    def _position(self, sinks: list[Sink]) -> list[str]:
        statements = Statements(self)
        serial = [each for each in sinks if isinstance(each, Write) and not each.is_sorted]
        if entries := [entry for each in serial for entry in each.selection.entries]:
            statements.add([Task(entry, 1, "(void)({} + k);".format) for entry in entries])
        if tasks := [task for sink in sinks for task in self._tasks(sink, statements)]:
            statements.add(tasks)
        return statements.lines

    def _requests(self, sinks: list[Sink]) -> list[str]:
        """For the rows that a later position will need, unless an earlier turn has had them."""
        spans: dict[tuple[str, int], list[int]] = {}
        ahead = LIST_PADDING // 2
        later = f"int64_t(order[i + {ahead}])"
        for sink in sinks:
            if isinstance(sink, Store):
                row = f"{self._result(sink)} + {later} * {self.number(sink.width)}"
                spans[row, value(sink.node).itemsize] = [0, sink.width - 1]
            for each in (*self._schedule.expressions(sink), *sink.roots):
                if is_kept(each):
                    kept = self._schedule.kept(each, sink.domain)
                    if kept.column is not None:
                        row = self._kept_row(kept, later)
                        spans.setdefault((row, each.dtype.itemsize), []).append(kept.column)
                if each.op != "load" or len(each.args) != 1 or self._is_only_listed(each, sink):
                    continue
                if each.args[0].op == "position" or each.args[0] in self._listed:
                    at = f"int64_t({self._list_of(each.args[0])}[i + {ahead}])"
                    row, offset, step = self.address(each, [at])
                    ends = spans.setdefault((row, value(each.data.tensor).itemsize), [])
                    ends += [offset, offset + step * (each.lanes - 1)]
        lines = [
            f"request<{min((max(ends) - min(ends) + 1) * size, _MOST_REQUESTED)}>({row} + {self.number(min(ends))});"
            for (row, size), ends in spans.items()
            if row not in self._requested
        ]
        self._requested |= {row for row, _ in spans}
        return lines

    def _is_only_listed(self, load: Expr, sink: Sink) -> bool:
        return any(entry and entry.args[0] is load for entry in (self._key, *self._listed))

    # The loops.

    def _totals(self, write: Write, piece: int) -> str:
        return f"totals{self._loop.sinks.index(write)}_{piece}"

    def _old(self, write: Write, piece: Piece) -> str:
        if write.filling:
            return f"splat(n, {literal(write.filling)})"
        table = self.signature.contiguous(("old", write), value(write.node).dtype)
        return f"load<{piece.step}>(n, {self._at(f'{table} + place * {self.number(write.width)}', piece)})"

    def _around_segment(self, write: Write) -> tuple[list[str], list[str]]:
        kind, before, after = TYPES[computed_in(value(write.node).dtype)], [], []
        is_short = write.width <= _IN_REGISTERS
        for number, piece in enumerate(write.pieces):
            totals, old = self._totals(write, number), self._old(write, piece)
            identity = f"splat(n, {kind}({_IDENTITIES.get(write.reduce or '', '-0.0')}))"
            first, last = old if write.include_self else identity, f"load<1>(n, {totals} + k)"
            if write.reduce == "mean":
                last = f"{last} / splat(n, {kind}(end - begin + {int(write.include_self)}))"
            if not write.include_self:
                last = f"end > begin ? {last} : {old}"
            target = self._at(f"{self._result(write)} + place * {self.number(write.width)}", piece)
            if (lanes := self.number(piece.lanes)).isdigit():
                before.append(f"alignas(kVectorBytes) {kind} {totals}[{lanes}];")
            else:
                self._scratch.append(f"std::vector<{kind}> {totals}_room({lanes});")
                before.append(f"{kind}* __restrict const {totals} = {totals}_room.data();")
            before += over_lanes(
                self.number(piece.lanes), kind, [f"store<1>({totals} + k, {first});"], is_short
            )
            after += over_lanes(
                self.number(piece.lanes),
                kind,
                [f"store<{piece.step}>({target}, {last});"],
                is_short,
            )
        if write.in_place:
            rows = [value(write.node).shape[write.selection.dim]]
            selected = self.signature.output(("selected", write), torch.int64, rows)
            after.append(f"{selected}[place] = end > begin ? place : -1;")
        return before, after

    def _turns(self) -> list[list[Sink]]:
        sinks = self._loop.sinks
        turns = range(1 + max(sink.turn for sink in sinks))
        return [[sink for sink in sinks if sink.turn == turn] for turn in turns]

    def _by_segments(self, key: Expr) -> list[str]:
        places = self.signature.size(self._bounds[key].size)
        starts = self.signature.contiguous(("segments",), torch.int32)
        lines = [f"const int32_t* const order = {starts} + {places} + 1;"]
        for k in range(len(self._listed)):
            list = f"order + {k + 1} * ({self._count} + {LIST_PADDING})"
            lines.append(f"[[maybe_unused]] const int32_t* const list{k} = {list};")
        lines += [
            f"const int64_t last = share.next().first_place({starts}, {places});",
            f"for (int64_t place = share.first_place({starts}, {places}); place < last; ++place) {{",
            f"const int64_t begin = {starts}[place], end = {starts}[place + 1];",
        ]
        for self._turn, sinks in enumerate(self._turns()):
            ends = [self._around_segment(each) for each in sinks if isinstance(each, Write)]
            lines += [
                "{",
                *(line for before, _ in ends for line in before),
                "for (int64_t i = begin; i < end; ++i) {",
                "[[maybe_unused]] const int64_t position = order[i];",
                *self._requests(sinks),
                *self._position(sinks),
                "}",
                *(line for _, after in ends for line in after),
                "}",
            ]
        return [*self._scratch, *lines, "}"]

    def _in_order(self) -> list[str]:
        lines = []
        for self._turn, sinks in enumerate(self._turns()):
            for write in (each for each in sinks if isinstance(each, Write)):
                before, tensor = self._schedule.continued(write), value(write.node)
                if before and before.loop is self._loop:
                    continue
                sizes = (self.signature.size(tensor.shape[dim]) for dim in write.selection.dims)
                count, result = " * ".join([*sizes, self.number(write.width)]), self._result(write)
                if write.filling:
                    lines.append(f"std::fill_n({result}, {count}, {literal(write.filling)});")
                else:
                    old = self.signature.contiguous(("old", write), tensor.dtype)
                    lines.append(f"std::copy_n({old}, {count}, {result});")
            lines += [_over_share("position", self._count), *self._position(sinks), "}"]
        return lines

    def program(self, threads: bool) -> str:
        body = self._by_segments(self._key) if self._key else self._in_order()
        lanes = collections.Counter(each.lanes for each in {*self._values})
        work = " + ".join(f"{n} * {self.number(each)}" for each, n in sorted(lanes.items()))
        work = f"{self._count} * ({work})"
        parts = [(self._packing(), threads), (body, threads and not self._loop.is_serial)]
        return self.signature.program([part for part in parts if part[0]], work)


def _over_share(name: str, count: str) -> str:
    first, last = f"share.first({count})", f"share.next().first({count})"
    return f"for (int64_t {name} = {first}, last = {last}; {name} < last; ++{name}) {{"
