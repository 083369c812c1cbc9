"""A tensor's row for one position, and arithmetic on such rows.

A row is a small integer array of *codes*, with the row's shape. Each code says which expression an
element comes from, and which lane of it. For `x[src] * w` with rows of `[2, 8]`, the 16 codes may
name the 8 lanes of each of two expressions. So a view, slice, cat or padding is just that operator,
run on the codes.

Arithmetic cuts its operands into *lines*, along which each operand steps evenly through one
expression. It makes one new expression for each line. So the longest axis of a row becomes the
lanes. The lines along the other axes are alike, and rolling.py makes a loop of them where they are
many.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from .expressions import Access, Expr, Expressions, Kind, NotCaptured
from .operators import Op
from .sparse import Matrix

_LANE_BITS = 24
_LANE = (1 << _LANE_BITS) - 1
# Fewer lanes than this are scalars.
_FEWEST = 4
# The largest step between two lanes of a line. In e3nn, the channels of an irreducible
# representation of degree 4 lie this far apart.
_LONGEST_PERIOD = 9
# The most expressions, or terms of sums, that one operator may make. More would be slow to capture.
_MOST_LINES = 512
# A sum of rows is one chain, which keeps its digits over so many terms.
_MOST_TERMS = 128
# A last axis that is longer than this becomes the lanes, whatever the other axes are.
_LONG_AXIS = 256

Line = tuple[Sequence[int], list[Expr]]


def lane_axis(shape: Sequence[int]) -> int:
    """The last axis if it fills vectors, or else the longest that does, or else the longest."""
    axes = [axis for axis, size in enumerate(shape) if size > 1] or [0]
    if shape[axes[-1]] % _FEWEST == 0 or shape[axes[-1]] > _LONG_AXIS:
        return axes[-1]
    filling = [axis for axis in axes if shape[axis] % _FEWEST == 0 and shape[axis] > _FEWEST]
    return max(reversed(filling or axes), key=shape.__getitem__)


def _even_length(members: Sequence[int], operands: list[list[int]]) -> int:
    """How many of the members, from the first, every operand steps through evenly."""
    length = len(members)
    for codes in operands if length > 2 else ():
        first = codes[members[0]]
        step = codes[members[1]] - first
        length = next(
            (k for k in range(2, length) if codes[members[k]] != first + k * step), length
        )
    return length


def _runs(members: Sequence[int], operands: list[list[int]]) -> Iterator[Sequence[int]]:
    for period in range(2, min(_LONGEST_PERIOD, len(members) // _FEWEST) + 1):
        parts = [members[start::period] for start in range(period)]
        if all(_even_length(part, operands) == len(part) for part in parts):
            yield from parts
            return
    while members:
        length = _even_length(members, operands)
        yield members[:length]
        members = members[length:]


def _factors(pair: list[Expr], made: Expressions) -> Sequence[Expr]:
    """A total's factors. A product that is summed by itself gives its own, to be fused."""
    product = made.apply(Op.MUL, *pair)
    return product.args if product.op is Op.MUL else pair


def _all_factors(value: Expr) -> list[Expr]:
    """If one of them is not finite, neither is the value."""
    if value.op is Op.MUL:
        return [factor for each in value.args for factor in _all_factors(each)]
    return [value] * (value.op is not Kind.CONSTANT or not math.isfinite(value.data))


class Rows:
    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions

    def splat(self, value: Expr) -> Tensor:
        return torch.tensor(value.number << _LANE_BITS)

    def scalar(self, codes: Tensor) -> Expr | None:
        """The one expression that every element of the row is, if they are all the same."""
        first = int(codes.flatten()[0])
        return self._lane(first) if bool((codes == first).all()) else None

    def _lane(self, code: int, step: int = 0, lanes: int = 1) -> Expr:
        whole = self.expressions.by_number[code >> _LANE_BITS]
        return self.expressions.part(whole, code & _LANE, step, lanes)

    def sources(self, codes: Tensor) -> list[Expr]:
        return [self.expressions.by_number[n] for n in (codes >> _LANE_BITS).unique().tolist()]

    def load(
        self, access: Access, where: Sequence[Expr], shape: list[int], strides: list[int]
    ) -> Tensor:
        """A strided row, as lanes of one load that spans it."""
        unit = math.gcd(*strides) or 1
        span = 1 + sum(
            (size - 1) * stride // unit for size, stride in zip(shape, strides, strict=True)
        )
        if span > _LANE:
            raise NotCaptured("a row is spread too far")
        whole = self.expressions.load(access._replace(step=unit), where, span)
        codes = self.splat(whole).expand(shape).clone()
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
            codes += (torch.arange(size) * (stride // unit)).view(
                -1, *[1] * (len(shape) - axis - 1)
            )
        return codes

    def lines(self, *operands: Tensor, most: int = _MOST_LINES) -> list[Line]:
        """For operands of one shape: the flat numbers of each line's elements, and its operands."""
        shape = operands[0].shape or (1,)
        flat = [each.flatten().tolist() for each in operands]
        groups = collections.defaultdict(list)
        sources = [(each.flatten() >> _LANE_BITS).tolist() for each in operands]
        for element, key in enumerate(zip(*sources, strict=True)):
            groups[key].append(element)
        axis = lane_axis(shape)
        inner = math.prod(shape[axis + 1 :])
        found: list[Sequence[int]] = []
        for members in groups.values():
            along = collections.defaultdict(list)
            is_even = _even_length(members, flat) == len(members)
            for element in () if is_even else members:
                along[element // (inner * shape[axis]), element % inner].append(element)
            for line in along.values() or [members]:
                is_even = is_even or _even_length(line, flat) == len(line)
                for run in [line] if is_even else _runs(line, flat):
                    found += [run] if len(run) >= _FEWEST else [[element] for element in run]
                is_even = False
        if len(found) > most:
            raise NotCaptured("its rows have too many parts")

        def operand(codes: list[int], run: Sequence[int]) -> Expr:
            step = codes[run[1]] - codes[run[0]] if len(run) > 1 else 0
            return self._lane(codes[run[0]], step, len(run))

        return [(run, [operand(codes, run) for codes in flat]) for run in found]

    def map(
        self, function: Callable[..., Expr], *operands: Tensor, most: int = _MOST_LINES
    ) -> Tensor:
        operands = torch.broadcast_tensors(*operands)
        codes = [0] * operands[0].numel()
        for run, args in self.lines(*operands, most=most):
            result = function(*args)
            for lane, element in enumerate(run):
                codes[element] = (result.number << _LANE_BITS) + (lane if result.lanes > 1 else 0)
        return torch.tensor(codes).view(operands[0].shape)

    def times_sparse(self, rows: Tensor, matrix: Matrix, dtype: torch.dtype) -> Tensor:
        """`rows @ matrix` without the matrix's zeros.

        Zero times a NaN or an infinity is NaN, so those zeros would spread either over the whole
        row. To keep that, each sum starts from zero times each of the row's factors. Neighbouring
        products share that start.
        """
        made = self.expressions

        def series(*pairs: Expr) -> Expr:
            return made.make(Kind.SERIES, dtype, *pairs)

        def nans(*elements: Expr) -> Expr:
            factors = dict.fromkeys(factor for each in elements for factor in _all_factors(each))
            scalars_first = sorted(factors, key=lambda each: (each.lanes, each.number))
            zero = made.constant(0, dtype)
            return functools.reduce(
                lambda total, each: made.apply(Op.FMA, each, zero, total), scalars_first, zero
            )

        def filled(number: float) -> Tensor:
            return self.splat(made.constant(number, dtype))

        start, sums = self.map(nans, *rows.unbind(1)), []
        for column in matrix.columns:
            pairs = [(rows[:, k], filled(entry)) for k, entry in column]
            sums.append(self.map(series, start, filled(1), *itertools.chain(*pairs)))
        return torch.stack(sums, 1)

    def sum(self, factors: Sequence[Tensor], axes: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Sums one operand, or the product of two, over these axes, which it keeps with size 1."""
        made = self.expressions
        factors = torch.broadcast_tensors(*factors, self.splat(made.constant(1, dtype)))[:2]
        shape = factors[0].shape
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        terms = math.prod(shape) // math.prod(kept)
        last = range(-len(axes), 0)
        factors = [each.movedim(list(axes), list(last)).reshape(-1, terms) for each in factors]

        if lane_axis(shape) not in axes or terms < _FEWEST:
            if terms > _MOST_TERMS:
                raise NotCaptured("it sums too many rows")
            columns = [each[:, k].reshape(kept) for k in range(terms) for each in factors]
            series = functools.partial(made.make, Kind.SERIES, dtype)
            return self.map(series, *columns, most=2 * _MOST_LINES // max(terms, 2))

        def total(row: int) -> Expr:
            parts, by_lanes = [], collections.defaultdict[int, list[Expr]](list)
            for run, pair in self.lines(*(each[row] for each in factors), most=_MOST_TERMS):
                if any(each.lanes > 1 for each in pair):
                    by_lanes[len(run)] += _factors(pair, made)
                else:
                    parts.append(made.apply(Op.MUL, made.apply(Op.MUL, *pair), len(run)))
            # Adding up lanes is slow, so the lines of one length are summed as vectors first.
            for pairs in by_lanes.values():
                if len(pairs) > 2:
                    pairs = [made.make(Kind.SERIES, dtype, *pairs), made.constant(1, dtype)]
                parts.append(made.make(Kind.TOTAL, dtype, *pairs, lanes=1))
            return functools.reduce(functools.partial(made.apply, Op.ADD), parts)

        if math.prod(kept) > _MOST_LINES // 2:
            raise NotCaptured("its rows have too many sums")
        totals = [total(row) for row in range(math.prod(kept))]
        if len(totals) % _FEWEST == 0 and (packed := made.pack(totals)).lanes > 1:
            return (self.splat(packed) + torch.arange(len(totals))).view(kept)
        return torch.stack([self.splat(each) for each in totals]).view(kept)
