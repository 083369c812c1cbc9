"""What the generated loops of a graph must produce.

A *sink* is a write whose values are captured, or a captured tensor that something else reads and
that is therefore stored. Once a message is computed here for a write, all of its other readers get
it from here too. That is what makes both passes agree on its bits.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.fx import Graph, Node

from .. import views, writes
from ..sizes import Size, expression, is_contiguous, usual
from ..views import aten, operand, value
from .capture import FLOATS, Capture, Selection
from .expressions import NARROW, Access, Expr, computed_in, cone
from .legality import READS, Rules, is_within, needed_by_forward
from .widths import NotCaptured

if TYPE_CHECKING:
    from .schedule import Loop

_OPTIONS = {"indices", "values", "reduce", "include_self", "accumulate_dtype", "wraps"}
# Marks a write whose accumulate_dtype is ours, and asks only for an accurate sum.
IN_STRETCHES = "pypto_in_stretches"
# Narrower rows are written in the positions' own order, on one thread: a sort would cost more.
_SORTED_BYTES = 16
# Several indices are not sorted, so wider rows are left to the operator's threads.
_SERIAL_BYTES = 64
# Values that are in memory anyway repay a compilation only from this size.
_WORTH_COMPILING = 1 << 20


class Piece(NamedTuple):
    """Lane k of `value` goes to column `offset + k * step` of a row."""

    value: Expr
    lanes: int
    offset: int
    step: int


@dataclasses.dataclass(eq=False)
class Sink:
    # The node that it replaces, or that first needs it.
    node: Node
    domain: Size
    pieces: list[Piece]
    # Sinks share a loop only if this is equal: the pass, and the updates of inputs before it.
    phase: tuple[bool, int] = (False, 0)
    loop: Loop | None = None
    turn: int = 0

    @property
    def roots(self) -> list[Expr]:
        return [piece.value for piece in self.pieces]

    @property
    def others(self) -> list[Node]:
        """What it needs beside the tensors that its expressions load."""
        return []

    @property
    def order(self) -> list[int]:
        """The node's dimensions, as its loop lays them out."""
        first = self.first_dims
        return [*first, *(dim for dim in range(value(self.node).dim()) if dim not in first)]

    @property
    def first_dims(self) -> tuple[int, ...]:
        return ()

    @property
    def width(self) -> int:
        return sum(piece.lanes for piece in self.pieces)


@dataclasses.dataclass(eq=False, kw_only=True)
class Write(Sink):
    """Its result is made whole and contiguous, with the indexed dimensions first."""

    selection: Selection
    reduce: str | None
    include_self: bool
    # Each step of the reduction is rounded to 16 bits.
    rounds: bool
    # Its sum is a part of one that PyTorch makes in blocks, and must keep as many digits.
    in_stretches: bool
    # What every old value is, if that is one number.
    filling: Expr | None
    # The selected rows of the result go on into an input of the graph.
    in_place: bool
    index: Node
    is_sorted: bool

    @property
    def roots(self) -> list[Expr]:
        return [*super().roots, *self.selection.entries]

    @property
    def others(self) -> list[Node]:
        return [self.index] * self.is_sorted + [operand(self.node)] * (self.filling is None)

    @property
    def first_dims(self) -> tuple[int, ...]:
        return self.selection.dims

    @property
    def key(self) -> tuple[Expr, Any]:
        return self.selection.entries[0], expression(self.domain)

    @property
    def keeps_layout(self) -> bool:
        return self.selection.dim == 0 and is_contiguous(value(self.node))


@dataclasses.dataclass(eq=False, kw_only=True)
class Store(Sink):
    """Its result is contiguous, with the positions first."""

    dim: int
    # A node of the pass that needs it.
    anchor: Node

    @property
    def first_dims(self) -> tuple[int, ...]:
        return (self.dim,)


@dataclasses.dataclass(eq=False)
class Kept(Sink):
    """A sum along a row. It is small and costly, so one loop computes it for all."""

    # In its loop's tensor of such sums, if any other pass reads it.
    column: int | None = None


def _pieces(capture: Capture, node: Node, codes: Any, dim: int) -> list[Piece]:
    codes = codes.movedim(dim, 0)
    strides = list(codes.new_empty(codes.shape).stride())
    where = capture.rows.load(Access(node, (), 0, 1), (), list(codes.shape), strides)
    return [
        Piece(source, len(run), target.data.offset, target.data.step)
        for run, (source, target) in capture.rows.lines(codes, where)
    ]


def _as_write(capture: Capture, rules: Rules, node: Node) -> Write:
    given, table = writes.options_of(node), operand(node)
    tensor, values, reduce = value(table), given["values"], given.get("reduce")
    if unknown := given.keys() - _OPTIONS:
        raise NotCaptured(f"it has {', '.join(sorted(unknown))}")
    in_stretches = IN_STRETCHES in node.meta
    dtype = None if in_stretches else given.get("accumulate_dtype")
    dtype = dtype or computed_in(tensor.dtype)
    wide = reduce in ("sum", "prod", "mean") and dtype != tensor.dtype
    if tensor.dtype not in FLOATS or value(values).dtype != tensor.dtype or not tensor.is_cpu:
        raise NotCaptured(f"it writes {tensor.dtype} on {tensor.device}")
    if wide and dtype != computed_in(tensor.dtype):
        raise NotCaptured(f"it sums in {dtype}")
    found = capture.select(table, given["indices"], given.get("wraps", True))
    shape = capture.row_shape(table, found.dims)
    if value(values).dim() > len(shape):
        raise NotCaptured("its values have spare dimensions")
    own = found.dim - len(shape) + value(values).dim()
    codes = capture.along(values, own, found.domain).expand(shape)
    rows = math.prod(tensor.shape[dim] for dim in found.dims)
    filling, in_place = capture.filling(table), rules.may_update_input(table)
    if not 0 < usual(rows) < 2**31 and not (filling and usual(rows) == 0 != expression(rows)):
        raise NotCaptured("its table is empty, or has 2^31 rows")
    include_self, row_bytes = given.get("include_self", True), codes.numel() * tensor.itemsize
    needs_segments = reduce == "mean" or not include_self or in_place or wide or in_stretches
    if len(found.dims) > 1 and (needs_segments or row_bytes > _SERIAL_BYTES):
        raise NotCaptured("it has several indices, and needs a sort")
    return Write(
        node,
        found.domain,
        _pieces(capture, node, codes, found.dim),
        selection=found,
        reduce=reduce,
        include_self=include_self,
        rounds=tensor.dtype in NARROW and not wide,
        in_stretches=in_stretches,
        filling=filling,
        in_place=in_place,
        index=given["indices"][found.dim],
        is_sorted=len(found.dims) == 1 and (needs_segments or row_bytes >= _SORTED_BYTES),
    )


def _computes(write: Write) -> bool:
    """Whether its values are more than a tensor that is in memory anyway, or a number."""
    values = cone(piece.value for piece in write.pieces)
    return any(each.op not in ("load", "position", "constant") for each in values)


def find_writes(
    graph: Graph, capture: Capture, rules: Rules
) -> tuple[dict[Node, Write], dict[Node, str]]:
    """The writes that get a generated loop, and why each other does not."""
    found, refused = {}, {}
    for node in filter(writes.is_write, graph.nodes):
        try:
            found[node] = _as_write(capture, rules, node)
        except NotCaptured as reason:
            refused[node] = str(reason)

    def pays(write: Write) -> bool:
        size = usual(write.domain) * write.width * value(write.node).itemsize
        return (
            _computes(write) or write.in_stretches or (write.is_sorted and size >= _WORTH_COMPILING)
        )

    first_index: dict[Any, Node] = {}
    for write in found.values():
        if write.is_sorted and pays(write):
            first_index.setdefault(write.key, write.index)
    for node, write in list(found.items()):
        rows = math.prod(value(node).shape[dim] for dim in write.selection.dims)
        shares = len(write.selection.dims) == 1 and write.key in first_index
        if not (shares or pays(write)):
            refused[node] = "its values are in memory anyway"
        elif write.filling is None and not is_within(rows, write.domain):
            refused[node] = "its table is larger than its selection"
        elif shares:
            write.is_sorted, write.index = True, first_index[write.key]
    return {node: write for node, write in found.items() if node not in refused}, refused


def _ours(capture: Capture, fused: Collection[Write], rules: Rules) -> set[Node]:
    """The captured nodes that no one else may compute.

    They are joined to a fused write through computed nodes, and either come from a gather or may be
    compared with an extreme.
    """
    captured = capture.captured
    values = [writes.options_of(write.node) for write in fused]
    exact = {
        views.origin(given["values"])
        for given, write in zip(values, fused, strict=True)
        if rules.is_compared(write.node)
    }
    computed, marked = set[Node](), set[Node]()
    for node in captured:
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
    return joined & marked


def tensors_of(sink: Sink) -> list[Node]:
    nodes = [each.data.tensor for each in cone(sink.roots) if each.op == "load"]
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
            pieces = _pieces(capture, node, row.codes, row.dim)
            sink = Store(node, row.domain, pieces, dim=row.dim, anchor=reader)
        if sink:
            sink.phase = (reader not in early, updates)
            sinks.append(sink)
            needs = tensors_of(sink)
        for each in needs:
            readers.setdefault(each, []).append(reader)
    return sinks[::-1]
