"""out[dst] += x[src] * w with and without prepared indices, and the backward pass of an extreme."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

import pypto_ext

from .table import Row
from .timing import Call, duration, take_turns
from .workloads import Workload, draw_places

# Nodes and edges. The first graph's rows fit L2 or L3, and the last one's do not.
GRAPHS = [(3000, 60_000), (20_000, 300_000), (169_343, 1_166_243)]
WIDTHS = [4, 7, 8, 16, 33, 64, 100, 128, 256]
# Each column is the second contender's time over the first's.
COLUMNS = {
    "prepared vs embedding_bag": ("prepared, sorted", "embedding_bag"),
    "the same, our edges shuffled": ("prepared", "embedding_bag"),
    "unprepared vs numba": ("unprepared", "numba"),
    "prepare vs torch.sort": ("prepare", "sort"),
    "amax backward vs PyTorch": ("our backward", "their backward"),
}
# PyTorch's backward pass makes several tensors of the messages' size.
_MOST_MESSAGES = 20_000_000


def _sums(x: Tensor, src: Tensor, dst: Tensor, w: Tensor) -> dict[str, Call]:
    """embedding_bag needs its edges and weights sorted, and returns a new tensor."""
    from .numba_loops import gather_and_sum

    out, nodes = torch.zeros_like(x), len(x)
    to, order = dst.sort(stable=True)
    rows, weights = src[order], w[order]
    starts = torch.searchsorted(to, torch.arange(nodes))
    shuffled, in_order = (
        pypto_ext.prepare(index, [nodes], values_index=each, values_size=nodes)
        for index, each in ((dst, src), (to, rows))
    )
    arrays = [each.numpy() for each in (out, x, src, dst, w[:, 0])]
    flat, put_ = weights[:, 0], pypto_ext.index_put_
    calls: dict[str, Call] = {
        "prepared": lambda _: put_(out, shuffled, x, True, values_scale=w),
        "prepared, sorted": lambda _: put_(out, in_order, x, True, values_scale=weights),
        "unprepared": lambda _: put_(out, dst, x, True, values_index=src, values_scale=w),
        "numba": lambda _: gather_and_sum(*arrays),
    }

    def bags(_: int) -> Tensor:
        return F.embedding_bag(rows, x, starts, mode="sum", per_sample_weights=flat)

    for call in calls.values():
        out.zero_()
        call(0)
        torch.testing.assert_close(out, bags(0), rtol=1e-3, atol=1e-2)
    return {**calls, "embedding_bag": bags}


def _backward_passes(x: Tensor, dst: Tensor) -> dict[str, Call]:
    messages = torch.randn(len(dst), x.shape[1], requires_grad=True)
    ours = pypto_ext.index_put(x, dst, messages, reduce="amax")
    theirs = x.scatter_reduce(0, dst[:, None].expand_as(messages), messages, "amax")

    def backward(result: Tensor) -> Call:
        return lambda _: torch.autograd.grad(result, messages, x, retain_graph=True)

    torch.testing.assert_close(backward(ours)(0), backward(theirs)(0))
    return {"our backward": backward(ours), "their backward": backward(theirs)}


def _measure(name: str, nodes: int, edges: int, width: int, draw: str, seconds: float) -> Row:
    x, w = torch.randn(nodes, width), torch.rand(edges, 1)
    src, dst = (draw_places(Workload(name, [nodes], edges, draw=d)) for d in ("uniform", draw))
    times = take_turns(_sums(x, src, dst, w), 1, seconds)
    if width == WIDTHS[0]:
        sorts: dict[str, Call] = {
            "prepare": lambda _: pypto_ext.prepare(dst, [nodes]),
            "sort": lambda _: dst.sort(stable=True),
        }
        times.update(take_turns(sorts, 1, seconds))
    if edges * width <= _MOST_MESSAGES:
        times.update(take_turns(_backward_passes(x, dst), 1, 0))
    return {"name": name, "threads": torch.get_num_threads(), "seconds": times}


def measure(seconds: float, only: str) -> Iterator[Row]:
    for (nodes, edges), width, draw in itertools.product(GRAPHS, WIDTHS, ("uniform", "zipf")):
        if re.search(only, name := f"{nodes}x{width}, {edges} edges, {draw}"):
            yield _measure(name, nodes, edges, width, draw, seconds)


def render(rows: list[Row]) -> str:
    lines = [f"| graph | prepared | {' | '.join(COLUMNS)} |", "|---|" + "--:|" * (1 + len(COLUMNS))]
    gains: dict[str, list[float]] = {name: [] for name in COLUMNS}
    for row in rows:
        times, cells = row["seconds"], []
        for name, (ours, theirs) in COLUMNS.items():
            if ours in times:
                gains[name].append(times[theirs] / times[ours])
            cells.append(f"{gains[name][-1]:.2f}x" if ours in times else "")
        lines.append(f"| {row['name']} | {duration(times['prepared'])} | {' | '.join(cells)} |")
    for title, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        cells = [f"**{summary(each):.2f}x**" if each else "" for each in gains.values()]
        lines.append(f"| **{title}** | | {' | '.join(cells)} |")
    return "\n".join(lines)
