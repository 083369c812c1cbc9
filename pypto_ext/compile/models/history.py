"""Makes a traced graph have the gradients that the model has.

A trace is a list of operators, and is differentiated again when it is compiled for training. It
would get two things wrong. Autograd detaches the results that it saves, and later gives them their
history back, so a second derivative would lose terms. And `no_grad` would leave no mark.

So every `detach` is recorded as an alias, and one is put in wherever autograd itself did not follow
an operand.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ..._runtime.unstable import tree_leaves, tree_map_only
from ..views import aten
from .slices import written_arguments


def _tensors(things: Any) -> list[Tensor]:
    tensors = (each for each in tree_leaves(things) if isinstance(each, Tensor))
    return [each for each in tensors if each.is_floating_point() or each.is_complex()]


def _reads_only_sizes(op: Any) -> bool:
    name = op.overloadpacket.__name__
    return op.namespace == "prim" or name.startswith(("sym_", "new_")) or name.endswith("_like")


class History:
    def __init__(self) -> None:
        # Grad mode when the model is called. The model may first touch an input under its own
        # `no_grad`.
        self._has_gradients = torch.is_grad_enabled()
        # The inputs that take a gradient, and the memory of all that the graph computes from them.
        self._leaves: set[int] = set()
        self._reached: set[Any] = set()
        # Why the graph's gradients would not be the model's.
        self.flaw: str | None = None

    def add_input(self, tensor: Tensor) -> None:
        if tensor.requires_grad and self._has_gradients:
            self._leaves.add(id(tensor))
            self._reached.add(tensor.untyped_storage())

    def reaches(self, tensor: Tensor) -> bool:
        return bool(self._reached) and tensor.untyped_storage() in self._reached

    def _is_followed(self, tensor: Tensor) -> bool:
        has_history = not tensor.is_leaf or id(tensor) in self._leaves
        return torch.is_grad_enabled() and tensor.requires_grad and has_history

    def cut(self, tensor: Tensor) -> Tensor:
        """An operand or a result, behind a detach if autograd does not follow it here."""
        is_cut = self.reaches(tensor) and not self._is_followed(tensor)
        return aten.detach.default(tensor) if is_cut else tensor

    def call(self, op: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if op is aten.detach.default:
            return aten.alias.default(*args)
        tensors = _tensors((args, keywords))
        reached = [each for each in tensors if self.reaches(each)]
        if not reached or _reads_only_sizes(op):
            return op(*args, **keywords)
        follows = any(map(self._is_followed, reached))
        written = _tensors([*written_arguments(op, args, keywords)])
        records = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
        if records and any(self.reaches(e) and not self._is_followed(e) for e in written):
            self.flaw = "it adds a history to a detached tensor in place"
        cut = {id(each): each if self.flaw else self.cut(each) for each in reached}
        args, keywords = tree_map_only(Tensor, lambda e: cut.get(id(e), e), (args, keywords))
        result = op(*args, **keywords)
        if follows:
            self._reached.update(each.untyped_storage() for each in _tensors(result) + written)
        originals = {id(cut.get(id(each))): each for each in written}
        return originals.get(id(result), result)

    def has_history(self, result: Tensor) -> bool:
        """Whether its history would lead to an input in eager mode.

        If the graph has a flaw, this says whether it might.
        """
        if self.flaw:
            return bool(self._leaves) and result.requires_grad
        return self.reaches(result) and self._is_followed(result)

    def check(self, results: Iterable[Tensor]) -> None:
        seen, pending = set[Any](), [each.grad_fn for each in results]
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                pending += (each for each, _ in node.next_functions)
                if isinstance(node, BackwardCFunction):
                    self.flaw = f"{node.name()} belongs to a custom autograd.Function"
