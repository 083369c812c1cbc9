"""Routes PyTorch's own index_put_ through our kernels, for the whole process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import torch

_lock = threading.Lock()
_state = (False, False)


def _switch(cpu: bool, npu: bool) -> tuple[bool, bool]:
    global _state
    with _lock:
        torch.ops.pypto._set_drop_in(cpu, npu)
        before, _state = _state, (cpu, npu)
    return before


def enable(*, npu: bool = False) -> None:
    """Makes `Tensor.index_put_`, `x[i] = v`, `torch.index_put` and the backward of `x[i]` ours.

    Args:
        npu: also on an NPU. Otherwise only CPU tensors are affected.
    """
    _switch(True, npu)


def disable() -> None:
    """Gives PyTorch its kernels back."""
    _switch(False, False)


@contextlib.contextmanager
def enabled(*, npu: bool = False) -> Iterator[None]:
    """Turns the drop-in on inside a `with` block, then restores what was there before."""
    before = _switch(True, npu or _state[1])
    try:
        yield
    finally:
        _switch(*before)


def drop_in_counts() -> dict[str, int]:
    """How many calls the drop-in has "served", and how many it passed on for each reason."""
    return dict(torch.ops.pypto._drop_in_counts())
