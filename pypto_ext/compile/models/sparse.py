"""Products with a matrix that a model keeps in a buffer, and that is mostly zeros.

The coefficients of e3nn's tensor products are such, and those of MACE's symmetric contraction.

Legal: the trace assumes the buffer's contents, and each call compares them. A zero times a NaN or
an infinity is NaN, so a row of the result starts from zero times each element of its operand's row.
No less accurate: the other terms are the same, and a sum has at most `_MOST_TERMS` of them.
Cheaper: a loop would multiply by each entry of a small matrix. A large one is BLAS's, which is
several times as fast for each term as our kernel.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.fx import Node

from ..loops.capture import MOST_COEFFICIENTS
from ..loops.sparse import SPARSE_PRODUCT, Matrix
from ..views import aten, operand, value
from .slices import Slice, is_random, memory_of, written_in
from .trace import Trace, plain

# The largest shares of entries that are not zero, for a small and a large matrix.
_SMALL_SHARE, _LARGE_SHARE = 1 / 2, 1 / 32
_MOST_TERMS = 128


def _constants(traced: Trace) -> set[Node]:
    """The nodes that are made from buffers alone."""
    written = written_in(traced.module.graph)
    found = {
        each.node
        for each, step in zip(traced.inputs, traced.steps, strict=True)
        if step is None
        and each.tensor.is_cpu
        and not (isinstance(each.tensor, torch.nn.Parameter) or each.tensor.requires_grad)
    }
    for node in traced.module.graph.nodes:
        if node.all_input_nodes and not is_random(node) and found.issuperset(node.all_input_nodes):
            found.add(node)
        if memory_of(node) & written:
            found.discard(node)
    return found


def _is_sparse(matrix: Tensor) -> bool:
    terms = matrix != 0
    share = _SMALL_SHARE if matrix.numel() <= MOST_COEFFICIENTS else _LARGE_SHARE
    longest = max(int(terms.sum(dim).max()) for dim in (0, 1)) if matrix.numel() else 0
    return 0 < longest <= _MOST_TERMS and int(terms.sum()) <= share * matrix.numel()


def drop_zeros(traced: Trace) -> None:
    constants = _constants(traced)
    real = {each.node: plain(each.tensor.detach()) for each in traced.inputs}
    for node in traced.module.graph.find_nodes(op="call_function", target=aten.mm.default):
        is_wide = value(node).dtype in (torch.float32, torch.float64) and value(node).is_cpu
        if not is_wide or node in constants or operand(node, 1) not in constants:
            continue
        part = Slice(traced.module, operand(node, 1))
        if _is_sparse(matrix := part(real)):
            node.target, node.args = SPARSE_PRODUCT, (operand(node), Matrix.of(matrix).text())
            traced.contents.update({each: real[each].clone() for each in part.inputs})
