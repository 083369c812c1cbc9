"""What the launcher needs of the device that holds the PrivateUse1 slot."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor


class Backend(Protocol):
    def target(self, device: torch.device) -> tuple[str, int]:
        """The planner's name for the device and its vector cores, or ("", 0) if we cannot run."""

    def plain_copy(self, tensor: Tensor) -> Tensor | None:
        """A copy laid out as its strides say, if the tensor is in a private layout."""

    def activate(self, device: torch.device) -> AbstractContextManager[Any]:
        """Makes the device current. Kernels run on its current stream."""

    def run(self, kernel: Any, programs: int, arguments: dict[str, Any]) -> None:
        """Launches a Triton kernel."""


_backend: Backend | None = None


def install(backend: Backend) -> None:
    global _backend
    _backend = backend


def current() -> Backend | None:
    """The simulator or Ascend's backend, or None if the slot is another vendor's."""
    if _backend is None and "torch_npu" in sys.modules:
        if torch._C._get_privateuse1_backend_name() == "npu":
            from .ascend import Ascend

            install(Ascend())
    return _backend
