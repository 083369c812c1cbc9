"""Views in a graph of ATen operators: whose memory a node names, and which part of it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_arg

from .._runtime.unstable import unsafe_view
from .sizes import same

aten = torch.ops.aten

# Views that keep the elements and their row-major order.
RESHAPES = {
    unsafe_view,
    aten.alias.default,
    aten.reshape.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
    aten.view.default,
}

# Views of every element, once each.
REARRANGEMENTS = {
    *RESHAPES,
    aten.permute.default,
    aten.view.dtype,
    aten.view_as_complex.default,
    aten.view_as_real.default,
}

# Views of some elements, once each.
_PARTS = {
    aten.select.int,
    aten.slice.Tensor,
    aten.split.Tensor,
    aten.split_with_sizes.default,
    operator.getitem,
}

# `scatter(parent, part, *args)` is the parent with `view(parent, *args)` replaced.
VIEW_OF_SCATTER: dict[Any, Callable[..., Tensor]] = {
    aten.as_strided_scatter.default: aten.as_strided.default,
    aten.copy.default: lambda parent, non_blocking=False: parent,
    aten.diagonal_scatter.default: aten.diagonal.default,
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
}


def operand(node: Node, position: int = 0) -> Node:
    found = node.args[position]
    assert isinstance(found, Node)
    return found


def value(node: Node) -> Tensor:
    return node.meta["val"]


def is_input(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(operand(node))
    return node.target in REARRANGEMENTS or getattr(node.target, "is_view", False)


def path_to(node: Node) -> list[Node]:
    """The node that owns the memory, then each view on the way to `node`."""
    path = [node]
    while is_view(path[-1]):
        path.append(operand(path[-1]))
    return path[::-1]


def origin(node: Node) -> Node:
    """The node whose elements these are, behind any views and copies."""
    while is_view(node) or node.target is aten.clone.default:
        node = operand(node)
    return node


def with_views(nodes: Iterable[Node], also: Any = ()) -> dict[Node, None]:
    """An ordered set of the nodes and all views of them. `also` holds more targets to follow."""
    found = dict.fromkeys(nodes)
    pending = list(found)
    while pending:
        node = pending.pop()
        for user in node.users:
            if (is_view(user) or user.target in also) and user.args[0] is node:
                found[user] = None
                pending.append(user)
    return found


def apply(view: Any, tensor: Any, args: Any, kwargs: Any) -> Any:
    """A view of a fake tensor, with a node's arguments. None if that is no view, or unknown."""
    if tensor is None:
        return None
    args, kwargs = map_arg((args, kwargs), lambda node: node.meta["val"])
    try:
        result = view(tensor, *args, **kwargs)
    except (GuardOnDataDependentSymNode, RuntimeError, ValueError):
        return None
    if isinstance(tensor, Tensor) and isinstance(result, Tensor):
        return result if result.untyped_storage() is tensor.untyped_storage() else None
    return result


def _is_in_range(view: Node, tensor: Any) -> bool:
    """No compiled code checks the index of a `select` if it comes from a tensor's data."""
    if view.target is not aten.select.int or tensor is None or not isinstance(view.args[2], Node):
        return True
    index, size = view.args[2].meta["val"], tensor.size(view.args[1])
    return _holds(index < size) and _holds(index >= -size)


def region(node: Node, start: Node | None = None) -> Tensor | None:
    """The node as a view of the fake tensor of `start`, or else its owner's. None if unknown.

    The views are made again, since passes that drop a clone leave the recorded ones out of date.
    """
    path = path_to(node)
    owner, *views = path[path.index(start) :] if start else path
    tensor = owner.meta.get("val")
    for view in views:
        if view.meta.get("unbacked_bindings") or not _is_in_range(view, tensor):
            return None
        tensor = apply(view.target, tensor, view.args[1:], view.kwargs)
    return tensor if isinstance(tensor, Tensor) else None


def _holds(condition: bool | torch.SymBool) -> bool:
    """Whether a condition on sizes holds, which adds a guard. False if that depends on data."""
    try:
        return bool(condition)
    except GuardOnDataDependentSymNode:
        return False


def is_whole(node: Node) -> bool:
    """Whether the node names every element of its owner, once each."""
    owner, *views = path_to(node)
    if all(view.target in REARRANGEMENTS for view in views):
        return True
    if not all(view.target in REARRANGEMENTS | _PARTS for view in views):
        return False
    part, whole = node.meta["val"], owner.meta["val"]
    return same(part.numel() * part.itemsize, whole.numel() * whole.itemsize)


def same_layout(a: Tensor, b: Tensor) -> bool:
    kinds = [(each.dtype, each.dim(), each.is_conj(), each.is_neg()) for each in (a, b)]
    return kinds[0] == kinds[1] and all(
        same(size, b.size(dim)) and (same(a.stride(dim), b.stride(dim)) or same(size, 1))
        for dim, size in enumerate(a.shape)
    )


def same_region(a: Tensor | None, b: Tensor | None) -> bool:
    """For two views of one storage."""
    if a is None or b is None:
        return False
    return same_layout(a, b) and same(a.storage_offset(), b.storage_offset())
