"""What `check` tries on a device beyond its results: speed, and graph capture."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import pypto_ext

from ..npu.protocol import Backend

Work = Callable[[], object]
_ONE_LAUNCH: dict[str, Any] = {"skip_out_of_bounds": True, "unique_indices": True}


def _jobs(
    device: torch.device, scatter_rows_: Callable[..., None] | None
) -> Iterator[tuple[str, dict[str, Work]]]:
    def zeros(rows: int, width: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.zeros(rows, width, dtype=dtype, device=device)

    def job(table: torch.Tensor, index: torch.Tensor, add: bool, **options: Any) -> dict[str, Work]:
        rows, values = index.to(device), table.new_ones(len(index), table.size(1))
        ours = functools.partial(pypto_ext.index_put_, table, (rows,), values, add, **options)
        works: dict[str, Work] = {"pypto": ours}
        if not add:
            works["pypto, one launch"] = functools.partial(ours, **_ONE_LAUNCH)
        works["index_put_"] = functools.partial(table.index_put_, (rows,), values, add)
        if scatter_rows_ and not add and table.is_contiguous():
            scatter = functools.partial(scatter_rows_, table, rows[:, None], values)
            works["npu_scatter_nd_update_"] = scatter
        return works

    slots, tokens = torch.randperm(65536), torch.randint(50257, (8192,))
    cache = zeros(65536, 1024, torch.bfloat16)
    yield "KV cache, 64 tokens", job(cache, slots[:64], False)
    yield "KV cache, 4096 tokens", job(cache, slots[:4096], False)
    yield "a strided table", job(cache[:, :512], slots[:4096], False)
    yield "a bfloat16 sum into a large table", job(cache, tokens[:1024], True)
    yield "embedding gradient", job(zeros(50257, 768, torch.float32), tokens, True)


def timings(
    device: torch.device, scatter_rows_: Callable[..., None] | None = None
) -> Iterator[tuple[str, dict[str, float | str]]]:
    """For each job, each contender's best time in milliseconds, or what it raised."""
    wait = torch.get_device_module(device).synchronize

    def once(work: Work) -> float:
        wait()
        start = time.perf_counter()
        work()
        wait()
        return (time.perf_counter() - start) * 1e3

    for name, works in _jobs(device, scatter_rows_):
        results: dict[str, float | str] = {}
        for who, work in works.items():
            try:
                results[who] = min(once(work) for _ in range(10))
            except Exception as error:  # One contender must not hide the others.
                results[who] = f"{type(error).__name__}: {error}"
        yield name, results


def _replays(device: torch.device, backend: Backend, put: Callable[..., object]) -> bool:
    table, values = torch.zeros(8, 32, device=device), torch.ones(2, 32, device=device)
    index = torch.tensor([1, 2], device=device)
    # The first call compiles.
    put(table, (index,), values)
    replay = backend.capture(lambda: put(table, (index,), values))
    table.zero_()
    index.copy_(torch.tensor([6, 3]))
    replay()
    return table.cpu().sum(1).tolist() == [0, 0, 0, 32, 0, 0, 32, 0]


def captures(device: torch.device, backend: Backend) -> Iterator[tuple[str, str]]:
    """For each way to call that a graph can hold, "right" or what went wrong."""
    ways: dict[str, tuple[Callable[..., object], Any]] = {
        "skip_out_of_bounds": (
            functools.partial(pypto_ext.index_put_, skip_out_of_bounds=True),
            contextlib.nullcontext(),
        ),
        "the drop-in": (torch.Tensor.index_put_, pypto_ext.enabled(npu=True)),
    }
    for name, (put, setting) in ways.items():
        try:
            with setting:
                outcome = "right" if _replays(device, backend, put) else "wrong result"
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        yield name, outcome
