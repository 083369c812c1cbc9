"""Ascend cards. Every name that the package takes from torch_npu is in this file."""

from __future__ import annotations

import importlib
import re
import warnings
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch_npu
from torch import Tensor

_FAMILIES = {
    r"Ascend910B\d": "a2",
    r"Ascend910_93": "a3",
    r"Ascend950DT": "950dt",
    r"Ascend950|Ascend910_95": "950pr",
}

# Formats whose memory is as the strides say: NCHW, NHWC, ND, NCDHW and their like.
_ND = 2
_PLAIN_FORMATS = (-1, 0, 1, _ND, 16, 27, 30, 35, 47)


def _why_no_triton() -> str | None:
    try:
        importlib.import_module("triton.backends.ascend")
    except ImportError as error:
        return f"Triton-Ascend cannot be imported ({error}); install pypto_ext's npu extra"
    return None


def current_card() -> torch.device:
    if not torch_npu.npu.is_available():
        raise RuntimeError("torch_npu finds no card")
    return torch.device("npu", torch_npu.npu.current_device())


class Ascend:
    def __init__(self) -> None:
        self._targets: dict[torch.device, tuple[str, int]] = {}
        self._warned: set[str] = set()

    def _identify(self, device: torch.device) -> tuple[str, int]:
        properties = torch_npu.npu.get_device_properties(device)
        family = next((f for p, f in _FAMILIES.items() if re.match(p, properties.name)), None)
        reason = _why_no_triton() if family else f"there is no plan for {properties.name}"
        if family and not reason:
            return family, properties.vector_core_num
        if reason and reason not in self._warned:
            self._warned.add(reason)
            warnings.warn(
                f"pypto_ext uses torch_npu's own index_put_, because {reason}. Serial order and "
                "all-or-nothing errors are then not promised.",
                stacklevel=1,
            )
        return "", 0

    def target(self, device: torch.device) -> tuple[str, int]:
        if device not in self._targets:
            self._targets[device] = self._identify(device)
        return self._targets[device]

    def plain_copy(self, tensor: Tensor) -> Tensor | None:
        if int(torch_npu.get_npu_format(tensor)) in _PLAIN_FORMATS:
            return None
        return torch_npu.npu_format_cast(tensor.contiguous(), _ND)

    def activate(self, device: torch.device) -> AbstractContextManager[Any]:
        return torch_npu.npu.device(device)

    def run(self, kernel: Any, programs: int, arguments: dict[str, Any]) -> None:
        kernel[(programs,)](**arguments)
