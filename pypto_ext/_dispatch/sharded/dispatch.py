"""What our operators do when an argument is a DTensor. Autograd has had its turn by then."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from ..._runtime.unstable import (
    FunctionalTensor,
    by_name,
    schema_of,
    shard_of,
    tree_leaves,
    tree_map_only,
    without_modes,
)
from ..selection import may_mean_masks, on_meta, stand_in, with_bytes_replaced
from . import call
from .placing import Placing, local_part, redistributed, wrap

_ops = torch.ops.pypto
_library = torch.library.Library("pypto", "FRAGMENT")
_OPERANDS = ("values", "values_index", "values_scale")


def _named(op: Any, args: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments under the names that index_update has for them."""
    given = {
        each.name: each.default_value for each in schema_of(_ops.index_update.default).arguments
    }
    given.update(by_name(op, args, keywords))
    if given.pop("accumulate", False):
        given["reduce"] = "sum"
    return given


def _as_table(tensor: Tensor, like: DTensor) -> DTensor:
    """The tensor with no placements but Shard and Replicate, in which it can be updated."""
    if not isinstance(tensor, DTensor):
        return wrap(tensor, like, [Replicate()] * like.device_mesh.ndim, tensor.shape)
    placements = tuple(p if type(p) is Shard else Replicate() for p in tensor.placements)
    return tensor if placements == tensor.placements else redistributed(tensor, placements)


def _check(given: dict[str, Any], in_place: bool) -> None:
    table = given["self"]
    if in_place and not isinstance(table, DTensor):
        raise TypeError(
            "input is a plain tensor, but an operand is a DTensor; expected both or neither"
        )
    if in_place and any(
        type(placement) not in (Shard, Replicate) for placement in table.placements
    ):
        raise NotImplementedError(
            f"input has placements {table.placements}; expected Shard or Replicate"
        )
    for name in ("self", "values", "values_scale") if torch.is_grad_enabled() else ():
        if (
            given[name] is not None
            and given[name].requires_grad
            and not isinstance(given[name], DTensor)
        ):
            raise TypeError(
                f"{name} needs a gradient but is a plain tensor; expected a DTensor, which "
                "DTensor.from_local makes"
            )
    # Every rank checks the shapes of the whole call, and so all raise alike.
    with without_modes():
        shapes = tree_map_only(Tensor, on_meta, given)
        _ops.index_update.default(shapes.pop("self"), **shapes)


def _as_positions(table: DTensor, given: dict[str, Any]) -> list[Tensor | None]:
    """Whether a uint8 index could be a mask is a question about the whole call."""
    indices = given["indices"]
    if given["strict"] or given["skip_out_of_bounds"] or not may_mean_masks(table, indices):
        return indices
    everywhere = [Replicate()] * table.device_mesh.ndim
    whole, rows = tree_map_only(
        Tensor, lambda each: local_part(each, table, everywhere), (indices, given["values_index"])
    )
    input, values, scale = tree_map_only(
        Tensor,
        lambda each: stand_in(each, table.device),
        (table, given["values"], given["values_scale"]),
    )
    found = _ops._as_positions(input, whole, values, given["reduce"], rows, scale)
    return with_bytes_replaced(indices, found, indices)


def _update(op: Any, args: Sequence[Any], keywords: dict[str, Any]) -> DTensor | None:
    given, in_place = _named(op, args, keywords), schema_of(op).is_mutable
    _check(given, in_place)
    like = next(each for each in tree_leaves(given) if isinstance(each, DTensor))
    table = _as_table(given.pop("self"), like)
    if table.device_mesh.get_coordinate() is None:
        return None if in_place else table.clone()  # type: ignore[return-value]
    given["indices"] = _as_positions(table, given)
    placing = Placing(table, given.pop("indices"), [given.pop(name) for name in _OPERANDS])
    shard, arguments = shard_of(table), placing.arguments(given)
    if not in_place:
        return wrap(_ops._shard_update(shard, *arguments), table, table.placements, table.shape)
    if isinstance(shard, FunctionalTensor):
        # See pypto_ext.compile for why a write is traced so.
        shard.copy_(_ops._shard_update(shard, *arguments))
    else:
        _ops._shard_write_(shard, *arguments)
    return None


def _gradients(op: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    given = _named(op, args, keywords)
    like = next(each for each in tree_leaves(given) if isinstance(each, DTensor))
    grad, old = given.pop("grad"), given.pop("self")
    only_values = "values_shape" in given
    if only_values:
        nothing = torch.zeros([], dtype=grad.dtype, device=grad.device)
        given["values"], old = nothing.expand(given.pop("values_shape")), nothing.expand(grad.shape)
    wanted = given.pop("wanted", [False, True, False])
    table = _as_table(old if isinstance(old, DTensor) else grad, like)
    operands = [given.pop(name) for name in _OPERANDS]
    placing = Placing(table, given.pop("indices"), operands, always_split=True)
    grad, old = (local_part(each, table, table.placements) for each in (grad, old))
    found = _ops._shard_gradients(grad, wanted, old, *placing.arguments(given))
    result = (
        wrap(found[0], table, table.placements, table.shape) if wanted[0] else found[0],
        placing.gradient(call.VALUES, found[1]) if wanted[1] else found[1],
        placing.gradient(call.SCALE, found[2]) if wanted[2] else found[2],
    )
    return result[1] if only_values else result


def _describe_update(shard: Tensor, *rest: Any) -> Tensor:
    return torch.empty_like(shard)


def _describe_write_(shard: Tensor, *rest: Any) -> None:
    pass


def _shard_update_(shard: Tensor, *rest: Any) -> Tensor:
    """A compiler may put it in the place of _shard_update, whose readers then need its result."""
    _ops._shard_write_(shard, *rest)
    return shard


def _describe_gradients(grad: Tensor, wanted: list[bool], shard: Tensor, *rest: Any) -> Any:
    operands = (shard, rest[1 + call.VALUES], rest[1 + call.SCALE])
    pairs = zip(operands, wanted, strict=True)
    return tuple(grad.new_empty(each.shape if is_wanted else [0]) for each, is_wanted in pairs)


def register() -> None:
    rest = (
        "Tensor?[] indices, Tensor values, Tensor? values_index, Tensor? values_scale, "
        "SymInt[] sizes, str layout)"
    )
    for schema, kernel, describe in [
        (f"_shard_write_(Tensor(a!) shard, {rest} -> ()", call.update_, _describe_write_),
        (f"_shard_update_(Tensor(a!) shard, {rest} -> Tensor(a!)", _shard_update_, _shard_update_),
        (f"_shard_update(Tensor shard, {rest} -> Tensor", call.update, _describe_update),
        (
            f"_shard_gradients(Tensor grad, bool[3] wanted, Tensor shard, {rest} "
            "-> (Tensor, Tensor, Tensor)",
            call.gradients,
            _describe_gradients,
        ),
    ]:
        name = _library.define(schema)
        _library.impl(name, kernel, "CompositeExplicitAutograd")
        _library.impl(name, describe, "Meta")

    def update(kind: type, op: Any, types: Any, args: Any, keywords: Any) -> Any:
        return _update(op, args, keywords)

    def gradients(kind: type, op: Any, types: Any, args: Any, keywords: Any) -> Any:
        return _gradients(op, args, keywords)

    rules = dict.fromkeys(("index_put_", "index_put", "index_update_", "index_update"), update)
    rules.update(_index_put_backward=gradients, _index_update_backward=gradients)
    for name, rule in rules.items():
        torch.library.register_torch_dispatch(f"pypto::{name}", DTensor, rule, lib=_library)
