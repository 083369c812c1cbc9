"""Times `compile_model` on force fields, beside eager mode, Inductor and symmetrix-xl."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import pypto_ext as pypto
from pypto_ext._runtime import unstable
from pypto_ext.compile.models import compiled, rewrites

from . import force_jobs as jobs
from .costs import peak_bytes, with_empty_caches
from .table import Row
from .timing import Call, duration, take_turns

_convolution = functools.partial(functools.partial, jobs.convolution)
JOBS: dict[str, tuple[str, Callable[[], jobs.Job]]] = {
    "128x0e+64x1e+32x2e, degree 2": ("e3nn", _convolution("128x0e+64x1e+32x2e", 2)),
    "128x0e+128x1e, degree 3": ("e3nn", _convolution("128x0e+128x1e", 3)),
    "32x0e+32x1e+32x2e, degree 2, float64": (
        "e3nn",
        _convolution("32x0e+32x1e+32x2e", 2, torch.float64),
    ),
    "SevenNet-0": ("sevenn", jobs.sevennet),
    "SevenNet-0, training": ("sevenn", jobs.sevennet_training),
    "MACE": ("mace", jobs.mace),
    "MACE, training": ("mace", jobs.mace_training),
}
# What the process that runs symmetrix-xl keeps between requests.
_own: dict[str, Any] = {}


def _with_stock_inductor(model: torch.nn.Module) -> None:
    """Dynamo cannot trace these models, so Inductor gets our trace, shortened as ours is."""

    def compiler(traced: Any, inputs: list[Any]) -> Any:
        return unstable.compile_fx(rewrites.rewritten(traced, drops_zeros=False), inputs)

    unstable.replace_call(model, compiled.CompiledCall(model, compiler).run)


def _start_symmetrix(path: str) -> None:
    calculator = importlib.import_module("symmetrix").Symmetrix(
        path, species=[jobs.SILICON], dtype="float32", execution_profile="speed"
    )
    _own["step"] = jobs.through_ase(calculator)


def _step_of_symmetrix(number: int) -> Any:
    return _own["step"](number)


@contextlib.contextmanager
def _symmetrix(model: torch.nn.Module) -> Iterator[Call]:
    """In a process of its own, since it sets its number of threads once."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker,
        mock.patch.dict(os.environ, OMP_NUM_THREADS=str(torch.get_num_threads())),
    ):
        torch.save(model, path := Path(folder, "mace.model"))
        worker.submit(_start_symmetrix, str(path)).result()
        yield lambda number: worker.submit(_step_of_symmetrix, number).result()


def _error(ours: Sequence[Any], right: Sequence[Any]) -> float:
    pairs = zip(map(torch.as_tensor, ours), map(torch.as_tensor, right), strict=True)
    return max(((one - other).abs().max() / other.abs().max()).item() for one, other in pairs)


def _measure(name: str, make: Callable[[], jobs.Job], seconds: float, with_peers: bool) -> Row:
    def seeded() -> jobs.Job:
        torch.manual_seed(0)
        return make()

    compilers: dict[str, Any] = {
        "backend": pypto.compile_model,
        **({"inductor": _with_stock_inductor} if with_peers else {}),
    }
    eager, first = seeded(), {}
    calls: dict[str, Any] = {"eager": eager.step}
    for way, compile in compilers.items():
        model, calls[way] = seeded()
        compile(model)
        first[way] = with_empty_caches(calls[way])
    with contextlib.ExitStack() as stack:
        if with_peers and name == "MACE" and importlib.util.find_spec("symmetrix"):
            calls["symmetrix"] = stack.enter_context(_symmetrix(eager.model))
        right = calls["eager"](1)
        errors = {way: _error(call(1), right) for way, call in calls.items()}
        assert max(errors.values()) < 1e-3 and errors["backend"] < 1e-4, (name, errors)
        peak = {way: peak_bytes(calls[way]) for way in ("eager", "backend")}
        times = take_turns(calls, 2, seconds, rounds=5)
    row = {"name": name, "threads": torch.get_num_threads(), "first": first, "peak": peak}
    return {**row, "error": errors["backend"], "seconds": times}


def measure(seconds: float, only: str, with_peers: bool = True) -> Iterator[Row]:
    for name, (library, make) in JOBS.items():
        if re.search(only, name) and importlib.util.find_spec(library):
            yield _measure(name, make, seconds, with_peers)


def render(rows: list[Row]) -> str:
    lines = [
        "| job | backend | vs eager | vs Inductor | vs symmetrix-xl | share of eager's memory "
        "| error | first step | Inductor's |",
        "|---|" + "--:|" * 8,
    ]
    for row in rows:
        times, first = row["seconds"], row["first"]
        gains = [
            f"{times[w] / times['backend']:.2f}x" if w in times else ""
            for w in ("eager", "inductor", "symmetrix")
        ]
        cells = [row["name"], duration(times["backend"]), *gains]
        cells += [f"{row['peak']['backend'] / row['peak']['eager']:.2f}", f"{row['error']:.0e}"]
        cells += [duration(first[way]) if way in first else "" for way in ("backend", "inductor")]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
