"""Where a loop finds its tensors and sizes, as the buffers and numbers of its kernel.

Inputs and outputs are named by keys: a sink, or a tuple that starts with a word. Every address is a
load among the loop's own expressions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..sizes import Size, expression, same
from ..views import value
from . import ir
from .expressions import Access, Expr, Expressions, Kind
from .legality import is_within
from .schedule import Kept, Loop, Schedule
from .sinks import Sink, Write


class Memory:
    def __init__(self, loop: Loop, schedule: Schedule, made: Expressions) -> None:
        self._loop, self._schedule, self._made = loop, schedule, made
        self.sizes: dict[Any, tuple[ir.Value, Size]] = {}
        # An input's strides are numbers, or the kernel's arguments. With none it is contiguous.
        self.inputs: dict[Any, tuple[ir.Buffer, Sequence[int | ir.Value] | None]] = {}
        self.outputs: dict[Any, tuple[ir.Buffer, Sequence[Size]]] = {}
        # A gathered table's lanes that have gaps are put side by side once, before the loop.
        self.packed: dict[Any, dict[tuple[Access, int], int]] = {}
        for load in schedule.computed_by(loop):
            if self._has_gaps(load):
                columns = self.packed.setdefault(load.data.tensor, {})
                columns.setdefault((load.data, load.lanes), sum(lanes for _, lanes in columns))

    def _has_gaps(self, load: Expr) -> bool:
        if load.op is not Kind.LOAD or load.data.step == 1 or load.data.dims != (0,):
            return False
        if load.args[0].op is not Kind.ENTRY or self._schedule.writer_in(self._loop, load):
            return False
        return is_within(value(load.data.tensor).shape[0], self._loop.domain)

    def size(self, size: Size) -> Expr:
        named = ir.Value(f"size{len(self.sizes)}", torch.int64)
        named, _ = self.sizes.setdefault(expression(size), (named, size))
        return self._made.make(Kind.GIVEN, torch.int64, data=named)

    def input(self, key: Any, dtype: torch.dtype, strides: Any = None) -> ir.Buffer:
        return self.inputs.setdefault(key, (ir.Buffer(f"in{len(self.inputs)}", dtype), strides))[0]

    def output(self, key: Any, dtype: torch.dtype, shape: Sequence[Size]) -> ir.Buffer:
        buffer = ir.Buffer(f"out{len(self.outputs)}", dtype)
        return self.outputs.setdefault(key, (buffer, shape))[0]

    def rows(self, buffer: ir.Buffer, width: int) -> Access:
        return Access(buffer, buffer.dtype, (width,))

    def strided(self, access: Access, indices: int) -> Access:
        """A tensor of the graph, as it lies. So many operands index the access's dimensions."""
        tensor, dims, strides = value(access.tensor), access.dims, list[int | ir.Value]()
        joined = dims[:-1] if indices < len(dims) else ()
        for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
            # The pitch of an outer dimension has a number of rows in it.
            if dim in dims and (dim != dims[-1] or getattr(expression(stride), "free_symbols", 0)):
                own: int | ir.Value = ir.Value(f"in{len(self.inputs)}_pitch{dim}", torch.int64)
            else:
                own = 1 if same(size, 1) else int(expression(stride))
            strides += [own] * (dim not in joined)
        key = ("strided", access.tensor, dims, bool(joined))
        buffer, known = self.input(key, tensor.dtype, strides), self.inputs[key][1] or ()
        pitches = [known[dims[0]]] if joined else [known[dim] for dim in dims]
        return access._replace(tensor=buffer, dims=tuple(pitches))

    def packed_rows(self, table: Any) -> Access:
        tensor, width = value(table), sum(lanes for _, lanes in self.packed[table])
        return self.rows(
            self.output(("packed", table), tensor.dtype, [tensor.shape[0], width]), width
        )

    def load(self, load: Expr, where: Sequence[Expr]) -> Expr:
        """Rewrites a load of the graph as one of the kernel, at these integers of the loop."""
        access = load.data
        column = self.packed.get(access.tensor, {}).get((access, load.lanes))
        if write := self._schedule.writer_in(self._loop, load):
            found = self.result(write)._replace(offset=access.offset, step=access.step)
        elif column is not None and load.args[0].op is Kind.ENTRY:
            found = self.packed_rows(access.tensor)._replace(offset=column)
        else:
            found = self.strided(access, len(where))
        return self._made.load(found, where, load.lanes)

    def kept(self, kept: Kept, position: Expr) -> Expr:
        dtype = kept.value.dtype
        key, width = ("kept", kept.loop, dtype), kept.loop.kept_widths[dtype]
        if kept.loop is self._loop:
            buffer = self.output(key, dtype, [self._loop.domain, width])
        else:
            buffer = self.input(key, dtype)
        access = self.rows(buffer, width)._replace(offset=kept.column)
        return self._made.load(access, [position], kept.value.lanes)

    def result(self, sink: Sink) -> Access:
        later = (each for each in self._loop.sinks if self._schedule.continued(each) is sink)
        if following := next(later, None):
            return self.result(following)
        return self.rows(self.output(sink, value(sink.node).dtype, sink.shape), sink.width)

    def selected(self, write: Write) -> Access:
        return self.rows(self.output(("selected", write), torch.int64, write.shape[:1]), 1)
