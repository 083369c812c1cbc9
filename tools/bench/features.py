"""What the options, the drop-in, the functional form and compiled graphs cost."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import pypto_ext

from . import peers
from .table import Row
from .timing import Call, duration, take_turns
from .workloads import Case, Workload, make_case, standard


def _compare(name: str, ours: Call, other: Call, sets: int, seconds: float) -> Row:
    times = take_turns({"this": ours, "other": other}, sets, seconds)
    return {"name": name, "threads": torch.get_num_threads(), "seconds": times}


def _padded(case: Case) -> Case:
    """The same call with a random quarter of its positions set to -1."""
    padding = [torch.rand(case.workload.n) < 0.25 for _ in case.indices]
    indices = [
        tuple(part if part is None else part.masked_fill(pad, -1) for part in index)
        for index, pad in zip(case.indices, padding, strict=True)
    ]
    return dataclasses.replace(case, indices=indices)


def _into_view(cache: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    cache[1].index_put_((index,), rows)
    return rows


def _between_reads(cache: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    old = cache[:2] * 2
    cache[index] = rows
    return old + cache[:2]


def _compiled(name: str, step: Callable[..., Tensor], shape: list[int], seconds: float) -> Row:
    index, rows = torch.tensor([1, 7]), torch.rand(2, shape[-1])
    ours = torch.compile(step, backend="pypto", fullgraph=True)
    theirs = torch.compile(step, fullgraph=True)
    cache, eager = torch.ones(shape), torch.ones(shape)
    assert torch.equal(ours(cache, index, rows), step(eager, index, rows))
    assert torch.equal(cache, eager)
    return _compare(
        f"{name}, compiled / compiled PyTorch",
        lambda _: ours(cache, index, rows),
        lambda _: theirs(cache, index, rows),
        1,
        seconds,
    )


def _variants(case: Case, seconds: float) -> Iterator[Row]:
    name, sets = case.workload.name, len(case.indices)
    plain = peers.ours(case).call
    if name in ("kv_decode", "kv_prefill", "embedding_grad", "histogram", "confusion"):
        padded = peers.ours(_padded(case), skip_out_of_bounds=True).call
        yield _compare(f"{name}: a quarter padded / unpadded", padded, plain, sets, seconds)
    if name in ("embedding_grad_bf16", "moe_combine"):
        stepwise = peers.ours(case, accumulate_dtype=case.table.dtype).call
        yield _compare(f"{name}: rounded once / at each step", plain, stepwise, sets, seconds)
    if name in ("tiny", "kv_decode", "embedding_grad", "histogram"):
        with pypto_ext.enabled():
            drop_in = peers.pytorch(case).call
            yield _compare(f"{name}: drop-in / wrapper", drop_in, plain, sets, seconds)
    if name in ("kv_prefill", "histogram"):
        add = case.workload.accumulate
        yield _compare(
            f"{name}: functional / clone and in place",
            lambda i: pypto_ext.index_put(case.table, case.indices[i], case.values, add),
            lambda i: pypto_ext.index_put_(case.table.clone(), case.indices[i], case.values, add),
            sets,
            seconds,
        )


def _index_add(case: Case) -> Call:
    return lambda i: case.table.index_add_(0, case.places[i], case.values)


def _few_halves(shape: list[int], seconds: float) -> Iterator[Row]:
    """A few thousand 16-bit values, summed into a large table."""
    name = f"4,000 into {shape}"
    half, single = (
        make_case(Workload(name, shape, 4000, dtype=dtype, accumulate=True))
        for dtype in ("bfloat16", "float32")
    )
    sets = min(len(half.indices), len(single.indices))
    calls = (peers.ours(half).call, peers.ours(single).call)
    yield _compare(f"{name}: bfloat16 / float32", *calls, sets, seconds)
    both = {"this": _index_add(half), "other": _index_add(half)}
    times = take_turns(both, sets, seconds, around={"this": pypto_ext.enabled})
    title = f"{name}: drop-in's bfloat16 index_add_ / PyTorch's"
    yield {"name": title, "threads": torch.get_num_threads(), "seconds": times}


def measure(seconds: float) -> Iterator[Row]:
    for shape in ([5_000_000], [1_000_000, 8], [200_000, 64]):
        yield from _few_halves(shape, seconds)
    for workload in standard():
        yield from _variants(make_case(workload), seconds)
    yield _compiled("2 rows into cache[1] of 128 MiB", _into_view, [2, 16384, 1024], seconds)
    yield _compiled("2 rows into 128 MiB between reads", _between_reads, [32768, 1024], seconds)


def render(rows: list[Row]) -> str:
    lines = ["| comparison | first | second | ratio of times |", "|---|--:|--:|--:|"]
    for row in rows:
        this, other = row["seconds"]["this"], row["seconds"]["other"]
        ratio = f"{this / other:.2f}" if this / other > 0.1 else f"1/{other / this:.0f}"
        lines.append(f"| {row['name']} | {duration(this)} | {duration(other)} | {ratio} |")
    return "\n".join(lines)
