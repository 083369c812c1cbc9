"""index_put_ on a DTensor.

Every rank sees all the updates, checks them against the whole table's shape, and writes those
that fall in its shard. So the table never moves, each place sees serial order, and a bad call
fails on every rank alike, after the last collective.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from ._selection import on_meta, pad_rank, select


def _whole(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    result = tensor.full_tensor()
    return result.wait() if hasattr(result, "wait") else result


def _refuse_unsupported(table: DTensor, *operands: Tensor | None) -> None:
    tracked = (each is not None and each.requires_grad for each in (table, *operands))
    if torch.is_grad_enabled() and any(tracked):
        raise NotImplementedError(
            "pypto_ext has no gradients for a DTensor input. Update it under torch.no_grad()."
        )
    if any(type(placement) not in (Shard, Replicate) for placement in table.placements):
        raise NotImplementedError(
            f"input has placements {table.placements}; expected Shard or Replicate"
        )


def _shard_starts(table: DTensor, coordinate: list[int]) -> dict[int, int]:
    """Where this rank's shard starts along each sharded dimension. Shards are torch.chunk's."""
    sizes = list(table.shape)
    starts: dict[int, int] = {}
    for mesh_dim, placement in enumerate(table.placements):
        if isinstance(placement, Shard):
            dim = placement.dim % table.dim()
            chunk = -(-sizes[dim] // table.device_mesh.size(mesh_dim))
            start = min(chunk * coordinate[mesh_dim], sizes[dim])
            starts[dim] = starts.get(dim, 0) + start
            sizes[dim] = min(chunk, sizes[dim] - start)
    return starts


def _local_indices(
    table: DTensor, indices: list[Tensor | None], starts: dict[int, int], skip: bool
) -> list[Tensor | None]:
    """Indices into the shard, out of bounds wherever a position belongs to another rank."""
    local: list[Tensor | None] = []
    dim = 0
    for index in indices:
        if index is None or (index.dtype == torch.bool and index.dim() == 0):
            local.append(index)
            dim += index is None
            continue
        for column in index.nonzero().unbind(1) if index.dtype == torch.bool else [index.long()]:
            if not skip:
                column = torch.where(column < 0, column + table.shape[dim], column)
            local.append(column - starts[dim] if starts.get(dim) else column)
            dim += 1
    return local


@torch.compiler.disable
def index_put_(
    table: DTensor,
    indices: list[Tensor | None],
    values: Tensor,
    options: dict[str, Any],
) -> None:
    _refuse_unsupported(table, values, options["values_scale"])
    coordinate = table.device_mesh.get_coordinate()
    if coordinate is None:
        return
    indices = [index if index is None else _whole(index) for index in indices]
    values = _whole(values)
    options = {name: _whole(option) for name, option in options.items()}
    rows, scale = options["values_index"], options["values_scale"]

    # Planning checks the whole call, counting the masks, and needs no data of the table.
    skip = options["skip_out_of_bounds"]
    torch.ops.pypto._plan("cpu", 1, on_meta(table), indices, values, **options)
    torch.ops.pypto._check_bounds(table.shape, indices, options["strict"], skip)

    with torch.no_grad():
        shard = table.to_local()
    starts = _shard_starts(table, list(coordinate))
    selection = select(table.dim(), indices)
    if values.dtype != table.dtype:
        values = torch.scalar_tensor(values.item(), dtype=table.dtype)
    if rows is not None and not skip:
        size = values.shape[selection.position_dim]
        if not options["strict"]:
            rows = rows.long() if rows.dtype == torch.uint8 else rows
        torch.ops.pypto._check_bounds([size], [rows], options["strict"], skip)
        options["values_index"] = rows.long() % max(size, 1)

    def own_part(operand: Tensor) -> Tensor:
        operand = pad_rank(operand, selection.rank).to(shard.device)
        for dim in starts.keys() & selection.place_dims:
            if operand.shape[selection.place_dims[dim]] != 1:
                operand = operand.narrow(selection.place_dims[dim], starts[dim], shard.shape[dim])
        return operand

    if scale is not None:
        options["values_scale"] = own_part(scale)

    elsewhere = bool(starts.keys() - selection.place_dims)
    torch.ops.pypto.index_update_(
        shard,
        _local_indices(table, indices, starts, skip),
        own_part(values),
        **{**options, "strict": False, "skip_out_of_bounds": skip or elsewhere},
    )
    torch.autograd.graph.increment_version(table)
