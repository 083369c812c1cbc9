"""Exported programs of format 1 hold `auto_functionalized(pypto.index_put_, ...)` once decomposed.

PyTorch refuses to run that for an operator with a Functionalize kernel, though it runs well. Its
tracer looks for the kernel separately, so new programs stay off that path.
"""

from __future__ import annotations

import contextlib

import torch

from .. import _unstable


def allow() -> None:
    ours = torch.ops.pypto.index_put_.default
    # Without that function, nothing refuses.
    with contextlib.suppress(_unstable.MissingName):
        _unstable.wrap("can_auto_functionalize", lambda theirs: lambda op: op is ours or theirs(op))
