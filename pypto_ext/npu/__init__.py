"""The Python half of the NPU kernel: the operators that csrc/torch/npu calls once it has a plan.

Neither Triton nor torch_npu is imported until a tensor on such a device arrives.
"""

from __future__ import annotations

import json

import torch
from torch import Tensor

from . import devices


def _target(device: torch.device) -> tuple[str, int]:
    backend = devices.current()
    return backend.target(device) if backend else ("", 0)


def _plain(tensor: Tensor) -> Tensor | None:
    backend = devices.current()
    return backend.plain_copy(tensor) if backend and not tensor.is_cpu else None


def _launch(input: Tensor, indices: list[Tensor], values: Tensor, plan: str) -> bool:
    backend = devices.current()
    assert backend is not None, "csrc/torch/npu launches only where _target named a target"
    from . import launcher

    with backend.activate(input.device):
        return launcher.launch(backend.run, input, indices, values, json.loads(plan))


_library = torch.library.Library("pypto", "IMPL")
_library.impl("_npu_target", _target, "CompositeExplicitAutograd")
_library.impl("_npu_plain", _plain, "CompositeExplicitAutograd")
_library.impl("_npu_launch", _launch, "PrivateUse1")
