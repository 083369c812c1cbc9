"""Turns a plan from csrc/core/plan into launches. It decides nothing of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import kernels

Run = Callable[[Any, int, dict[str, Any]], None]
Launch = dict[str, Any]

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_INDEX_ARGUMENTS = 4


def _as_words(tensor: Tensor) -> Tensor:
    """Triton-Ascend lacks some unsigned types, and neither moves nor wrapping sums need them."""
    return tensor.view(_SIGNED[tensor.element_size()])


def _locate(run: Run, indices: list[Tensor], plan: Launch) -> Tensor:
    """The place of each position, or -1 where an index is out of bounds."""
    places = torch.zeros(indices[0].numel(), dtype=torch.long, device=indices[0].device)
    for index, (size, stride) in zip(indices, plan["indexed"], strict=True):
        signed = index.dtype.is_signed
        extends = signed or index.element_size() == 8
        arguments = {
            "index": _as_words(index).contiguous(),
            "places": places,
            "count": places.numel(),
            "size": size,
            "stride": stride,
            "wrap": size if plan["outside"] == "wrap" and signed else 0,
            "bits": -1 if extends else (1 << 8 * index.element_size()) - 1,
            "cores": plan["locate_cores"],
            "BLOCK": plan["locate_block"],
        }
        run(kernels.locate, plan["locate_cores"], arguments)
    return places


def _offsets(axes: list[tuple[int, int]], device: torch.device) -> Tensor:
    """Every offset that these (size, stride) axes reach, in row-major order."""
    offsets = torch.zeros(1, dtype=torch.long, device=device)
    for size, stride in axes:
        offsets = (offsets[:, None] + torch.arange(size, device=device) * stride).reshape(-1)
    return offsets


def _strip_arguments(strips: list[list[int]], device: torch.device) -> dict[str, Any]:
    """Strips along one axis need only its strides. Several axes need tables."""
    listed = len(strips) > 1
    arguments: dict[str, Any] = {
        "strip_count": math.prod(axis[0] for axis in strips),
        "listed": int(listed),
    }
    for name, field in (("input", 1), ("values", 2)):
        axes = [(axis[0], axis[field]) for axis in strips]
        arguments[f"{name}_stride"] = axes[0][1] if axes else 0
        arguments[f"{name}_strips"] = (
            _offsets(axes, device) if listed else torch.empty(1, dtype=torch.long, device=device)
        )
    return arguments


def _tile_arguments(indices: list[Tensor], axes: list[list[int]], plan: Launch) -> dict[str, Any]:
    arguments: dict[str, Any] = {key: plan[key] for key in ("view", "tile_positions")}
    arguments["index_count"] = len(indices)
    words = [_as_words(index).contiguous() for index in indices]
    for slot in range(_INDEX_ARGUMENTS):
        used = min(slot, len(indices) - 1)
        arguments[f"index{slot}"] = words[used]
        arguments[f"size{slot}"], arguments[f"stride{slot}"] = axes[used]
    return arguments


def _run_arguments(places: Tensor, plan: Launch) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    if plan["folded"]:
        # Each element becomes a position, and `order` becomes its offset in values.
        strips = plan["strips"]
        within = _offsets([(size, stride) for size, stride, _ in strips], places.device)
        axes = [(places.numel(), plan["values_step"]), *((size, step) for size, _, step in strips)]
        sources = _offsets(axes, places.device)
        places = torch.where(places[:, None] < 0, -1, places[:, None] + within).reshape(-1)
        arguments["values_step"] = 1
    keys, order = torch.sort(places.float() if plan["float_keys"] else places, stable=True)
    return {
        **arguments,
        "places": keys.long(),
        "order": sources[order] if plan["folded"] else order,
        "steps": plan["positions"].bit_length(),
        "column_group": plan["column_group"],
    }


def launch(run: Run, input: Tensor, indices: list[Tensor], values: Tensor, plan: Launch) -> bool:
    """Returns False, having written nothing, if an index is out of bounds."""
    if plan["direct"]:
        kernel, own = kernels.write_tiles, _tile_arguments(indices, plan["indexed"], plan)
    else:
        places = _locate(run, indices, plan)
        # The only time that the host waits for the device.
        if plan["outside"] != "skip" and places.lt(0).any().item():
            return False
        if plan["sorted"]:
            kernel, own = (
                kernels.write_runs,
                {**_run_arguments(places, plan), "PRECISE": plan["precise"]},
            )
        else:
            kernel, own = (
                kernels.write_tiles,
                _tile_arguments([places], [[plan["places"], 1]], plan),
            )

    adds = plan["combine"] == "sum"
    as_floats = adds and input.dtype in (torch.float16, torch.float32)
    shared = ("positions", "unit", "values_step", "width", "block_columns", "cores")
    arguments = {
        "input": input if as_floats else _as_words(input),
        "values": values if as_floats else _as_words(values),
        **{key: plan[key] for key in shared},
        **_strip_arguments([] if plan["folded"] else plan["strips"], input.device),
        "BLOCK": plan["block"],
        "ADD": adds,
        "BF16": adds and input.dtype == torch.bfloat16,
        **own,
    }
    run(kernel, plan["cores"], arguments)
    return True
