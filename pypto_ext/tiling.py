"""The wrappers' default tile shape. There is one for the whole process."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator

default_tile: tuple[int, ...] | None = None


def set_vec_tile_shapes(*shape: int) -> None:
    """Sets the `tile_shape` that the wrappers pass when given none. No argument clears it."""
    global default_tile
    tile = tuple(operator.index(entry) for entry in shape)
    if len(tile) > 4 or any(entry < 1 for entry in tile):
        raise ValueError(f"the tile shape is {list(tile)}; expected 1 to 4 positive entries")
    default_tile = tile or None


def get_vec_tile_shapes() -> list[int]:
    """Returns the default tile shape, or [] if the planner chooses."""
    return list(default_tile or ())


@contextlib.contextmanager
def vec_tile_shapes(*shape: int) -> Iterator[None]:
    """Sets the default tile shape inside a `with` block."""
    before = get_vec_tile_shapes()
    set_vec_tile_shapes(*shape)
    try:
        yield
    finally:
        set_vec_tile_shapes(*before)
