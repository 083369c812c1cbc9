"""What is computed for one position: a graph of values that each have some lanes.

Equal expressions are one object. An expression says exactly how it is rounded, so it gives the same
bits in every loop that computes it, and with any number of lanes.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from ..sizes import Size, expression
from .operators import ROUNDINGS, Op, computed_in

# To read one lane of a vector with up to so many lanes, the whole vector is held. In a longer
# vector, that lane is computed alone.
_MOST_HELD = 16
# A part of a vector is computed from parts of its operands, unless so many steps lead to it. Each
# slice in a chain would otherwise start the whole chain again.
_MOST_REPEATED = 16
# Several functions recurse over an expression.
_DEEPEST = 200
# Adding 0.0 would change -0.0.
_NEUTRAL = {Op.ADD: -0.0, Op.MUL: 1}


class NotCaptured(Exception):
    """Its message tells the user why something stays outside the loop."""


class Kind(enum.Enum):
    """The expressions that are no operator's, each with its data and its operands."""

    CONSTANT = "its value; none"
    SIZE = "its symbolic expression; none"
    POSITION = "none; none"
    GIVEN = "a value of the IR; none"
    ENTRY = "its size, and whether it skips; an integer, to check and count from the start"
    LOAD = "an Access; an integer for each of its dims"
    PART = "an Access; a vector, and then an integer for each of its dims"
    PACK = "none; a scalar for each lane"
    TOTAL = "none; two factors, whose products are summed over the lanes"
    SERIES = "none; pairs of factors, whose products are summed in their order"


class Outside(enum.IntEnum):
    """What an entry outside [0, size) means, as csrc/torch/segments/for_loops.cpp numbers it."""

    REFUSE = 0
    WRAP = 1
    # It becomes the size, and so selects a spare place.
    SKIP = 2


class Access(NamedTuple):
    """Lane k is at `offset + k * step`, from where the operands index `dims`.

    One operand for several dimensions counts through them in row-major order. Once a loop is
    lowered, the tensor is a buffer of the IR, and `dims` holds their pitches.
    """

    tensor: Any
    dtype: torch.dtype
    dims: tuple[Any, ...] = ()
    offset: int = 0
    step: int = 1


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """An operand of one lane serves all lanes."""

    op: Op | Kind
    dtype: torch.dtype
    lanes: int
    args: tuple[Expr, ...]
    data: Any
    number: int
    depth: int
    # The longest chain of vectors that ends in it.
    steps: int

    @property
    def is_gathered(self) -> bool:
        return self.op is Kind.LOAD and any(each.op is Kind.ENTRY for each in cone(self.args))


@dataclasses.dataclass
class Bounds:
    """What is known of an entry from all its uses. One that refuses negative entries prevails."""

    size: Size
    dim: int
    outside: Outside


class Expressions:
    def __init__(self, deepest: float = _DEEPEST) -> None:
        self.sizes: dict[Any, Size] = {}
        self.by_number: list[Expr] = []
        self.bounds: dict[Expr, Bounds] = {}
        self._deepest = deepest
        self._known: dict[Any, Expr] = {}
        self._parts: dict[tuple[Expr, int, int, int], Expr] = {}
        self.position = self.make(Kind.POSITION, torch.int64)

    def make(
        self, op: Op | Kind, dtype: torch.dtype, *args: Expr, data: Any = None, lanes: int = 0
    ) -> Expr:
        lanes = lanes or max((each.lanes for each in args), default=1)
        # -0.0 equals 0.0, and NaN nothing.
        key = (op, dtype, lanes, args, repr(data) if op is Kind.CONSTANT else data)
        if key not in self._known:
            depth = 1 + max((each.depth for each in args), default=0)
            if depth > self._deepest:
                raise NotCaptured("too many steps lead to it")
            has_steps = lanes > 1 and op not in (Kind.PART, Kind.PACK)
            steps = 1 + max((each.steps for each in args), default=0) if has_steps else 0
            made = Expr(op, dtype, lanes, args, data, len(self.by_number), depth, steps)
            self._known[key] = made
            self.by_number.append(made)
        return self._known[key]

    def constant(self, number: Any, dtype: torch.dtype) -> Expr:
        kind = float if dtype.is_floating_point else bool if dtype == torch.bool else int
        return self.make(Kind.CONSTANT, dtype, data=kind(number))

    def size(self, size: Size) -> Expr:
        self.sizes[expression(size)] = size
        return self.make(Kind.SIZE, torch.int64, data=expression(size))

    def apply(self, op: Op, *operands: Any) -> Expr:
        """A Python number takes the dtype of the last expression."""
        dtype = next(each.dtype for each in reversed(operands) if isinstance(each, Expr))
        args = tuple(e if isinstance(e, Expr) else self.constant(e, dtype) for e in operands)
        if not op.takes([each.dtype for each in args]):
            raise NotCaptured(f"loops have no {op.name.lower()} for {dtype}")
        if op in _NEUTRAL:
            for one, other in (args, args[::-1]):
                if other is self.constant(_NEUTRAL[op], dtype):
                    return one
            if op is Op.ADD and (moved := self._with_zeros_last(args)):
                return moved
            lanes = max(each.lanes for each in args)
            if swapped := self._known.get((op, dtype, lanes, args[::-1], None)):
                return swapped
        return self.make(op, op.gives(dtype)[0], *args)

    def _with_zeros_last(self, terms: tuple[Expr, ...]) -> Expr | None:
        """Adding 0.0 only turns -0.0 into 0.0, so a chain of sums has to do that once, at its end.

        The gradients of slices are padded with zeros and then added up.
        """
        zero = self.constant(0, terms[0].dtype)
        rest = [e.args[0] if e.op is Op.ADD and e.args[1] is zero else e for e in terms]
        rest = [each for each in rest if each is not zero]
        if not zero.dtype.is_floating_point or rest == [*terms]:
            return None
        total = self.apply(Op.ADD, *rest) if len(rest) > 1 else next(iter(rest), zero)
        return total if total is zero else self.make(Op.ADD, zero.dtype, total, zero)

    def cast(self, value: Expr, dtype: torch.dtype) -> Expr:
        wide = computed_in(dtype)
        if value.dtype == torch.bool != wide:
            value = self.apply(Op.WHERE, value, 1, self.constant(0, wide))
        elif wide == torch.bool != value.dtype:
            value = self.apply(Op.NE, value, 0)
        elif value.dtype != wide:
            value = self.make(Op.CAST, wide, value)
        if wide == dtype or value.op is ROUNDINGS[dtype]:
            return value
        is_exact = value.op is Kind.LOAD and value.data.dtype == dtype
        return value if is_exact else self.apply(ROUNDINGS[dtype], value)

    def entry(self, index: Expr, size: Size, dim: int, outside: Outside) -> Expr:
        data = (expression(size), outside is Outside.SKIP)
        entry = self.make(Kind.ENTRY, torch.int64, index, data=data)
        bounds = self.bounds.setdefault(entry, Bounds(size, dim, outside))
        bounds.outside = min(bounds.outside, outside)
        return entry

    def load(self, access: Access, where: Iterable[Expr], lanes: int) -> Expr:
        access = access._replace(step=1) if lanes == 1 else access
        return self.make(Kind.LOAD, computed_in(access.dtype), *where, data=access, lanes=lanes)

    def pack(self, members: Sequence[Expr]) -> Expr:
        if len({*members}) == 1:
            return members[0]
        return self.make(Kind.PACK, members[0].dtype, *members, lanes=len(members))

    def part(self, whole: Expr, first: int, step: int, lanes: int) -> Expr:
        """Lane k of the result is lane `first + k * step`. With no step, it has one lane."""
        lanes, step = (1, 1) if lanes == 1 or step == 0 else (lanes, step)
        if whole.lanes == 1 or (lanes, step) == (whole.lanes, 1):
            return whole
        key = (whole, first, step, lanes)
        if key not in self._parts:
            self._parts[key] = self._part(*key)
        return self._parts[key]

    def _part(self, whole: Expr, first: int, step: int, lanes: int) -> Expr:
        if whole.op in (Kind.LOAD, Kind.PART):
            own = whole.data
            apart = step * own.step if lanes > 1 else 1
            access = own._replace(offset=own.offset + first * own.step, step=apart)
            return self.make(whole.op, whole.dtype, *whole.args, data=access, lanes=lanes)
        if whole.op is Kind.PACK:
            return self.pack([whole.args[first + k * step] for k in range(lanes)])
        if whole.steps > _MOST_REPEATED or (lanes == 1 and whole.lanes <= _MOST_HELD):
            access = Access(None, whole.dtype, (), first, step)
            return self.make(Kind.PART, whole.dtype, whole, data=access, lanes=lanes)
        args = [self.part(each, first, step, lanes) for each in whole.args]
        return self.make(whole.op, whole.dtype, *args, data=whole.data)


def cone(roots: Iterable[Expr], stops: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """The expressions that the roots are made from, operands first, up to any for which `stops`
    holds.

    The order follows the roots and their operands, so equal layers of a graph get the same order.
    """
    found: dict[Expr, None] = {}
    pending = [(each, False) for each in reversed([*roots])]
    while pending:
        value, has_operands = pending.pop()
        if value in found:
            continue
        if has_operands or stops(value):
            found[value] = None
        else:
            pending += [(value, True), *((each, False) for each in reversed(value.args))]
    return [*found]
