"""Rewrites the slices of one tensor, and the sum of their gradients, as a split and a `cat`.

The gradient of a slice is as large as the whole tensor, and padded with zeros. So a layer with 15
slices adds up 15 such tensors, where it could lay the pieces side by side. Only additions of zero
are dropped, and the others keep their order.
"""

from __future__ import annotations

import collections
import itertools
import operator
from typing import Any

from torch.fx import Graph, Node

from ..._runtime.unstable import by_name
from ..sizes import fixed
from ..views import aten, operand, value
from .slices import memory_of, written_in
from .tidy import shape_of

# A dimension, and for each range of it the terms that are not zero there, as nested pairs.
Pieces = tuple[int, dict[range, Any]]


def _range_of(node: Node, whole: Node) -> tuple[int, range] | None:
    """The range of a slice or its gradient, if that is a fixed part of a fixed dimension."""
    given = by_name(node.target, node.args, node.kwargs)
    dim, ends = given.get("dim", 0) % value(whole).dim(), [given.get("start"), given.get("end")]
    size = fixed(value(whole).shape[dim])
    if size is None or given.get("step", 1) != 1 or any(isinstance(e, Node) for e in ends):
        return None
    part = range(size)[slice(*ends)]
    return (dim, part) if 0 < len(part) < size else None


def _are_apart(parts: Any) -> bool:
    ordered = sorted(parts, key=lambda each: each.start)
    return all(one.stop <= other.start for one, other in itertools.pairwise(ordered))


def _with_gaps(parts: Any, size: int) -> list[range]:
    ends = sorted({0, size, *(end for each in parts for end in (each.start, each.stop))})
    return [*itertools.starmap(range, itertools.pairwise(ends))]


def _is_alike(one: Node, other: Node) -> bool:
    return shape_of(one) == shape_of(other) and value(one).dtype == value(other).dtype


def _joined(node: Node, pieces: Pieces) -> Node:
    (dim, parts), call = pieces, node.graph.call_function

    def total(terms: Any) -> Node:
        return terms if isinstance(terms, Node) else call(aten.add.Tensor, (*map(total, terms),))

    sums = {part: total(terms) for part, terms in parts.items()}
    first = next(iter(sums.values()))
    sizes = [call(aten.sym_size.int, (first, each)) for each in range(value(node).dim())]
    members = [
        sums.get(part)
        or call(aten.new_zeros.default, (first, [*sizes[:dim], len(part), *sizes[dim + 1 :]]))
        for part in _with_gaps(parts, value(node).shape[dim])
    ]
    return call(aten.contiguous.default, (call(aten.cat.default, (members, dim)),))


def _join_gradients(graph: Graph, written: set[Any]) -> None:
    found: dict[Node, Pieces] = {}
    for node in graph.nodes:
        if node.target not in (aten.slice_backward.default, aten.add.Tensor):
            continue
        if any(memory_of(each) & written for each in (node, *node.all_input_nodes)):
            continue
        first = operand(node)
        if node.target is aten.slice_backward.default:
            if part := _range_of(node, node):
                found[node] = part[0], {part[1]: first}
            elif first in found and len(first.users) == 1 and _is_alike(first, node):
                found[node] = found.pop(first)
            continue
        if node.kwargs or not all(e in found and len(e.users) == 1 for e in node.args):
            continue
        (dim, ours), (other_dim, theirs) = found[first], found[operand(node, 1)]
        is_alike = all(_is_alike(each, node) for each in node.all_input_nodes)
        if is_alike and dim == other_dim and _are_apart({*ours, *theirs}):
            shared = {part: (ours[part], theirs[part]) for part in ours.keys() & theirs.keys()}
            found[node] = dim, {**ours, **theirs, **shared}
            for each in node.all_input_nodes:
                del found[each]
    for node, pieces in reversed(found.items()):
        if len(pieces[1]) > 1:
            with graph.inserting_before(node):
                joined = _joined(node, pieces)
            joined.meta.update(node.meta)
            node.replace_all_uses_with(joined)


def _split(graph: Graph, written: set[Any]) -> None:
    groups = collections.defaultdict[tuple[Node, int], list[tuple[Node, range]]](list)
    for node in graph.nodes:
        if node.target is aten.slice.Tensor and not memory_of(node) & written:
            if found := _range_of(node, operand(node)):
                groups[operand(node), found[0]].append((node, found[1]))
    for (whole, dim), slices in groups.items():
        if len(own := {part for _, part in slices}) < 2 or not _are_apart(own):
            continue
        parts = _with_gaps(own, value(whole).shape[dim])
        with graph.inserting_before(slices[0][0]):
            split = graph.call_function(
                aten.split_with_sizes.default, (whole, [*map(len, parts)], dim)
            )
        for node, part in slices:
            node.target, node.args, node.kwargs = operator.getitem, (split, parts.index(part)), {}


def join_pieces(graph: Graph, trains: bool) -> None:
    """A graph that `trains` will be differentiated, which makes such sums of its slices too."""
    written = written_in(graph)
    # A result that is one of a split's could not be updated in place.
    returned = set().union(*map(memory_of, graph.find_nodes(op="output")[0].all_input_nodes))
    _join_gradients(graph, written)
    graph.eliminate_dead_code()
    if trains:
        _split(graph, written | returned)
