"""What the launcher needs of the device that holds the PrivateUse1 slot."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor


class Backend(Protocol):
    def target(self, device: torch.device) -> tuple[str, int]:
        """The planner's name for the device and its vector cores, or ("", 0) if we cannot run."""

    def is_private(self, tensor: Tensor) -> bool:
        """Whether its memory is laid out otherwise than its strides say."""

    def plain_copy(self, tensor: Tensor) -> Tensor:
        """A copy that is not."""

    def activate(self, device: torch.device) -> AbstractContextManager[Any]:
        """Makes the device current. Kernels run on its current stream."""

    def is_capturing(self) -> bool:
        """Whether the current stream is being captured into a graph."""

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """Records the work as a graph, and returns what replays it."""

    def run(self, kernel: Any, programs: int, arguments: dict[str, Any]) -> None:
        """Launches a Triton kernel."""


_backend: Backend | None = None


def install(backend: Backend | None) -> None:
    global _backend
    _backend = backend
    torch.ops.pypto._npu_forget_targets()


def current() -> Backend | None:
    """The simulator or Ascend's backend, or None if the slot is another vendor's."""
    if _backend is None and "torch_npu" in sys.modules:
        if torch._C._get_privateuse1_backend_name() == "npu":
            from .ascend import Ascend

            install(Ascend())
    return _backend
