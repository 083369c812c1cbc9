"""Sums messages over all positions by way of a table, so that they need not be stored.

That is a bias's gradient. With S(i, G) the sum of G's rows by i, G.sum(0) is S(i, G).sum(0). S is
summed in short stretches whose totals are in float64, since PyTorch sums in blocks.
"""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

from ..._runtime.unstable import without_modes
from .. import writes
from ..builder import Builder, SizeNodes
from ..sizes import same
from ..views import aten, operand, value
from .capture import Capture
from .expressions import Expr, Kind, Outside, cone
from .legality import is_within
from .linear import WIDE
from .sinks import IN_STRETCHES


def _smaller_table(capture: Capture, node: Node) -> Expr | None:
    """The entry of a gather that leads to the node's operand."""
    rows, dims = operand(node), node.args[1] if len(node.args) > 1 else None
    row = capture.captured.get(rows)
    if row is None or row.dim != 0 or not same(value(rows).shape[0], row.domain) or node.kwargs:
        return None
    if not isinstance(dims, (list, tuple)) or 0 not in [dim % row.codes.dim() for dim in dims]:
        return None
    if value(rows).dtype != value(node).dtype or value(node).dtype not in WIDE:
        return None
    with without_modes():
        entries = [e for e in cone(capture.rows.sources(row.codes)) if e.op is Kind.ENTRY]
    for entry in (each for each in entries if each.args[0] in capture.vectors):
        bounds = capture.made.bounds[entry]
        if bounds.outside is not Outside.SKIP and is_within(2 * bounds.size, row.domain):
            return entry
    return None


def sum_by_tables(graph: Graph, capture: Capture) -> bool:
    """Says whether it has changed the graph."""
    nodes = graph.find_nodes(op="call_function", target=aten.sum.dim_IntList)
    found = {node: entry for node in nodes if (entry := _smaller_table(capture, node))}
    sizes = SizeNodes(graph.nodes if found else ())
    for node, entry in found.items():
        build, rows, bounds = Builder(node, sizes), operand(node), capture.made.bounds[entry]
        shape = [sizes.node(build, bounds.size), *build.sizes(rows)[1:]]
        zeros = build.full(shape, 0, value(rows).dtype)
        index, wraps = (
            build.flattened(capture.vectors[entry.args[0]]),
            bounds.outside is Outside.WRAP,
        )
        options = {"reduce": "sum", "wraps": wraps, "accumulate_dtype": torch.float64}
        sums = build(writes.WRITE, *writes.arguments(zeros, [index], rows, **options))
        sums.meta[IN_STRETCHES] = True
        total = build(node.target, sums, *node.args[1:])
        node.replace_all_uses_with(build.laid_out_as(total, value(node)))
    return bool(found)
