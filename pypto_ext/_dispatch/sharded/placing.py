"""Choosing where each operand of a call on a DTensor should lie, and bringing it there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from ..._runtime.unstable import shard_of
from ..selection import select
from .call import is_one_mask
from .layout import Layout, describe, own_chunk


def wrap(local: Tensor, like: DTensor, placements: Sequence[Placement], shape: Any) -> DTensor:
    """A DTensor of this shape on the other's mesh, whose dimensions are ordered as `local`'s."""
    strides, count = [0] * local.dim(), 1
    order = range(local.dim()) if local.is_contiguous() else local.dim_order()
    for dim in reversed(order):
        strides[dim], count = count, count * torch.sym_max(shape[dim], 1)
    mesh = like.device_mesh
    return DTensor.from_local(
        local, mesh, placements, shape=torch.Size(shape), stride=tuple(strides)
    )


def redistributed(tensor: DTensor, placements: Sequence[Placement]) -> DTensor:
    # In a backward pass, torch 2.7 cannot move one that requires a gradient.
    return tensor.detach().redistribute(placements=placements)  # type: ignore[attr-defined]


def local_part(tensor: Tensor, like: DTensor, placements: Sequence[Placement]) -> Tensor:
    """This rank's part under those placements. A plain tensor is the same on every rank."""
    mesh = like.device_mesh
    if isinstance(tensor, DTensor):
        if tensor.numel() == 0:
            # There is nothing to send, and torch 2.7 fails to pad it.
            tensor = shard_of(tensor).new_empty(tensor.shape)
        elif tensor.device_mesh != mesh:
            tensor = shard_of(redistributed(tensor, [Replicate()] * tensor.device_mesh.ndim))
        elif all(placement.is_replicate() for placement in tensor.placements):
            tensor = shard_of(tensor)
        elif tensor.placements == tuple(placements):
            return shard_of(tensor)
        else:
            return shard_of(redistributed(tensor, placements))
    for dim, size in enumerate(tensor.shape):
        if mesh_dims := [m for m, placement in enumerate(placements) if placement == Shard(dim)]:
            tensor = tensor.narrow(dim, *own_chunk(mesh, mesh_dims, size))
    return tensor.to(like.device)


class _Operand(NamedTuple):
    tensor: Tensor
    # Each dimension of the selection along which it is not broadcast, and its own for that.
    dims: dict[int, int]


def _operand(tensor: Tensor, end: int, without: int | None = None) -> _Operand:
    """For a tensor whose last dimension goes with the one of the selection before `end`."""
    dims = {end - tensor.dim() + dim: dim for dim, size in enumerate(tensor.shape) if size != 1}
    return _Operand(tensor, {dim: own for dim, own in dims.items() if dim != without})


class Placing:
    """Along each dimension of the mesh:

    - where the table is replicated, so is every operand;
    - where it is sharded within its places, values and values_scale are sharded with it;
    - where it is sharded on an indexed dimension, a mask is sharded with it. The other operands are
      split into batches of positions if one of them already is, and are otherwise replicated.
    """

    def __init__(
        self,
        table: DTensor,
        indices: list[Tensor | None],
        operands: Sequence[Tensor | None],
        always_split: bool = False,
    ) -> None:
        self.table, self.indices = table, indices
        self.shards = [
            p.dim % table.dim() if isinstance(p, Shard) else None for p in table.placements
        ]
        self.selection = selection = select(table.dim(), indices)
        first, end = selection.position_dim, selection.position_dim + selection.position_rank
        rows = operands[1]
        ends = (selection.rank, end, selection.rank)
        self.operands = [
            None
            if each is None
            else _operand(each, own, first if rows is not None and which == 0 else None)
            for which, (each, own) in enumerate(zip(operands, ends, strict=True))
        ]
        self.integers = {
            entry: _operand(index, end)
            for entry, index in enumerate(indices)
            if index is not None and index.dtype != torch.bool
        }
        spans = [
            (dim, each.tensor, own)
            for each in (*self.integers.values(), *filter(None, self.operands))
            for dim, own in each.dims.items()
            if first <= dim < end
        ]
        self.batch_dim, self.batch = min(
            ((d, t.shape[own]) for d, t, own in spans), key=lambda pair: pair[0], default=(first, 1)
        )

        def is_split(mesh_dim: int) -> bool:
            return any(
                isinstance(tensor, DTensor)
                and tensor.device_mesh == table.device_mesh
                and tensor.placements[mesh_dim].is_shard(own)
                for _, tensor, own in spans
            )

        self.mesh_name, rising = describe(table.device_mesh)
        # A mask beside another index has no shape to split until it is counted.
        countable = is_one_mask(indices) or len(self.integers) == sum(
            i is not None for i in indices
        )
        self.routed = [
            mesh_dim
            for mesh_dim, dim in enumerate(self.shards)
            if dim is not None and dim not in selection.place_dims
            if spans and countable and rising[mesh_dim] and (always_split or is_split(mesh_dim))
        ]
        self.varies = [
            each is not None and any(first <= dim < end for dim in each.dims)
            for each in self.operands
        ]

    def _placements(self, operand: _Operand, otherwise: Placement) -> list[Placement]:
        result: list[Placement] = []
        for mesh_dim, dim in enumerate(self.shards):
            cut = self.batch_dim if mesh_dim in self.routed else self.selection.place_dims.get(dim)  # type: ignore[arg-type]
            if cut in operand.dims:
                result.append(Shard(operand.dims[cut]))
            else:
                result.append(Replicate() if dim is None else otherwise)
        return result

    def _local(self, operand: _Operand) -> Tensor:
        return local_part(operand.tensor, self.table, self._placements(operand, Replicate()))

    def _local_indices(self) -> list[Tensor | None]:
        result: list[Tensor | None] = []
        first = 0
        for entry, index in enumerate(self.indices):
            if index is None or entry in self.integers:
                result.append(None if index is None else self._local(self.integers[entry]))
                first += 1
                continue
            covered = range(first, first + index.dim())
            placements = [Shard(d - first) if d in covered else Replicate() for d in self.shards]  # type: ignore[operator]
            result.append(local_part(index, self.table, placements))
            first = covered.stop
        return result

    def arguments(self, options: dict[str, Any]) -> list[Any]:
        """The arguments of the local operators that follow the shard."""
        layout = Layout(
            self.mesh_name, self.shards, self.routed, self.varies, self.batch_dim, options
        )
        operands = [None if each is None else self._local(each) for each in self.operands]
        return [self._local_indices(), *operands, [*self.table.shape, self.batch], layout.text()]

    def gradient(self, which: int, local: Tensor) -> DTensor:
        """Where an operand is whole and the table is not, each rank has a term of the sum."""
        operand = self.operands[which]
        assert operand is not None
        shape, placements = operand.tensor.shape, self._placements(operand, Partial())
        if operand.tensor.numel() == 0:
            local, placements = local.new_empty(shape), [Replicate()] * len(placements)
        return wrap(local, self.table, placements, shape)
