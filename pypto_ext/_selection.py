"""Where input's dimensions stand in the shape that a call selects.

For code that rewrites a call before the operator sees it, and so has no sizes to check.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Selection(NamedTuple):
    # The first dimension of input that an index tensor selects, and its entry in `indices`.
    first: int
    adjacent: bool
    position_rank: int
    place_dims: list[int]

    @property
    def position_dim(self) -> int:
        return self.first if self.adjacent else 0

    @property
    def rank(self) -> int:
        return self.position_rank + len(self.place_dims)

    def dim_of(self, place_dim: int) -> int:
        """The dimension of the selection that this dimension of input becomes."""
        number = self.place_dims.index(place_dim)
        return number if number < self.position_dim else number + self.position_rank


def select(rank: int, indices: Sequence[Tensor | None]) -> Selection:
    """Describes `input[indices]` for an input of this rank. At least one index is a tensor."""
    entries = [entry for entry, index in enumerate(indices) if index is not None]
    place_dims: list[int] = []
    dim = position_rank = 0
    for index in indices:
        if index is None:
            place_dims.append(dim)
            dim += 1
        else:
            mask = index.dtype == torch.bool
            position_rank = max(position_rank, 1 if mask else index.dim())
            dim += index.dim() if mask else 1
    adjacent = entries[-1] - entries[0] + 1 == len(entries)
    return Selection(entries[0], adjacent, position_rank, [*place_dims, *range(dim, rank)])


def pad_rank(tensor: Tensor, rank: int) -> Tensor:
    """Adds leading dimensions of size 1, or drops those of a masked fill's one value."""
    shape = [1] * rank + list(tensor.shape)
    return tensor.reshape(shape[len(shape) - rank :])


def on_meta(tensor: Tensor, without_dim: int | None = None) -> Tensor:
    """A meta tensor like this one, or like one sample along `without_dim`."""
    shape = [size for dim, size in enumerate(tensor.shape) if dim != without_dim]
    return torch.empty(shape, dtype=tensor.dtype, device="meta")
