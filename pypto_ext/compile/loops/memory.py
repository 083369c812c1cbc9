"""Where a loop's C++ finds its tensors, and which of their rows it asks for ahead of time."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from ..views import value
from .expressions import Expr, Expressions
from .kernels import LIST_PADDING, Signature
from .legality import is_within
from .schedule import Loop, Schedule, is_kept
from .sinks import Kept, Sink, Store, Write

# The processor follows a longer row by itself.
_MOST_REQUESTED = 512


class Memory:
    """Inputs and outputs are named by keys: a sink, or a tuple that starts with a word.

    `listed` are the entries that the loop's segments hold, beside the one that they are sorted by.
    """

    def __init__(
        self, loop: Loop, schedule: Schedule, made: Expressions, listed: list[Expr]
    ) -> None:
        self.signature = Signature(made.widths.symbol)
        self.loop, self.schedule, self.listed = loop, schedule, listed
        self.key = loop.sorted_by and loop.sorted_by.selection.entries[0]
        self.values = [*dict.fromkeys(e for sink in loop.sinks for e in schedule.expressions(sink))]
        self.turn = 0
        self._made = made
        self._requested: set[Any] = set()
        self._packed = self._strided_tables()

    def number(self, elements: int) -> str:
        """See widths.py."""
        widths = self._made.widths
        times, rest = widths.form(elements)
        if widths.symbol is None or not times:
            return str(rest)
        return f"({times} * {self.signature.size(widths.symbol)} + {rest})"

    def size_of(self, entry: Expr) -> str:
        return self.signature.size(self._made.bounds[entry].size)

    def given(self, scalar: Expr) -> str | None:
        """Its text, if this turn does not compute it."""
        if scalar.op == "position":
            return "position"
        if scalar.op == "size":
            return self.signature.size(self._made.sizes[scalar.data])
        if scalar is self.key:
            return "place"
        if scalar in self.listed:
            return f"int64_t({self._list_of(scalar)}[i])"
        if is_kept(scalar):
            kept = self.schedule.kept(scalar, self.loop.domain)
            if kept.loop is not self.loop or kept.turn != self.turn:
                return f"{self.kept_row(kept, 'position')}[{kept.column}]"
        return None

    def address(self, load: Expr, where: list[str]) -> tuple[str, int, int]:
        """A row, and the offset and step of the lanes in it."""
        access = load.data
        if write := self.schedule.writer_in(self.loop, load):
            return self.result_row(write, "place"), access.offset, access.step
        if load in (columns := self._packed.get(access.tensor, {})):
            return self._packed_row(access.tensor, where[0]), columns[load], 1
        return self._row(access.tensor, access.dims, where), access.offset, access.step

    def check(self, entry: Expr, index: str, name: str) -> list[str]:
        bounds, size = self._made.bounds[entry], self.size_of(entry)
        wrapped = f"{index} + (int64_t({index}) >> 63 & {size})" if bounds.wraps else index
        return [
            f"const int64_t {name} = {wrapped};",
            f"if (uint64_t({name}) >= uint64_t({size}))",
            f"  return fault.note(position, {index}, {bounds.dim}, {size});",
        ]

    def _row(self, tensor: Node, dims: tuple[int, ...], where: list[str]) -> str:
        name, pitches = self.signature.strided(tensor, dims)
        return " + ".join([name, *(f"{at} * {by}" for at, by in zip(where, pitches, strict=True))])

    def _list_of(self, scalar: Expr) -> str:
        return "order" if scalar.op == "position" else f"list{self.listed.index(scalar)}"

    def kept_row(self, kept: Kept, position: str) -> str:
        assert kept.loop is not None
        dtype = kept.roots[0].dtype
        sums = [each for each in kept.loop.sinks if isinstance(each, Kept)]
        width = sum(each.column is not None and each.roots[0].dtype == dtype for each in sums)
        key = ("kept", kept.loop, dtype)
        if kept.loop is self.loop:
            name = self.signature.output(key, dtype, [self.loop.domain, width])
        else:
            name = self.signature.contiguous(key, dtype)
        return f"({name} + {position} * {width})"

    def result(self, sink: Sink) -> str:
        later = (each for each in self.loop.sinks if self.schedule.continued(each) is sink)
        if following := next(later, None):
            return self.result(following)
        tensor = value(sink.node)
        shape = [tensor.shape[dim] for dim in sink.order]
        return self.signature.output(sink, tensor.dtype, shape, sink.domain)

    def result_row(self, sink: Sink, row: str) -> str:
        return f"{self.result(sink)} + ({row}) * {self.number(sink.width)}"

    def old(self, write: Write) -> str:
        return self.signature.contiguous(("old", write), value(write.node).dtype)

    def selected(self, write: Write) -> str:
        rows = [value(write.node).shape[write.selection.dim]]
        return self.signature.output(("selected", write), torch.int64, rows)

    def _strided_tables(self) -> dict[Node, dict[Expr, int]]:
        """A gathered table's lanes that have gaps are put side by side once, before the loop."""
        tables: dict[Node, dict[Expr, int]] = {}
        for load in self.values if self._made.widths.symbol is None else ():
            if load.op != "load" or load.data.step == 1 or load.data.dims != (0,):
                continue
            if load.args[0].op != "entry" or self.schedule.writer_in(self.loop, load):
                continue
            if is_within(value(load.data.tensor).shape[0], self.loop.domain):
                columns = tables.setdefault(load.data.tensor, {})
                alike = {(each.data, each.lanes): at for each, at in columns.items()}
                columns[load] = alike.get((load.data, load.lanes), _width(columns))
        return tables

    def _packed_row(self, tensor: Node, row: str) -> str:
        table, width = value(tensor), _width(self._packed[tensor])
        name = self.signature.output(("packed", tensor), table.dtype, [table.shape[0], width])
        return f"{name} + {row} * {width}"

    def packing(self) -> list[str]:
        lines = []
        for tensor, columns in self._packed.items():
            to, source = self._packed_row(tensor, "row"), self._row(tensor, (0,), ["row"])
            lines.append(over_share("row", self.signature.size(value(tensor).shape[0])))
            for at, load in {at: load for load, at in columns.items()}.items():
                copy = f"({to})[{at} + k] = ({source})[{load.data.offset} + k * {load.data.step}];"
                lines.append(f"for (int k = 0; k < {load.lanes}; ++k) {copy}")
            lines.append("}")
        return lines

    def requests(self, sinks: list[Sink]) -> list[str]:
        """For the rows that a later position will need, unless an earlier turn has had them."""
        columns: dict[tuple[str, int], list[int]] = {}

        def note(row: str, dtype: torch.dtype, *ends: int) -> None:
            columns.setdefault((row, dtype.itemsize), []).extend(ends)

        def later(list: str) -> str:
            return f"int64_t({list}[i + {LIST_PADDING // 2}])"

        indices = [entry.args[0] for entry in (self.key, *self.listed) if entry]
        for sink in sinks:
            if isinstance(sink, Store):
                note(
                    self.result_row(sink, later("order")), value(sink.node).dtype, 0, sink.width - 1
                )
            for each in (*self.schedule.expressions(sink), *sink.roots):
                kept = self.schedule.kept(each, sink.domain) if is_kept(each) else None
                if kept and kept.column is not None:
                    note(self.kept_row(kept, later("order")), each.dtype, kept.column)
                if each.op != "load" or len(each.args) != 1 or each in indices:
                    continue
                if each.args[0].op == "position" or each.args[0] in self.listed:
                    row, offset, step = self.address(each, [later(self._list_of(each.args[0]))])
                    note(
                        row, value(each.data.tensor).dtype, offset, offset + step * (each.lanes - 1)
                    )
        lines = []
        for (row, size), ends in columns.items():
            if row not in self._requested:
                length = min((max(ends) - min(ends) + 1) * size, _MOST_REQUESTED)
                lines.append(f"request<{length}>({row} + {self.number(min(ends))});")
                self._requested.add(row)
        return lines


def _width(columns: dict[Expr, int]) -> int:
    return max((at + load.lanes for load, at in columns.items()), default=0)


def over_share(name: str, count: str) -> str:
    first, last = f"share.first({count})", f"share.next().first({count})"
    return f"for (int64_t {name} = {first}, last = {last}; {name} < last; ++{name}) {{"
