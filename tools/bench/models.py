"""One step of each program in layers.py, run in four ways."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import pypto_ext

from .costs import peak_bytes, with_empty_caches
from .layers import HEADLINE, OTHERS, Program
from .table import Row
from .timing import duration, take_turns

_RUNS = 3
Step = Callable[[int], Tensor]


def _steps(program: Program) -> dict[str, Step]:
    network = program.network

    def step_of(forward: Callable[..., Tensor]) -> Step:
        def step(number: int) -> Tensor:
            *arguments, labels = program.batches[number]
            if labels is None:
                return forward(*arguments)
            network.zero_grad()
            torch.nn.functional.cross_entropy(forward(*arguments), labels).backward()
            return torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])

        return step

    def with_drop_in(number: int) -> Tensor:
        with pypto_ext.enabled():
            return step_of(network)(number)

    return {
        "eager": step_of(network),
        "drop-in": with_drop_in,
        "inductor": step_of(torch.compile(network)),
        "backend": step_of(torch.compile(network, backend="pypto")),
    }


def _measure(name: str, make: Callable[[], Program], seconds: float) -> Row:
    torch.manual_seed(0)
    torch.compiler.reset()
    steps = _steps(program := make())
    expected = steps["eager"](0)
    row: Row = {"name": name, "threads": torch.get_num_threads()}
    row.update(first={}, peak={}, results={})
    for way in ("inductor", "backend"):
        row["first"][way] = with_empty_caches(steps[way])
        for number in range(len(program.batches)):
            steps[way](number)
        row["results"][way] = len({steps[way](0).numpy().tobytes() for _ in range(_RUNS)})
        row["peak"][way] = peak_bytes(steps[way])
    for way, step in steps.items():
        # A near tie in an extreme may go the other way once a sum is rounded differently.
        assert (step(0) - expected).norm() <= 1e-3 * expected.norm(), (name, way)
    times = take_turns(
        {way: steps[way] for way in ("eager", "drop-in")}, len(program.batches), 0, rounds=3
    )
    compiled = {way: steps[way] for way in ("inductor", "backend")}
    return {**row, "seconds": {**times, **take_turns(compiled, len(program.batches), seconds)}}


def measure(seconds: float, only: str) -> Iterator[Row]:
    """The others run only if `only` asks for some."""
    # Both backends compile every piece of a model.
    torch._dynamo.config.recompile_limit = 64
    for name, make in {**HEADLINE, **(OTHERS if only else {})}.items():
        if re.search(only, name):
            yield _measure(name, make, seconds)


def render(rows: list[Row]) -> str:
    """Each ratio is above 1 where we are ahead. The last column counts different results."""
    columns = {
        "drop-in vs eager": ("seconds", "eager", "drop-in"),
        "backend vs eager": ("seconds", "eager", "backend"),
        "backend vs Inductor": ("seconds", "inductor", "backend"),
        "Inductor's peak memory over ours": ("peak", "inductor", "backend"),
        "its first step over ours": ("first", "inductor", "backend"),
    }
    lines = [
        f"| program | eager | {' | '.join(columns)} | results in {_RUNS} runs |",
        "|---|" + "--:|" * (1 + len(columns)) + "---|",
    ]
    gains = [[row[kind][a] / row[kind][b] for kind, a, b in columns.values()] for row in rows]
    for row, own in zip(rows, gains, strict=True):
        cells = " | ".join(f"{gain:.2f}x" for gain in own)
        results = ", ".join(f"{way} {count}" for way, count in row["results"].items())
        lines.append(
            f"| {row['name']} | {duration(row['seconds']['eager'])} | {cells} | {results} |"
        )
    for title, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        cells = " | ".join(f"**{summary(each):.2f}x**" for each in zip(*gains, strict=True))
        lines.append(f"| **{title}** | | {cells} | |")
    return "\n".join(lines)
