"""Chooses the sinks of a graph: the writes that get a loop, and the values that are stored.

Once a message is computed here for a write, all of its other readers get it from here too. That is
what makes both passes agree on its bits.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from .. import views, writes
from ..sizes import expression, usual
from ..views import aten, operand, value
from . import costs
from .capture import FLOATS, Capture
from .expressions import Access, Expr, Kind, NotCaptured, Outside, cone
from .legality import READS, Rules, is_within, needed_by_forward
from .operators import NARROW, computed_in
from .positions import dims_of, trimmed
from .sinks import Piece, Sink, Store, Write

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
# Marks a write whose accumulate_dtype is ours, and asks only for an accurate sum.
IN_STRETCHES = "pypto_in_stretches"
# Narrower rows are written in the positions' own order, on one thread: a sort would cost more.
_SORTED_BYTES = 16
# Several indices are not sorted, so wider rows are left to the operator's threads.
_SERIAL_BYTES = 64
# Values that are in memory anyway repay a compilation only from this size.
_WORTH_COMPILING = 1 << 20


def _pieces(capture: Capture, codes: Any, *alike: Any) -> tuple[list[Piece], list[list[Expr]]]:
    """For a contiguous row. With each piece go the same lanes of the codes that are `alike`."""
    strides = list(codes.new_empty(codes.shape).stride())
    columns = capture.rows.load(Access(None, torch.int64), (), list(codes.shape), strides)
    lines = capture.rows.lines(codes, columns, *alike)
    pieces = [Piece(own, len(run), to.data.offset, to.data.step) for run, (own, to, *_) in lines]
    return pieces, [operands[2:] for _, operands in lines]


def outside_of(options: dict[str, Any]) -> Outside:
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
    wide, outside = _sums_widely(node, given), outside_of(given)
    found, filling = capture.select(node, outside), capture.filling(table)
    table_row = capture.row_shape(tensor, found.dims)
    shape = found.row_shape(table_row)
    if value(values).dim() > len(shape):
        raise NotCaptured("its values have spare dimensions")
    own = found.dim - len(shape) + value(values).dim()
    codes = capture.along(values, own, found.domain, trimmed(found.shape)[1]).expand(shape)
    old = capture.rows.splat(filling) if filling else capture.load(table, found.dims, found.entries)
    pieces, olds = _pieces(capture, codes.reshape(table_row), old.expand(table_row))

    rows = math.prod(tensor.shape[dim] for dim in found.dims)
    if not 0 < usual(rows) < 2**31 - 1 and not (filling and usual(rows) == 0 != expression(rows)):
        raise NotCaptured("its table may be empty, or has 2^31 rows")
    include_self, row_bytes = given.get("include_self", True), codes.numel() * tensor.itemsize
    in_place, in_stretches = rules.may_update_input(table), IN_STRETCHES in node.meta
    needs_segments = reduce == "mean" or not include_self or in_place or wide or in_stretches
    skips = outside is Outside.SKIP
    if len(found.dims) > 1 and (needs_segments or skips or row_bytes > _SERIAL_BYTES):
        raise NotCaptured("it has several indices, and skips or needs a sort")
    return Write(
        node,
        found.domain,
        pieces,
        selection=found,
        reduce=reduce,
        include_self=include_self,
        alpha=given.get("alpha", 1),
        rounds=tensor.dtype in NARROW and not wide,
        in_stretches=in_stretches,
        skips=skips,
        old=[each for (each,) in olds],
        is_sparse=False,
        is_stored_back=in_place,
        index=given["indices"][found.dims[0]],
        is_sorted=len(found.dims) == 1 and (needs_segments or row_bytes >= _SORTED_BYTES),
    )


def _values(write: Write) -> list[Expr]:
    return cone(piece.value for piece in write.pieces)


def _pays(write: Write) -> bool:
    """Whether its values are more than a tensor that is in memory anyway, or a number."""
    given = (Kind.LOAD, Kind.CONSTANT)
    if write.in_stretches or any(
        each.is_gathered or (each.dtype.is_floating_point and each.op not in given)
        for each in _values(write)
    ):
        return True
    size = usual(write.domain) * write.width * value(write.node).itemsize
    return write.is_sorted and size >= _WORTH_COMPILING and not write.skips


def _fit_to_table(write: Write) -> None:
    """A few rows of a large table must not cost a pass over it."""
    rows = math.prod(value(write.node).shape[dim] for dim in write.selection.dims)
    if write.old[0].op is Kind.CONSTANT or is_within(rows, write.domain):
        return
    # Otherwise the selected rows take as much memory as the values would.
    if len(write.selection.dims) > 1 or not any(each.is_gathered for each in _values(write)):
        raise NotCaptured("its table is larger than its selection, and it needs no gather or sort")
    write.is_sparse = write.is_stored_back = write.is_sorted = True


def find_writes(
    graph: Graph, capture: Capture, rules: Rules, refused: dict[Node, str]
) -> dict[Node, Write]:
    """The writes that get a generated loop. Why each other does not is added to `refused`."""
    found, idle = dict[Node, Write](), dict[Node, Write]()
    for node in (each for each in graph.nodes if writes.is_write(each) and each not in refused):
        try:
            write = _as_write(capture, rules, node)
            values = [piece.value for piece in write.pieces]
            if costs.would_lose(values, write.width, write.selection.entries):
                raise NotCaptured("its rows are too narrow for so much arithmetic")
            if _pays(write):
                _fit_to_table(write)
            (found if _pays(write) else idle)[node] = write
        except NotCaptured as reason:
            refused[node] = str(reason)

    # Where an index is sorted anyway, all of its writes use that.
    first_index: dict[Any, Node] = {}
    for write in (each for each in found.values() if each.is_sorted):
        first_index.setdefault(write.key, write.index)
    for node, write in {**found, **idle}.items():
        if len(write.selection.dims) == 1 and write.key in first_index:
            write.is_sorted, write.index, found[node] = True, first_index[write.key], write
        elif node in idle:
            refused[node] = "its values are in memory anyway"
    return found


def _ours(capture: Capture, fused: Collection[Write], rules: Rules) -> set[Node]:
    """The captured nodes that no one else may compute.

    They are joined to a fused write through computed nodes, and either come from a gather or may be
    compared with an extreme. A node that its readers load ends such a chain. It is ours too, since
    each of its operands would otherwise be stored.
    """
    captured = capture.captured
    values = [writes.options_of(write.node) for write in fused]
    exact = {
        views.origin(given["values"])
        for given, write in zip(values, fused, strict=True)
        if rules.is_compared(write.node)
    }
    computed, marked = set[Node](), set[Node]()
    for node in (each for each in captured if each not in capture.loaded):
        operands = {*node.all_input_nodes}
        if not views.is_view(node) or operands & computed:
            computed.add(node)
        if node.target in READS or node in exact or operands & marked:
            marked.add(node)
    pending = [each for write in fused for each in write.node.all_input_nodes]
    joined = set()
    while pending:
        if (node := pending.pop()) in computed and node not in joined:
            joined.add(node)
            pending += [*node.all_input_nodes, *node.users]
    ours = joined & marked
    return ours | {each for each in capture.loaded if ours.intersection(each.all_input_nodes)}


def tensors_of(sink: Sink) -> list[Node]:
    nodes = [each.data.tensor for each in cone(sink.roots) if each.op is Kind.LOAD]
    return [*dict.fromkeys([*nodes, *sink.others])]


def find_sinks(
    graph: Graph, capture: Capture, rules: Rules, fused: dict[Node, Write]
) -> list[Sink]:
    """In the graph's order."""
    ours, early = _ours(capture, fused.values(), rules), needed_by_forward(graph)
    readers: dict[Node, list[Node]] = {}
    sinks: list[Sink] = []
    updates = sum(node.target is aten.copy_.default for node in graph.nodes)
    for node in reversed(graph.nodes):
        updates -= node.target is aten.copy_.default
        if node not in readers and not node.is_impure():
            continue
        is_size = not isinstance(node.meta.get("val"), (torch.Tensor, list, tuple))
        is_size &= node.target in (aten.sym_size.int, aten.sym_numel.default)
        needs, reader = [] if is_size else node.all_input_nodes, node
        sink: Sink | None = fused.get(node)
        if node in ours and not views.is_view(node):
            row = capture.captured[node]
            is_early = any(
                each in early or (each.op == "output" and node in early) for each in readers[node]
            )
            reader = node if is_early or node not in early else readers[node][-1]
            pieces, _ = _pieces(capture, row.codes.movedim(row.dim, 0))
            dims = tuple(dims_of(value(node).shape, row.dim, row.domain))
            sink = Store(node, row.domain, pieces, dims=dims, anchor=reader)
        if sink:
            sink.phase = (reader not in early, updates)
            sinks.append(sink)
            needs = tensors_of(sink)
        for each in needs:
            readers.setdefault(each, []).append(reader)
    return sinks[::-1]
