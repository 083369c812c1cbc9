"""out[dst] += x[src] * w, beside eager PyTorch, Inductor and a CSR product."""

from __future__ import annotations

import re
import statistics
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor

import pypto_ext

from .table import Row
from .timing import Call, duration, take_turns
from .workloads import Workload, draw_places

GRAPHS = [(169343, 64, 1166243), (20000, 128, 400000), (3000, 128, 60000)]
_PEERS = ("eager", "inductor", "csr")


def _by_index_put(out: Tensor, x: Tensor, src: Tensor, dst: Tensor, w: Tensor) -> None:
    out.index_put_((dst,), x[src] * w, True)


def _measure(name: str, nodes: int, width: int, edges: int, draw: str, seconds: float) -> Row:
    """Eager PyTorch gets the better of its two spellings."""
    out, x, w = torch.zeros(nodes, width), torch.randn(nodes, width), torch.rand(edges, 1)
    src, dst = (draw_places(Workload(name, [nodes], edges, draw=d)) for d in ("uniform", draw))
    matrix = torch.sparse_coo_tensor(torch.stack([dst, src]), w[:, 0], (nodes, nodes))
    matrix = matrix.coalesce().to_sparse_csr()
    torch.compiler.reset()
    compiled = torch.compile(_by_index_put, dynamic=False)
    calls: dict[str, Call] = {
        "pypto": lambda _: pypto_ext.index_put_(
            out, dst, x, True, values_index=src, values_scale=w
        ),
        "index_put_": lambda _: _by_index_put(out, x, src, dst, w),
        "index_add_": lambda _: out.index_add_(0, dst, x.index_select(0, src) * w),
        "inductor": lambda _: compiled(out, x, src, dst, w),
        "csr": lambda _: out.addmm_(matrix, x),
    }
    expected = (matrix.double() @ x.double()).float()
    for call in calls.values():
        out.zero_()
        call(0)
        torch.testing.assert_close(out, expected, rtol=1e-3, atol=1e-2)
    times = take_turns(calls, 1, seconds)
    times["eager"] = min(times["index_put_"], times["index_add_"])
    return {"name": name, "threads": torch.get_num_threads(), "seconds": times}


def measure(seconds: float, only: str) -> Iterator[Row]:
    warnings.filterwarnings("ignore", "Sparse")
    for nodes, width, edges in GRAPHS:
        for draw in ("uniform", "zipf"):
            if re.search(only, name := f"{nodes}x{width}, {edges} edges, {draw}"):
                yield _measure(name, nodes, width, edges, draw, seconds)


def render(rows: list[Row]) -> str:
    lines = ["| graph | pypto | vs eager | vs Inductor | vs CSR |", "|---|--:|--:|--:|--:|"]
    gains = [[row["seconds"][peer] / row["seconds"]["pypto"] for peer in _PEERS] for row in rows]
    for row, own in zip(rows, gains, strict=True):
        cells = " | ".join(f"{gain:.2f}x" for gain in own)
        lines.append(f"| {row['name']} | {duration(row['seconds']['pypto'])} | {cells} |")
    means = (f"**{statistics.geometric_mean(each):.2f}x**" for each in zip(*gains, strict=True))
    return "\n".join([*lines, f"| **geometric mean** | | {' | '.join(means)} |"])
