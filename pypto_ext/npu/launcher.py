"""Turns a plan from csrc/torch/npu/launch.cpp into launches. It decides nothing of its own.

Triton takes far longer to bind a kernel's keywords than PyTorch takes for a whole operator. So each
kernel is compiled once, each plan's numbers are put in order once, and a call adds only its
tensors. The numbers stay arguments, since copying them to the device would be a wait.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .protocol import Backend, Compiled


class Outcome(enum.IntEnum):
    """Only the first has written anything."""

    DONE = 0
    BAD_INDEX = 1
    PRIVATE_LAYOUT = 2
    CAPTURING = 3
    NO_KERNEL = 4


_OPERANDS = ("input", "values", "scale", "rows", "index0", "index1", "index2", "index3")
_TENSORS = (*_OPERANDS, "verdicts", "keys", "low_bits", "order")
_FIELDS = torch.ops.pypto._npu_fields()
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_READINGS = ("absent", "number", "splat", "row", "strided")
_ENUMERATIONS = {
    "STRATEGY": ("tiles", "matches", "runs"),
    "REDUCE": ("overwrite", "sum", "prod", "amax", "amin", "mean"),
    "KIND": ("signed", "unsigned", "float16", "bfloat16", "float32"),
    "VALUES": _READINGS,
    "SCALE": _READINGS,
}
# Stands for every integer. Triton could specialise for 1, or for a multiple of 16.
_ANY_NUMBER = 3

# Takes the _TENSORS.
Launch = Callable[[list[Tensor]], object]


class _Steps(NamedTuple):
    locate: Launch | None
    write: Launch
    waits: bool
    # The int32s in each of these, or 0 where the kernels have no use for it.
    verdicts: int
    keys: int
    low_bits: int


@functools.cache
def _compiled(
    backend: Backend, device: int, kernel: Any, variant: tuple[object, ...]
) -> Compiled | None:
    return backend.compile(kernel, variant)


def _bind(backend: Backend, kernel: Any, programs: int, plan: dict[str, Any]) -> Launch | None:
    variant = tuple(
        plan[name] if name.isupper() or name in _TENSORS else _ANY_NUMBER
        for name in kernel.arg_names
    )
    compiled = _compiled(backend, plan["device"], kernel, variant)
    if compiled is None:
        return None
    start, numbers = compiled.on(programs), [plan[name] for name in compiled.parameters]
    in_order = operator.itemgetter(
        *(
            len(numbers) + _TENSORS.index(name) if name in _TENSORS else at
            for at, name in enumerate(compiled.parameters)
        )
    )
    return lambda tensors: start(*in_order(numbers + tensors))


# A server's batches come in a few hundred sizes.
@functools.lru_cache(1024)
def _steps(backend: Backend, text: str) -> _Steps | None:
    """Both kernels are compiled before either runs."""
    from . import kernels

    plan: dict[str, Any] = dict(zip(_FIELDS, map(int, text.split()), strict=True))
    plan.update({name: words[plan[name]] for name, words in _ENUMERATIONS.items()})
    plan.update({name: _WORDS[plan[f"{name}_bytes"]] for name in _OPERANDS})
    reporting = plan["locate_cores"] if plan["locates"] else plan["cores"] * plan["CHECKS"]
    has_runs = plan["STRATEGY"] == "runs"
    keys = plan["positions"] if has_runs and plan["locates"] else 0
    scratch = {
        "verdicts": reporting * kernels.VERDICT.value,
        "keys": keys,
        "low_bits": keys * plan["WIDE"],
    }
    plan.update({name: torch.int32 if size else plan["input"] for name, size in scratch.items()})
    plan["keys"], plan["order"] = (torch.int32, torch.int64) if has_runs else [plan["input"]] * 2
    locate = _bind(backend, kernels.locate, plan["locate_cores"], plan) if plan["locates"] else None
    write = _bind(backend, kernels.write, plan["cores"], plan)
    if write is None or (plan["locates"] and locate is None):
        return None
    return _Steps(locate, write, bool(plan["waits"]), **scratch)


def launch(backend: Backend, operands: list[Tensor], plan: str) -> Outcome:
    input = operands[0]
    if backend.is_private(input) or any(t is not input and backend.is_private(t) for t in operands):
        return Outcome.PRIVATE_LAYOUT
    steps = _steps(backend, plan)
    if steps is None:
        return Outcome.NO_KERNEL
    if steps.waits and backend.is_capturing():
        return Outcome.CAPTURING

    # input stands in for what is not used.
    verdicts, keys, low_bits = (
        input.new_empty(size, dtype=torch.int32) if size else input
        for size in (steps.verdicts, steps.keys, steps.low_bits)
    )
    order = input
    if len(operands) > len(_OPERANDS):
        # The indices were prepared.
        *operands, keys, order = operands
    (steps.locate or steps.write)([*operands, verdicts, keys, low_bits, order])
    # The only time that the host waits for the device.
    if steps.waits and verdicts.cpu().any():
        return Outcome.BAD_INDEX
    if steps.keys:
        keys, order = torch.sort(keys.view(torch.float32), stable=True)
        keys = keys.view(torch.int32)
    if steps.locate:
        steps.write([*operands, verdicts, keys, low_bits, order])
    return Outcome.DONE
