"""What is computed for one position: a graph of values that each have some lanes.

Equal expressions are one object. An expression says exactly how it is rounded, so it gives the same
bits in every loop that computes it, and with any number of lanes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..sizes import Size, expression
from .widths import NotCaptured, Widths

# Up to so many lanes are held, so that one of them can be read. Of more, it is computed alone.
_MOST_HELD = 16
# Several functions recurse over an expression.
_DEEPEST = 200
NARROW = (torch.float16, torch.bfloat16)


def computed_in(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in NARROW else dtype


class Access(NamedTuple):
    """Lane k is at `offset + k * step`, from where the load's operands index `dims`."""

    tensor: Node
    dims: tuple[int, ...]
    offset: int
    step: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """An operand of one lane serves all lanes.

    op        data                    operands
    constant  its value
    size      its expression
    position
    entry     the size that it is in  an integer, which is checked and counted from the start
    load      an Access               a position or an entry for each of its dims
    pack                              one for each lane
    lane      which one               one of several lanes
    total                             one, whose lanes are summed
    round     a 16-bit dtype          one
    other     -                       those of the function of that name in lanes.h
    """

    op: str
    dtype: torch.dtype
    lanes: int
    args: tuple[Expr, ...]
    data: Any
    number: int
    depth: int


@dataclasses.dataclass
class Bounds:
    """What is known of an entry from all its uses. One that refuses negative entries prevails."""

    size: Size
    table: Node
    dim: int
    wraps: bool


class Expressions:
    def __init__(self, widths: Widths) -> None:
        self.widths = widths
        self.sizes: dict[Any, Size] = {}
        self.by_number: list[Expr] = []
        self.bounds: dict[Expr, Bounds] = {}
        self._known: dict[Any, Expr] = {}
        self._parts: dict[tuple[Expr, int, int, int], Expr] = {}
        self.position = self.make("position", torch.int64)

    def make(
        self, op: str, dtype: torch.dtype, *args: Expr, data: Any = None, lanes: int = 0
    ) -> Expr:
        lanes = lanes or max((each.lanes for each in args), default=1)
        # -0.0 equals 0.0, and NaN nothing.
        key = (op, dtype, lanes, args, repr(data) if op == "constant" else data)
        if key not in self._known:
            depth = 1 + max((each.depth for each in args), default=0)
            if depth > _DEEPEST:
                raise NotCaptured("too many steps lead to it")
            self.widths.form(lanes)
            self._known[key] = Expr(op, dtype, lanes, args, data, len(self.by_number), depth)
            self.by_number.append(self._known[key])
        return self._known[key]

    def constant(self, number: Any, dtype: torch.dtype) -> Expr:
        kind = float if dtype.is_floating_point else bool if dtype == torch.bool else int
        return self.make("constant", dtype, data=kind(number))

    def size(self, size: Size) -> Expr:
        self.sizes[expression(size)] = size
        return self.make("size", torch.int64, data=expression(size))

    def count(self, elements: int, dtype: torch.dtype) -> Expr:
        """So many elements of a row."""
        times, rest = self.widths.form(elements)
        if self.widths.symbol is None or not times:
            return self.constant(rest, dtype)
        wide = torch.int64
        scaled = self.apply("mul", wide, self.size(self.widths.symbol), self.constant(times, wide))
        return self.cast(self.apply("add", wide, scaled, self.constant(rest, wide)), dtype)

    def apply(self, op: str, dtype: torch.dtype, *args: Expr) -> Expr:
        # Adding 0.0 would change -0.0.
        neutral = {"add": -0.0, "mul": 1}.get(op)
        for one, other in (args, args[::-1]) if neutral is not None else ():
            if other is self.constant(neutral, other.dtype):
                return one
        return self.make(op, dtype, *(sorted(args, key=_number) if neutral is not None else args))

    def cast(self, value: Expr, dtype: torch.dtype) -> Expr:
        wide = computed_in(dtype)
        if value.dtype == torch.bool != wide:
            value = self.make("where", wide, value, self.constant(1, wide), self.constant(0, wide))
        elif wide == torch.bool != value.dtype:
            value = self.make("ne", wide, value, self.constant(0, value.dtype))
        elif value.dtype != wide:
            value = self.make("cast", wide, value)
        is_exact = value.op == "round" and value.data == dtype
        is_exact |= value.op == "load" and value.data.tensor.meta["val"].dtype == dtype
        return (
            self.make("round", wide, value, data=dtype) if wide != dtype and not is_exact else value
        )

    def entry(self, index: Expr, table: Node, dim: int, wraps: bool) -> Expr:
        size = table.meta["val"].shape[dim]
        entry = self.make("entry", torch.int64, index, data=expression(size))
        self.bounds.setdefault(entry, Bounds(size, table, dim, wraps)).wraps &= wraps
        return entry

    def load(self, access: Access, where: Iterable[Expr], lanes: int) -> Expr:
        dtype = computed_in(access.tensor.meta["val"].dtype)
        access = Access(access.tensor, access.dims, access.offset, 1) if lanes == 1 else access
        self.widths.form(access.offset)
        if self.widths.form(access.step)[0]:
            raise NotCaptured("its lanes lie a dynamic distance apart")
        return self.make("load", dtype, *where, data=access, lanes=lanes)

    def pack(self, members: list[Expr]) -> Expr:
        if len({*members}) == 1:
            return members[0]
        return self.make("pack", members[0].dtype, *members, lanes=len(members))

    def part(self, whole: Expr, first: int, step: int, lanes: int) -> Expr:
        """Lane k of the result is lane `first + k * step`. With no step, it has one lane."""
        lanes, step = (1, 0) if lanes == 1 or step == 0 else (lanes, step)
        if whole.lanes == 1 or (lanes, step) == (whole.lanes, 1):
            return whole
        key = (whole, first, step, lanes)
        if key in self._parts:
            return self._parts[key]
        if whole.op == "load":
            tensor, dims, offset, own = whole.data
            found = self.load(
                Access(tensor, dims, offset + first * own, step * own), whole.args, lanes
            )
        elif whole.op == "pack":
            found = self.pack([whole.args[first + k * step] for k in range(lanes)])
        elif lanes == 1 and whole.lanes <= _MOST_HELD:
            found = self.make("lane", whole.dtype, whole, data=first, lanes=1)
        else:
            args = []
            for each in whole.args:
                args.append(self.part(each, first, step, lanes))
            found = self.make(whole.op, whole.dtype, *args, data=whole.data)
        self._parts[key] = found
        return found


def _number(value: Expr) -> int:
    return value.number


def cone(roots: Iterable[Expr], stops: Callable[[Expr], bool] = lambda _: False) -> Iterator[Expr]:
    """All that they are made from, operands first, but nothing behind one that `stops`."""
    found, pending = set(), list(roots)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += () if stops(value) else value.args
    return iter(sorted(found, key=_number))
