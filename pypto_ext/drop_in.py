"""Routes PyTorch's own index_put_ through our kernels, for the whole process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import torch


@dataclass(eq=False)
class _Layer:
    """What an open block asks for, or at the bottom, what holds outside all blocks."""

    cpu: bool
    npu: bool
    # A block also keeps the NPU on if the layer under it does.
    inherits: bool = False


# A block that is a generator's can be closed by the garbage collector, and so under the lock.
_lock = threading.RLock()
_layers = [_Layer(False, False)]


def _apply() -> None:
    npu = False
    for layer in _layers:
        npu = layer.npu or (layer.inherits and npu)
    torch.ops.pypto._set_drop_in(_layers[-1].cpu, npu)


def _switch(cpu: bool, npu: bool) -> None:
    with _lock:
        top = _layers[-1]
        top.cpu, top.npu, top.inherits = cpu, npu, False
        _apply()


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
    """Turns the drop-in on until this block and any that overlap it have ended."""
    layer = _Layer(True, npu, inherits=True)
    try:
        with _lock:
            _layers.append(layer)
            _apply()
        yield
    finally:
        with _lock:
            _layers.remove(layer)
            _apply()


def drop_in_counts() -> dict[str, int]:
    """How many calls the drop-in has "served", and how many it passed on for each reason."""
    return dict(torch.ops.pypto._drop_in_counts())
