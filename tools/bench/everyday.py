"""A forward and a backward pass of each program in training.py, run in three ways.

Each way has a process of its own. In one, Dynamo would carry what it has learnt about dynamic sizes
from one backend to the other, and count both against its limit on recompiling.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import re
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from . import heap
from .costs import with_empty_caches
from .table import Row
from .timing import duration, take_turns

_BACKENDS = {"inductor": "inductor", "backend": "pypto"}
# What the process that runs one way keeps between requests.
_own: dict[str, Any] = {}


def _epoch(_: int = 0) -> None:
    """All batches make one turn, since they differ in size."""
    for batch in _own["batches"]:
        _own["model"].zero_grad()
        _own["forward"](*batch).backward()


def _start(kind: Any, way: str, threads: int) -> tuple[float, Any, int]:
    """The seconds until no more is compiled, the last gradients, and the number of batches."""
    heap.keep_memory()
    torch.set_num_threads(threads)
    torch.compiler.reset()
    torch.manual_seed(0)
    model = kind()
    forward = torch.compile(model, backend=_BACKENDS[way]) if way in _BACKENDS else model
    _own.update(model=model, forward=forward, batches=[*model.batches()])
    first = with_empty_caches(_epoch) if way in _BACKENDS else 0.0
    with torch.compiler.set_stance("fail_on_recompile"):
        _epoch()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    return first, torch.cat(gradients).numpy(), len(_own["batches"])


def _measure(kind: Any, workers: dict[str, ProcessPoolExecutor], seconds: float) -> Row:
    def epoch_in(worker: ProcessPoolExecutor) -> Callable[[int], None]:
        return lambda _: worker.submit(_epoch).result()

    threads, first, gradients = torch.get_num_threads(), {}, {}
    for way, worker in workers.items():
        first[way], own, batches = worker.submit(_start, kind, way, threads).result()
        gradients[way] = torch.from_numpy(own)
        # A near tie in an extreme may go the other way once a sum is rounded differently.
        error = (gradients[way] - gradients["eager"]).norm() / gradients["eager"].norm()
        assert error <= 1e-3, (kind, way, error)
    times = take_turns({way: epoch_in(each) for way, each in workers.items()}, 1, seconds, rounds=5)
    steps = {way: each / batches for way, each in times.items()}
    return {"name": kind.__name__, "threads": threads, "first": first, "seconds": steps}


def measure(seconds: float, only: str) -> Iterator[Row]:
    from .training import PROGRAMS

    spawning = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = {
            way: stack.enter_context(ProcessPoolExecutor(1, spawning))
            for way in ("eager", *_BACKENDS)
        }
        for kind in PROGRAMS:
            if re.search(only, kind.__name__):
                yield _measure(kind, workers, seconds)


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
