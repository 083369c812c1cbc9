"""Folds the gathers and products that feed a write into it, for backend="pypto".

It runs on the joint graph, before the partitioner decides what to save for the backward pass. So a
tensor that no longer has a reader is neither made nor saved. legality.py says when it may.
"""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from .._selection import select
from . import views, writes
from .gathers import (
    CAST,
    Builder,
    Gather,
    first_form,
    gather_behind,
    is_pointwise,
    same_node,
)
from .legality import READS, Rules, is_within, may_read_table
from .siblings import is_plain
from .sizes import all_same, is_contiguous, same, same_beside, span_in, usual_bytes
from .views import aten, operand, value

_ops = torch.ops.pypto
_PUT_TIES = _ops._put_ties.default
_PLAIN_FLOATS = (torch.float32, torch.float64)
_PRODUCTS = (aten.mul.Tensor, aten.mul.Scalar)
# A write with one of these has its values folded already, or means them as they are.
_NEVER_FOLDED = {
    "values_index",
    "values_scale",
    "tile_shape",
    "view_shape",
    "strict",
    "unique_indices",
}
# Making a tensor beyond the last-level cache costs more than our loops save over Inductor's.
_COSTLY_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class _Write:
    """A write whose positions have one dimension, `dim` of its values."""

    input: Node
    indices: list[Node | None]
    values: Node
    dim: int
    options: dict[str, Any]

    @property
    def index(self) -> Node | None:
        """Its one index, if it has no other."""
        return self.indices[-1] if not any(self.indices[:-1]) else None

    @property
    def only_adds(self) -> bool:
        given = self.options
        others = given.keys() & {"include_self", "skip_out_of_bounds", "alpha"}
        return given.get("reduce") == "sum" and not others

    def build(self, build: Builder, **more: Any) -> Node:
        options = {**self.options, **more}
        return build(
            writes.WRITE, *writes.arguments(self.input, self.indices, self.values, **options)
        )


def _as_write(build: Builder, node: Node) -> _Write | None:
    options = writes.options_of(node)
    input, given, values = operand(node), options.pop("indices"), options.pop("values")
    indices: list[Node | None] = [index and first_form(index) for index in given]
    while indices and indices[-1] is None:
        indices.pop()
    tensors = [value(index) for index in indices if index]
    if options.keys() & _NEVER_FOLDED:
        return None
    if any(index.dtype not in (torch.int64, torch.int32) for index in tensors):
        return None
    if not is_plain(value(input), value(values), *tensors):
        return None
    if any(same(each.numel(), 0) for each in (value(input), value(values), *tensors)):
        return None
    selection = select(value(input).dim(), [value(index) if index else None for index in indices])
    dim, values = selection.position_dim, build.with_rank(values, selection.rank)
    if selection.position_rank > 1 and len(tensors) == 1:
        end = dim + selection.position_rank
        if not all_same(value(values).shape[dim:end], tensors[0].shape):
            return None
        flat, sizes = build.flat(given[dim]), build.sizes(values)
        indices[dim] = flat
        values = build.reshape(values, [*sizes[:dim], build.size(flat, 0), *sizes[end:]])
    elif selection.position_rank != 1:
        return None
    return _Write(input, indices, values, dim, options)


def _gathering(write: _Write, rows: Gather) -> tuple[_Write, dict[str, Any]]:
    gathering = {"values_index": rows.index, "values_wrap": rows.wraps}
    return dataclasses.replace(write, values=rows.table), gathering


def _gather_for(build: Builder, write: _Write, node: Node) -> Gather | None:
    # A write that skips would skip for a bad entry of the gather's index too.
    if write.options.get("skip_out_of_bounds") or value(node).dtype != value(write.input).dtype:
        return None
    rows = gather_behind(build, node, write.dim)
    return rows if rows and may_read_table(rows.table, rows.dim, rows.index) else None


def _as_scale(build: Builder, factor: Any, dtype: torch.dtype) -> Node | None:
    """PyTorch multiplies a narrow float by a lone number without first rounding that."""
    lone_is_exact = dtype in _PLAIN_FLOATS
    if isinstance(factor, (int, float)) and lone_is_exact and abs(factor) <= torch.finfo(dtype).max:
        return build(aten.scalar_tensor.default, factor, dtype=dtype, device=torch.device("cpu"))
    if not isinstance(factor, Node) or not isinstance(value(factor), Tensor):
        return None
    is_lone = value(factor).dim() == 0
    if value(factor).dtype != dtype and (build.is_exact or (is_lone and not lone_is_exact)):
        return None
    while factor.target is aten.expand.default:
        factor = operand(factor)
    return build.cast(factor, dtype) if is_plain(value(factor)) else None


def _fold_product(build: Builder, write: _Write) -> Node | None:
    product = value(write.values)
    if product.dtype != value(write.input).dtype or product.is_complex():
        return None
    # Inductor leaves the product of narrow floats unrounded, and our kernel does not.
    if build.is_exact and product.is_floating_point() and product.dtype not in _PLAIN_FLOATS:
        return None
    first, second = write.values.args
    choices: list[tuple[Node, Any]] = [
        (build.with_rank(one, product.dim()), other)
        for one, other in ((first, second), (second, first))
        if isinstance(one, Node) and isinstance(value(one), Tensor)
    ]

    def is_whole(node: Any) -> bool:
        tensor = value(node) if isinstance(node, Node) else None
        return isinstance(tensor, Tensor) and all_same(tensor.shape, product.shape)

    # The larger operand is the one that is worth not making.
    choices.sort(key=lambda choice: not is_whole(choice[0]))
    for one, other in choices:
        rows = _gather_for(build, write, one) if is_whole(one) or not is_whole(other) else None
        if rows and (scale := _as_scale(build, other, product.dtype)):
            folded, gathering = _gathering(write, rows)
            return folded.build(build, values_scale=scale, **gathering)
    one, other = choices[0]
    if is_whole(one) and not is_whole(other) and value(one).dtype == product.dtype:
        if scale := _as_scale(build, other, product.dtype):
            return dataclasses.replace(write, values=one).build(build, values_scale=scale)
    return None


def _fold_past_view(build: Builder, write: _Write, source: Node) -> Node | None:
    """Makes the write in the shape of the product, where a scale for each head stays small.

    `source` is the values before any reshapes.
    """
    viewed, dim, index = write.values, write.dim, write.index
    if index is None or not same_beside(value(viewed).shape, value(write.input).shape, dim):
        return None
    order: Any = None
    if viewed.target is aten.permute.default:
        source, order = operand(viewed), viewed.args[1]
        order = [each % len(order) for each in order]
        inner = order[dim]
        input = build(aten.permute.default, write.input, [*map(order.index, sorted(order))])
    else:
        span = span_in(value(source).shape, value(viewed).shape, dim)
        if source is viewed or span is None or len(span) > 1:
            return None
        inner = span.start
        input = build.reshape_like(write.input, dim, source, inner)
        is_copied = views.path_to(input)[0] is not views.path_to(write.input)[0]
        if is_copied and not build.rules.may_copy(write.input, dim, index):
            return None
    build.depth += 1
    folded = _fold(build, _Write(input, [*[None] * inner, index], source, inner, write.options))
    if folded is None:
        return None
    if order:
        return build(aten.permute.default, folded, order)
    return build.reshape(folded, build.sizes(write.input))


def _comparison(build: Builder, term: Node) -> tuple[Node, Node] | None:
    """The two sides of an `==`. Its ones and zeros are the same in any dtype."""
    if term.target is CAST:
        term = operand(term)
    if term.target is not aten.eq.Tensor or not build.rules.may_look_behind(term):
        return None
    sides = [each.meta.get("val") for each in term.args if isinstance(each, Node)]
    are_tensors = len(sides) == 2 and all(isinstance(side, Tensor) for side in sides)
    return (operand(term), operand(term, 1)) if are_tensors else None


def _fold_ties(build: Builder, write: _Write) -> Node | None:
    """The two sums in the gradient of an extreme: of the ties, and of their shares."""
    terms: Any = write.values.args if write.values.target is aten.mul.Tensor else [write.values]
    dtype = value(write.input).dtype
    if not (write.only_adds and write.dim == 0 and write.index and dtype.is_floating_point):
        return None
    wide = dtype if dtype in _PLAIN_FLOATS else torch.float32
    if (write.options.get("accumulate_dtype") or dtype) != wide:
        return None
    if not all(isinstance(term, Node) for term in terms):
        return None
    terms = sorted(terms, key=lambda term: _comparison(build, term) is None)
    equal = _comparison(build, terms[0])
    if equal is None or not build.rules.may_copy(write.input, 0, write.index):
        return None
    found = [_gather_for(build, write, node) for node in (*equal, *terms[1:])]
    rows = [each for each in found if each]
    shape = value(write.input).shape
    if len(rows) < len(found) or not all(same_beside(value(r.table).shape, shape, 0) for r in rows):
        return None
    # It casts the tables, and makes them contiguous.
    if not all(is_within(value(r.table).shape[0], value(r.index).numel()) for r in rows):
        return None
    for keys, value_keys in (rows[:2], rows[1::-1]):
        if not same_node(keys.index, write.index) or not all_same(value(keys.table).shape, shape):
            continue
        if not all(
            same_node(each.index, value_keys.index)
            and same(value(each.table).shape[0], value(value_keys.table).shape[0])
            for each in rows[2:]
        ):
            continue
        sums = build(
            _PUT_TIES,
            build.cast(write.input, wide),
            build.cast(keys.table, wide),
            keys.index,
            keys.wraps and write.options.get("wraps", True),
            build.cast(rows[2].table, wide) if rows[2:] else None,
            build.cast(value_keys.table, wide),
            value_keys.index,
            all(each.wraps for each in (value_keys, *rows[2:])),
        )
        return build.cast(sums, dtype)
    return None


def _fold(build: Builder, write: _Write) -> Node | None:
    if (source := build.source_of(write.values)) is None:
        return None
    if rows := _gather_for(build, write, write.values):
        folded, gathering = _gathering(write, rows)
        return folded.build(build, **gathering)
    if "alpha" in write.options:
        return None
    if ties := _fold_ties(build, write):
        return ties
    if write.values.target in _PRODUCTS:
        return _fold_product(build, write)
    return _fold_past_view(build, write, source)


def _is_costly(node: Node | None) -> bool:
    """Whether it is a large tensor that Inductor's own write would never make."""
    if node is None or usual_bytes(value(node)) < _COSTLY_BYTES:
        return False
    owner = views.origin(node)
    return owner.target in READS or is_pointwise(owner)


def _hand_back(build: Builder, write: _Write, folded: Node | None) -> Node | None:
    """On one thread Inductor's loop is in serial order too, and takes in any pointwise code."""
    ours = folded and views.origin(folded)
    if ours is None:
        made: list[Node | None] = [write.values]
    elif ours.target is writes.WRITE:
        given = writes.options_of(ours)
        made = [given.get("values_scale"), *([] if "values_index" in given else [given["values"]])]
    else:
        return None
    table = value(write.input)
    if not any(map(_is_costly, made)) or not write.only_adds or write.index is None:
        return None
    if table.dtype not in _PLAIN_FLOATS or write.options.get("accumulate_dtype"):
        return None
    # Its loop would stop halfway at a bad index of a gather.
    if build.rules.may_update_input(write.input):
        return None
    sizes, strict = [build.size(write.input, write.dim)], not write.options.get("wraps", True)
    checked = build(_ops._strict_indices.default, sizes, [write.index], strict)
    indices = [*write.indices[:-1], build(operator.getitem, checked, 0)]
    return build(aten.index_put.default, write.input, indices, write.values, True)


def _fold_dots(build: Builder, node: Node) -> Node | None:
    """A sum over the last dimensions of two gathers' product, as in the gradient of a scale."""
    product, dims = operand(node), node.args[1] if len(node.args) > 1 else None
    tensor = value(product)
    if product.target is not aten.mul.Tensor or not isinstance(dims, (list, tuple)):
        return None
    # No dimensions mean all of them.
    if not dims or not build.rules.may_look_behind(product):
        return None
    if tensor.dtype not in _PLAIN_FLOATS or value(node).dtype != tensor.dtype or tensor.dim() < 2:
        return None
    first = tensor.dim() - len(dims)
    if first < 1 or sorted(dim % tensor.dim() for dim in dims) != [*range(first, tensor.dim())]:
        return None
    arguments: list[Any] = []
    for factor in product.args:
        if not isinstance(factor, Node) or not isinstance(value(factor), Tensor):
            return None
        alike = value(factor).dtype == tensor.dtype and all_same(value(factor).shape, tensor.shape)
        if not (rows := alike and gather_behind(build, factor, 0)):
            return None
        if not may_read_table(rows.table, 0, rows.index, contiguous=True):
            return None
        arguments += [rows.table, rows.index, rows.wraps]
    dots = build(_ops._row_dots.default, *arguments, first)
    return build.reshape(dots, [*build.sizes(dots), *[1] * (value(node).dim() - first)])


def _laid_out_as(build: Builder, folded: Node | None, node: Node) -> Node | None:
    if folded is None or views.same_layout(value(folded), value(node)):
        return folded
    if not is_contiguous(value(node)):
        return None
    return build(aten.clone.default, folded, memory_format=torch.contiguous_format)


def _replacement(build: Builder, node: Node, serial: bool) -> Node | None:
    if node.target is aten.sum.dim_IntList:
        return _fold_dots(build, node)
    if not writes.is_write(node) or (write := _as_write(build, node)) is None:
        return None
    folded = _laid_out_as(build, _fold(build, write), node)
    return (serial and _hand_back(build, write, folded)) or folded


def _never_save(avoided: Node, replacement: Node) -> None:
    """Where the backward pass still reads what we have not made, it is to gather that again."""
    owner = views.origin(replacement)
    if owner.target is not writes.WRITE:
        return
    kept = {views.origin(each) for each in owner.all_input_nodes}
    pending, seen = [avoided], set()
    while pending:
        node = pending.pop()
        source = views.origin(node)
        if node in seen or source in kept or not (source.target in READS or is_pointwise(source)):
            continue
        seen.add(node)
        tensor = node.meta.get("val")
        if isinstance(tensor, Tensor) and same(tensor.numel(), value(avoided).numel()):
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
            node.meta.setdefault("ac_graph_id", 0)
            pending += [] if node.target in READS else node.all_input_nodes


def _pass_one_number(build: Builder, node: Node, position: int) -> None:
    """In the place of a tensor of zeros or ones, which the partitioner would make and even save."""
    given = operand(node, position)
    full = views.origin(given)
    # The result takes its layout from the input.
    any_layout = position > 0 or is_contiguous(value(given))
    if full.target is not aten.full.default or value(full).dtype != value(given).dtype:
        return
    if any_layout and is_plain(value(full)) and not value(full).is_complex():
        number = build(aten.full.default, [], full.args[1], **full.kwargs)
        node.update_arg(position, build(aten.expand.default, number, build.sizes(given)))


def fuse(graph: Graph, serial: bool) -> None:
    """`serial` says that Inductor's code will have one thread. Needs the fake mode."""
    rules = Rules(graph)
    for node in list(graph.nodes):
        build = Builder(node, rules)
        found = _replacement(build, node, serial)
        if found and views.same_layout(value(found), value(node)):
            node.replace_all_uses_with(found)
            if writes.is_write(node):
                _never_save(writes.options_of(node)["values"], found)
            node = views.origin(found)
        if build.is_exact:
            rules.store_operands(node)
    graph.eliminate_dead_code()
    for node in [node for node in graph.nodes if writes.is_write(node) or node.target is _PUT_TIES]:
        _pass_one_number(Builder(node, rules), node, 0)
        if node.target is writes.WRITE:
            _pass_one_number(Builder(node, rules), node, writes.position(node, "values"))
    graph.eliminate_dead_code()
