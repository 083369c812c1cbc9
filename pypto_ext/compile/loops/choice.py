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
from ..sizes import usual
from ..views import aten, value
from . import costs
from .capture import Capture
from .expressions import Expr, Kind, NotCaptured, cone
from .legality import READS, Rules, is_within, needed_by_forward
from .positions import (
    dims_of,
    is_indexed_write,
)
from .reductions import as_writes, pieces_of
from .sinks import Sink, Store, Write

# Values that are in memory anyway repay a compilation only from this size.
_WORTH_COMPILING = 1 << 20


def _values(write: Write) -> list[Expr]:
    return cone(piece.value for piece in write.pieces)


def _pays(write: Write) -> bool:
    """Whether a loop would gain: the values are more than a number, or a tensor in memory."""
    given = (Kind.LOAD, Kind.CONSTANT)
    if write.index is None:
        # A dense reduction pays only if it gathers. Inductor has a loop for any other.
        return any(each.is_gathered for each in _values(write))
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
    for node in graph.nodes:
        if node in refused or not (is_indexed_write(node) or node in capture.domains.reductions):
            continue
        try:
            for write in as_writes(capture, rules, node):
                values = [piece.value for piece in write.pieces]
                # Inductor cannot find that number again from a saved tensor with a spare row.
                if write.skips and not usual(write.shape[0] - 1):
                    raise NotCaptured("it skips, and its number of rows is 0 or depends on data")
                if costs.would_lose(values, write.width, write.selection.entries):
                    raise NotCaptured("its rows are too narrow for so much arithmetic")
                if _pays(write) and writes.is_write(node):
                    _fit_to_table(write)
                (found if _pays(write) else idle)[write.node] = write
        except NotCaptured as reason:
            refused[node] = str(reason)

    # Where an index is sorted anyway, all of its writes use that.
    first_index: dict[Any, Node | None] = {}
    for write in (each for each in found.values() if each.is_sorted):
        first_index.setdefault(write.key, write.index)
    for node, write in {**found, **idle}.items():
        if len(write.selection.entries) == 1 and write.key in first_index:
            write.is_sorted, write.index, found[node] = True, first_index[write.key], write
        elif node in idle:
            refused[write.anchor] = "its values are in memory anyway"
    return found


def _ours(capture: Capture, fused: Collection[Write], rules: Rules) -> set[Node]:
    """The captured nodes that only our loops may compute.

    Those are joined to a fused write through computed nodes, and either come from a gather or may
    be compared with an extreme. A node that its readers load from memory ends such a chain. It is
    ours too, since each of its operands would otherwise be stored.
    """
    captured = capture.captured
    exact = {views.origin(write.values) for write in fused if rules.is_compared(write.node)}
    computed, marked = set[Node](), set[Node]()
    for node in (each for each in captured if each not in capture.loaded):
        operands = {*node.all_input_nodes}
        if not views.is_view(node) or operands & computed:
            computed.add(node)
        if node.target in READS or node in exact or operands & marked:
            marked.add(node)
    pending = [each for write in fused for each in write.anchor.all_input_nodes]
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
    """The fused writes and the values that must be stored, in the graph's order."""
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
        needs = [] if is_size else node.all_input_nodes
        sink: Sink | None = fused.get(node)
        reader = sink.anchor if sink else node
        if node in ours and not views.is_view(node):
            row = capture.captured[node]
            is_early = any(
                each in early or (each.op == "output" and node in early) for each in readers[node]
            )
            reader = node if is_early or node not in early else readers[node][-1]
            pieces, _ = pieces_of(capture, row.codes.movedim(row.dim, 0))
            dims = tuple(dims_of(value(node).shape, row.dim, row.domain))
            sink = Store(node, row.domain, pieces, reader, dims=dims)
        if sink:
            sink.phase = (reader not in early, updates)
            sinks.append(sink)
            needs = tensors_of(sink)
        for each in needs:
            readers.setdefault(each, []).append(reader)
    return sinks[::-1]
