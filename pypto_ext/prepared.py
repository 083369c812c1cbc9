"""Indices that are checked and sorted once. See Note [Prepared indices] in csrc/torch/segments."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._dispatch.arguments import Indices, as_entries, as_values_index
from ._runtime.unstable import GetAttrKey, register_pytree_node

_ops = torch.ops.pypto


class Prepared:
    """What `prepare` returns. `index_put_`, `index_put` and `plan` take it as `indices`.

    `.to(device)` gives the same indices on another device. It can be saved with `torch.save`, loads
    with `weights_only`, and may be an argument or an attribute of a compiled or exported model.

    Attributes:
        sizes: the sizes of input's leading dimensions. A table of other sizes is refused.
        values_size: the number of rows of `values`, if they are gathered, and otherwise None.
        skip_out_of_bounds: as it was given.
        device: where the indices are.

    Example:
        >>> pypto.prepare(torch.tensor([1, 1, 0]), [2])
        Prepared(positions=[3], sizes=[2], values_size=None, device='cpu')
    """

    sizes: tuple[int, ...]
    values_size: int | None
    skip_out_of_bounds: bool
    # Copies of the arguments.
    _indices: list[Tensor]
    _values_index: Tensor | None
    # Each position's place in row-major order, and its row of values. -1 in both if it is skipped.
    _places: Tensor
    _rows: Tensor | None

    @property
    def device(self) -> torch.device:
        return self._places.device

    def to(self, device: torch.device | str | int) -> Prepared:
        """The same indices, prepared on that device."""
        if torch.empty(0, device=device).device == self.device:
            return self
        rows = self._values_index
        moved = {
            "indices": [index.to(device) for index in self._indices],
            "values_index": rows if rows is None else rows.to(device),
        }
        return prepare(**{**self.__getstate__(), **moved})

    def __getstate__(self) -> dict[str, Any]:
        """The arguments of `prepare`, which checks them again when they are loaded."""
        return {
            "indices": self._indices,
            "sizes": self.sizes,
            "values_index": self._values_index,
            "values_size": self.values_size,
            "skip_out_of_bounds": self.skip_out_of_bounds,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(prepare(**state)))

    def __repr__(self) -> str:
        return (
            f"Prepared(positions={list(self._places.shape)}, sizes={list(self.sizes)}, "
            f"values_size={self.values_size}, device='{self.device}')"
        )

    def _refuse_others(self, input: Tensor, values: Any, values_index: Any) -> None:
        if not isinstance(input, Tensor):
            raise TypeError(f"input is a {type(input).__name__}; expected a tensor")
        if values_index is not None:
            raise RuntimeError("values_index is given beside prepared indices; pass it to prepare")
        leading = input.shape[: len(self.sizes)]
        if tuple(leading) != self.sizes:
            raise RuntimeError(
                f"input has the leading sizes {list(leading)}; expected {list(self.sizes)}, for "
                "which the indices were prepared"
            )
        if self.values_size is not None:
            shape = list(getattr(values, "shape", ()))
            if len(shape) != input.dim() - len(self.sizes) + 1 or shape[0] != self.values_size:
                raise RuntimeError(
                    f"values has shape {shape}; expected {self.values_size} rows, for which the "
                    "indices were prepared"
                )

    def spell_out(
        self, input: Tensor, values: Any, values_index: Any, strict: bool, skip: bool
    ) -> tuple[Tensor, list[Tensor], Tensor | None, bool]:
        """An ordinary call's input, indices, values_index and skip_out_of_bounds.

        The input is the given one, or a view of it whose leading dimensions are joined.
        """
        self._refuse_others(input, values, values_index)
        count, skips = len(self.sizes), self.skip_out_of_bounds
        # These would read the arguments in another way than `prepare` did.
        differs = strict or (skip and not skips)
        if differs or (count > 1 and not _can_join(input, count)):
            return input, self._indices, self._values_index, skip or skips
        return (
            input.flatten(0, count - 1) if count > 1 else input,
            [self._places],
            self._rows,
            skips,
        )


def _can_join(input: Tensor, count: int) -> bool:
    return not hasattr(input, "device_mesh") and all(
        input.stride(dim - 1) == input.stride(dim) * input.shape[dim] for dim in range(1, count)
    )


def _copy(name: str, index: Tensor | None) -> Tensor:
    if index is None or index.dtype == torch.bool or index.is_floating_point():
        found = None if index is None else f"a tensor of {index.dtype}"
        raise TypeError(f"{name} holds {found}; expected integer tensors")
    # These are positions, so no call is to ask whether it is a mask.
    return index.to(torch.int16) if index.dtype == torch.uint8 else index.clone()


def _numbered(indices: list[Tensor], sizes: Sequence[int], skips: bool, name: str) -> Tensor:
    """Each position's place in row-major order, or -1."""
    places = None
    for given, size in zip(torch.broadcast_tensors(*indices), sizes, strict=True):
        index = given.to(torch.long, memory_format=torch.contiguous_format, copy=True)
        low, high = (0, -1) if index.is_meta or not index.numel() else index.aminmax()
        if low < 0 or high >= size:
            if skips:
                index.masked_fill_((index < 0) | (index >= size), -1)
            else:
                try:
                    _ops._check_entries(indices, sizes)
                except IndexError as error:
                    raise IndexError(f"{name}{error}") from None
                index.remainder_(size)
        if places is not None:
            index = torch.where((places | index) < 0, -1, places * size + index)
        places = index
    assert places is not None
    return places


def _remember(index: Tensor, *details: Any) -> None:
    if key := _ops._remember(index, *details):
        weakref.finalize(index.untyped_storage(), _ops._forget, key).atexit = False


def prepare(
    indices: Indices,
    sizes: Sequence[int],
    *,
    values_index: Tensor | Sequence[int] | None = None,
    values_size: int | None = None,
    skip_out_of_bounds: bool = False,
) -> Prepared:
    """Checks and sorts indices once, and returns a `Prepared` that later calls take as `indices`.

    One `Prepared` serves any width, dtype and reduction. A call with it gives the same bits as one
    with these arguments. It is a snapshot: changing the index tensors afterwards changes nothing.

    Args:
        indices: integer tensors for input's leading dimensions, which broadcast together. A bad
            index raises here.
        sizes: the sizes of those dimensions.
        values_index: a vector. Position `p` takes row `values_index[p]` of `values`.
        values_size: the number of rows of `values`. It is needed with `values_index`.
        skip_out_of_bounds: ignore a position with an index outside `[0, size)`.

    Example:
        >>> src, dst = torch.tensor([0, 1, 2]), torch.tensor([1, 1, 0])
        >>> edges = pypto.prepare(dst, [2], values_index=src, values_size=3)
        >>> x = torch.tensor([1.0, 2.0, 4.0])
        >>> pypto.index_put_(torch.zeros(2), edges, x, accumulate=True)
        tensor([4., 3.])

    In plain PyTorch:
        >>> torch.zeros(2).index_add_(0, dst, x[src])
        tensor([4., 3.])
    """
    self = object.__new__(Prepared)
    self.sizes = tuple(map(operator.index, sizes))
    self.values_size = None if values_size is None else operator.index(values_size)
    self.skip_out_of_bounds = skips = bool(skip_out_of_bounds)
    given, rows = as_entries(indices, len(self.sizes)), as_values_index(values_index)
    if not given or len(given) != len(self.sizes):
        raise ValueError(
            f"indices has {len(given)} entries and sizes has {len(self.sizes)}; expected one size "
            "for each index, and at least one"
        )
    places = math.prod(self.sizes)
    if min(*self.sizes, self.values_size or 0) < 0 or places >= 2**63:
        raise ValueError(
            f"sizes is {list(self.sizes)} and values_size {values_size}; expected sizes of a tensor"
        )
    if (rows is None) != (values_size is None):
        raise ValueError("expected values_index and values_size together, or neither")

    # The backward pass cannot keep a tensor of inference mode.
    with torch.inference_mode(False):
        self._indices = [_copy("indices", index) for index in given]
        device = next((i.device for i in self._indices if not i.is_cpu), self._indices[0].device)
        self._indices = [index.to(device) for index in self._indices]
        _check_shapes(self._indices, rows)
        self._places = _numbered(self._indices, self.sizes, skips, "")
        self._values_index = self._rows = None
        if rows is not None and self.values_size is not None:
            self._values_index = _copy("values_index", rows).to(device)
            self._rows = _numbered(
                [self._values_index], [self.values_size], skips, "in values_index, "
            )
            if skips:
                lost = (self._places | self._rows) < 0
                self._places.masked_fill_(lost, -1)
                self._rows.masked_fill_(lost, -1)
            _remember(self._rows, self.values_size, self._places, places, skips, False)
        _remember(self._places, places, self._rows, self.values_size or 0, skips, True)
    return self


def _check_shapes(indices: list[Tensor], rows: Tensor | None) -> None:
    shapes = [list(index.shape) for index in indices]
    try:
        shape = torch.broadcast_tensors(*indices)[0].shape
    except RuntimeError:
        raise IndexError(f"indices have the shapes {shapes}; expected them to broadcast") from None
    if rows is not None and (len(shape) != 1 or rows.shape != shape):
        raise RuntimeError(
            f"values_index has shape {list(rows.shape)} and the positions {list(shape)}; expected "
            "vectors of one length"
        )


_TENSORS = ("_indices", "_values_index", "_places", "_rows")
_NUMBERS = ("sizes", "values_size", "skip_out_of_bounds")


def _flatten(prepared: Prepared) -> tuple[list[Any], list[Any]]:
    """For torch.export, whose context must be JSON."""
    context = [list(prepared.sizes), prepared.values_size, prepared.skip_out_of_bounds]
    return [getattr(prepared, name) for name in _TENSORS], context


def _flatten_with_keys(prepared: Prepared) -> tuple[list[Any], list[Any]]:
    tensors, context = _flatten(prepared)
    return list(zip(map(GetAttrKey, _TENSORS), tensors, strict=True)), context


def _unflatten(tensors: Any, context: list[Any]) -> Prepared:
    prepared = object.__new__(Prepared)
    sizes, *rest = context
    for name, each in zip((*_TENSORS, *_NUMBERS), (*tensors, tuple(sizes), *rest), strict=True):
        setattr(prepared, name, each)
    return prepared


torch.serialization.add_safe_globals([Prepared])
register_pytree_node(
    Prepared,
    _flatten,
    _unflatten,
    serialized_type_name="pypto_ext.Prepared",
    flatten_with_keys_fn=_flatten_with_keys,
)
