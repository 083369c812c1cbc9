"""The operator for `rows @ matrix`, where the graph holds the matrix and most of that is zeros.

A loop that computes the rows leaves those zeros out, and so does sparse_kernel.py for any others.
"""

from __future__ import annotations

import functools
import json
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Matrix(NamedTuple):
    height: int
    # Each column's entries that are not zero, with their rows.
    columns: list[list[tuple[int, float]]]

    @staticmethod
    def of(dense: Tensor) -> Matrix:
        columns: list[list[tuple[int, float]]] = [[] for _ in range(dense.shape[1])]
        for (row, column), entry in zip(
            dense.nonzero().tolist(), dense[dense != 0].tolist(), strict=True
        ):
            columns[column].append((row, entry))
        return Matrix(len(dense), columns)

    @staticmethod
    @functools.lru_cache(64)
    def read(text: str) -> Matrix:
        return Matrix(*json.loads(text))

    def text(self) -> str:
        return json.dumps(self)

    def transposed(self) -> Matrix:
        rows: list[list[tuple[int, float]]] = [[] for _ in range(self.height)]
        for column, entries in enumerate(self.columns):
            for row, entry in entries:
                rows[row].append((column, entry))
        return Matrix(len(self.columns), rows)


def _densely(rows: Tensor, matrix: str) -> Tensor:
    height, columns = Matrix.read(matrix)
    dense = [[0.0] * height for _ in columns]
    for own, entries in zip(dense, columns, strict=True):
        for row, entry in entries:
            own[row] = entry
    return rows @ rows.new_tensor(dense).T


def _result(rows: Tensor, matrix: str) -> Tensor:
    return rows.new_empty(rows.shape[0], len(Matrix.read(matrix).columns))


def _note(ctx: Any, inputs: tuple[Tensor, str], output: Tensor) -> None:
    ctx.matrix = inputs[1]


def _gradient(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    return SPARSE_PRODUCT(grad, Matrix.read(ctx.matrix).transposed().text()), None


_library = torch.library.Library("pypto", "FRAGMENT")
_library.define("_sparse_product(Tensor rows, str matrix) -> Tensor")
SPARSE_PRODUCT = torch.ops.pypto._sparse_product.default
_library.impl("_sparse_product", _densely, "CompositeExplicitAutograd")
torch.library.register_fake(SPARSE_PRODUCT, _result, lib=_library)
torch.library.register_autograd(SPARSE_PRODUCT, _gradient, setup_context=_note, lib=_library)
