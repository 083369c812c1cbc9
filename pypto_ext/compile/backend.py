"""torch.compile(backend="pypto"): the model's own indexed writes go to our kernel.

index_put is rewritten here, before autograd sees it, so that it gets our gradients. Its siblings
follow after autograd, in compile/pipeline.py. Inductor compiles the rest.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .._runtime.native import binding
from .._runtime.unstable import FakeTensor

_aten = torch.ops.aten
_IN_PLACE = ("index_put_", torch.index_put_, _aten.index_put_, _aten.index_put_.default)
_FUNCTIONAL = ("index_put", torch.index_put, _aten.index_put, _aten.index_put.default)
_SETITEM = ("__setitem__", operator.setitem)


def _put_(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    torch.ops.pypto.index_put_.default(input, list(indices), values, accumulate)
    return input


def _put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    return torch.ops.pypto.index_put.default(input, list(indices), values, accumulate)


def _dims_taken(entry: Any) -> int:
    if isinstance(entry, Tensor) and entry.dtype == torch.bool:
        return entry.dim()
    return 0 if entry is None or entry is Ellipsis else 1


def _entries(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _setitem(input: Tensor, key: Any, value: Any) -> None:
    """`input[key] = value`: the key's integers, slices and None make a view, and we write that."""
    spare = input.dim() - sum(_dims_taken(entry) for entry in _entries(key))
    basic: list[Any] = []
    indices: list[Tensor | None] = []
    for entry in _entries(key):
        if isinstance(entry, Tensor):
            basic += [slice(None)] * _dims_taken(entry)
            indices.append(entry)
        else:
            basic.append(entry)
            if entry is Ellipsis:
                indices += [None] * spare
            elif entry is None or isinstance(entry, slice):
                indices.append(None)
    if not isinstance(value, Tensor):
        value = torch.scalar_tensor(value, dtype=input.dtype, device=input.device)
    # An assignment, unlike index_put_, ignores leading dimensions of size 1.
    while value.dim() > 0 and _is_one(value.shape[0]):
        value = value.squeeze(0)
    _put_(input[tuple(basic)], indices, value)


def _is_one(size: int | torch.SymInt) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(size == 1)


def _we_take(input: Any, indices: Sequence[Any], values: Any, accumulate: Any) -> bool:
    """Whether our operator means the same as PyTorch's here, and is the better choice."""
    tensors = [index for index in indices if isinstance(index, Tensor)]
    operands = [input, *tensors, *([values] if isinstance(values, Tensor) else [])]
    if not tensors or not all(
        isinstance(operand, FakeTensor)
        and operand.layout == torch.strided
        and operand.device.type == "cpu"
        for operand in operands
    ):
        return False
    if isinstance(values, Tensor) and values.dtype != input.dtype:
        return False
    # Inductor fuses a masked fill with its neighbours. It cannot compile the gradient of the value,
    # and the whole function would run in eager mode, with PyTorch's gradients.
    one_value = not isinstance(values, Tensor) or (
        _is_one(values.numel()) and not values.requires_grad
    )
    return binding.takes_over(tensors, one_value and not accumulate)


def _we_take_call(input: Any, indices: Any, values: Any, accumulate: Any = False) -> bool:
    return isinstance(indices, (list, tuple)) and _we_take(input, indices, values, accumulate)


def _we_take_setitem(input: Any, key: Any, value: Any) -> bool:
    entries = _entries(key)
    tensors = [entry for entry in entries if isinstance(entry, Tensor)]
    basic = (Tensor, slice, type(None), type(Ellipsis), int, torch.SymInt)
    numbers = (int, float, complex, torch.SymInt, torch.SymFloat)
    return (
        all(isinstance(entry, basic) and not isinstance(entry, bool) for entry in entries)
        # PyTorch reads a 0-dimensional index as an integer, which makes the assignment a copy.
        and all(tensor.dim() > 0 for tensor in tensors)
        and isinstance(value, (Tensor, *numbers))
        and _we_take(input, entries, value, False)
    )


def _renamed(keywords: Any) -> dict[str, Any]:
    """ATen calls the first argument `self`, and torch's functions `input`."""
    return {"input" if name == "self" else name: value for name, value in keywords.items()}


def _replacement(node: fx.Node) -> Callable[..., Any] | None:
    if node.op not in ("call_method", "call_function"):
        return None
    if node.target not in (*_IN_PLACE, *_FUNCTIONAL, *_SETITEM):
        return None
    args: Any
    kwargs: Any
    args, kwargs = fx.node.map_arg(
        (node.args, node.kwargs), lambda operand: operand.meta.get("example_value", operand)
    )
    if node.target in _SETITEM:
        return _setitem if _we_take_setitem(*args) else None
    if not _we_take_call(*args, **_renamed(kwargs)):
        return None
    return _put_ if node.target in _IN_PLACE else _put


def rewrite(module: fx.GraphModule) -> None:
    """Redirects the calls in a graph from Dynamo, and in its subgraphs."""
    for graph_module in module.modules():
        if not isinstance(graph_module, fx.GraphModule):
            continue
        for node in graph_module.graph.nodes:
            if replacement := _replacement(node):
                node.op, node.target = "call_function", replacement
                node.kwargs = _renamed(node.kwargs)
        graph_module.recompile()


def compile_graph(
    module: fx.GraphModule,
    example_inputs: list[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """The backend. `mode` and `options` are torch.compile's, and go to Inductor."""
    from . import pipeline

    rewrite(module)
    return pipeline.compile_graph(module, example_inputs, mode, options)
