"""Show how a call would be tiled and spread over the cores."""

from __future__ import annotations

import argparse
import dataclasses
import json
import re
from pathlib import Path

import torch

import pypto_ext

from ..planning import NPU_TARGETS, Plan
from . import drawing

_SHORT_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}


def _shape(text: str) -> list[int]:
    if not re.fullmatch(r"\d{1,18}([,x ]+\d{1,18})*", text := text.strip("[]() ,")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 4096,8,128")
    return [int(size) for size in re.findall(r"\d+", text)]


def _dtype(text: str) -> torch.dtype:
    name = text.lower().removeprefix("dt_").removeprefix("torch.")
    dtype = getattr(torch, _SHORT_NAMES.get(name, name), None)
    if not isinstance(dtype, torch.dtype):
        raise argparse.ArgumentTypeError(f"{text!r} is not a dtype such as float32 or bf16")
    return dtype


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--input", type=_shape, required=True, metavar="SHAPE", help="such as 4096,8,128")
    add(
        "--values",
        type=_shape,
        required=True,
        metavar="SHAPE",
        help="such as 64,8,128; the number and length of the indices follow from it",
    )
    add("--dtype", type=_dtype, default=torch.float32)
    add("--index-dtype", type=_dtype, default=torch.int64)
    add("--target", choices=["cpu", *NPU_TARGETS], default="a2")
    add("--cores", type=int, help="instead of the target's usual number")
    add("--tile", type=_shape, metavar="SHAPE", help="instead of the planner's choice")
    add("--view", type=int, metavar="LENGTH")
    for flag in ("accumulate", "strict", "skip-out-of-bounds", "unique-indices"):
        add(f"--{flag}", action="store_true")
    add("--accumulate-dtype", type=_dtype)
    add("--svg", type=Path, metavar="FILE", help="also draw the tiling into this file")
    add("--json", action="store_true", help="print the plan as JSON")


def _make_plan(arguments: argparse.Namespace) -> Plan:
    count = len(arguments.input) + 1 - len(arguments.values)
    if count < 1:
        raise ValueError(
            f"values has {len(arguments.values)} dimensions; expected no more than input's "
            f"{len(arguments.input)}"
        )
    index = torch.empty(arguments.values[0], dtype=arguments.index_dtype, device="meta")
    return pypto_ext.plan(
        torch.empty(arguments.input, dtype=arguments.dtype, device="meta"),
        [index] * count,
        torch.empty(arguments.values, dtype=arguments.dtype, device="meta"),
        arguments.accumulate,
        arguments.target,
        cores=arguments.cores,
        tile_shape=arguments.tile,
        view_shape=arguments.view,
        strict=arguments.strict,
        skip_out_of_bounds=arguments.skip_out_of_bounds,
        unique_indices=arguments.unique_indices,
        accumulate_dtype=arguments.accumulate_dtype,
    )


def _summary(plan: Plan) -> str:
    rows = {
        "target": f"{plan.target}, strategy {plan.strategy}",
        "values": plan.values_shape,
        "tile": f"{plan.tile_shape}, {plan.tile_bytes:,} bytes with its indices",
        "cache" if plan.target == "cpu" else "UB": (
            f"{plan.buffer_bytes:,} of {plan.buffer_capacity:,} bytes "
            f"({plan.buffer_bytes / plan.buffer_capacity:.0%})"
        ),
        "tiles": f"{plan.num_tiles:,}",
        "cores": f"{plan.cores}, each with {min(plan.load):,} to {max(plan.load):,} elements",
        "load": drawing.load_bars(plan),
    }
    return "\n".join(f"{name:<7}{text}" for name, text in rows.items())


def main(arguments: argparse.Namespace) -> int | str:
    try:
        plan = _make_plan(arguments)
    except (RuntimeError, IndexError, ValueError) as error:
        if not arguments.json:
            return f"refused: {error}"
        print(json.dumps({"refused": str(error)}))
        return 1
    if arguments.json:
        print(json.dumps(dataclasses.asdict(plan)))
    else:
        print(_summary(plan), drawing.as_text(plan), sep="\n\n")
    if arguments.svg:
        try:
            arguments.svg.write_text(drawing.as_svg(plan))
        except OSError as error:
            return f"cannot write {arguments.svg}: {error.strerror}"
    return 0
