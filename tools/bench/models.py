"""One training step of unchanged PyTorch Geometric models, run in four ways."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import pypto_ext

from .table import Row
from .timing import Call, duration, take_turns

NODES, EDGES, CLASSES, LAYERS = 20_000, 300_000, 16, 2
_RUNS = 10

# Each is a class of torch_geometric.nn, a width and its options.
Model = tuple[str, int, dict[str, Any]]
HEADLINE: dict[str, Model] = {
    "GCN": ("GCN", 64, {}),
    "GraphSAGE, mean": ("GraphSAGE", 64, {}),
    "GraphSAGE, max": ("GraphSAGE", 64, {"aggr": "max"}),
    "GAT, 4 heads": ("GAT", 64, {"heads": 4}),
}
OTHERS: dict[str, Model] = {
    "GCN, width 20": ("GCN", 20, {}),
    "GraphSAGE, min, width 128": ("GraphSAGE", 128, {"aggr": "min"}),
    "GraphSAGE, std": ("GraphSAGE", 64, {"aggr": "std"}),
    "GraphSAGE, softmax": ("GraphSAGE", 32, {"aggr": "softmax"}),
    "GIN": ("GIN", 64, {}),
    "GAT, 8 heads": ("GAT", 64, {"heads": 8}),
    "GATv2, 4 heads": ("GAT", 64, {"heads": 4, "v2": True}),
    "EdgeCNN, width 32": ("EdgeCNN", 32, {}),
}


def _steps(model: Model) -> dict[str, Callable[[], Tensor]]:
    from torch_geometric import nn

    torch.manual_seed(0)
    torch.compiler.reset()
    kind, width, options = model
    network = getattr(nn, kind)(width, width, LAYERS, CLASSES, **options)
    nodes, edges = torch.randn(NODES, width), torch.randint(NODES, (2, EDGES))
    labels = torch.randint(CLASSES, (NODES,))

    def step_of(forward: Callable[..., Tensor]) -> Callable[[], Tensor]:
        def step() -> Tensor:
            network.zero_grad()
            torch.nn.functional.cross_entropy(forward(nodes, edges), labels).backward()
            return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])

        return step

    def with_drop_in() -> Tensor:
        with pypto_ext.enabled():
            return step_of(network)()

    return {
        "eager": step_of(network),
        "drop-in": with_drop_in,
        "inductor": step_of(torch.compile(network)),
        "backend": step_of(torch.compile(network, backend="pypto")),
    }


def _as_call(step: Callable[[], Tensor]) -> Call:
    return lambda _: step()


def _measure(name: str, model: Model, seconds: float) -> Row:
    steps = _steps(model)
    expected = steps["eager"]()
    results = {}
    for way, step in steps.items():
        # A near tie in an extreme may go the other way once a sum is rounded differently.
        assert (step() - expected).norm() <= 1e-3 * expected.norm(), (name, way)
        if torch.get_num_threads() > 1:
            results[way] = len({step().numpy().tobytes() for _ in range(_RUNS)})
    calls: dict[str, Call] = {way: _as_call(step) for way, step in steps.items()}
    times = take_turns(calls, 1, seconds)
    return {"name": name, "threads": torch.get_num_threads(), "seconds": times, "results": results}


def measure(seconds: float, only: str) -> Iterator[Row]:
    """The others run only if `only` asks for some."""
    # Both backends compile every piece of a model.
    torch._dynamo.config.recompile_limit = 64
    for name, model in {**HEADLINE, **(OTHERS if only else {})}.items():
        if re.search(only, name):
            yield _measure(name, model, seconds)


def render(rows: list[Row]) -> str:
    """The last column counts the different gradients that Inductor, the drop-in and we gave."""
    pairs = (("eager", "drop-in"), ("eager", "backend"), ("inductor", "backend"))
    lines = [
        "| model | eager | drop-in vs eager | backend vs eager | backend vs Inductor "
        f"| results in {_RUNS} runs |",
        "|---|--:|--:|--:|--:|---|",
    ]
    gains = [[row["seconds"][a] / row["seconds"][b] for a, b in pairs] for row in rows]
    for row, own in zip(rows, gains, strict=True):
        cells = " | ".join(f"{gain:.2f}x" for gain in own)
        results = ", ".join(f"{way} {count}" for way, count in row["results"].items())
        lines.append(
            f"| {row['name']} | {duration(row['seconds']['eager'])} | {cells} | {results} |"
        )
    means = (f"**{statistics.geometric_mean(each):.2f}x**" for each in zip(*gains, strict=True))
    return "\n".join([*lines, f"| **geometric mean** | | {' | '.join(means)} | |"])
