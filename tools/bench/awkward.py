"""Ordinary calls whose indices or layouts are easy to be slow on."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import pypto_ext

from . import contest, peers
from .contest import Contest, Row, Way
from .timing import duration

Index = Sequence[Tensor]


def _put(table: Tensor, index: Index, values: Tensor, add: bool = False, **more: Way) -> Contest:
    ways: dict[str, Way] = {
        "pypto": lambda x, _: pypto_ext.index_put_(x, index, values, add),
        "pytorch": lambda x, _: x.index_put_(tuple(index), values, add),
    }
    return Contest("", table, {**ways, **more})


def _trained(table: Tensor, index: Index, values: Tensor) -> Contest:
    def way(put: Callable[..., Tensor]) -> Way:
        def step(x: Tensor, _: int) -> Any:
            leaves = (x.detach().requires_grad_(), values.detach().requires_grad_())
            return torch.autograd.grad(put(leaves[0], tuple(index), leaves[1]), leaves, x)

        return step

    ways = {"pypto": way(pypto_ext.index_put), "pytorch": way(torch.index_put)}
    return Contest("", table, ways, same_gradients=False)


def _scalars(places: int, count: int) -> tuple[Tensor, Index, Tensor]:
    return torch.randn(places), [torch.randint(places, [count])], torch.randn(count)


def _sums(places: int, index: Tensor) -> Contest:
    values = torch.randn(len(index))
    index_add_: Way = lambda x, _: x.index_add_(0, index, values)  # noqa: E731
    return _put(torch.zeros(places), [index], values, True, index_add_=index_add_)


def _by_numba(table: Tensor, index: Index, values: Tensor, add: bool) -> Contest:
    if "numba" in peers.missing():
        return _put(table, index, values, add)
    from . import numba_loops

    return _put(table, index, values, add, numba=numba_loops.way(table, [index], values, add))


def _precise() -> Contest:
    table, index, values = _scalars(2_000_000, 2_000_000)
    table, values = table.bfloat16(), values.bfloat16()
    ways: dict[str, Way] = {
        "pypto": lambda x, _: pypto_ext.index_put_(
            x, index, values, True, accumulate_dtype=torch.float32
        ),
        "pytorch": lambda x, _: x.copy_(x.float().index_put_(tuple(index), values.float(), True)),
        "upcast, index_add_": lambda x, _: x.copy_(
            x.float().index_add_(0, index[0], values.float())
        ),
    }
    return Contest("", table, ways)


def _outer(sizes: list[int], counts: list[int]) -> Contest:
    index = [
        torch.randperm(size)[:count].view(-1, *[1] * (len(sizes) - 1 - dim))
        for dim, (size, count) in enumerate(zip(sizes, counts, strict=True))
    ]
    return _put(torch.zeros(sizes), index, torch.randn(counts))


def _warm_decode() -> Contest:
    slots = torch.randperm(4096 * 16)[:64]
    cache, keys = torch.zeros(4096, 16, 8, 128).bfloat16(), torch.randn(64, 8, 128).bfloat16()
    return _by_numba(cache, [slots // 16, slots % 16], keys, False)


def _channels_last() -> Contest:
    table = torch.zeros(256, 64, 28, 28).contiguous(memory_format=torch.channels_last)
    return _put(table, [torch.randperm(256)[:64]], torch.randn(64, 64, 28, 28))


_M = 1_000_000
CALLS: dict[str, Callable[[], Contest]] = {
    "backward, [1000,1] and [1000] into [3000,3000]": lambda: _trained(
        torch.randn(3000, 3000),
        [torch.randint(3000, [1000, 1]), torch.randint(3000, [1000])],
        torch.randn(1000, 1000),
    ),
    "backward, 400,000 into 4 million": lambda: _trained(*_scalars(4 * _M, 400_000)),
    "backward, 1 million into 1,000": lambda: _trained(*_scalars(1000, _M)),
    "backward, one value at 10 million positions": lambda: _trained(
        *_scalars(4 * _M, 10 * _M)[:2], torch.randn([])
    ),
    "accumulate_dtype, 2 million into 2 million": _precise,
    "x[arange(n)[:, None], top2] = v": lambda: _put(
        torch.zeros(100_000, 64),
        [torch.arange(100_000)[:, None], torch.rand(100_000, 64).topk(2).indices],
        torch.randn(100_000, 2),
    ),
    "four broadcast indices, the last of 2": lambda: _outer([64, 64, 64, 8], [50, 50, 50, 2]),
    "10 million sums, reversed": lambda: _sums(10 * _M, torch.arange(10 * _M).flip(0)),
    "10 million sums, round a ring": lambda: _sums(10 * _M, torch.arange(10 * _M).roll(3 * _M)),
    "2 million sums into the first 10,000 of 64 MB": lambda: _sums(
        16 * _M, torch.randint(10_000, [2 * _M])
    ),
    "an unfold input": lambda: _put(
        torch.zeros(_M).unfold(0, 16, 8),
        [torch.randint(100_000, [20_000])],
        torch.randn(20_000, 16),
    ),
    "a channels-last input": _channels_last,
    "a masked fill of x[:, :-1]": lambda: _put(
        torch.zeros(4096, 1025)[:, :-1], [torch.rand(4096, 1024) < 0.5], torch.tensor(1.0)
    ),
    "sorted sums of 1 KiB rows": lambda: _by_numba(
        torch.zeros(10_000, 256),
        [torch.randint(10_000, [100_000]).sort().values],
        torch.randn(100_000, 256),
        True,
    ),
    "kv_decode, on rows that are in cache": _warm_decode,
    "5 million overwrites, reversed": lambda: _put(
        torch.zeros(5 * _M), [torch.arange(5 * _M).flip(0)], torch.randn(5 * _M)
    ),
    "200,000 rows of 9 into 1,000": lambda: _put(
        torch.zeros(1000, 9), [torch.randint(1000, [200_000])], torch.randn(200_000, 9), True
    ),
}


def measure(seconds: float, only: str, thread_counts: Sequence[int]) -> Iterator[Row]:
    for name, make in CALLS.items():
        if re.search(only, name):
            torch.manual_seed(0)
            call = make()
            call.name = name
            yield from contest.measure(call, thread_counts, seconds)


def render(rows: list[Row]) -> str:
    lines = [
        "| call | pypto | vs PyTorch | vs best peer | best peer | time over one thread's |",
        "|---|--:|--:|--:|---|--:|",
    ]
    for row in rows:
        threaded = f"{row['over_one_thread']:.2f}" if row["over_one_thread"] else ""
        lines.append(
            f"| {row['name']} | {duration(row['seconds']['pypto'])} | {row['vs_pytorch']:.2f}x "
            f"| {row['vs_best_peer']:.2f}x | {row['best_peer']} | {threaded} |"
        )
    return "\n".join(lines)
