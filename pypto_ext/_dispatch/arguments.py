"""Brings the wrappers' convenient argument forms to those of the schemas."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# NumPy's arrays and scalars do as well. It is not imported here, and so not named.
Indices = Tensor | int | Sequence[Any] | Any
Values = Tensor | bool | int | float | complex | Any

_NUMBERS = (numbers.Number, torch.SymInt, torch.SymFloat)


def _is_numpy(given: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(given, (numpy.ndarray, numpy.generic))


def _from_numpy(name: str, given: Any) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(given)
    if given.dtype.kind not in "biufc":
        raise TypeError(f"{name} is a NumPy array of {given.dtype}; expected numbers")
    # PyTorch takes no other byte order, read-only memory or stride that runs backwards.
    needs = ["W", "A"] if all(stride >= 0 for stride in given.strides) else ["W", "A", "C"]
    native = f"={given.dtype.kind}{given.dtype.itemsize}"
    array = sys.modules["numpy"].require(given, native, needs).view(native)
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def _is_integer(entry: object) -> bool:
    return isinstance(entry, (numbers.Integral, torch.SymInt)) and not isinstance(entry, bool)


def _is_whole(entry: object) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def _as_index(entry: Any, name: str = "an index") -> Tensor | None:
    if entry is None or isinstance(entry, Tensor):
        return entry
    if isinstance(entry, (list, tuple, range)):
        return torch.tensor(entry, dtype=None if entry else torch.long)
    if _is_integer(entry):
        return torch.scalar_tensor(entry, dtype=torch.long)
    if _is_numpy(entry):
        return _from_numpy(name, entry)
    if _is_whole(entry):
        return None
    if isinstance(entry, slice):
        raise TypeError(
            f"indices holds {entry}; slice input instead, as in input[2:5], and pass None for "
            "that dimension"
        )
    raise TypeError(
        f"indices holds a {type(entry).__name__}; expected tensors, arrays, lists of integers, "
        "integers or None"
    )


def _as_indices(given: Sequence[Any], rank: int) -> list[Tensor | None]:
    entries = [_as_index(entry) for entry in given if entry is not ...]
    if len(given) > len(entries) + 1:
        raise IndexError("indices holds several ellipses; expected at most one")
    if len(given) > len(entries):
        at = [entry is ... for entry in given].index(True)
        masks = [entry for entry in entries if entry is not None and entry.dtype == torch.bool]
        covered = len(entries) + sum([mask.dim() - 1 for mask in masks])
        entries[at:at] = [None] * (rank - covered)
    if any(_is_integer(entry) for entry in given):
        used = [at for at, entry in enumerate(entries) if entry is not None]
        has_positions = any(entry is not None and entry.dim() > 0 for entry in entries)
        if has_positions and used[-1] - used[0] >= len(used):
            # NumPy would put the positions first, and PyTorch's x[...] need not.
            raise TypeError(
                "indices holds an integer, and a whole dimension between two other entries; select "
                "from input instead, as in input[1], and leave the integer out"
            )
    return entries


def _as_numbers(name: str, given: Values, input: Tensor) -> Tensor:
    if isinstance(given, Tensor):
        return given
    if isinstance(given, _NUMBERS):
        is_eager = type(input) in (Tensor, torch.nn.Parameter) and not torch.compiler.is_compiling()
        # An NPU's kernel takes a number from the CPU as an argument, which saves a launch.
        device = "cpu" if input.device.type in ("npu", "npusim") and is_eager else input.device
        return torch.scalar_tensor(given, dtype=input.dtype, device=device)  # type: ignore[arg-type]
    if _is_numpy(given):
        return _from_numpy(name, given).to(input.device, input.dtype)
    raise TypeError(f"{name} is a {type(given).__name__}; expected a tensor, an array or a number")


def _is_one_index(indices: object) -> bool:
    """As in x[[1, 2]], a list of numbers is one index."""
    if not isinstance(indices, (list, tuple)):
        return True
    if isinstance(indices, tuple) or not indices or not isinstance(indices[0], numbers.Integral):
        return False
    return all(isinstance(e, int) or getattr(e, "ndim", None) == 0 for e in indices)


def as_entries(indices: Indices, rank: int) -> list[Tensor | None]:
    known = isinstance(indices, (Tensor, list, tuple, range, slice)) or _is_integer(indices)
    if not (known or _is_numpy(indices)):
        raise TypeError(f"indices is a {type(indices).__name__}; expected a tensor, tuple or list")
    given: Any = [indices] if _is_one_index(indices) else indices
    return _as_indices(given, rank)


def as_operands(
    input: Tensor, indices: Indices, values: Values
) -> tuple[list[Tensor | None], Tensor]:
    if not isinstance(input, Tensor):
        raise TypeError(f"input is a {type(input).__name__}; expected a tensor")
    return as_entries(indices, input.dim()), _as_numbers("values", values, input)


def as_values_index(given: object) -> Tensor | None:
    if not (given is None or isinstance(given, (Tensor, list, tuple)) or _is_numpy(given)):
        raise TypeError(
            f"values_index is a {type(given).__name__}; expected a tensor, a list or None"
        )
    return _as_index(given, "values_index")


def as_derivation(
    input: Tensor, values_index: object, values_scale: Values | None
) -> tuple[Tensor | None, Tensor | None]:
    rows = as_values_index(values_index)
    if values_scale is None:
        return rows, None
    if not (input.is_floating_point() or input.is_complex()) and _has_fraction(values_scale):
        raise RuntimeError(
            f"values_scale is {values_scale}, but input has dtype {input.dtype}; "
            "expected a whole number"
        )
    return rows, _as_numbers("values_scale", values_scale, input)


def _has_fraction(scale: Any) -> bool:
    if isinstance(scale, float):
        return not scale.is_integer()
    return _is_numpy(scale) and scale.dtype.kind == "f" and bool((scale % 1 != 0).any())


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
