"""Makes a loop of tasks that differ only in their offsets, where those step evenly.

Capture gives a row one expression for each line, so this finds the row's other axes again. It is
legal because a run is checked: with each value of its counters, it is exactly the task that it
stands for, and in their order.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .expressions import Expr, Expressions, Kind, cone

_READS = (Kind.LOAD, Kind.PART)


class Task(NamedTuple):
    """Stores the value where the load `target` would read."""

    target: Expr
    value: Expr


class Run(NamedTuple):
    task: Task
    # The counter and the number of turns of each loop around the task, from the outermost.
    loops: tuple[tuple[Expr, int], ...]

    @property
    def turns(self) -> int:
        return math.prod(turns for _, turns in self.loops)


def grouped(tasks: Sequence[Task]) -> list[list[Task]]:
    """Groups the tasks that are alike but for their offsets."""
    numbers: dict[object, int] = {}
    forms: dict[Expr, int] = {}
    for each in cone(part for task in tasks for part in task):
        data = each.data._replace(offset=0) if each.op in _READS else repr(each.data)
        form = (each.op, each.dtype, each.lanes, data, *map(forms.get, each.args))
        forms[each] = numbers.setdefault(form, len(numbers))
    groups: dict[object, list[Task]] = {}
    for task in tasks:
        groups.setdefault((forms[task.target], forms[task.value]), []).append(task)
    return [*groups.values()]


def _stepping(made: Expressions, first: Task, second: Task, counter: Expr) -> Task:
    """The task that is the first where the counter is 0, and the second where it is 1."""

    @functools.cache
    def join(one: Expr, other: Expr) -> Expr:
        if one is other:
            return one
        args, data = [*map(join, one.args, other.args)], one.data
        if one.op in _READS and (pitch := other.data.offset - data.offset):
            args, data = [*args, counter], data._replace(dims=(*data.dims, pitch))
        return made.make(one.op, one.dtype, *args, data=data, lanes=one.lanes)

    return Task(*map(join, first, second))


def _at(made: Expressions, task: Task, counter: Expr, number: int) -> Task:
    found: dict[Expr, Expr] = {}
    for each in cone(task):
        args, data = [found[arg] for arg in each.args], each.data
        if each.op in _READS and args[-1:] == [counter]:
            offset = data.offset + number * data.dims[-1]
            args, data = args[:-1], data._replace(dims=data.dims[:-1], offset=offset)
        found[each] = made.make(each.op, each.dtype, *args, data=data, lanes=each.lanes)
    return Task(*map(found.__getitem__, task))


def _along(made: Expressions, tasks: Sequence[Task], counter: Expr) -> Iterator[tuple[Task, int]]:
    """Each task that stands for several neighbours, and for how many."""
    while tasks:
        task, turns = tasks[0], 1
        if len(tasks) > 1 and len(grouped(tasks[:2])) == 1:
            stepping = _stepping(made, tasks[0], tasks[1], counter)
            while turns < len(tasks) and _at(made, stepping, counter, turns) == tasks[turns]:
                task, turns = stepping, turns + 1
        yield task, turns
        tasks = tasks[turns:]


def runs(made: Expressions, tasks: Sequence[Task], new_counter: Callable[[], Expr]) -> list[Run]:
    """In their order. Each round finds one more axis. A task like no neighbour has no loop."""
    found, before = [Run(each, ()) for each in tasks], 0
    while len(found) not in (1, before):
        counter, before, earlier, found = new_counter(), len(found), found, []
        for loops, alike in itertools.groupby(earlier, key=lambda run: run.loops):
            for task, turns in _along(made, [run.task for run in alike], counter):
                found.append(Run(task, ((counter, turns), *loops) if turns > 1 else loops))
    return found
