"""PyTorch's sibling operators in its own spelling, with the drop-in on against off."""

from __future__ import annotations

import dataclasses
import math
import re
import statistics
import warnings
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import pypto_ext

from .table import Row
from .timing import Call, take_turns
from .workloads import Workload, draw_places

# Index sets take turns, so that the rows of one call are not in the cache from the last.
_SETS = 4
_SMALL = "two rows"


@dataclasses.dataclass(frozen=True)
class Table:
    shape: list[int]
    positions: int
    dtype: torch.dtype = torch.float32
    draw: str = "uniform"

    @property
    def name(self) -> str:
        if self.positions == 2:
            return f"{_SMALL} of {math.prod(self.shape[1:])}"
        return f"{'bf16 ' * (self.dtype == torch.bfloat16)}{'x'.join(map(str, self.shape))}"


TABLES = [
    Table([169343, 64], 1166243),
    Table([169343, 8], 1166243),
    Table([169343], 1166243),
    Table([5000, 3], 300000),
    Table([3000, 128], 60000),
    Table([50257, 768], 8192, torch.bfloat16, "zipf"),
    Table([4096, 2048], 1024, torch.bfloat16),
    Table([100, 64], 2),
    Table([100], 2),
]

# Each takes the table, the index, the index expanded to the source's shape, and the source.
Spelling = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
SPELLINGS: dict[str, Spelling] = {
    "index_add_": lambda x, i, e, s: x.index_add_(0, i, s),
    "scatter_add_": lambda x, i, e, s: x.scatter_add_(0, e, s),
    "scatter_reduce_ amax": lambda x, i, e, s: x.scatter_reduce_(0, e, s, "amax"),
    "scatter_reduce_ mean": lambda x, i, e, s: x.scatter_reduce_(0, e, s, "mean"),
    "scatter_reduce_ amax, no self": lambda x, i, e, s: x.scatter_reduce_(
        0, e, s, "amax", include_self=False
    ),
    "index_reduce_ amax": lambda x, i, e, s: x.index_reduce_(0, i, s, "amax"),
    "x[i]": lambda x, i, e, s: x[i],
    "index_copy_": lambda x, i, e, s: x.index_copy_(0, i, s),
    "index_select": lambda x, i, e, s: x.index_select(0, i),
    "gather": lambda x, i, e, s: x.gather(0, e),
    "embedding backward": lambda x, i, e, s: torch.ops.aten.embedding_dense_backward(
        s.view(len(i), -1), i, len(x), -1, False
    ),
}


def _check(spelling: Spelling, x: Tensor, *rest: Tensor) -> None:
    """PyTorch's index_copy_ lets any repeat win unless it has one thread.

    Some of its kernels round a 16-bit sum at each step, so those run in float32.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    wide = [each.float() if each.itemsize == 2 else each for each in (x.clone(), *rest)]
    expected = spelling(*wide).to(x.dtype)
    torch.set_num_threads(threads)
    with pypto_ext.enabled():
        result = spelling(x.clone(), *rest)
    torch.testing.assert_close(result, expected, rtol=0.02 if x.itemsize == 2 else 1e-5, atol=1e-5)


def _measure(name: str, table: Table, seconds: float) -> Row:
    spelling = SPELLINGS[name]
    x = torch.randn(table.shape).to(table.dtype)
    source = torch.randn(table.positions, *table.shape[1:]).to(table.dtype)
    workload = Workload(name, table.shape, table.positions, draw=table.draw)
    indices = [draw_places(workload) for _ in range(_SETS)]
    expanded = [i.view(-1, *[1] * (x.dim() - 1)).expand_as(source) for i in indices]
    _check(spelling, x, indices[0], expanded[0], source)

    def call(number: int) -> None:
        spelling(x, indices[number], expanded[number], source)

    calls: dict[str, Call] = {"on": call, "off": call}
    times = take_turns(calls, _SETS, seconds, around={"on": pypto_ext.enabled})
    threads = torch.get_num_threads()
    return {"name": name, "table": table.name, "threads": threads, "seconds": times}


def measure(seconds: float, only: str) -> Iterator[Row]:
    warnings.filterwarnings("ignore", "index_reduce")
    for name in SPELLINGS:
        for table in TABLES:
            if re.search(only, f"{name} {table.name}"):
                yield _measure(name, table, seconds)


def render(rows: list[Row]) -> str:
    """Each cell is PyTorch's time over ours. The mean leaves out the calls of two rows."""
    tables = list(dict.fromkeys(row["table"] for row in rows))
    lines = [
        f"| operator | geometric mean | {' | '.join(tables)} |",
        "|---|" + "--:|" * (1 + len(tables)),
    ]
    for name in dict.fromkeys(row["name"] for row in rows):
        own = {row["table"]: row["seconds"] for row in rows if row["name"] == name}
        gains = {table: times["off"] / times["on"] for table, times in own.items()}
        large = [gain for table, gain in gains.items() if _SMALL not in table]
        mean = f"**{statistics.geometric_mean(large):.2f}x**" if large else ""
        cells = [f"{gains[table]:.2f}" if table in gains else "" for table in tables]
        lines.append(f"| {name} | {mean} | {' | '.join(cells)} |")
    return "\n".join(lines)
