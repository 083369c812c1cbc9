"""Exported programs of format 1 hold `auto_functionalized(pypto.index_put_, ...)` once decomposed.

PyTorch refuses to run that for an operator with a Functionalize kernel, though it runs well. Its
tracer looks for the kernel separately, so new programs stay off that path.
"""

from __future__ import annotations

import importlib
from typing import Any

import torch


def allow() -> None:
    try:
        module: Any = importlib.import_module("torch._higher_order_ops.auto_functionalize")
        theirs = module.can_auto_functionalize
    except (ImportError, AttributeError):
        return
    ours = torch.ops.pypto.index_put_.default
    module.can_auto_functionalize = lambda op: op is ours or theirs(op)
