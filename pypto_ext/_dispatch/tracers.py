"""The wrappers under torch.fx.symbolic_trace and TorchScript."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.fx import Proxy

from .._runtime.unstable import torchscript_trace


def record(wrapper: Callable[..., Any], *arguments: Any) -> Any:
    """Makes the call one node of an FX graph, or returns None if no argument is being traced."""
    indices = arguments[1] if isinstance(arguments[1], (list, tuple)) else ()
    proxy = next((each for each in (*arguments, *indices) if isinstance(each, Proxy)), None)
    if proxy is None:
        return None
    options = zip(
        list(inspect.signature(wrapper).parameters.values())[3:], arguments[3:], strict=True
    )
    keywords = {option.name: given for option, given in options if given is not option.default}
    return proxy.tracer.create_proxy("call_function", wrapper, arguments[:3], keywords)


def _refuse(wrapper: Any) -> NoReturn:
    raise NotImplementedError(
        f"TorchScript cannot record pypto_ext.{wrapper.__name__}. Use torch.export, or "
        "torch.onnx.export with dynamo=True. Or script a function that calls the operator, which a "
        "trace may call too: `indices: list[Optional[Tensor]] = [index]`, then "
        f"`torch.ops.pypto.{wrapper.__name__}(input, indices, values)`."
    ) from None


def refuse_a_trace(wrapper: Any) -> None:
    """torch.jit.trace fails on a `Tensor?[]` argument of any operator but PyTorch's own."""
    if torchscript_trace():
        _refuse(wrapper)


def prepare(wrapper: Any, in_place: bool) -> None:
    wrapper.__prepare_scriptable__ = lambda: _refuse(wrapper)
    if in_place:
        torch.fx.node.has_side_effect(wrapper)
