"""Where input's dimensions stand in the shape that a call selects.

For code that rewrites a call before the operator sees it, and so has no sizes to check.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._runtime.native import binding


class Selection(NamedTuple):
    """The Arrangement of csrc/torch/check/arrangement.h, which holds the rules."""

    # The first dimension of input that an index tensor selects, and its entry in `indices`.
    first: int
    adjacent: bool
    position_dim: int
    position_rank: int
    # Each dimension of input that no index selects, and the one of the selection that it becomes.
    place_dims: dict[int, int]

    @property
    def rank(self) -> int:
        return self.position_rank + len(self.place_dims)


def select(rank: int, indices: Sequence[Tensor | None]) -> Selection:
    """Describes `input[indices]` for an input of this rank."""
    return Selection(*binding.arrange(rank, list(indices)))


def may_mean_masks(input: Tensor, indices: Sequence[Tensor | None]) -> bool:
    """Whether it has uint8 indices, whose shapes may be those of masks. Only shapes are read."""
    return binding.may_mean_masks(input, list(indices))


def _is_bytes(index: Tensor | None) -> bool:
    return index is not None and index.dtype == torch.uint8 and index.dim() > 0


def with_bytes_replaced(
    entries: Sequence[Any], others: Sequence[Any], indices: Sequence[Tensor | None]
) -> list[Any]:
    """`entries` has an item for each index.

    Those of uint8 indices are replaced by `others`, in order.
    """
    rest = iter(others)
    return [
        next(rest) if _is_bytes(index) else own for own, index in zip(entries, indices, strict=True)
    ]


def pad_rank(tensor: Tensor, rank: int) -> Tensor:
    """Adds leading dimensions of size 1, or drops those of a masked fill's one value."""
    shape = [1] * rank + list(tensor.shape)
    return tensor.reshape(shape[len(shape) - rank :])


def stand_in(tensor: Tensor, device: torch.device, without_dim: int | None = None) -> Tensor:
    """As `on_meta`, but on a real device, where it takes one element."""
    shape = on_meta(tensor, without_dim).shape
    return torch.empty([], dtype=tensor.dtype, device=device).expand(shape)


def on_meta(tensor: Tensor, without_dim: int | None = None) -> Tensor:
    """A meta tensor like this one, or like one sample along `without_dim`."""
    shape = [size for dim, size in enumerate(tensor.shape) if dim != without_dim]
    return torch.empty(shape, dtype=tensor.dtype, device="meta")
