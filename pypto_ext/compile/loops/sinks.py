"""What the generated loops of a graph must produce.

A *sink* is a write or a dense reduction whose values are captured, or a captured tensor that
something else reads and that is therefore stored.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from torch.fx import Node

from ..sizes import Size, expression, is_contiguous
from ..views import operand, value
from .capture import Selection
from .expressions import Expr, Kind

# Marks a write whose accumulate_dtype is ours, and asks only for an accurate sum.
IN_STRETCHES = "pypto_in_stretches"
# So many terms are added in the totals before those are carried into float64.
STRETCH = 32
# Several indices are not sorted, so wider rows are joined into one or left to the operator.
SERIAL_BYTES = 64


class Piece(NamedTuple):
    """Lane k of `value` goes to column `offset + k * step` of a row."""

    value: Expr
    lanes: int
    offset: int
    step: int


@dataclasses.dataclass(eq=False)
class Sink:
    # The node that it replaces.
    node: Node
    domain: Size
    pieces: list[Piece]
    # A node of the pass that needs it.
    anchor: Node
    # Sinks share a loop only if this is equal: the pass, and the updates of inputs before it.
    phase: tuple[bool, int] = (False, 0)

    @property
    def roots(self) -> list[Expr]:
        return [piece.value for piece in self.pieces]

    @property
    def others(self) -> list[Node]:
        """What it needs beside the tensors that its expressions load."""
        return []

    @property
    def order(self) -> list[int]:
        """The node's dimensions, as its loop lays them out."""
        first = self.first_dims
        return [*first, *(dim for dim in range(value(self.node).dim()) if dim not in first)]

    @property
    def first_dims(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def shape(self) -> list[Size]:
        """The shape of the tensor that its loop makes."""
        return [value(self.node).shape[dim] for dim in self.order]

    @property
    def width(self) -> int:
        return sum(piece.lanes for piece in self.pieces)


@dataclasses.dataclass(eq=False, kw_only=True)
class Write(Sink):
    """Its result is contiguous, with the indexed dimensions first."""

    values: Node
    selection: Selection
    reduce: str | None
    # The old row of a place, piece by piece.
    old: list[Expr]
    # None for a dense reduction, whose places each have a `run` of neighbouring positions.
    index: Node | None
    run: Size = 0
    include_self: bool = True
    alpha: float = 1
    # Each step of the reduction is rounded to 16 bits.
    rounds: bool = False
    # Its sum is a part of one that PyTorch makes in blocks, and must keep as many digits.
    in_stretches: bool = False
    # Its result has a spare row, for the positions that are skipped.
    skips: bool = False
    # Its result has only the rows that are selected, and room for as many as there are positions.
    is_sparse: bool = False
    # The operator then stores the selected rows of the result in the table.
    is_stored_back: bool = False
    is_sorted: bool = True
    # An extreme that equals this gives 0.
    limit: float | None = None
    # If set, the result is not the extreme but its position: the first expression where the extreme
    # was found, or else the second.
    ranks: tuple[Expr, ...] = ()

    @property
    def roots(self) -> list[Expr]:
        return [*super().roots, *self.selection.entries, *self.ranks]

    @property
    def others(self) -> list[Node]:
        tables = [each.data.tensor for each in self.old if each.op is Kind.LOAD][:1]
        tables += [operand(self.node)] if self.is_stored_back else []
        return [self.index, *tables] if self.index and self.is_sorted else tables

    @property
    def first_dims(self) -> tuple[int, ...]:
        return self.selection.dims

    @property
    def shape(self) -> list[Size]:
        rows, *rest = super().shape
        return [self.domain if self.is_sparse else rows + int(self.skips), *rest]

    @property
    def key(self) -> tuple[Expr, Any, bool]:
        """Writes with one key share a sort."""
        return self.selection.entries[0], expression(self.domain), self.is_sparse

    @property
    def keeps_layout(self) -> bool:
        is_first = self.selection.dims[0] == 0 and not self.is_sparse
        return is_first and is_contiguous(value(self.node))


@dataclasses.dataclass(eq=False, kw_only=True)
class Store(Sink):
    """Its result is contiguous, with the positions first."""

    dims: tuple[int, ...]

    @property
    def first_dims(self) -> tuple[int, ...]:
        return self.dims
