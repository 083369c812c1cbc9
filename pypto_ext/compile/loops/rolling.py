"""Makes a loop of tasks that differ only in their offsets, where those step evenly.

Capture gives a row one expression for each line, so this finds the row's other axes again. It is
legal because a run is checked: with each value of its counter, it is exactly the task that it
stands for, and in their order.
"""

from __future__ import annotations

import functools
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
    counter: Expr
    turns: int


def grouped(tasks: Sequence[Task]) -> list[list[Task]]:
    """Those that are alike but for their offsets."""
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


def runs(
    made: Expressions, tasks: Sequence[Task], new_counter: Callable[[], Expr]
) -> Iterator[Run]:
    """In their order. A task that is like neither neighbour is a run of one turn."""
    while tasks:
        counter, task, turns = new_counter(), tasks[0], 1
        if len(tasks) > 1 and len(grouped(tasks[:2])) == 1:
            stepping = _stepping(made, tasks[0], tasks[1], counter)
            while turns < len(tasks) and _at(made, stepping, counter, turns) == tasks[turns]:
                task, turns = stepping, turns + 1
        yield Run(task, counter, turns)
        tasks = tasks[turns:]
