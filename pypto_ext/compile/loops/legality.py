"""When a compiled graph may make a write's values in another way than the program does.

To fuse is to look behind a node, and read its operands in the place of its result. The values stay
the same up to rounding, but four more things must hold.

1. The backward pass runs later, when an input may have changed. So it reads no input again that
   the graph updates, and no table that is larger than its selection. A change to any other is
   PyTorch's version error. That needs the input itself to be saved, since Inductor's views of it
   have versions of their own.
2. The gradient of an extreme goes to the values that equal the result. So those are made from what
   the forward kernel read, by steps that round alike everywhere.
3. A few rows of a large table never cost a pass over it, whatever sizes the graph was traced with.
4. No guard fixes a dynamic size, or narrows the range that the program gave it.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from ..._runtime.unstable import by_name, starts_backward, upper_bound, without_fake_mode
from .. import views
from ..sizes import Size, expression, usual
from ..views import aten, operand, value
from .sparse import SPARSE_PRODUCT

PUT_BACKWARD = torch.ops.pypto._index_put_backward.default
# The operators behind torch_scatter's functions.
CHECKED, WINNERS = torch.ops.pypto._checked_copy.default, torch.ops.pypto._winners.default
READS = {aten.index.Tensor, aten.gather.default, aten.embedding.default, PUT_BACKWARD}
_CLONED = "pypto_cloned"
# For the partitioner, which then saves what these views are made from. It may save any other view.
PARTITIONING = {"recompute_views": True}
_NEVER_SAVED = (
    *(aten.alias, aten.as_strided, aten.expand, aten.permute, aten.select),
    *(aten.slice, aten.squeeze, aten.unsqueeze, aten.view),
)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int)

# The same values in memory of their own, made once. No loop or pass looks behind it.
_library = torch.library.Library("pypto", "FRAGMENT")
_library.define("_stored(Tensor self) -> Tensor")
_library.impl("_stored", torch.clone, "CompositeExplicitAutograd")
STORED = torch.ops.pypto._stored.default


def is_within(size: Size, limit: Size) -> bool:
    """Whether `size <= limit` in every call. A guard may say so, if the limit is free to grow."""
    if statically_known_true(size <= limit):
        return True
    if not isinstance(limit, torch.SymInt) or not 0 < usual(size) <= usual(limit):
        return False
    growing = (expression(limit) / expression(size)).as_numer_denom()[0].free_symbols
    tops = [upper_bound(limit, symbol) for symbol in growing]
    return bool(tops) and min(tops) > 2**64 and bool(size <= limit)


def may_read_table(table: Node, dims: Sequence[int], positions: Size) -> bool:
    """Whether a kernel may take the table in the place of the rows that are selected along `dims`.

    Inductor would compute all of one that is not an input.
    """
    tensor = views.region(table) if views.is_input(views.path_to(table)[0]) else None
    if tensor is not None and not tensor.is_neg() and not tensor.is_conj():
        return True
    return is_within(math.prod(value(table).shape[dim] for dim in dims), positions)


def note_clones(graph: Graph) -> None:
    """Runs before Inductor drops idle clones.

    An input with a gradient is updated after the graph, and the only sign of that is that the graph
    reads it through a clone. Any clone that the backward pass reads must stay, since the input may
    have changed by then.
    """
    late = _backward(graph)
    for node in graph.find_nodes(op="placeholder"):
        users = [user for user in node.users if not is_size(user)]
        clones = [user for user in users if user.target is aten.clone.default and not user.kwargs]
        if clones and clones == users:
            node.meta[_CLONED] = True
        for clone in {*clones} - late:
            copies = views.with_views([clone], also=[aten.clone.default, CHECKED])
            readers = [user for each in copies for user in each.users if not is_size(user)]
            # The gradient of these extremes will be made to read their index.
            if any(each in late or (late and each.target is WINNERS) for each in readers):
                clone.target = STORED


def slice_inputs(graph: Graph) -> None:
    """Makes each part of an input that is split or unbound a view that is never saved."""
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        whole, number = operand(node), cast(int, node.args[1])
        if whole.target not in _SPLITS or not views.is_input(views.path_to(whole)[0]):
            continue
        dim = by_name(whole.target, whole.args, whole.kwargs).get("dim", 0)
        if whole.target is aten.unbind.int:
            node.target, node.args = aten.select.int, (operand(whole), dim, number)
            continue
        ends = [0, *itertools.accumulate(each.shape[dim] for each in whole.meta["val"])]
        if all(isinstance(each, int) for each in ends):
            start, end = ends[:-1][number], ends[1:][number]
            node.target, node.args = aten.slice.Tensor, (operand(whole), dim, start, end)


def is_size(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt)


def _is_ours(node: Node) -> bool:
    node = operand(node) if node.target is operator.getitem else node
    # A loop may compute a sparse product again, as it may a dense one.
    return getattr(node.target, "namespace", "") == "pypto" and node.target is not SPARSE_PRODUCT


def _is_float(node: Node) -> bool:
    tensor = node.meta.get("val")
    return isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.is_cpu


def _compares(node: Node) -> bool:
    comparisons = (aten.eq.Tensor, torch.ops.pypto._index_update_backward.default)
    return node.target in comparisons and _is_float(operand(node))


def _round_constant(full: Node) -> None:
    """Inductor's code holds the number as it is written, even where the tensor is stored."""
    if isinstance(number := full.args[1], (int, float)):
        with without_fake_mode():
            full.update_arg(1, torch.tensor(number, dtype=value(full).dtype, device="cpu").item())


def _storage(node: Node) -> object:
    tensor = node.meta.get("val")
    is_dense = isinstance(tensor, Tensor) and tensor.layout == torch.strided
    return value(node).untyped_storage() if is_dense else node


def _backward(graph: Graph) -> set[Node]:
    late: set[Node] = set()
    for node in graph.nodes:
        if node.op != "output" and (starts_backward(node) or late & {*node.all_input_nodes}):
            late.add(node)
    return late


def needed_by_forward(graph: Graph) -> set[Node]:
    """The nodes that the forward pass's results and updates are made from."""
    late, found = _backward(graph), set[Node]()
    for node in reversed(graph.nodes):
        if node not in late and (node in found or node.is_impure()):
            found.update(each for each in (node, *node.all_input_nodes) if each not in late)
    return {node for node in found if node.op != "output"}


def _before_backward(graph: Graph) -> Iterator[Node]:
    """The nodes of the forward pass that the backward pass reads, or could compute again."""
    late = _backward(graph)
    reached = set(late)
    for node in reversed(graph.nodes):
        if node not in reached or is_size(node):
            continue
        if node not in late:
            yield node
        # The partitioner saves what our kernels return.
        if node in late or not _is_ours(node):
            reached.update(node.all_input_nodes)


class Rules:
    """For one graph of both passes, or of inference, before it is partitioned."""

    def __init__(self, graph: Graph) -> None:
        copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
        cloned = [node for node in graph.find_nodes(op="placeholder") if _CLONED in node.meta]
        self._written = {operand(copy) for copy in copies}
        self._updated = {_storage(node) for node in (*self._written, *cloned)}
        before = itertools.dropwhile(lambda node: not _compares(node), reversed(graph.nodes))
        self._before_comparison = set(before)
        self._kept: set[Node] = set()
        for node in _before_backward(graph):
            if self._reads_what_may_change(node):
                self._kept.add(node)
                # A checkpoint of the program's own has asked for the opposite.
                node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)

    def _reads_what_may_change(self, node: Node) -> bool:
        if views.is_view(node):
            return False
        if any(map(self._may_change_unnoticed, node.all_input_nodes)):
            return True
        if node.target not in READS:
            return False
        return not is_within(value(operand(node)).numel(), value(node).numel())

    def _may_change_unnoticed(self, node: Node) -> bool:
        owner, *path = views.path_to(node)
        is_tracked = all(getattr(e.target, "overloadpacket", None) in _NEVER_SAVED for e in path)
        return views.is_input(owner) and (_storage(owner) in self._updated or not is_tracked)

    def may_look_behind(self, node: Node) -> bool:
        """Whether a loop may read the node's operands instead of the node.

        The answer is the same for both passes, since the partitioner saves only what the forward
        pass makes.
        """
        return node not in self._kept

    def is_plain_check(self, copy: Node) -> bool:
        """Whether either pass may read its index in its place, and refuse negative entries."""
        tensor = value(copy)
        is_index = tensor.dtype in (torch.int64, torch.int32) and tensor.is_cpu and tensor.dim() > 0
        return is_index and not self._may_change_unnoticed(operand(copy))

    def is_compared(self, node: Node) -> bool:
        """Whether it is an extreme, ours or PyTorch's, whose winners a later node may look for."""
        names = [each for each in (*node.args, *node.kwargs.values()) if isinstance(each, str)]
        is_dense = node.target in (aten.amax.default, aten.amin.default)
        return (is_dense or "amax" in names or "amin" in names) and node in self._before_comparison

    def store(self, operands: Iterable[Node]) -> None:
        """Has all readers share the values that an extreme's kernel reads.

        Inductor would compute them again for each, in float32 or with another form of `tanh`.
        """
        for each in operands:
            if not each.users:
                continue
            origin = views.origin(each)
            if not _is_float(origin) or views.is_input(origin) or _is_ours(origin):
                continue
            if origin.target is aten.full.default:
                _round_constant(origin)
            elif origin.target not in views.VIEW_OF_SCATTER or not self.may_update_input(origin):
                with origin.graph.inserting_after(origin):
                    stored = origin.graph.call_function(STORED, (origin,))
                stored.meta.update(val=STORED(value(origin)), recompute=CheckpointPolicy.MUST_SAVE)
                origin.replace_all_uses_with(stored)
                stored.args = (origin,)

    def may_update_input(self, table: Node) -> bool:
        """Whether a write into this tensor may be made in the caller's memory."""
        while table.args and isinstance(table.args[0], Node):
            table = table.args[0]
        return table in self._written
