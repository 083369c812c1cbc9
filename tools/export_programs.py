"""Stores the small files that tests/compile/test_released.py loads in every later release.

Run it with the released package on the path, once for each torch whose archives should be kept.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import pypto_ext as pypto
from pypto_ext import torch_scatter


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


class Halves(torch.nn.Module):
    """Sums bfloat16, with accumulate_dtype and without."""

    def forward(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        start, terms = x.bfloat16() + 256, values.bfloat16() / 4
        named = pypto.index_put(start, index, terms, True, accumulate_dtype=torch.float32)
        return torch.stack([named, pypto.index_put(start, index, terms, True)]).float()


class Groups(torch.nn.Module):
    """Holds the operators behind torch_scatter's functions."""

    def forward(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        best, position = torch_scatter.scatter_max(values, index, 0, dim_size=4)
        return best + position + torch_scatter.segment_csr(x, torch.arange(0, 5, 2)).sum(0)


class Messages(torch.nn.Module):
    """As a package, it has generated loops over sorted edges, and a write that has no loop."""

    def forward(self, x: Tensor, src: Tensor, dst: Tensor) -> Tensor:
        sums = torch.zeros_like(x).index_add(0, dst, x[src] * x[dst] + 1)
        return pypto.index_put(sums, src, x[dst], reduce="amax", skip_out_of_bounds=True)


def export(module: torch.nn.Module) -> Any:
    length = torch.export.Dim("length")
    example = (torch.zeros(4, 2), torch.tensor([0, 1, 2]), torch.ones(3, 2))
    dynamic = (None, {0: length}, {0: length})
    return torch.export.export(module, example, dynamic_shapes=dynamic, strict=False)


def without_paths(program: Any) -> Any:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
        node.meta.pop("from_node", None)
    return program


def save_prepared(path: Path) -> None:
    gathering = pypto.prepare([[3, 0, 3]], [4], values_index=[1, -1, 0], values_size=2)
    skipping = pypto.prepare([[1, -1, 1], [0, 0, 1]], [4, 2], skip_out_of_bounds=True)
    torch.save({"gathering": gathering, "skipping": skipping}, path)


def save_package(path: Path) -> None:
    """For x86-64 with AVX2. It is stripped, and holds neither its sources nor their paths."""
    edges = {0: torch.export.Dim("edges", min=8)}
    example = (torch.ones(4, 16), torch.arange(12) % 4, torch.arange(12) // 3)
    program = torch.export.export(Messages(), example, dynamic_shapes=(None, edges, edges))
    with tempfile.TemporaryDirectory() as work:
        compiler = Path(work, "g++")
        folders = (Path(torch.__file__).parent, tempfile.gettempdir())
        maps = " ".join(f"-ffile-prefix-map={folder}=." for folder in folders)
        compiler.write_text(f'#!/bin/sh\nexec g++ {maps} "$@"\n')
        compiler.chmod(0o755)
        options = {"cpp.march": "x86-64-v3", "cpp.simdlen": 256, "cpp.cxx": (None, str(compiler))}
        whole = torch._inductor.aoti_compile_and_package(
            without_paths(program),
            package_path=os.path.join(work, path.name),
            inductor_configs={**pypto.inductor_options(), **options},
        )
        with zipfile.ZipFile(whole) as given, zipfile.ZipFile(path, "w") as kept:
            for name in given.namelist():
                file = given.extract(name, work)
                if name.endswith(".so"):
                    subprocess.run(["strip", file], check=True)
                if not name.endswith(".cpp"):
                    kept.write(file, name, zipfile.ZIP_DEFLATED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as tests/released/format1")
    parser.add_argument("--package", action="store_true", help="an AOTInductor package too")
    arguments = parser.parse_args()
    release = ".".join(torch.__version__.split(".")[:2])
    folder = arguments.folder / f"torch{release}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind in (Cache, Input, Functional, Reduced, Gradient, Windows, Halves, Groups):
        name = kind.__name__.lower()
        torch.export.save(without_paths(export(kind())), folder / f"{name}.pt2")
        decomposed = export(kind()).run_decompositions()
        torch.export.save(without_paths(decomposed), folder / f"{name}-decomposed.pt2")
    save_prepared(folder / "prepared.pt")
    if arguments.package:
        (folder / "packages").mkdir(exist_ok=True)
        save_package(folder / "packages" / "messages.pt2")


if __name__ == "__main__":
    main()
