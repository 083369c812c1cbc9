"""The simulator's backend: the NPU kernels under Triton's interpreter, on host memory."""

from __future__ import annotations

import contextlib
import importlib
import os
import threading
import warnings
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.runtime.interpreter import InterpretedFunction, TensorHandle


def _host_pointer(tensor: Tensor) -> Tensor:
    # The interpreter copies its arguments out and back, so it gets only their first elements.
    return torch.ops.pypto._sim_on_host(tensor).as_strided([1], [1])


class Interpreter:
    def __init__(self, target: str) -> None:
        self.name = target
        # The interpreter keeps the running program's number in a global.
        self._lock = threading.Lock()
        # Triton chooses between compiling and interpreting when a kernel is defined.
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            kernels = importlib.import_module("pypto_ext.npu.kernels")
        if not isinstance(kernels.locate, InterpretedFunction):
            raise RuntimeError(
                "the NPU kernels were loaded for a card before the simulator started"
            )

    def target(self, device: torch.device) -> tuple[str, int]:
        return self.name, 0

    def plain_copy(self, tensor: Tensor) -> Tensor | None:
        return None

    def activate(self, device: torch.device) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def run(self, kernel: Any, programs: int, arguments: dict[str, Any]) -> None:
        converted = {}
        for name, value in arguments.items():
            if isinstance(value, Tensor):
                value = _host_pointer(value)
            elif kernel.fn.__annotations__[name] is tl.int64:
                # The interpreter ignores the annotation, and would pick 32 bits.
                value = tl.tensor(TensorHandle(np.array([value], np.int64), tl.int64), tl.int64)
            converted[name] = value
        with self._lock, np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=DeprecationWarning, module="triton")
            kernel[(programs,)](**converted)
