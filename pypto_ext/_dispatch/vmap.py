"""torch.vmap: the batch becomes one more dimension of a single call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._runtime.unstable import schema_of
from .selection import may_mean_masks, on_meta, select, stand_in, with_bytes_replaced

Dim = int | None
OptionalTensors = Sequence[Tensor | None]
_DERIVATION = ("values_index", "values_scale")


class _Batched(NamedTuple):
    input: Tensor
    indices: list[Tensor | None]
    # Where the batch stands in input and in the selection, and the selection's rank without it.
    input_dim: int
    values_dim: int
    rank: int


def _samples(indices: OptionalTensors, dims: Sequence[Dim]) -> list[Tensor | None]:
    return [i if i is None else on_meta(i, dim) for i, dim in zip(indices, dims, strict=True)]


def _batch_first(tensor: Tensor, dim: Dim, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def _batches_first(indices: OptionalTensors, dims: Sequence[Dim], size: int) -> list[Tensor | None]:
    pairs = zip(indices, dims, strict=True)
    return [index if index is None else _batch_first(index, dim, size) for index, dim in pairs]


def _pad_samples(batch: Tensor, rank: int) -> Tensor:
    """Gives each sample `rank` dimensions. Only a masked fill's one value can have more."""
    shape = [1] * rank + list(batch.shape[1:])
    return batch.reshape(batch.shape[0], *shape[len(shape) - rank :])


def _batch(batch: Tensor, indices: OptionalTensors, dims: Sequence[Dim]) -> _Batched:
    selection = select(batch.dim() - 1, _samples(indices, dims))
    if all(dim is None for dim in dims):
        values_dim = 0 if selection.adjacent else selection.position_rank
        return _Batched(batch, [None, *indices], 0, values_dim, selection.rank)

    entries: list[Tensor | None] = []
    for index, dim in zip(indices, dims, strict=True):
        if index is not None and dim is not None:
            if index.dtype == torch.bool:
                raise RuntimeError(
                    "vmap: pypto.index_put cannot batch over a bool mask, whose samples select "
                    "different numbers of places. Use torch.where, or integer indices padded "
                    "with -1 and skip_out_of_bounds=True."
                )
            index = _pad_samples(index.movedim(dim, 0), selection.position_rank)
        entries.append(index)
    # An index over the batch, beside the first index, leaves adjacent indices adjacent.
    numbers = torch.arange(batch.shape[0], device=batch.device)
    entries.insert(selection.first, _pad_samples(numbers, selection.position_rank))
    moved = batch.movedim(0, selection.first)
    return _Batched(moved, entries, selection.first, selection.position_dim, selection.rank)


def _put(
    name: str,
    info: Any,
    dims: tuple[Any, ...],
    input: Tensor,
    indices: OptionalTensors,
    values: Tensor,
    *how: Any,
    **options: Any,
) -> tuple[Tensor | None, Dim]:
    """`how` is the operator's `accumulate` or `reduce`, if that was given."""
    size, in_place = info.batch_size, name.endswith("_")
    put = getattr(torch.ops.pypto, name)
    input_dim, index_dims, values_dim = dims[:3]
    if in_place and input_dim is None:
        raise RuntimeError(
            "vmap: pypto.index_put_ cannot write a batch of updates into one input that is not "
            "batched. Use pypto_ext.index_put, which returns a new tensor for each sample."
        )
    # Errors, the contract and the tile all speak of one sample.
    sample = on_meta(input, input_dim)
    rows, scale = options.get("values_index"), options.get("values_scale")
    rows_dim, scale_dim = (*dims[5:7], None, None)[:2]
    extras = dict(zip(_DERIVATION, _samples([rows, scale], [rows_dim, scale_dim]), strict=True))
    extras = {**options, **{key: extras[key] for key in extras if key in options}}
    samples = _samples(indices, index_dims)
    put(sample, samples, on_meta(values, values_dim), *how, **extras)
    options.update(tile_shape=None, view_shape=None)
    strict, skip = options.pop("strict", False), options.get("skip_out_of_bounds", False)
    if size and not (strict or skip) and may_mean_masks(sample, samples):
        reduce = "sum" if True in how else next(filter(None, how), None)
        own = (input_dim, index_dims, values_dim, None, rows_dim, scale_dim)
        found, found_dims = _as_positions(info, own, input, indices, values, reduce, rows, scale)
        index_dims = with_bytes_replaced(index_dims, found_dims, samples)
        indices = with_bytes_replaced(indices, found, samples)
    # The batch could give a uint8 index the shape of a mask.
    indices = [i if i is None or i.dtype != torch.uint8 else i.short() for i in indices]
    if rows is not None and (strict or any(dim is not None for dim in (*index_dims, rows_dim))):
        rows, rows_dim = _batch_first(rows, rows_dim, size), 0
        if any(index is not None and index.dtype == torch.bool for index in indices):
            raise RuntimeError(
                "vmap: pypto.index_put cannot batch over indices beside both a bool mask and "
                "values_index. Use mask.nonzero(as_tuple=True)."
            )
    if rows_dim is not None or (strict and not skip):
        indices = _batches_first(indices, index_dims, size)
        index_dims = [0] * len(indices)
    if strict and not skip:
        indices = torch.ops.pypto._strict_indices(sample.shape, indices)

    call = _batch(_batch_first(input, input_dim, size), indices, index_dims)

    def placed(operand: Tensor, dim: Dim) -> Tensor:
        samples = _pad_samples(_batch_first(operand, dim, size), call.rank)
        return samples.movedim(0, call.values_dim).to(input.device, input.dtype)

    entries, source = call.indices, placed(values, values_dim)
    if scale is not None:
        scale = options["values_scale"] = placed(scale, scale_dim)
    if rows is not None and rows_dim is not None:
        # values_index needs positions of one dimension, so the samples' are laid end to end.
        dim = call.values_dim
        shape = torch.broadcast_shapes(rows.shape, *(e.shape for e in entries if e is not None))
        entries = [entry if entry is None else entry.expand(shape).flatten() for entry in entries]
        rows = _end_to_end(rows, source.shape[dim + 1], strict, skip)
        options["values_index"], source = rows.expand(shape).flatten(), source.flatten(dim, dim + 1)
        if scale is not None:
            scale = scale.expand(*scale.shape[:dim], *shape, *scale.shape[dim + 2 :])
            options["values_scale"] = scale.flatten(dim, dim + 1)
    result = put(call.input, entries, source, *how, **options)
    return result, None if in_place else call.input_dim


def _as_positions(
    info: Any,
    dims: tuple[Any, ...],
    input: Tensor,
    indices: OptionalTensors,
    values: Tensor,
    reduce: str | None,
    rows: Tensor | None,
    scale: Tensor | None,
) -> tuple[list[Tensor], list[Dim]]:
    """Whether a uint8 index could be a mask is a question about each sample."""
    input, values = stand_in(input, input.device, dims[0]), stand_in(values, input.device, dims[2])
    scale = None if scale is None else stand_in(scale, input.device, dims[5])
    tensors, own = [*indices, rows], [*dims[1], dims[4]]

    def of_sample(number: int) -> list[Tensor]:
        *entries, index = (
            each if each is None or dim is None else each.select(dim, number)
            for each, dim in zip(tensors, own, strict=True)
        )
        return torch.ops.pypto._as_positions(input, entries, values, reduce, index, scale)

    if all(dim is None for dim in own):
        found = of_sample(0)
        return found, [None] * len(found)
    samples = [*map(of_sample, range(info.batch_size))]
    found = [torch.stack(each) for each in zip(*samples, strict=True)]
    return found, [0] * len(found)


def _end_to_end(rows: Tensor, size: int, strict: bool, skip: bool) -> Tensor:
    """Each sample's index into its own `size` rows, as an index into those of all samples."""
    starts = size * torch.arange(rows.shape[0], device=rows.device)[:, None]
    if skip:
        rows = rows.long()
        return torch.where((rows >= 0) & (rows < size), rows + starts, -1)
    (rows,) = torch.ops.pypto._strict_indices([size], [rows], strict)
    return rows.long() % max(size, 1) + starts


def _strict_indices(
    sizes: Sequence[int], indices: Sequence[Tensor], strict: bool = True
) -> list[Tensor]:
    """Checks a batch of indices. It returns them so that no compiler can drop the check."""
    torch.ops.pypto._check_bounds(sizes, indices, strict, False)
    return _copies(sizes, indices)


def _copies(sizes: Sequence[int], indices: Sequence[Tensor], strict: bool = True) -> list[Tensor]:
    return [index.clone(memory_format=torch.contiguous_format) for index in indices]


_library = torch.library.Library("pypto", "FRAGMENT")
_library.define("_strict_indices(SymInt[] sizes, Tensor[] indices, bool strict=True) -> Tensor[]")
_library.impl("_strict_indices", _strict_indices, "CompositeExplicitAutograd")
_library.impl("_strict_indices", _copies, "Meta")


def _register_update(name: str) -> None:
    """PyTorch takes no rule for a schema with keyword-only tensors, so the rule is a twin's."""
    op = getattr(torch.ops.pypto, name).default
    _library.define(str(schema_of(op)).replace("pypto::", "_batched_").replace(" *,", ""))
    twin = getattr(torch.ops.pypto, f"_batched_{name}").default
    names = [argument.name for argument in schema_of(op).arguments]

    def by_keyword(function: Any, *args: Any) -> Any:
        return function(*args[:4], **dict(zip(names[4:], args[4:], strict=False)))

    def rule(info: Any, dims: tuple[Any, ...], *args: Any) -> tuple[Tensor | None, Dim]:
        return by_keyword(functools.partial(_put, name, info, dims), *args)

    _library.impl(name, twin, "FuncTorchBatched")
    _library.impl(twin, functools.partial(by_keyword, op), "CompositeImplicitAutograd")
    torch.library.register_vmap(twin, rule)


torch.library.register_vmap("pypto::_as_positions", _as_positions)
for _name in ("index_put_", "index_put"):
    torch.library.register_vmap(f"pypto::{_name}", functools.partial(_put, _name))
    _register_update(_name.replace("put", "update"))


@torch.library.register_vmap("pypto::_strict_indices")
def _strict(
    info: Any, dims: tuple[Any, ...], sizes: Sequence[int], indices: Sequence[Tensor], *strict: bool
) -> tuple[list[Tensor], list[int]]:
    rows = _batches_first(indices, dims[1], info.batch_size)
    return torch.ops.pypto._strict_indices(sizes, rows, *strict), [0] * len(rows)


@torch.library.register_vmap("pypto::_index_put_backward")
def _backward(
    info: Any,
    dims: tuple[Any, ...],
    grad: Tensor,
    indices: OptionalTensors,
    values_shape: Sequence[int],
    *flags: bool,
) -> tuple[Tensor, int]:
    size = info.batch_size
    call = _batch(_batch_first(grad, dims[0], size), indices, dims[1])
    like = _pad_samples(torch.empty(size, *values_shape, device="meta"), call.rank)
    shape = like.movedim(0, call.values_dim).shape
    result = torch.ops.pypto._index_put_backward(call.input, call.indices, shape, *flags)
    return result.movedim(call.values_dim, 0).reshape(size, *values_shape), 0
