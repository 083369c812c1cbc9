"""The wrappers around the operators: index_put, index_update, and their forms in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import tiling
from ._dispatch import tracers
from ._dispatch.arguments import Indices, Values, as_derivation, as_operands, as_reduction
from ._runtime.docstrings import with_arguments
from ._runtime.native import binding
from .prepared import Prepared

_try_in_place = binding.try_index_put_
_try_functional = binding.try_index_put

_ARGUMENTS = {
    "input": "the table, of any rank, any strides and any dtype that is not quantized. It may be "
    "a DTensor. Below, its shape is `[m, n, *rest]`.",
    "indices": "one entry for each leading dimension: an integer tensor, a bool mask, or None for "
    "the whole dimension. The tensors broadcast together, say to `[t]`, and a negative index "
    "counts from the end. A bare tensor is one entry. Lists, integers, NumPy arrays, `:` and "
    "`...` do too, and so does the result of `prepare`. A uint8 tensor holds positions, and is "
    "refused if it could be a mask.",
    "values": "a number, a NumPy array, or a tensor of input's dtype that broadcasts to the shape "
    "of `input[indices]`. That is `[t, n, *rest]` for one index, and `[t, *rest]` for two.",
    "accumulate": "add the values to the places, instead of overwriting them.",
    "tile_shape": "cuts `values` into tiles, with 1 to 4 entries. The default is the setting of "
    "`set_vec_tile_shapes`, or else the planner's choice. It never changes a result.",
    "view_shape": "cuts the positions into runs of this length. It never changes a result.",
    "strict": "accept only the calls that Huawei's PyPTO accepts.",
    "skip_out_of_bounds": "ignore a position with an index outside `[0, size)`, so that -1 pads.",
    "unique_indices": "a promise that no place is selected twice, which spares a sort. If it is "
    "false, the values at the repeated places are unspecified.",
    "accumulate_dtype": "sum, multiply or average each place in this floating type, and round "
    "once. The default is float32 for narrower floats. Input's own dtype rounds at each step, as "
    "PyTorch does.",
    "reduce": 'how to combine the values for one place: "sum", which is `accumulate=True`, "prod", '
    '"amax", "amin" or "mean".',
    "include_self": "if False, a reduction leaves out the old value of a selected place.",
    "values_index": "a vector of `t` entries. Position `p` takes row `values_index[p]` of "
    "`values`, which may then be `input` itself. The gathered tensor is never made.",
    "values_scale": "multiplies the values. It is a number, or a tensor of input's dtype that "
    "broadcasts to the shape of `input[indices]`, such as `[t, 1]`. The product is never made.",
}


def _beside(table: Any, operand: Any) -> Any:
    """A plain operand is the same on every rank. Only as a DTensor can it take a gradient."""
    if operand is None or not operand.requires_grad or hasattr(operand, "device_mesh"):
        return operand
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(operand, table.device_mesh)


def _call_prepared(
    in_place: bool,
    input: Tensor,
    prepared: Prepared,
    values: Values,
    options: tuple[Any, ...],
    tile_is_default: bool,
) -> Tensor:
    *first, strict, skip, unique, precise, reduce, include_self, rows, scale = options
    table, indices, rows, skip = prepared.spell_out(input, values, rows, strict, skip)
    arguments = (*first, strict, skip, unique, precise, reduce, include_self, rows, scale)
    direct = _try_in_place if in_place else _try_functional
    result = None if is_dynamo_compiling() else direct(table, indices, values, *arguments)
    if result is None:
        result = _call(
            in_place, table, indices, values, *arguments, tile_is_default=tile_is_default
        )
    if in_place:
        return input
    return result if table.dim() == input.dim() else result.unflatten(0, prepared.sizes)


def _call(
    in_place: bool,
    input: Tensor,
    indices: Indices,
    values: Values,
    *options: Any,
    tile_is_default: bool = False,
) -> Tensor:
    """Takes what the binding declines: other argument forms, subclasses, and tracing."""
    if not is_dynamo_compiling():
        wrapper = index_put_ if in_place else index_put
        if (proxy := tracers.record(wrapper, input, indices, values, *options)) is not None:
            return proxy
    if isinstance(indices, Prepared):
        return _call_prepared(in_place, input, indices, values, options, tile_is_default)
    entries, source = as_operands(input, indices, values)
    rows, scale = as_derivation(input, *options[-2:])
    if tile_is_default:
        tiling.check_default(input, entries)
    if not is_dynamo_compiling():
        direct = _try_in_place if in_place else _try_functional
        if (result := direct(input, entries, source, *options[:-2], rows, scale)) is not None:
            return result

    accumulate, tile, view, strict, skip, unique, precise, reduce, include_self = options[:-2]
    reduce = as_reduction(accumulate, reduce)
    keywords = {
        "tile_shape": tile,
        "view_shape": view,
        "strict": strict,
        "skip_out_of_bounds": skip,
        "unique_indices": unique,
        "accumulate_dtype": precise,
    }
    more = {"include_self": include_self, "values_index": rows, "values_scale": scale}
    if hasattr(input, "device_mesh"):
        source, more["values_scale"] = _beside(input, source), _beside(input, scale)
    # A fake tensor's result takes its device from all the operands, which must then agree.
    entries = [
        index if index is None or index.device == input.device else index.to(input.device)
        for index in entries
    ]
    ops = torch.ops.pypto
    only_puts = reduce is None or (reduce == "sum" and include_self is True)
    if only_puts and rows is None and scale is None:
        put = ops.index_put_.default if in_place else ops.index_put.default
        result = put(input, entries, source, accumulate or reduce is not None, **keywords)
    else:
        update = ops.index_update_.default if in_place else ops.index_update.default
        result = update(input, entries, source, reduce, **more, **keywords)
    return input if in_place else result


@with_arguments(_ARGUMENTS)
def index_put_(
    input: Tensor,
    indices: Indices,
    values: Values,
    accumulate: bool = False,
    *,
    tile_shape: Sequence[int] | None = None,
    view_shape: int | None = None,
    strict: bool = False,
    skip_out_of_bounds: bool = False,
    unique_indices: bool = False,
    accumulate_dtype: torch.dtype | None = None,
    reduce: str | None = None,
    include_self: bool = True,
    values_index: Tensor | Sequence[int] | None = None,
    values_scale: Values | None = None,
) -> Tensor:
    """Writes `values` into `input` at the places that `indices` select, and returns `input`.

    The result is that of a loop over the positions in order, bit for bit, so the last write to a
    place wins. A call that raises leaves `input` as it was.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1.0, 2.0, 3.0])
        >>> pypto.index_put_(torch.zeros(4), index, values, accumulate=True)
        tensor([2., 0., 4., 0.])

    In plain PyTorch:
        >>> torch.zeros(4).index_put_((index,), values, accumulate=True)
        tensor([2., 0., 4., 0.])
    """
    tile = tiling.default_tile if tile_shape is None else tile_shape
    arguments = (
        input,
        indices,
        values,
        accumulate,
        tile,
        view_shape,
        strict,
        skip_out_of_bounds,
        unique_indices,
        accumulate_dtype,
        reduce,
        include_self,
        values_index,
        values_scale,
    )
    if is_dynamo_compiling():
        return _call(True, *arguments, tile_is_default=tile_shape is None)
    try:
        return _call(True, *arguments) if _try_in_place(*arguments) is None else input
    except RuntimeError as error:
        tracers.refuse_a_trace(index_put_)
        tiling.name_the_setting(error, tile)
        raise


@with_arguments(_ARGUMENTS)
def index_put(
    input: Tensor,
    indices: Indices,
    values: Values,
    accumulate: bool = False,
    *,
    tile_shape: Sequence[int] | None = None,
    view_shape: int | None = None,
    strict: bool = False,
    skip_out_of_bounds: bool = False,
    unique_indices: bool = False,
    accumulate_dtype: torch.dtype | None = None,
    reduce: str | None = None,
    include_self: bool = True,
    values_index: Tensor | Sequence[int] | None = None,
    values_scale: Values | None = None,
) -> Tensor:
    """Returns a copy of `input` with `values` written at the places that `indices` select.

    It is `index_put_` on a clone, and leaves `input` alone.

    Example:
        >>> x, weights = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([10.0, 1.0, 2.0])
        >>> src, dst = torch.tensor([0, 1, 2]), torch.tensor([1, 1, 0])
        >>> pypto.index_put(x, dst, x, reduce="amax", values_index=src, values_scale=weights)
        tensor([ 6., 10.,  3.])

    In plain PyTorch:
        >>> x.scatter_reduce(0, dst, x[src] * weights, "amax")
        tensor([ 6., 10.,  3.])
    """
    tile = tiling.default_tile if tile_shape is None else tile_shape
    options = (tile, view_shape, strict, skip_out_of_bounds, unique_indices, accumulate_dtype)
    more = (reduce, include_self, values_index, values_scale)
    arguments = (input, indices, values, accumulate, *options, *more)
    if is_dynamo_compiling():
        return _call(False, *arguments, tile_is_default=tile_shape is None)
    try:
        result = _try_functional(*arguments)
        return _call(False, *arguments) if result is None else result
    except RuntimeError as error:
        tracers.refuse_a_trace(index_put)
        tiling.name_the_setting(error, tile)
        raise


tracers.prepare(index_put_, in_place=True)
tracers.prepare(index_put, in_place=False)
