"""For a write that gets no generated loop: one gather and one product, as the operator's options.

That serves what the loops leave: a few rows of a large table, integers, and an alpha. The call
means the same bit for bit, and legality.py says when the table may be read.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils.checkpoint import CheckpointPolicy

from .._runtime.unstable import unsafe_view
from . import views, writes
from .builder import Builder
from .loops.legality import PUT_BACKWARD, READS, Rules, is_within, may_read_table
from .siblings import is_plain
from .sizes import all_same, is_contiguous, is_expanded_along, same, same_beside
from .views import aten, operand, value

_PLAIN_FLOATS = (torch.float32, torch.float64)
_RESHAPES = (aten.view.default, aten.reshape.default, unsafe_view, aten.unsqueeze.default)
# A write with one of these has its values folded already, or means them as they are. One that skips
# would skip for a bad entry of the gather's index too.
_NEVER_FOLDED = {
    *("values_index", "values_scale", "tile_shape", "view_shape", "strict", "unique_indices"),
    "skip_out_of_bounds",
}


def _is_a_vector(index: Any) -> bool:
    is_integer = isinstance(index, Node) and value(index).dtype in (torch.int64, torch.int32)
    return is_integer and value(index).dim() == 1 and is_plain(value(index))


def _dim_behind(node: Any, dim: int) -> int | None:
    """Where the positions stand in the operand of a view or copy that treats each row alike."""
    target = getattr(node, "target", None)
    if target is aten.permute.default:
        return node.args[1][dim] % value(node).dim()
    if target is aten.slice.Tensor:
        return dim if len(node.args) > 1 and node.args[1] % value(node).dim() != dim else None
    if target is aten.clone.default:
        return dim
    if target not in _RESHAPES or same(value(node).shape[dim], 1):
        return None
    inner, outer = value(operand(node)).shape, value(node).shape
    for own, size in enumerate(inner):
        if same(size, outer[dim]) and same(math.prod(inner[:own]), math.prod(outer[:dim])):
            return own
    return None


def _viewed(
    build: Builder, node: Node, dim: int, options: dict[str, Any] | None
) -> dict[str, Any] | None:
    """The options for a node that has a `_dim_behind`, from those for its operand.

    It changes no value and mixes no rows, so it may be applied to the table and the scale instead.
    None if that would copy the scale, or a table that is larger than its selection.
    """
    own = _dim_behind(node, dim)
    if not options or own is None or node.target is aten.clone.default:
        return options
    table, result = options["values"], dict(options)
    for name in options.keys() & {"values", "values_scale"}:
        tensor = build.with_rank(options[name], value(table).dim())
        args: list[Any] = list(node.args[1:])
        rows, sizes = build.size(tensor, own), build.sizes(table)
        if name == "values_scale" and node.target is not aten.permute.default:
            tensor = build(aten.expand.default, tensor, [*sizes[:own], rows, *sizes[own + 1 :]])
        target = node.target
        if target in _RESHAPES and target is not aten.unsqueeze.default:
            target, args[0] = aten.view.default, [*args[0][:dim], rows, *args[0][dim + 1 :]]
        if views.apply(target, value(tensor), args, {}) is None:
            if name != "values" or not is_within(value(table).shape[own], value(node).shape[dim]):
                return None
            tensor = build(aten.clone.default, tensor, memory_format=torch.contiguous_format)
        result[name] = build(target, tensor, *args)
    return result


def _as_gather(build: Builder, rules: Rules, node: Any, dim: int) -> dict[str, Any] | None:
    """The options that make the write gather the node's rows itself."""
    if (own := _dim_behind(node, dim)) is not None and rules.may_look_behind(node):
        return _viewed(build, node, dim, _as_gather(build, rules, operand(node), own))
    if getattr(node, "target", None) not in READS or not rules.may_look_behind(node):
        return None
    table, args, shape = operand(node), node.args, value(node).shape
    if not same_beside(shape, value(table).shape, dim) or same(value(table).numel(), 0):
        return None
    if node.target is aten.gather.default:
        index = operand(node, 2)
        if args[1] % len(shape) != dim or not is_expanded_along(value(index), dim):
            return None
        for other in reversed(range(len(shape))):
            index = index if other == dim else build(aten.select.int, index, other, 0)
    else:
        *before, index = [args[1]] if node.target is aten.embedding.default else args[1]
        if (
            len(before) != dim
            or any(before)
            or (node.target is PUT_BACKWARD and (not args[3] or args[4]))
        ):
            return None
    if not _is_a_vector(index) or not same(value(index).shape[0], shape[dim]):
        return None
    if not is_plain(value(table)) or not may_read_table(table, [dim], shape[dim]):
        return None
    wraps = node.target not in (aten.gather.default, aten.embedding.default)
    return {"values": table, "values_index": index, "values_wrap": wraps}


def _as_scale(build: Builder, factor: Any, dtype: torch.dtype) -> Node | None:
    """PyTorch multiplies a narrow float by a lone number without first rounding that."""
    if isinstance(factor, (int, float)):
        if dtype not in _PLAIN_FLOATS or abs(factor) > torch.finfo(dtype).max:
            return None
        return build(aten.scalar_tensor.default, factor, dtype=dtype, device=torch.device("cpu"))
    tensor = factor.meta.get("val") if isinstance(factor, Node) else None
    return (
        factor
        if isinstance(tensor, Tensor) and tensor.dtype == dtype and is_plain(tensor)
        else None
    )


def _options_for(
    build: Builder, rules: Rules, values: Node, dim: int, has_alpha: bool
) -> dict[str, Any] | None:
    if (own := _dim_behind(values, dim)) is not None and rules.may_look_behind(values):
        options = _options_for(build, rules, operand(values), own, has_alpha)
        return _viewed(build, values, dim, options)
    if values.target is not aten.mul.Tensor:
        return _as_gather(build, rules, values, dim)
    product = value(values)
    # Inductor leaves the product of narrow floats unrounded, and our kernel does not.
    differs = rules.is_compared(build.anchor) and product.dtype not in _PLAIN_FLOATS
    if has_alpha or product.is_complex() or differs or not rules.may_look_behind(values):
        return None
    factors: Any = values.args
    for one, other in (factors, factors[::-1]):
        gather = _as_gather(build, rules, one, dim)
        if (
            gather
            and value(one).dtype == product.dtype
            and all_same(value(one).shape, product.shape)
        ):
            if scale := _as_scale(build, other, product.dtype):
                return {**gather, "values_scale": scale}
    return None


def _never_save(values: Node) -> None:
    """Where the backward pass still reads what we have not made, it is to gather that again."""
    values.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
    values.meta.setdefault("ac_graph_id", 0)
    for each in () if values.target in READS else values.all_input_nodes:
        if values.target is not aten.mul.Tensor or views.origin(each).target in READS:
            if isinstance(value(each), Tensor):
                _never_save(each)


def fold(node: Node, rules: Rules) -> Node:
    """The write, or the one that has replaced it."""
    given, table, build = writes.options_of(node), operand(node), Builder(node)
    *before, index = given["indices"]
    values = value(given["values"])
    if given.keys() & _NEVER_FOLDED or any(before) or not _is_a_vector(index):
        return node
    if not is_plain(value(table)) or values.dtype != value(table).dtype:
        return node
    if values.dim() != value(table).dim() or not same(
        values.shape[len(before)], value(index).shape[0]
    ):
        return node
    if same(values.numel(), 0):
        return node
    if not (options := _options_for(build, rules, given["values"], len(before), "alpha" in given)):
        return node
    folded = build(writes.WRITE, *writes.arguments(table, **{**given, **options}))
    node.replace_all_uses_with(build.laid_out_as(folded, value(node)))
    _never_save(given["values"])
    return folded


def pass_one_number(node: Node, position: int) -> None:
    """In the place of a tensor of zeros or ones, which the partitioner would make and even save."""
    given, build = operand(node, position), Builder(node)
    full = views.origin(given)
    # The result takes its layout from the input.
    any_layout = position > 0 or is_contiguous(value(given))
    if full.target is not aten.full.default or value(full).dtype != value(given).dtype:
        return
    if any_layout and is_plain(value(full)) and not value(full).is_complex():
        number = build(aten.full.default, [], full.args[1], **full.kwargs)
        node.update_arg(position, build(aten.expand.default, number, build.sizes(given)))
