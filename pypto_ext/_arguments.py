"""Brings the wrappers' convenient argument forms to those of the schemas."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

import torch
from torch import Tensor

Indices = Tensor | Sequence[int] | Sequence[Tensor | Sequence[int] | None]
Values = Tensor | bool | int | float | complex

_NUMBERS = (numbers.Number, torch.SymInt, torch.SymFloat)


def _as_index(entry: object) -> Tensor | None:
    if entry is None or isinstance(entry, Tensor):
        return entry
    if isinstance(entry, (list, tuple)):
        return torch.tensor(entry, dtype=None if entry else torch.long)
    raise TypeError(
        f"indices holds a {type(entry).__name__}; expected tensors, lists of integers or None"
    )


def as_operands(
    input: Tensor, indices: Indices, values: Values
) -> tuple[list[Tensor | None], Tensor]:
    if not isinstance(input, Tensor):
        raise TypeError(f"input is a {type(input).__name__}; expected a tensor")
    if not isinstance(indices, (Tensor, list, tuple)):
        raise TypeError(f"indices is a {type(indices).__name__}; expected a tensor, tuple or list")
    # As in x[[1, 2]], a list of integers is one index.
    if isinstance(indices, Tensor) or (
        isinstance(indices, list) and indices and isinstance(indices[0], int)
    ):
        entries = [_as_index(indices)]
    else:
        entries = [_as_index(entry) for entry in indices]
    if isinstance(values, Tensor):
        return entries, values
    if not isinstance(values, _NUMBERS):
        raise TypeError(f"values is a {type(values).__name__}; expected a tensor or a number")
    return entries, torch.scalar_tensor(values, dtype=input.dtype, device=input.device)


def as_reduction(accumulate: bool, reduce: str | None) -> str | None:
    """The reduction that the two arguments name together. The operators check the name itself."""
    if reduce is not None and not isinstance(reduce, str):
        raise TypeError(f"reduce is a {type(reduce).__name__}; expected a string or None")
    if not accumulate:
        return reduce
    if reduce not in (None, "sum"):
        raise RuntimeError(
            f"reduce is {reduce!r} but accumulate is True, which means 'sum'; expected one of them"
        )
    return "sum"
