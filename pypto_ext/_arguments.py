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


def _as_numbers(name: str, given: Values, input: Tensor) -> Tensor:
    if isinstance(given, Tensor):
        return given
    if not isinstance(given, _NUMBERS):
        raise TypeError(f"{name} is a {type(given).__name__}; expected a tensor or a number")
    return torch.scalar_tensor(given, dtype=input.dtype, device=input.device)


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
    return entries, _as_numbers("values", values, input)


def as_derivation(
    input: Tensor, values_index: object, values_scale: Values | None
) -> tuple[Tensor | None, Tensor | None]:
    if not (values_index is None or isinstance(values_index, (Tensor, list, tuple))):
        raise TypeError(
            f"values_index is a {type(values_index).__name__}; expected a tensor, a list or None"
        )
    if values_scale is None:
        return _as_index(values_index), None
    whole = not (input.is_floating_point() or input.is_complex())
    if whole and isinstance(values_scale, float) and not values_scale.is_integer():
        raise RuntimeError(
            f"values_scale is {values_scale}, but input has dtype {input.dtype}; "
            "expected a whole number"
        )
    return _as_index(values_index), _as_numbers("values_scale", values_scale, input)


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
