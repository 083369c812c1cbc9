"""The wrappers' default tile shape. There is one for the whole process."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

default_tile: tuple[int, ...] | None = None


def set_vec_tile_shapes(*shape: int) -> None:
    """Sets the default `tile_shape` of `index_put_`, `index_put` and `plan`, for the whole process.

    Programs for Huawei's PyPTO must set one. Here it is optional, and never changes a result.

    Args:
        shape: 1 to 4 positive sizes. With none, the planner chooses again.

    Example:
        >>> pypto.set_vec_tile_shapes(4, 16)
        >>> pypto.get_vec_tile_shapes()
        [4, 16]
        >>> pypto.set_vec_tile_shapes()

    PyTorch has no tiles.
    """
    global default_tile
    tile = tuple(operator.index(entry) for entry in shape)
    if len(tile) > 4 or any(entry < 1 for entry in tile):
        raise ValueError(f"the tile shape is {list(tile)}; expected 1 to 4 positive entries")
    default_tile = tile or None


def get_vec_tile_shapes() -> list[int]:
    """Returns the setting of `set_vec_tile_shapes`, or an empty list if the planner chooses.

    Example:
        >>> pypto.get_vec_tile_shapes()
        []

    PyTorch has no tiles.
    """
    return list(default_tile or ())


@contextlib.contextmanager
def vec_tile_shapes(*shape: int) -> Iterator[None]:
    """Sets the default tile shape inside a `with` block, and restores the old one afterwards.

    Args:
        shape: as for `set_vec_tile_shapes`.

    Example:
        >>> with pypto.vec_tile_shapes(4, 16):
        ...     pypto.get_vec_tile_shapes()
        [4, 16]

    PyTorch has no tiles.
    """
    before = get_vec_tile_shapes()
    set_vec_tile_shapes(*shape)
    try:
        yield
    finally:
        set_vec_tile_shapes(*before)


def _advice() -> str:
    return (
        f"The tile is the setting of set_vec_tile_shapes, {get_vec_tile_shapes()}. Pass this call "
        "its own tile_shape, or make it inside `with vec_tile_shapes():`."
    )


def name_the_setting(error: RuntimeError, tile: object) -> None:
    """Tells a caller who passed no tile where the one in this error came from."""
    if tile is not None and tile is default_tile and str(error).startswith("tile_shape"):
        first = str(error).splitlines()[0]
        error.args = (f"{first}. {_advice()}",)


def check_default(input: Tensor, indices: Sequence[Tensor | None]) -> None:
    """The same for the compiler, whose errors a wrapper cannot catch."""
    tensors = [index for index in indices if index is not None]
    if default_tile is None or not tensors:
        return
    covered = sum([index.dim() if index.dtype == torch.bool else 1 for index in tensors])
    positions = max([1 if index.dtype == torch.bool else index.dim() for index in tensors])
    if len(default_tile) > input.dim() - covered + positions:
        raise RuntimeError(f"tile_shape has more entries than values has dimensions. {_advice()}")
