"""PyTorch's indexed writes as ours, for backend="pypto".

These are decompositions, so they apply after autograd: to the backward graph too, and with
PyTorch's own formulas. csrc/torch/siblings/rules.h says what each means, and here its indices and
values are found. Each returns None for a call that it leaves to Inductor.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._runtime.native import binding
from . import writes
from .sizes import is_expanded_along, may_be_same, same
from .views import aten

_DTYPES = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
)

Decomposition = Callable[..., Any]


def is_plain(*tensors: Tensor) -> bool:
    return all(
        tensor.device.type == "cpu" and tensor.layout == torch.strided and not tensor.is_quantized
        for tensor in tensors
    )


def _takes(input: Tensor, index: Tensor, source: Tensor) -> bool:
    """A call that PyTorch refuses is left for it to refuse."""
    return (
        is_plain(input, index, source)
        and input.dim() > 0
        and index.dtype in (torch.int64, torch.int32)
        and input.dtype == source.dtype
        and input.dtype in _DTYPES
    )


def _write(
    name: str,
    input: Tensor,
    indices: Sequence[Tensor | None],
    source: Tensor,
    reduce: str | None = None,
    include_self: bool = True,
    alpha: Any = 1,
    wraps: bool = True,
) -> Tensor | None:
    if (how := binding.meaning(name, input.dtype, reduce)) is None:
        return None
    if not how.pop("keeps_alpha") and not (isinstance(alpha, (int, float)) and alpha == 1):
        source, alpha = source * alpha, 1
    if source.dtype != input.dtype or isinstance(alpha, complex):
        return None
    how.update(include_self=include_self, alpha=alpha, wraps=wraps and how["wraps"])
    result = writes.WRITE(*writes.arguments(input, indices, source, **how))
    return result if name in ("index_put", "index_fill") else result.contiguous()


def _by_vector(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, *args: Any, **keywords: Any
) -> Tensor | None:
    if not _takes(input, index, source) or index.dim() > 1:
        return None
    dim %= input.dim()
    index = index.reshape(1) if index.dim() == 0 else index
    shape = (*input.shape[:dim], index.shape[0], *input.shape[dim + 1 :])
    if source.dim() != input.dim() or not all(map(may_be_same, source.shape, shape)):
        return None
    return _write(name, input, [*[None] * dim, index], source, *args, **keywords)


def _as_element(input: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(input.dtype)
    return torch.scalar_tensor(value, dtype=input.dtype, device=input.device)


def _index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor | None:
    element = _as_element(input, value)
    if not _takes(input, index, element) or index.dim() > 1 or element.dim() > 0:
        return None
    return _write("index_fill", input, [*[None] * (dim % input.dim()), index], element)


def _unexpanded(index: Tensor, dims: Sequence[int]) -> Tensor:
    """An index that is expanded along all but `dims`, with only those."""
    for other in reversed(range(index.dim())):
        index = index if other in dims else index.select(other, 0)
    return index


def varying_dims(index: Tensor, dim: int, table: Tensor) -> range:
    """The dimensions from the first to the last along which an index differs, and `dim` too.

    The index is a scatter's or a gather's. The result is empty unless the index covers the table in
    all but `dim`, and is expanded over the dimensions after those.
    """
    sizes = [*enumerate(index.shape)]
    if index.dim() != table.dim() or any(same(size, 0) for _, size in sizes):
        return range(0)
    if not all(same(size, table.shape[each]) for each, size in sizes if each != dim):
        return range(0)
    expanded = {
        each
        for each, size in sizes
        if same(size, 1) or (same(index.stride(each), 0) and statically_known_true(size > 0))
    }
    varying = ({*range(index.dim())} - expanded) | {dim}
    has_row = not same(math.prod(index.shape[max(varying) + 1 :]), 1)
    return range(min(varying), max(varying) + 1) if has_row else range(0)


def _counting(index: Tensor, dim: int) -> list[Tensor]:
    """The index for `dim`, and for each other dimension its numbers."""
    indices = [index] * index.dim()
    for other in {*range(index.dim())} - {dim}:
        numbers = torch.arange(index.shape[other], device=index.device)
        indices[other] = numbers.view(-1, *[1] * (index.dim() - other - 1))
    return indices


def _scatter(
    name: str,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor | None:
    fills = not isinstance(source, Tensor)
    source = _as_element(input, source) if fills else source
    if not _takes(input, index, source) or index.dim() != input.dim():
        return None
    if any(same(size, 0) for size in index.shape) or not (fills or source.dim() == input.dim()):
        return None
    dim %= input.dim()
    others = [other for other in range(input.dim()) if other != dim]
    for each in range(source.dim()):
        if not same(source.shape[each], index.shape[each]):
            source = source.narrow(each, 0, index.shape[each])
    if is_expanded_along(index, dim) and all(same(index.shape[d], input.shape[d]) for d in others):
        indices = [*[None] * dim, _unexpanded(index, [dim])]
        return _write(name, input, indices, source, reduce, include_self)
    if dims := varying_dims(index, dim, input):
        indices = [*[None] * dims.start, *_counting(_unexpanded(index, dims), dim - dims.start)]
        return _write(name, input, indices, source, reduce, include_self)
    # An entry for each element is slower here, so we take only what Inductor's threads would race
    # over, and the sums that it would round to 16 bits at each step. It hands the other reductions
    # to PyTorch's serial kernel.
    races = not fills and name == "scatter" and reduce is None and torch.get_num_threads() > 1
    adds = name == "scatter_add" or reduce in ("add", "sum")
    if not races and not (adds and input.dtype in (torch.float16, torch.bfloat16)):
        return None
    return _write(name, input, _counting(index, dim), source, reduce, include_self)


def index_put(
    input: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    wraps: bool = True,
) -> Tensor | None:
    """The program's own calls are ours already. These come from derivatives."""
    tensors = [index for index in indices if index is not None]
    if not tensors or any(index.dtype == torch.bool for index in tensors):
        return None
    if not binding.takes_over(tensors, False) or not all(
        _takes(input, index, values) for index in tensors
    ):
        return None
    reduce = "sum" if accumulate else None
    return _write("index_put", input, indices, values, reduce, wraps=wraps)


def _embedding_backward(
    grad: Tensor, tokens: Tensor, rows: int, padding: int, by_frequency: bool
) -> Tensor | None:
    if not _takes(grad, tokens, grad) or not grad.is_floating_point():
        return None
    index = tokens.reshape(-1)
    index = index if same(padding, -1) else torch.where(index == padding, -1, index)
    table = grad.new_zeros(rows, grad.shape[-1])
    source = grad.reshape(index.shape[0], grad.shape[-1])
    reduce = "mean" if by_frequency else None
    return _write("embedding_backward", table, [index], source, reduce, not by_frequency)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor | None:
    """Inductor would make this `input[index]`, and forget that it refuses negative entries."""
    if not _takes(input, index, input) or index.dim() != 1 or input.is_complex():
        return None
    dim %= input.dim()
    column = index.long()[(slice(None), *[None] * (input.dim() - dim - 1))]
    shape = (*input.shape[:dim], index.shape[0], *input.shape[dim + 1 :])
    return input.gather(dim, column.expand(shape))


WRITES: dict[Any, Decomposition] = {
    aten.embedding_dense_backward.default: _embedding_backward,
    aten.index_add.default: functools.partial(_by_vector, "index_add"),
    aten.index_copy.default: functools.partial(_by_vector, "index_copy"),
    aten.index_fill.int_Scalar: _index_fill,
    aten.index_fill.int_Tensor: _index_fill,
    aten.index_put.default: index_put,
    aten.index_reduce.default: functools.partial(_by_vector, "index_reduce"),
    aten.scatter.reduce: functools.partial(_scatter, "scatter"),
    aten.scatter.src: functools.partial(_scatter, "scatter"),
    aten.scatter.value: functools.partial(_scatter, "scatter"),
    aten.scatter.value_reduce: functools.partial(_scatter, "scatter"),
    aten.scatter_add.default: functools.partial(_scatter, "scatter_add"),
    aten.scatter_reduce.two: functools.partial(_scatter, "scatter_reduce"),
}


def _first_of(ours: Decomposition, theirs: Decomposition | None) -> Decomposition:
    def decompose(*args: Any, **keywords: Any) -> Any:
        if (result := ours(*args, **keywords)) is not None:
            return result
        return theirs(*args, **keywords) if theirs else NotImplemented

    return decompose


def added_to(table: dict[Any, Decomposition]) -> dict[Any, Decomposition]:
    all_ours = {**WRITES, aten.index_select.default: index_select}
    return {**table, **{op: _first_of(ours, table.get(op)) for op, ours in all_ours.items()}}
