"""What the launcher needs of the device that holds the PrivateUse1 slot."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

# The kernels take every tensor as signed integers, since Triton-Ascend lacks some unsigned types.
WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# The int32s in each core's verdict, and the int64s in the record of a bad index: one cache line.
VERDICT = 16
RECORD = 8


class Target(NamedTuple):
    # The planner's name for the device, or "" if our kernel cannot run there.
    name: str = ""
    # Its vector cores, or 0 for the usual number.
    cores: int = 0
    # Otherwise the question is asked again at the next call.
    is_final: bool = True


class Compiled(NamedTuple):
    # Those that a launch takes, in order.
    parameters: Sequence[str]
    # Given a number of programs, what launches them on the current stream. It takes a tensor for
    # its address alone, whatever its dtype.
    on: Callable[[int], Callable[..., object]]


class Backend(Hashable, Protocol):
    """The device in question is the current one."""

    def target(self, device: torch.device) -> Target: ...

    def toolkit(self) -> str:
        """The release of what builds the kernels."""

    def is_private(self, tensor: Tensor) -> bool:
        """Whether its memory is laid out otherwise than its strides say."""

    def plain_copy(self, tensor: Tensor) -> Tensor:
        """A copy whose memory is laid out as its strides say."""

    def is_capturing(self) -> bool:
        """Whether the current stream is being captured into a graph."""

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """Records the work as a graph, and returns what replays it."""

    def compile(self, kernel: Any, variant: Sequence[object]) -> Compiled | None:
        """A Triton kernel for arguments like these, with a dtype for each tensor, if it builds."""
