"""Questions about sizes that may be symbolic."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

Size = int | torch.SymInt


def same(a: Size, b: Size) -> bool:
    """Only a yes can add a guard, so sizes that merely differ stay free."""
    return statically_known_true(a == b) or (_usual(a) == _usual(b) != 0 and bool(a == b))


def may_be_same(a: Size, b: Size) -> bool:
    """For sizes that a valid call has equal. Those that depend on data are checked as it runs."""
    return same(a, b) or any(isinstance(n, torch.SymInt) and not _usual(n) for n in (a, b))


def all_same(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def same_beside(a: Sequence[Size], b: Sequence[Size], dim: int) -> bool:
    return all_same(a[:dim], b[:dim]) and all_same(a[dim + 1 :], b[dim + 1 :])


def is_expanded_along(tensor: Tensor, dim: int) -> bool:
    """Whether only `dim` tells its entries apart, and each other dimension has some."""
    return all(
        same(size, 1) or (same(tensor.stride(other), 0) and statically_known_true(size > 0))
        for other, size in enumerate(tensor.shape)
        if other != dim
    )


def span_in(before: Sequence[Size], after: Sequence[Size], dim: int) -> range | None:
    """The dimensions of a shape that a reshape joins into dimension `dim`."""
    outer = math.prod(after[:dim])
    for first in reversed(range(len(before))):
        if same(math.prod(before[:first]), outer):
            for end in range(first + 1, len(before) + 1):
                if same(math.prod(before[first:end]), after[dim]):
                    return range(first, end)
    return None


def _usual(size: Size) -> int:
    """The size that it was traced with, or 0 if it depends on data."""
    return size if isinstance(size, int) else size.node.hint or 0


def usual_bytes(tensor: Tensor) -> int:
    return tensor.itemsize * _usual(tensor.numel())


def is_usually_within(size: Size, limit: Size) -> bool:
    """Only for choices that affect no result. A limit that depends on data is taken to be large."""
    return _usual(size) <= (_usual(limit) or math.inf)
