"""pypto_ext.torch_scatter beside the package whose functions it has, where that is installed."""

from __future__ import annotations

import importlib.util
import itertools
import re
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from pypto_ext import torch_scatter as ours

from .table import Row
from .timing import duration, take_turns
from .workloads import Workload, draw_places

# Groups, positions, and how those are drawn.
GRAPHS = [(2708, 10_556, "uniform"), (10_000, 200_000, "zipf"), (50_000, 400_000, "uniform")]
WIDTHS = [1, 16, 128]
PASSES = ["forward", "with backward"]
_REDUCTIONS = ("sum", "mean", "min", "max")
FAMILIES = {
    "scatter": [
        f"scatter_{each}"
        for each in (*_REDUCTIONS, "mul", "softmax", "log_softmax", "logsumexp", "std")
    ],
    "segment": [f"segment_{each}_{form}" for form in ("coo", "csr") for each in _REDUCTIONS],
    "gather": ["gather_coo", "gather_csr"],
}


def _packages() -> dict[str, Any]:
    if importlib.util.find_spec("torch_scatter") is None:
        return {"pypto": ours}
    return {"pypto": ours, "torch_scatter": importlib.import_module("torch_scatter")}


def _arguments(name: str, groups: int, index: Tensor, width: int) -> tuple[Tensor, dict[str, Any]]:
    """The size is always given, or the peer would take the maximum of an expanded index."""
    rows = groups if name.startswith("gather") else len(index)
    # The peer is far slower on a column than on a vector.
    src = torch.randn(rows, width).squeeze(1) * (0.01 if name == "scatter_mul" else 1) + 1
    if name.startswith("scatter"):
        return src, {"index": index, "dim": 0, "dim_size": groups}
    index = index.sort().values
    if name.endswith("csr"):
        return src, {"indptr": torch.searchsorted(index, torch.arange(groups + 1))}
    return src, {"index": index, **({} if name == "gather_coo" else {"dim_size": groups})}


def _call(
    function: Any, src: Tensor, keywords: dict[str, Any], grad: Tensor | None
) -> Callable[[int], Tensor]:
    def call(_: int) -> Tensor:
        result = function(src, **keywords)
        result = result[0] if isinstance(result, tuple) else result
        return result if grad is None else torch.autograd.grad(result, src, grad)[0]

    return call


def _times(name: str, src: Tensor, keywords: dict[str, Any], seconds: float) -> dict[str, float]:
    grad = None
    if src.requires_grad:
        grad = torch.rand_like(_call(getattr(ours, name), src, keywords, None)(0))
    calls = {
        each: _call(getattr(package, name), src, keywords, grad)
        for each, package in _packages().items()
    }
    first, *others = (call(0).flatten()[:100_000] for call in calls.values())
    for other in others:
        # The peer's gradient of a deviation of 0 is NaN.
        torch.testing.assert_close(first, other.where(other == other, first), rtol=2e-2, atol=1e-2)
    return take_turns(calls, 1, seconds, rounds=3)


def measure(seconds: float, only: str) -> Iterator[Row]:
    for groups, positions, draw in GRAPHS:
        index = draw_places(Workload("", [groups], positions, draw=draw))
        functions = itertools.chain(*FAMILIES.values())
        for function, width, passes in itertools.product(functions, WIDTHS, PASSES):
            if re.search(only, name := f"{function}, {positions}x{width}, {passes}"):
                src, keywords = _arguments(function, groups, index, width)
                times = _times(function, src.requires_grad_(passes != "forward"), keywords, seconds)
                yield {
                    "name": name,
                    "function": function,
                    "column": f"{width}, {passes}",
                    "threads": torch.get_num_threads(),
                    "seconds": times,
                }


def render(rows: list[Row]) -> str:
    if "torch_scatter" not in rows[0]["seconds"]:
        lines = [f"| {row['name']} | {duration(row['seconds']['pypto'])} |" for row in rows]
        return "\n".join(["| call (torch_scatter is not installed) | pypto |", "|---|--:|", *lines])

    def gains(functions: list[str], column: str | None = None) -> list[float]:
        return [
            row["seconds"]["torch_scatter"] / row["seconds"]["pypto"]
            for row in rows
            if row["function"] in functions and column in (None, row["column"])
        ]

    columns = [f"{width}, {passes}" for width in WIDTHS for passes in PASSES]
    lines = [f"| by width | {' | '.join(columns)} | mean | lowest |", "|---|" + "--:|" * 8]
    for family, functions in FAMILIES.items():
        for title, chosen in (
            *((each, [each]) for each in functions),
            (f"**{family}**", functions),
        ):
            if every := gains(chosen):
                parts = [*(gains(chosen, column) for column in columns), every, [min(every)]]
                cells = [f"{statistics.geometric_mean(p):.2f}x" if p else "" for p in parts]
                lines.append(f"| {title} | {' | '.join(cells)} |")
    return "\n".join(lines)
