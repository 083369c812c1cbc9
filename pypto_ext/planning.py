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
    """How one call runs on one target. docs/reference.md describes each field."""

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
    """Checks and plans `index_put_(input, indices, values, accumulate, **options)`.

    Only shapes, strides and dtypes are needed, so meta tensors do.

    Args:
        target: "cpu", "a2", "a3", "950pr" or "950dt".
        cores: replaces the target's usual number of cores, or PyTorch's number of threads.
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
