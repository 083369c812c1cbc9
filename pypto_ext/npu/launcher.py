"""Turns a plan from csrc/torch/npu/launch.cpp into launches. It decides nothing of its own."""

from __future__ import annotations

import enum
from typing import Any

import torch
from torch import Tensor

from . import kernels
from .devices import Backend


class Outcome(enum.IntEnum):
    """Only the first has written anything."""

    DONE = 0
    BAD_INDEX = 1
    PRIVATE_LAYOUT = 2
    CAPTURING = 3


_TENSORS = ("input", "values", "scale", "rows", "index0", "index1", "index2", "index3")
_FIELDS = torch.ops.pypto._npu_fields()
_READINGS = ("absent", "number", "splat", "row", "strided")
_ENUMERATIONS = {
    "STRATEGY": ("tiles", "matches", "runs"),
    "REDUCE": ("overwrite", "sum", "prod", "amax", "amin", "mean"),
    "KIND": ("signed", "unsigned", "float16", "bfloat16", "float32"),
    "VALUES": _READINGS,
    "SCALE": _READINGS,
}


def launch(backend: Backend, tensors: list[Tensor], numbers: list[int]) -> Outcome:
    plan: dict[str, Any] = dict(zip(_FIELDS, numbers, strict=True))
    plan.update({name: words[plan[name]] for name, words in _ENUMERATIONS.items()})
    plan.update(zip(_TENSORS, tensors, strict=True))
    input, sorts = tensors[0], plan["STRATEGY"] == "runs"
    if backend.is_private(input) or any(t is not input and backend.is_private(t) for t in tensors):
        return Outcome.PRIVATE_LAYOUT
    if plan["waits"] and backend.is_capturing():
        return Outcome.CAPTURING

    def run(kernel: Any, cores: int) -> None:
        backend.run(kernel, cores, {name: plan[name] for name in kernel.arg_names})

    def int32s(count: int) -> Tensor:
        return input.new_empty(count, dtype=torch.int32)

    cores = plan["locate_cores" if plan["locates"] else "cores"]
    verdicts = plan["verdicts"] = int32s(cores * kernels.VERDICT.value)
    plan["keys"] = int32s(plan["positions"]) if sorts else verdicts
    plan["low_bits"] = int32s(plan["positions"]) if sorts and plan["WIDE"] else verdicts
    plan["order"] = verdicts
    run(kernels.locate if plan["locates"] else kernels.write, cores)
    # The only time that the host waits for the device.
    if plan["waits"] and verdicts.cpu().any():
        return Outcome.BAD_INDEX
    if sorts:
        keys, plan["order"] = torch.sort(plan["keys"].view(torch.float32), stable=True)
        plan["keys"] = keys.view(torch.int32)
    if plan["locates"]:
        run(kernels.write, plan["cores"])
    return Outcome.DONE
