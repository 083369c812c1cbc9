"""Assembles a stiffness matrix again and again on one mesh, as a nonlinear solver does.

The mesh decides which entry of the sparse matrix each element's numbers are added to. That is
worked out and prepared once, so each assembly is one call.
"""

from __future__ import annotations

import argparse
import itertools
import time
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

import pypto_ext as pypto


def cube_mesh(cells: int) -> Tensor:
    """The eight nodes of each brick."""
    nodes = torch.arange((cells + 1) ** 3).view([cells + 1] * 3)
    corners = itertools.product([slice(0, -1), slice(1, None)], repeat=3)
    return torch.stack([nodes[corner].flatten() for corner in corners], 1)


def unit_stiffness() -> Tensor:
    """Of Laplace's equation on one trilinear brick."""
    slope = torch.tensor([[1.0, -1], [-1, 1]], dtype=torch.float64)
    mass = torch.tensor([[2.0, 1], [1, 2]], dtype=torch.float64) / 6
    axes = [(slope, mass, mass), (mass, slope, mass), (mass, mass, slope)]
    return torch.stack([a.kron(b).kron(c) for a, b, c in axes]).sum(0)


def seconds(assemble: Callable[[Tensor], Tensor], local: Tensor) -> float:
    start = time.perf_counter()
    for _ in range(5):
        assemble(local)
    return (time.perf_counter() - start) / 5


def main(cells: int) -> None:
    bricks, size = cube_mesh(cells), (cells + 1) ** 3
    rows, columns = torch.broadcast_tensors(bricks[:, :, None], bricks[:, None, :])
    pairs = torch.stack([rows.flatten(), columns.flatten()])

    # Once for the mesh: the matrix's pattern, and the entry that each number goes to.
    pattern, entry = (pairs[0] * size + pairs[1]).unique(return_inverse=True)
    where = torch.stack([pattern // size, pattern % size])
    entries = pypto.prepare(entry, pattern.shape)

    def by_prepared(local: Tensor) -> Tensor:
        sums = pypto.index_put_(local.new_zeros(len(pattern)), entries, local.flatten(), True)
        return torch.sparse_coo_tensor(where, sums, (size, size), is_coalesced=True)

    def by_coalescing(local: Tensor) -> Tensor:
        return torch.sparse_coo_tensor(pairs, local.flatten(), (size, size)).coalesce()

    local = (1 + torch.rand(len(bricks), 1, 1)) * unit_stiffness()
    torch.testing.assert_close(by_prepared(local), by_coalescing(local))
    ours, theirs = seconds(by_prepared, local), seconds(by_coalescing, local)
    print(f"{len(bricks):,} elements, {len(pattern):,} entries")
    print(f"coalesce: {theirs * 1e3:.1f} ms")
    print(f"prepared: {ours * 1e3:.1f} ms, {theirs / ours:.0f} times as fast")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=40, help="along each edge of the cube")
    main(parser.parse_args().cells)
