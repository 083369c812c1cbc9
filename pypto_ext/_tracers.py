"""The wrappers under torch.fx.symbolic_trace and torch.jit.script."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.fx import Proxy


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


def prepare(wrapper: Any, in_place: bool) -> None:
    def refuse() -> NoReturn:
        raise NotImplementedError(
            f"TorchScript cannot compile pypto_ext.{wrapper.__name__}. Call the operator behind "
            f"it, torch.ops.pypto.{wrapper.__name__}(input, [index], values), or use "
            "torch.jit.trace or torch.export."
        )

    wrapper.__prepare_scriptable__ = refuse
    if in_place:
        torch.fx.node.has_side_effect(wrapper)
