"""Gathers of whole rows in one form, however the program spells them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .. import views
from ..builder import Builder
from ..sizes import all_same, expression, is_expanded_along, same
from ..views import aten, operand, value
from .legality import PUT_BACKWARD, READS
from .positions import INDEX_DTYPES, common_shape, indices_of

IOTA = torch.ops.prims.iota.default
_CHECK = torch.ops.pypto._check_index.default


class Indices(NamedTuple):
    """None for some leading dimensions of a table, and then integers for the next ones."""

    tensors: Sequence[Node | None]
    # Otherwise a negative entry is refused.
    wraps: bool
    # The one tensor is expanded along all but its own dimension, as `gather` takes it.
    is_expanded: bool = False

    @property
    def dims(self) -> list[int]:
        return [dim for dim, index in enumerate(self.tensors) if index is not None]

    @property
    def key(self) -> Any:
        """Indices with equal keys select the same places."""
        given = [each for each in self.tensors if each]
        if len(given) == 1:
            given = [_in_order(given[0], self.is_expanded)]
        return len(self.tensors), *map(form_of, given), self.wraps

    def plain(self, build: Builder) -> list[Node | None]:
        """The indices as `index_put` takes them."""
        *leading, last = self.tensors
        assert last
        return [*leading, unexpanded(build, last, self.dims) if self.is_expanded else last]


def unexpanded(build: Builder, index: Node, dims: Sequence[int]) -> Node:
    """An index that is expanded along all but `dims`, with only those."""
    for other in reversed(range(value(index).dim())):
        index = index if other in dims else build(aten.select.int, index, other, 0)
    return index


def _in_order(index: Node, is_expanded: bool) -> Node:
    """The earliest node with the same entries in the same order, repeats of a row aside."""

    def varying(node: Node) -> list[Any]:
        pairs = zip(value(node).shape, value(node).stride(), strict=True)
        return [size for size, stride in pairs if not same(size, 1) and not same(stride, 0)]

    if not is_expanded and not all_same(varying(index), value(index).shape):
        return index
    while index.target in (*views.RESHAPES, aten.expand.default, aten.select.int):
        if not all_same(varying(operand(index)), varying(index)):
            break
        if index.target is aten.select.int:
            source, dim = value(operand(index)), cast(int, index.args[1])
            if not same(source.stride(dim), 0) and not same(source.size(dim), 1):
                break
        index = operand(index)
    return index


def form_of(node: Node) -> Any:
    """A key that is equal for the same views of one tensor, or of equal ranges."""
    if isinstance(size := node.meta.get("val"), torch.SymInt):
        return expression(size)
    if not (views.is_view(node) or node.target is IOTA) or node.meta.get("unbacked_bindings"):
        return node
    return node.target, str(map_arg((node.args, node.kwargs), form_of))


def as_indices(tensors: Sequence[Node | None], wraps: bool) -> Indices | None:
    """None unless they are integers for neighbouring dimensions."""
    found = Indices([*tensors], wraps)
    if not found.dims or found.dims != [*range(found.dims[0], found.dims[-1] + 1)]:
        return None
    are_integers = all(value(each).dtype in INDEX_DTYPES for each in tensors if each)
    return Indices(tensors[: found.dims[-1] + 1], wraps) if are_integers else None


def indices_read_by(node: Node) -> Indices | None:
    """The indices of a gather of whole rows that leaves no position out, or else None."""
    if node.target not in READS or (
        node.target is PUT_BACKWARD and node.args[3:5] != (True, False)
    ):
        return None
    found = as_indices(indices_of(node), wraps=node.target in (aten.index.Tensor, PUT_BACKWARD))
    table = value(operand(node))
    if found is None or table.dim() == 0:
        return None
    first, end = found.dims[0], len(found.tensors)
    positions = common_shape([each for each in found.tensors if each])
    if node.target is aten.gather.default:
        if not is_expanded_along(value(operand(node, 2)), first):
            return None
        found, positions = found._replace(is_expanded=True), positions[first:end]
    whole = [*table.shape[:first], *positions, *table.shape[end:]]
    return found if all_same(value(node).shape, whole) else None


def checked(build: Builder, index: Node, size: int | Node, dim: int, wraps: bool) -> Node:
    """The same entries, from a node that raises unless all are in range."""
    return build(aten.add.Tensor, index, build(_CHECK, index, size, dim, wraps))


def counts_along(index: Node, dim: int, shape: Sequence[Any]) -> bool:
    """Whether each entry is its own number along that dimension, once it has the shape."""
    source, sizes = views.path_to(index)[0], value(index).shape
    if source.target is not IOTA or (source.kwargs["start"], source.kwargs["step"]) != (0, 1):
        return False
    if not all(each.target in views.RESHAPES for each in views.path_to(index)[1:]):
        return False
    wanted = [size if each == dim else 1 for each, size in enumerate(shape)]
    return all_same([*[1] * (len(shape) - len(sizes)), *sizes], wanted)


def numbers(build: Builder, count: int | Node, later_dims: int, dtype: torch.dtype) -> Node:
    """From 0 to the count, ahead of so many dimensions of size 1."""
    how = {"start": 0, "step": 1, "device": torch.device("cpu"), "requires_grad": False}
    return build.reshape(build(IOTA, count, dtype=dtype, **how), [count, *[1] * later_dims])


def gathered(build: Builder, table: Node, indices: Indices) -> Node:
    tensors, (first, *others) = indices.plain(build), indices.dims
    if indices.wraps:
        return build(aten.index.Tensor, table, tensors)
    sizes = build.sizes(table)
    if others:
        tensors = [e and checked(build, e, sizes[dim], dim, False) for dim, e in enumerate(tensors)]
        return build(aten.index.Tensor, table, tensors)
    index = tensors[first]
    assert index
    vector = build.flattened(index)
    before, count, after = sizes[:first], build.size(vector, 0), sizes[first + 1 :]
    column = build.reshape(
        build.cast(vector, torch.int64),
        [count, *[1] * len(after)],
    )
    rows = build(aten.gather.default, table, first, build.expand(column, [*before, count, *after]))
    return build.reshape(rows, [*before, *build.sizes(index), *after])
