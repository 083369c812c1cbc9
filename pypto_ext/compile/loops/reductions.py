"""Describes a write, a dense reduction or torch_scatter's extremes as the Writes of a loop.

Each raises NotCaptured for a call that no loop takes.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import writes
from ..builder import CAST
from ..sizes import expression, usual
from ..views import operand, value
from .capture import FLOATS, Capture, Selection
from .expressions import Access, Expr, NotCaptured, Outside
from .legality import CHECKED, WINNERS, Rules
from .operators import NARROW, Op, computed_in
from .positions import (
    DENSE,
    WITH_POSITIONS,
    coordinate,
    dims_of,
    reduced_dim,
    table_shape,
    trimmed,
)
from .respelling import is_checked_for
from .sinks import IN_STRETCHES, SERIAL_BYTES, STRETCH, Piece, Write

_OPTIONS = {
    "indices",
    "values",
    "reduce",
    "include_self",
    "accumulate_dtype",
    "wraps",
    "alpha",
    "skip_out_of_bounds",
}
# Narrower rows are written in the positions' own order, on one thread: a sort would cost more.
_SORTED_BYTES = 16


def pieces_of(capture: Capture, codes: Any, *alike: Any) -> tuple[list[Piece], list[list[Expr]]]:
    """Cuts a contiguous row into pieces.

    With each piece go the same lanes of the codes that are `alike`.
    """
    strides = list(codes.new_empty(codes.shape).stride())
    columns = capture.rows.load(Access(None, torch.int64), (), list(codes.shape), strides)
    lines = capture.rows.lines(codes, columns, *alike)
    pieces = [Piece(own, len(run), to.data.offset, to.data.step) for run, (own, to, *_) in lines]
    return pieces, [operands[2:] for _, operands in lines]


def _outside_of(options: dict[str, Any]) -> Outside:
    if options.get("skip_out_of_bounds"):
        return Outside.SKIP
    return Outside.WRAP if options.get("wraps", True) else Outside.REFUSE


def _sums_widely(node: Node, given: dict[str, Any]) -> bool:
    """Whether a 16-bit write is reduced in float32. Refuses the options that no loop takes."""
    tensor, values = value(operand(node)), value(given["values"])
    if unknown := given.keys() - _OPTIONS:
        raise NotCaptured(f"the call has {', '.join(sorted(unknown))}")
    if tensor.dtype not in FLOATS or values.dtype != tensor.dtype or not tensor.is_cpu:
        raise NotCaptured(f"it writes {tensor.dtype} on {tensor.device}")
    if not isinstance(given.get("alpha", 1), (int, float)):
        raise NotCaptured("its alpha is not a fixed number")
    dtype = None if IN_STRETCHES in node.meta else given.get("accumulate_dtype")
    dtype = dtype or computed_in(tensor.dtype)
    wide = given.get("reduce") in ("sum", "prod", "mean") and dtype != tensor.dtype
    if wide and dtype != computed_in(tensor.dtype):
        raise NotCaptured(f"it sums in {dtype}")
    return wide


def _as_write(capture: Capture, rules: Rules, node: Node) -> Write:
    given, table = writes.options_of(node), operand(node)
    tensor, values, reduce = value(table), given["values"], given.get("reduce")
    wide, outside = _sums_widely(node, given), _outside_of(given)
    found, filling = capture.select(node, outside), capture.filling(table)
    table_row = capture.row_shape(tensor, found.dims)
    shape = found.row_shape(table_row)
    if value(values).dim() > len(shape):
        raise NotCaptured("its values have spare dimensions")
    own = found.dim - len(shape) + value(values).dim()
    codes = capture.along(values, own, found.domain, trimmed(found.shape)[1]).expand(shape)
    old = capture.rows.splat(filling) if filling else capture.load(table, found.dims, found.entries)
    pieces, olds = pieces_of(capture, codes.reshape(table_row), old.expand(table_row))

    rows = math.prod(tensor.shape[dim] for dim in found.dims)
    if not 0 < usual(rows) < 2**31 - 1 and not (filling and usual(rows) == 0 != expression(rows)):
        raise NotCaptured("its table may be empty, or has 2^31 rows")
    include_self, row_bytes = given.get("include_self", True), codes.numel() * tensor.itemsize
    in_place, in_stretches = rules.may_update_input(table), IN_STRETCHES in node.meta
    needs_segments = reduce == "mean" or not include_self or in_place or wide or in_stretches
    skips = outside is Outside.SKIP
    if len(found.dims) > 1 and (needs_segments or skips or row_bytes > SERIAL_BYTES):
        raise NotCaptured("it has several indices, and skips or needs a sort")
    return Write(
        node,
        found.domain,
        pieces,
        node,
        values=values,
        selection=found,
        reduce=reduce,
        include_self=include_self,
        alpha=given.get("alpha", 1),
        rounds=tensor.dtype in NARROW and not wide,
        in_stretches=in_stretches,
        skips=skips,
        old=[each for (each,) in olds],
        is_stored_back=in_place,
        index=given["indices"][found.dims[0]],
        is_sorted=len(found.dims) == 1 and (needs_segments or row_bytes >= _SORTED_BYTES),
    )


def _results(node: Node) -> list[tuple[Node, bool]]:
    """The nodes that hold a reduction's results, and whether each has the winners' positions."""
    if node.target not in WITH_POSITIONS:
        return [(node, False)]
    parts = [(each, bool(each.args[1])) for each in node.users]
    casts = [
        user for each, is_rank in parts if is_rank for user in each.users if user.target is CAST
    ]
    return parts + [(each, True) for each in casts if value(each).dtype == torch.int32]


def _as_dense(capture: Capture, rules: Rules, node: Node) -> list[Write]:
    values, reduce, last = operand(node), DENSE[node.target], reduced_dim(node)
    tensor, row, made = value(values), capture.captured.get(values), capture.made
    if row is None or values in capture.loaded or not rules.may_look_behind(node):
        raise NotCaptured("its values are in memory anyway")
    dims = dims_of(tensor.shape, row.dim, row.domain)
    if len(dims) < 2 or dims[-1] != last or not usual(run := tensor.shape[dims[-1]]):
        raise NotCaptured("it is not over the last dimension of the positions")
    # The gradient of an extreme counts its ties.
    counts = tensor.dtype == torch.bool and reduce == "sum"
    if not (counts or tensor.dtype in FLOATS) or node.kwargs:
        raise NotCaptured(f"it reduces {tensor.dtype}, or in another dtype")
    dtype = torch.int32 if counts else computed_in(tensor.dtype)
    if row.codes.numel() * dtype.itemsize < _SORTED_BYTES:
        raise NotCaptured("its rows are narrow, and Inductor fills its vectors with positions")
    sizes, inner = tensor.shape[dims.start : dims.stop], len(dims) - 1
    place, rank = (coordinate(made, sizes, e) for e in (range(inner), range(inner, inner + 1)))
    terms = capture.rows.map(lambda each: made.cast(each, dtype), row.codes)
    pieces, _ = pieces_of(capture, terms.movedim(row.dim, 0))
    start = {"amax": -math.inf, "amin": math.inf}.get(reduce, 0.0)
    ranks = made.cast(rank, torch.int32), made.constant(0, torch.int32)
    return [
        Write(
            result,
            row.domain,
            pieces,
            node,
            values=values,
            selection=Selection((place,), tuple(dims[:-1]), sizes, row.domain),
            reduce=reduce,
            old=[made.constant(start, dtype)] * len(pieces),
            index=None,
            run=run,
            in_stretches=start == 0 and not (counts or statically_known_true(run <= STRETCH)),
            ranks=ranks * is_rank,
        )
        for result, is_rank in _results(node)
    ]


def _as_winners(capture: Capture, rules: Rules, node: Node) -> list[Write]:
    """See csrc/core/segments/winners.h."""
    args: Any = node.args
    start, (*leading, index), values, _, _, greatest, keeps_limit = args
    tensor, made, outside = value(values), capture.made, Outside.SKIP
    if tensor.dtype not in FLOATS or any(leading) or value(index).dim() != 1:
        raise NotCaptured(f"it writes {tensor.dtype}, or has several indices")
    if not rules.may_look_behind(node) or (start and not usual(table_shape(node)[len(leading)])):
        raise NotCaptured("an operand may change before it is read, or be empty")
    if index.target is CHECKED and rules.is_plain_check(index):
        if is_checked_for(index, index, [*leading, index], table_shape(node)):
            index, outside = operand(index), Outside.REFUSE
    found = capture.select(node, outside, [*leading, index])
    shape = capture.row_shape(tensor, found.dims)
    is_endless = start or (keeps_limit and tensor.dtype in NARROW)
    limit = (math.inf if is_endless else torch.finfo(tensor.dtype).max) * (-1 if greatest else 1)
    first = made.constant(limit, computed_in(tensor.dtype))

    def competing(term: Expr) -> Expr:
        """A NaN never wins."""
        beats = made.apply(Op.LT, *(first, term)[:: 1 if greatest else -1])
        return made.apply(Op.WHERE, beats, term, first)

    old = capture.load(start, found.dims, found.entries) if start else capture.rows.splat(first)
    codes = capture.rows.map(competing, capture.along(values, found.dim, found.domain))
    pieces, olds = pieces_of(capture, codes.expand(shape), old.expand(shape))
    ranks = tuple(made.cast(e, torch.int32) for e in (made.position, made.size(found.domain)))
    zeros = [made.constant(0, first.dtype)] * len(pieces)
    results = []
    for result, is_rank in _results(node):
        is_left_out = keeps_limit and not start and not is_rank
        write = Write(
            result,
            found.domain,
            pieces,
            node,
            values=values,
            selection=found,
            reduce="amax" if greatest else "amin",
            old=zeros if is_left_out else [each for (each,) in olds],
            index=index,
            include_self=not is_left_out,
            skips=outside is Outside.SKIP,
            limit=None if start or keeps_limit else limit,
            ranks=ranks * is_rank,
        )
        results.append(write)
    return results


def as_writes(capture: Capture, rules: Rules, node: Node) -> list[Write]:
    """A Write for each of the node's results."""
    if node.target is WINNERS:
        return _as_winners(capture, rules, node)
    if node.target in DENSE:
        return _as_dense(capture, rules, node)
    return [_as_write(capture, rules, node)]
