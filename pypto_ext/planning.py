"""What the C++ planner decides for a call, without running it."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from torch import Tensor

from . import tiling
from ._dispatch.arguments import Indices, Values, as_derivation, as_operands, as_reduction
from .prepared import Prepared

NPU_TARGETS = ("a2", "a3", "950pr", "950dt")


@dataclasses.dataclass(frozen=True)
class Plan:
    """How one call runs on one target. `plan` returns it.

    Attributes:
        target: the target's name.
        strategy: how the work is split between cores, such as "serial" or "segments".
        values_shape: the shape of what the call selects.
        tile_shape: the tile, completed to that shape's rank. An NPU's fill tiles its whole mask.
        num_tiles: the number of tiles.
        cores: the number of cores that work.
        tile_bytes: a tile's share of the indices and of `values`.
        buffer_bytes: the larger of `tile_bytes` and the kernels' own buffers.
        buffer_capacity: the size of a core's buffer on an NPU, or of its cache on the CPU.
        scratch_bytes: the most temporary memory that the call takes.
        load: the elements that each core moves, if no place is selected far more than the others.
        tile_edges: where the first 256 tiles end along each dimension.
        launch: more of how an NPU runs the call. Its keys may change.
    """

    target: str
    strategy: str
    values_shape: list[int]
    tile_shape: list[int]
    num_tiles: int
    cores: int
    tile_bytes: int
    buffer_bytes: int
    buffer_capacity: int
    scratch_bytes: int
    load: list[int] = dataclasses.field(repr=False)
    tile_edges: list[list[int]] = dataclasses.field(repr=False)
    launch: dict[str, Any] | None = dataclasses.field(repr=False)


def plan(
    input: Tensor,
    indices: Indices,
    values: Values,
    accumulate: bool = False,
    target: str = "a2",
    *,
    cores: int | None = None,
    **options: Any,
) -> Plan:
    """Checks a call of `index_put_`, and returns the `Plan` by which it would run.

    Nothing is written. Only shapes, strides and dtypes are needed, so meta tensors do. For the CPU
    it also looks at this machine's caches, and at indices that have data. Meta indices are taken to
    be in no order, and a meta mask to select as many positions as `values` holds.

    Args:
        input: as for `index_put_`.
        indices: as for `index_put_`.
        values: as for `index_put_`.
        accumulate: as for `index_put_`.
        target: "cpu", or one of the Ascend NPUs "a2", "a3", "950pr" and "950dt".
        cores: replaces the target's usual number of cores, or PyTorch's number of threads.
        options: the keyword arguments of `index_put_`.

    Example:
        >>> table, rows = torch.empty(100, 40, device="meta"), torch.empty(10, 40, device="meta")
        >>> index = torch.empty(10, dtype=torch.long, device="meta")
        >>> found = pypto.plan(table, index, rows, tile_shape=[4], unique_indices=True)
        >>> found.strategy, found.tile_shape, found.num_tiles
        ('tiles', [4, 40], 3)

    PyTorch has nothing like it.
    """
    if cores is not None and cores < 1:
        raise ValueError(f"cores is {cores}; expected at least 1")
    if isinstance(indices, Prepared):
        given = [options.get(name) for name in ("values_index", "strict", "skip_out_of_bounds")]
        input, indices, options["values_index"], options["skip_out_of_bounds"] = indices.spell_out(
            input, values, given[0], bool(given[1]), bool(given[2])
        )
    entries, source = as_operands(input, indices, values)
    if options.get("tile_shape") is None:
        options["tile_shape"] = tiling.default_tile
    options["reduce"] = as_reduction(accumulate, options.get("reduce"))
    options["values_index"], options["values_scale"] = as_derivation(
        input, options.get("values_index"), options.get("values_scale")
    )
    try:
        fields = torch.ops.pypto._plan.default(
            target, cores or 0, input, entries, source, accumulate, **options
        )
    except RuntimeError as error:
        tiling.name_the_setting(error, options["tile_shape"])
        raise
    return Plan(*fields)
