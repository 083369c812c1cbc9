"""Numbering the true entries of a mask that is sharded as the table is, without gathering it."""

from __future__ import annotations

import math

import torch
import torch.distributed as dist
from torch import Tensor

from .layout import Layout, own_chunk


class ShardedMask:
    def __init__(self, local: Tensor, first: int, sizes: list[int], layout: Layout) -> None:
        """`first` is the first dimension of the table that it covers."""
        self.local, self.mesh = local, layout.mesh
        self.sizes = sizes[first : first + local.dim()]
        self.sharding = [layout.sharding(first + dim) for dim in range(local.dim())]
        self.starts = [
            own_chunk(self.mesh, mesh_dims, size)[0]
            for mesh_dims, size in zip(self.sharding, self.sizes, strict=True)
        ]

    @property
    def is_whole(self) -> bool:
        return not any(self.sharding)

    def _summed(self, tensor: Tensor) -> Tensor:
        for mesh_dim in sorted(mesh_dim for each in self.sharding for mesh_dim in each):
            dist.all_reduce(tensor, group=self.mesh.get_group(mesh_dim))
        return tensor

    def numbers(self) -> tuple[Tensor, int]:
        """The position of each true entry here, and how many all ranks have.

        The last sharded dimension cuts each line of the mask into pieces. Only their counts travel.
        """
        last = max(dim for dim, mesh_dims in enumerate(self.sharding) if mesh_dims)
        coordinate, piece, pieces = self.mesh.get_coordinate(), 0, 1
        assert coordinate is not None
        for mesh_dim in self.sharding[last]:
            piece = piece * self.mesh.size(mesh_dim) + coordinate[mesh_dim]
            pieces *= self.mesh.size(mesh_dim)
        shape = self.local.shape
        lines = self.local.reshape(-1).nonzero().view(-1)
        lines //= max(math.prod(shape[last:]), 1)
        own = torch.bincount(lines, minlength=math.prod(shape[:last]))
        spans = [slice(s, s + n) for s, n in zip(self.starts[:last], shape, strict=False)]
        here: tuple[slice | int, ...] = (*spans, piece)
        counts = own.new_zeros([*self.sizes[:last], pieces])
        counts[here] = own.view(shape[:last])
        ends = self._summed(counts).view(-1).cumsum(0).view(counts.shape)
        numbers = (ends[here].reshape(-1) - own.cumsum(0))[lines]
        return numbers.add_(torch.arange(len(lines), out=lines)), int(counts.sum())

    def as_indices(self) -> list[Tensor]:
        """All ranks' true entries, as an index for each dimension."""
        found = self.local.nonzero()
        if not self.is_whole:
            numbers, total = self.numbers()
            whole = found.new_zeros([total, self.local.dim()])
            found = self._summed(
                whole.index_copy_(0, numbers, found + found.new_tensor(self.starts))
            )
        return list(found.unbind(1))
