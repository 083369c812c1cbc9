"""Exports the small programs that tests/compile/test_released.py loads in every later release.

Run it with the released package on the path, once for each torch whose archives should be kept.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import pypto_ext as pypto


class Cache(torch.nn.Module):
    """Updates a view of a buffer, with options."""

    rows: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(2, 4, 2))

    def forward(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        pypto.index_put_(self.rows[1], index, values, skip_out_of_bounds=True, tile_shape=[2])
        return self.rows[1] + x


class Input(torch.nn.Module):
    """Updates an input under PyPTO's contract."""

    def forward(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        return pypto.index_put_(x, index, values, True, strict=True) * 2


class Functional(torch.nn.Module):
    """Returns new tensors: precise sums, and a mask behind a None."""

    def forward(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        y = pypto.index_put(x, index, values, True, accumulate_dtype=torch.float64)
        return pypto.index_put(y, [None, x[0] > 0], -1)


class Reduced(torch.nn.Module):
    """Reduces gathered and scaled values, in place and not."""

    def forward(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        pypto.index_put_(x, index, values, reduce="mean", include_self=False)
        return pypto.index_put(x, index, x, reduce="amax", values_index=index, values_scale=values)


class Gradient(torch.nn.Module):
    """Holds both backward operators."""

    def forward(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        values = values.detach().requires_grad_()
        extreme = pypto.index_put(x, index, values, reduce="amin", include_self=False)
        total = extreme.square().sum() + pypto.index_put(x, index, values).sum()
        return torch.autograd.grad(total, values)[0]


class Windows(torch.nn.Module):
    """Once decomposed, it holds the operator of compiled graphs."""

    def forward(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        pypto.index_put_(x.view(-1).unfold(0, 2, 1), index, values, True)
        return x * 2


def export(module: torch.nn.Module) -> Any:
    length = torch.export.Dim("length")
    example = (torch.zeros(4, 2), torch.tensor([0, 1, 2]), torch.ones(3, 2))
    dynamic = (None, {0: length}, {0: length})
    return torch.export.export(module, example, dynamic_shapes=dynamic, strict=False)


def save(program: Any, path: Path) -> None:
    for node in program.graph.nodes:
        # These hold the paths of the machine that exported.
        node.meta.pop("stack_trace", None)
        node.meta.pop("from_node", None)
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as tests/released/format1")
    release = ".".join(torch.__version__.split(".")[:2])
    folder = parser.parse_args().folder / f"torch{release}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind in (Cache, Input, Functional, Reduced, Gradient, Windows):
        name = kind.__name__.lower()
        save(export(kind()), folder / f"{name}.pt2")
        save(export(kind()).run_decompositions(), folder / f"{name}-decomposed.pt2")


if __name__ == "__main__":
    main()
