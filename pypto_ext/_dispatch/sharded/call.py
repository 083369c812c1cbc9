"""One rank's part of a call, on local tensors.

Each position is brought to the rank that owns its place, in serial order, and the usual operator
runs on the shard. A gradient takes the same route, and its result goes back along it. Every rank
knows of a bad index before any of them writes.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..selection import pad_rank, select
from .layout import Layout, own_chunk, owners
from .masks import ShardedMask
from .route import Route

_ops = torch.ops.pypto
VALUES, ROWS, SCALE = range(3)


def is_one_mask(indices: list[Tensor | None]) -> bool:
    first, *others = (index for index in indices if index is not None)
    return not others and first.dtype == torch.bool and first.dim() > 0


class _Call:
    """`indices`, `operands` and `options` become those of the call on the shard."""

    def __init__(
        self,
        layout: Layout,
        sizes: list[int],
        indices: list[Tensor | None],
        operands: list[Tensor | None],
    ) -> None:
        *self.sizes, self.batch = sizes
        self.layout, self.mesh, self.route = layout, layout.mesh, Route()
        self.selection = select(len(self.sizes), indices)
        self.dim = self.selection.position_dim
        self.indices, self.given, self.operands = list(indices), operands, list(operands)
        self.options: dict[str, Any] = {**layout.options, "strict": False}
        self.start = own_chunk(self.mesh, layout.routed, self.batch)[0]
        # The operands whose rows are not here yet.
        self.moving: list[int] = []

    def padded(self, which: int) -> Tensor:
        operand = self.given[which]
        assert operand is not None
        return operand if which == ROWS else pad_rank(operand, self.selection.rank)

    def dim_of(self, which: int) -> int:
        return 0 if which == ROWS else self.dim

    def leave_behind(self, blank_values: bool) -> list[int]:
        """The moving operands whose data are needed."""
        return [which for which in self.moving if which != VALUES or not blank_values]

    def receive(self, arrived: dict[int, Tensor], count: int) -> None:
        """Takes operands that have their positions first. One that is missing is only a shape."""
        for which in self.moving:
            if which not in arrived:
                like = self.rows_of(which)
                arrived[which] = like.new_zeros([]).expand(count, *like.shape[1:])
            self.operands[which] = arrived[which].movedim(0, self.dim_of(which))

    def rows_of(self, which: int) -> Tensor:
        return self.padded(which).movedim(self.dim_of(which), 0)

    def fault(self, indices: list[Tensor | None] | None, first: int) -> str | None:
        """The message for the first bad index among this rank's."""
        flags = [self.layout.options.get(name, False) for name in ("strict", "skip_out_of_bounds")]
        try:
            if indices:
                _ops._check_bounds(self.sizes, indices, *flags, first)
            if (rows := self.given[ROWS]) is not None and self.batch:
                shape = self.padded(VALUES).shape[: self.dim + 1]
                entries = [*[None] * self.dim, rows]
                _ops._check_bounds(
                    [*[1] * self.dim, shape[-1]], entries, *flags, first, "values_index"
                )
        except IndexError as error:
            return str(error)
        return None

    def deliver(self, blank_values: bool) -> None:
        raise NotImplementedError

    def returned(self, gradients: dict[int, Tensor]) -> dict[int, Tensor]:
        """From the gradients of the operands that arrived to those of the given ones."""
        raise NotImplementedError


class _UnderMask(_Call):
    """Each rank has the mask of its shard, and fetches the rows that go with its true entries."""

    def deliver(self, blank_values: bool) -> None:
        first, layout = self.selection.first, self.layout
        local = self.indices[first]
        assert local is not None
        mask, fault = ShardedMask(local, first, self.sizes, layout), self.fault(None, self.start)
        if mask.is_whole or not any(layout.varies):
            self.route.open(self.mesh, [], [], self._holders, fault)
            return
        numbers, total = mask.numbers()
        if total != self.batch:
            raise RuntimeError(
                f"shape mismatch: the mask selects {total} positions, but the values are for "
                f"{self.batch}"
            )
        self.moving = [which for which, varies in enumerate(layout.varies) if varies]
        (asked,) = self.route.open(self.mesh, layout.routed, [numbers], self._holders, fault)
        self.asked = asked - self.start
        needed = self.leave_behind(blank_values)
        rows = self.route.back([_ops._gather(self.rows_of(which), self.asked) for which in needed])
        self.receive(dict(zip(needed, rows, strict=True)), len(numbers))

    def _holders(self, mesh_dim: int, tensors: list[Tensor]) -> Tensor:
        mesh_dims = [each for each in self.layout.routed if each <= mesh_dim]
        return owners(self.mesh, mesh_dims, self.batch, tensors[0])

    def returned(self, gradients: dict[int, Tensor]) -> dict[int, Tensor]:
        sent = self.route.there([each.movedim(self.dim, 0) for each in gradients.values()])
        result = {}
        for which, rows in zip(gradients, sent, strict=True):
            whole = rows.new_zeros(self.rows_of(which).shape)
            _ops.index_put_(whole, [self.asked], rows, unique_indices=True)
            result[which] = whole.movedim(0, self.dim)
        return result


class _ByIndices(_Call):
    """Each rank has a batch of the positions, or all of them."""

    def deliver(self, blank_values: bool) -> None:
        self._list_masks()
        given = [self.indices[entry] for entry in self.columns.values()]
        self.positions = list(torch.broadcast_shapes(*(i.shape for i in given if i is not None)))
        inner = math.prod(self.positions[self.layout.batch_dim - self.dim + 1 :])
        fault = self.fault(self.indices, self.start * inner)
        columns = {
            dim: self._from_start(index, dim)
            for dim, index in zip(self.columns, given, strict=True)
        }
        rows = self.operands[ROWS]
        if rows is not None and not self.options["skip_out_of_bounds"]:
            size = self.padded(VALUES).shape[self.dim]
            self.given = [self.given[VALUES], rows.long() % max(size, 1), self.given[SCALE]]
            self.operands = list(self.given)
        if self.layout.routed:
            columns = self._send(columns, blank_values, fault)
        elif fault is not None:
            raise IndexError(fault)
        for dim, column in columns.items():
            if mesh_dims := self.layout.sharding(dim):
                column = column - own_chunk(self.mesh, mesh_dims, self.sizes[dim])[0]
                self.options["skip_out_of_bounds"] = True
            self.indices[self.columns[dim]] = column

    def _list_masks(self) -> None:
        given, self.indices, dim = self.indices, [], 0
        # For each indexed dimension, its entry in `indices`.
        self.columns: dict[int, int] = {}
        for index in given:
            if index is None or (index.dtype == torch.bool and index.dim() == 0):
                self.indices.append(index)
                dim += index is None
                continue
            is_mask = index.dtype == torch.bool
            for column in (
                ShardedMask(index, dim, self.sizes, self.layout).as_indices()
                if is_mask
                else [index]
            ):
                self.columns[dim] = len(self.indices)
                self.indices.append(column)
                dim += 1

    def _from_start(self, index: Any, dim: int) -> Tensor:
        column = index.long()
        if self.layout.options["skip_out_of_bounds"]:
            return column
        return torch.where(column < 0, column + self.sizes[dim], column)

    def _spread(self, which: int) -> list[int]:
        """The operand's shape once it has every position of the batch."""
        shape = list(self.padded(which).shape)
        dim = self.dim_of(which)
        shape[dim : dim + len(self.positions)] = self.positions
        return shape

    def _joined(self, which: int, operand: Tensor) -> Tensor:
        dim = self.dim_of(which)
        return operand.flatten(dim, dim + len(self.positions) - 1)

    def rows_of(self, which: int) -> Tensor:
        rows = self._joined(which, self.padded(which).expand(self._spread(which)))
        return rows.movedim(self.dim_of(which), 0)

    def _send(
        self, columns: dict[int, Tensor], blank_values: bool, fault: str | None
    ) -> dict[int, Tensor]:
        layout = self.layout

        def owner(mesh_dim: int, tensors: list[Tensor]) -> Tensor:
            dim = layout.shards[mesh_dim]
            assert dim is not None
            mesh_dims = [each for each in layout.sharding(dim) if each <= mesh_dim]
            return owners(self.mesh, mesh_dims, self.sizes[dim], tensors[list(columns).index(dim)])

        for which, operand in enumerate(self.given):
            if layout.varies[which]:
                self.moving.append(which)
            elif operand is not None:
                self.operands[which] = self._joined(which, self.padded(which))
        if len(self.positions) > 1:
            self.options.pop("tile_shape", None)
        needed = self.leave_behind(blank_values)
        tensors = [column.expand(self.positions).reshape(-1) for column in columns.values()]
        tensors += map(self.rows_of, needed)
        arrived = self.route.open(self.mesh, layout.routed, tensors, owner, fault)
        self.receive(dict(zip(needed, arrived[len(columns) :], strict=True)), len(arrived[0]))
        return dict(zip(columns, arrived, strict=False))

    def returned(self, gradients: dict[int, Tensor]) -> dict[int, Tensor]:
        sent = self.route.back([each.movedim(self.dim, 0) for each in gradients.values()])
        return {
            which: rows.movedim(0, self.dim)
            .reshape(self._spread(which))
            .sum_to_size(self.padded(which).shape)
            for which, rows in zip(gradients, sent, strict=True)
        }


def _delivered(indices: list[Tensor | None], *rest: Any, blank_values: bool = False) -> _Call:
    *operands, sizes, layout = rest
    call = (_UnderMask if is_one_mask(indices) else _ByIndices)(layout, sizes, indices, operands)
    call.deliver(blank_values)
    return call


def update_(shard: Tensor, indices: list[Tensor | None], *rest: Any) -> None:
    call = _delivered(indices, *rest[:-1], Layout.read(rest[-1]))
    values, rows, scale = call.operands
    _ops.index_update_(
        shard, call.indices, values, values_index=rows, values_scale=scale, **call.options
    )


def update(shard: Tensor, *rest: Any) -> Tensor:
    result = torch.empty_like(shard).copy_(shard)
    update_(result, *rest)
    return result


def gradients(
    grad: Tensor, wanted: list[bool], shard: Tensor, indices: list[Tensor | None], *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the shard, of values and of values_scale.

    One that is not wanted is empty.
    """
    layout = Layout.read(rest[-1])
    reduce = layout.options["reduce"]
    linear = reduce in (None, "sum", "mean")
    call = _delivered(indices, *rest[:-1], layout, blank_values=linear and not wanted[2])
    values, rows, scale = call.operands
    assert values is not None
    flags = [call.options[name] for name in ("skip_out_of_bounds", "unique_indices")]
    if reduce in (None, "sum") and rows is None and scale is None and not wanted[0]:
        own = _ops._index_put_backward(grad, call.indices, values.shape, bool(reduce), *flags)
        found = [grad.new_empty(0), own, grad.new_empty(0)]
    else:
        how = [reduce, call.options["include_self"], *flags, call.options["accumulate_dtype"]]
        found = _ops._index_update_backward(
            grad, shard, call.indices, values, rows, scale, *how, wanted
        )
    of_shard, *others = found
    pairs = zip((VALUES, SCALE), others, wanted[1:], strict=True)
    result = {which: each for which, each, is_wanted in pairs if is_wanted}
    result.update(call.returned({which: result[which] for which in call.moving if which in result}))
    of_values, of_scale = (
        result[which].reshape(rest[which].shape).contiguous()
        if which in result
        else grad.new_empty(0)
        for which in (VALUES, SCALE)
    )
    return of_shard, of_values, of_scale
