"""How an index is lined up with its source."""

from __future__ import annotations

from torch import Tensor


def _wrapped(dim: int, rank: int) -> int:
    if dim < -rank or dim >= rank:
        raise IndexError(f"dim is {dim}; expected a dimension of src, which has {rank}")
    return dim % rank


def _lined_up(index: Tensor, rank: int, dim: int) -> Tensor:
    """A vector lies along `dim`. Any other index has the leading dimensions."""
    shape = [1] * dim + [index.size(0)] if index.dim() == 1 else list(index.shape)
    return index.view(shape + [1] * (rank - len(shape)))


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src`, as an index along `dim`, expanded to the shape of `other`."""
    return _lined_up(src, other.dim(), _wrapped(dim, other.dim())).expand(other.shape)
