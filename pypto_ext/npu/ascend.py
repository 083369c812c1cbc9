"""Ascend cards. Every name that the package takes from torch_npu is in this file."""

from __future__ import annotations

import importlib
import re
import warnings
from collections.abc import Callable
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


def current_card() -> torch.device:
    if not torch_npu.npu.is_available():
        raise RuntimeError("torch_npu finds no card")
    return torch.device("npu", torch_npu.npu.current_device())


def scatter_rows_(table: Tensor, rows: Tensor, values: Tensor) -> None:
    """What serving stacks write KV caches with. `rows` has shape [n, 1]."""
    torch_npu.npu_scatter_nd_update_(table, rows, values)


class Ascend:
    def __init__(self) -> None:
        self._targets: dict[torch.device, tuple[str, int]] = {}
        # Why our kernel cannot run on a device.
        self.causes: dict[torch.device, str] = {}

    def _probe(self, device: torch.device) -> str | None:
        """Triton-Ascend builds its launcher at the first launch, and may fail only then."""
        try:
            importlib.import_module("triton.backends.ascend")
        except Exception as error:
            return f"Triton-Ascend cannot be imported ({error})"
        try:
            kernels = importlib.import_module("pypto_ext.npu.kernels")
            # A graph that is being captured keeps the address.
            numbers = self._probed = torch.zeros(16, dtype=torch.int32, device=device)
            with self.activate(device):
                self.run(kernels.probe, 1, {"numbers": numbers, "count": 3})
                if not self.is_capturing() and numbers.tolist() != [0, 1, 2, *[0] * 13]:
                    return f"a small Triton-Ascend kernel gave {numbers.tolist()}"
        except Exception as error:
            return f"Triton-Ascend cannot launch a kernel ({type(error).__name__}: {error})"
        return None

    def _identify(self, device: torch.device) -> tuple[str, int]:
        properties = torch_npu.npu.get_device_properties(device)
        family = next((f for p, f in _FAMILIES.items() if re.match(p, properties.name)), "")
        cause = self._probe(device) if family else f"there is no plan for {properties.name}"
        if cause is None:
            return family, properties.vector_core_num
        is_new, self.causes[device] = cause not in self.causes.values(), cause
        if is_new:
            warnings.warn(
                f"pypto_ext uses torch_npu's own operators, because {cause}. Serial order and "
                "all-or-nothing errors are then not promised.",
                stacklevel=1,
            )
        return "", 0

    def target(self, device: torch.device) -> tuple[str, int]:
        if device not in self._targets:
            self._targets[device] = self._identify(device)
        return self._targets[device]

    def is_private(self, tensor: Tensor) -> bool:
        return int(torch_npu.get_npu_format(tensor)) not in _PLAIN_FORMATS

    def plain_copy(self, tensor: Tensor) -> Tensor:
        return torch_npu.npu_format_cast(tensor.contiguous(), _ND)

    def activate(self, device: torch.device) -> AbstractContextManager[Any]:
        return torch_npu.npu.device(device)

    def is_capturing(self) -> bool:
        return torch_npu.npu.is_current_stream_capturing()

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        graph = torch_npu.npu.NPUGraph()
        with torch_npu.npu.graph(graph):
            work()
        return graph.replay

    def run(self, kernel: Any, programs: int, arguments: dict[str, Any]) -> None:
        kernel[(programs,)](**arguments)
