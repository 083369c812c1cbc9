"""From tasks to statements of the IR.

Scalars are named once. Vectors are computed in loops over their lanes, one loop for each number of
lanes. A sum along a row, or a part of a vector, is ready only after such a loop, so the loops come
in *stages*.
"""

from __future__ import annotations

import collections
import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from . import ir, rolling
from .expressions import Access, Expr, Expressions, Kind, cone
from .operators import Op
from .rolling import Run, Task

# A row of up to so many lanes is unrolled, which keeps its totals in registers. A longer row's
# totals are in memory anyway.
IN_REGISTERS = 128
# The lanes times the statements of one loop that still compile quickly when it is unrolled.
_MOST_UNROLLED = 1600
# A larger buffer goes on the heap, since a worker thread may have a small stack.
_ON_THE_STACK = 8192
# Fewer tasks than this are not made a loop.
FEWEST_ROLLED = 4
_LEAVES = (Kind.CONSTANT, Kind.GIVEN)
_GATHERINGS = (Kind.PACK, Kind.SERIES)

_Lanes = tuple[list[ir.Statement], dict[Expr, ir.Value]]


class Block:
    """Statements, and the values that later ones can use. With `rolls`, like tasks become loops."""

    def __init__(self, made: Expressions, rolls: bool) -> None:
        self.body: list[ir.Statement] = []
        self.scratch: list[ir.Buffer] = []
        self._made, self._rolls = made, rolls
        self._numbers = itertools.count()
        self._scalars: dict[Expr, ir.Operand] = {}
        self._held: dict[Expr, ir.Buffer] = {}
        # By a buffer and the integer that selects its row: the integer of the next position. Each
        # vector of such a row requests its counterpart there.
        self.next_rows: dict[tuple[ir.Buffer, Expr], Expr] = {}

    def inner(self) -> Block:
        block = copy.copy(self)
        block.body, block._scalars, block._held = [], {**self._scalars}, {**self._held}
        return block

    def _value(self, dtype: torch.dtype, is_vector: bool = False) -> ir.Value:
        return ir.Value(f"v{next(self._numbers)}", dtype, is_vector)

    def counter(self, name: str = "turn") -> Expr:
        named = ir.Value(f"{name}{next(self._numbers)}", torch.int64)
        return self._made.make(Kind.GIVEN, torch.int64, data=named)

    def array(self, dtype: torch.dtype, length: int, name: str = "held") -> Access:
        buffer = ir.Buffer(f"{name}{next(self._numbers)}", dtype, length)
        if length > _ON_THE_STACK:
            self.scratch.append(buffer)
        else:
            self.body.append(ir.Declare(buffer))
        return Access(buffer, dtype)

    def address(self, read: Expr) -> ir.Address:
        buffer, where = read.data.tensor, read.args
        if read.op is Kind.PART:
            buffer, where = self._held[read.args[0]], read.args[1:]
        pitches = [ir.Number(by) if isinstance(by, int) else by for by in read.data.dims]
        pairs = zip(map(self.scalar, where), pitches, strict=True)
        terms = tuple((at, by) for at, by in pairs if by != ir.Number(0))
        return ir.Address(buffer, terms, read.data.offset, read.data.step * (read.lanes > 1))

    def scalar(self, value: Expr) -> Any:
        """One whose totals and parts are ready."""
        if value.op is Kind.CONSTANT:
            return ir.Number(value.data, value.dtype)
        if value.op is Kind.GIVEN:
            return value.data
        if value not in self._scalars:
            self._scalars[value] = self._computed(value)
        return self._scalars[value]

    def _computed(self, value: Expr) -> ir.Operand:
        if value.op in (Kind.LOAD, Kind.PART):
            address = self.address(value)
            self.body.append(ir.Load(result := self._value(value.dtype), address))
            return result
        args = tuple(map(self.scalar, value.args))
        if value.op is Kind.ENTRY:
            entry, size, index, position = args
            self.body.append(ir.Check(entry, size, index, position, value.data))
            return entry
        assert isinstance(value.op, Op), value.op
        self.body.append(ir.Let(result := self._value(value.dtype), value.op, args))
        return result

    def _vector(self, value: Expr, lanes: _Lanes) -> ir.Value:
        body, names = lanes
        if value in names:
            return names[value]
        if value.op is Kind.PACK and value not in self._held:
            self._gather(value)
        result, statement = self._value(value.dtype, is_vector=True), None
        if value.lanes == 1 and value.op is Kind.LOAD and not value.args:
            # A coefficient is read where it is used, since there may be far more than registers.
            body.append(ir.Load(one := self._value(value.dtype), self.address(value)))
            statement = ir.Splat(result, one)
        elif value.lanes == 1:
            statement = ir.Splat(result, self.scalar(value))
        if statement:
            body.append(statement)
        elif value in self._held:
            body.append(
                ir.Load(result, ir.Address(self._held[value], step=1), value.op is Kind.PACK)
            )
        elif isinstance(value.op, Op):
            args = tuple(self._vector(each, lanes) for each in value.args)
            body.append(ir.Let(result, value.op, args))
        else:
            self._request_next(value, body)
            body.append(ir.Load(result, self.address(value)))
        names[value] = result
        return result

    def _request_next(self, vector: Expr, body: list[ir.Statement]) -> None:
        if vector.args and (row := self.next_rows.get((vector.data.tensor, vector.args[0]))):
            later = self._made.load(vector.data, [row, *vector.args[1:]], vector.lanes)
            body.append(ir.Request(self.address(later), vector.dtype.itemsize))

    def _is_known(self, value: Expr) -> bool:
        return value in self._scalars or value in self._held

    def add(self, tasks: Sequence[Task], unrolls: bool = True) -> None:
        """No task may read what another stores.

        Later statements use none of the values, since the memory behind one may have changed.
        """
        inner = self.inner()
        inner._add_rolled(tasks, unrolls)
        self.body += inner.body

    def _add_rolled(self, tasks: Sequence[Task], unrolls: bool = True) -> None:
        self._add(self._without_runs(tasks) if self._rolls else tasks, [], unrolls)

    def _add(self, tasks: Sequence[Task], wanted: Sequence[Expr], unrolls: bool = True) -> None:
        """Also names or holds each value that is `wanted`."""
        roots = [*(part for task in tasks for part in task), *wanted]
        for each in cone(roots, lambda e: self._is_known(e) or e.op in _GATHERINGS):
            if self._rolls and each.op in _GATHERINGS and not self._is_known(each):
                self._gather(each)
        stage: dict[Expr, int] = {}
        waiting = collections.defaultdict(list)
        for each in cone(roots, self._is_known):
            args = () if self._is_known(each) else each.args
            stage[each] = max((stage[arg] for arg in args), default=0)
            if args and each.op in (Kind.TOTAL, Kind.PART):
                waiting[stage[each]].append(each if each.op is Kind.TOTAL else args[0])
                stage[each] += 1
        for each in wanted:
            waiting[stage[each]].append(each)
        for number in range(max(stage.values(), default=-1) + 1):
            ready = [task for task in tasks if max(map(stage.__getitem__, task)) == number]
            self._add_stage(ready, [*dict.fromkeys(waiting[number])], unrolls)

    def _add_stage(self, tasks: list[Task], wanted: list[Expr], unrolls: bool) -> None:
        loops: dict[tuple[int, torch.dtype], _Lanes] = collections.defaultdict(lambda: ([], {}))
        totals: dict[Expr, ir.Operand] = {}
        held: dict[Expr, ir.Buffer] = {}
        for each in itertools.filterfalse(self._is_known, wanted):
            if each.op is Kind.TOTAL:
                lanes = loops[max(factor.lanes for factor in each.args), each.dtype]
                one, other = (self._vector(factor, lanes) for factor in each.args)
                totals[each] = result = self._value(each.dtype)
                lanes[0].append(ir.Total(result, (one, other)))
            elif each.lanes == 1:
                self.scalar(each)
            else:
                room = self.array(each.dtype, each.lanes)
                tasks, held[each] = (
                    [*tasks, Task(self._made.load(room, (), each.lanes), each)],
                    room.tensor,
                )
        for target, value in tasks:
            if target.lanes == 1:
                self.body.append(ir.Store(self.address(target), self.scalar(value)))
                continue
            lanes = loops[
                target.lanes, torch.float64 if value.dtype.itemsize == 8 else torch.float32
            ]
            lanes[0].append(ir.Store(self.address(target), self._vector(value, lanes)))
            self._request_next(target, lanes[0])
        for (count, dtype), (body, _) in loops.items():
            is_short = count <= IN_REGISTERS and count * len(body) <= _MOST_UNROLLED
            self.body.append(ir.ForLanes(count, dtype, unrolls and is_short, body))
        self._scalars.update(totals)
        self._held.update(held)

    def _gather(self, value: Expr) -> None:
        """Holds a pack or a series, which are made a member at a time."""
        made, room = self._made, self.array(value.dtype, value.lanes)
        whole = made.load(room, (), value.lanes)
        if value.op is Kind.PACK:
            members = enumerate(value.args)
            self._add_rolled([Task(made.part(whole, k, 0, 1), each) for k, each in members])
        else:
            self.add([Task(whole, made.constant(-0.0, value.dtype))])
            pairs = zip(value.args[::2], value.args[1::2], strict=True)
            terms = [Task(whole, made.apply(Op.FMA, *pair, whole)) for pair in pairs]
            for run in rolling.runs(made, terms, self.counter):
                self._loop(run)
        if value.lanes == 1:
            self._scalars[value] = self.scalar(whole)
        else:
            self._held[value] = room.tensor

    def _without_runs(self, tasks: Iterable[Task]) -> list[Task]:
        """Makes a loop of each run, and returns the other tasks."""
        others: list[Task] = []
        for group in rolling.grouped([*tasks]):
            rest = iter(group)
            for run in rolling.runs(self._made, group, self.counter):
                own = [*itertools.islice(rest, run.turns)]
                if run.turns < FEWEST_ROLLED:
                    others += own
                else:
                    self._loop(run)
        return others

    def _loop(self, run: Run) -> None:
        """A loop over like tasks. What is the same in every turn is computed ahead of it."""
        values = cone(run.task, self._is_known)
        changing = {run.task.target, *(counter for counter, _ in run.loops)}
        for each in values:
            if not self._is_known(each) and changing.intersection(each.args):
                changing.add(each)
        used = [run.task.value, *(arg for each in values if each in changing for arg in each.args)]
        steady = [each for each in used if each not in changing and each.op not in _LEAVES]
        self._add([], [each for each in steady if each.op is not Kind.LOAD])
        inner = self.inner()
        if len(run.loops) > 1:
            inner._loop(Run(run.task, run.loops[1:]))
        else:
            inner._add([run.task], [])
        for counter, turns in run.loops[:1]:
            inner.body = [ir.For(counter.data, ir.Number(0), ir.Number(turns), inner.body)]
        self.body += inner.body
