"""A forward and a backward pass of each program in training.py, run in three ways."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .costs import with_empty_caches
from .table import Row
from .timing import duration, take_turns


def _measure(kind: Any, seconds: float) -> Row:
    torch.manual_seed(0)
    torch.compiler.reset()
    model = kind()
    batches = [*model.batches()]

    def epoch_of(forward: Callable[..., Tensor]) -> Callable[[int], None]:
        """All batches make one turn, since they differ in size."""

        def epoch(_: int) -> None:
            for batch in batches:
                model.zero_grad()
                forward(*batch).backward()

        return epoch

    def gradients(way: str) -> Tensor:
        epochs[way](0)
        return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])

    epochs = {
        "eager": epoch_of(model),
        "inductor": epoch_of(torch.compile(model)),
        "backend": epoch_of(torch.compile(model, backend="pypto")),
    }
    expected, first = gradients("eager"), {}
    for way in ("inductor", "backend"):
        first[way] = with_empty_caches(epochs[way])
        with torch.compiler.set_stance("fail_on_recompile"):
            # A near tie in an extreme may go the other way once a sum is rounded differently.
            assert (gradients(way) - expected).norm() <= 1e-3 * expected.norm(), (kind, way)
    times = take_turns(epochs, 1, seconds, rounds=5)
    return {
        "name": kind.__name__,
        "threads": torch.get_num_threads(),
        "first": first,
        "seconds": {way: each / len(batches) for way, each in times.items()},
    }


def measure(seconds: float, only: str) -> Iterator[Row]:
    from .training import PROGRAMS

    return (_measure(kind, seconds) for kind in PROGRAMS if re.search(only, kind.__name__))


def render(rows: list[Row]) -> str:
    """Each ratio is above 1 where we are ahead."""
    lines = [
        "| program | eager | compiling | backend vs eager | vs Inductor | vs the better "
        "| Inductor's compiling over ours |",
        "|---|" + "--:|" * 6,
    ]
    gains = []
    for row in rows:
        times, first = row["seconds"], row["first"]
        peers = [times[way] / times["backend"] for way in ("eager", "inductor")]
        gains.append([*peers, min(peers), first["inductor"] / first["backend"]])
        cells = [duration(times["eager"]), duration(first["backend"])]
        cells += [f"{gain:.2f}x" for gain in gains[-1]]
        lines.append(f"| {row['name']} | {' | '.join(cells)} |")
    for title, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        cells = [f"**{summary(each):.2f}x**" for each in zip(*gains, strict=True)]
        lines.append(f"| **{title}** | | | {' | '.join(cells)} |")
    return "\n".join(lines)
