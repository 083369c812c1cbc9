"""Workloads, and the tensors that they stand for.

`indexed` lists the dimensions that have an index tensor; those before them get None. `n` places
are drawn over them: "unique" without repeats, "uniform" with repeats, "zipf" with probability
1/rank over shuffled places, "run" as consecutive places, "sorted" as uniform ones in rising
order, and "same" all on one place.
"""

from __future__ import annotations

import dataclasses
import json
import math
from pathlib import Path

import torch
from torch import Tensor

Index = tuple[Tensor | None, ...]


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    shape: list[int]
    n: int
    indexed: list[int] = dataclasses.field(default_factory=lambda: [0])
    dtype: str = "float32"
    draw: str = "uniform"
    accumulate: bool = False
    use: str = ""
    # Variations, for the sweep.
    index_dtype: str = "int64"
    scalar: bool = False
    mask: bool = False
    layout: str = "contiguous"

    @property
    def places(self) -> int:
        return math.prod(self.shape[dim] for dim in self.indexed)

    @property
    def values_shape(self) -> list[int]:
        return [*self.shape[: self.indexed[0]], self.n, *self.shape[self.indexed[-1] + 1 :]]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[self.indexed[-1] + 1 :]) * getattr(torch, self.dtype).itemsize

    @property
    def values_bytes(self) -> int:
        return math.prod(self.values_shape) * getattr(torch, self.dtype).itemsize


def standard() -> list[Workload]:
    path = Path(__file__).parent.parent / "workloads.json"
    return [Workload(**entry) for entry in json.loads(path.read_text())]


def draw_places(workload: Workload, ranking: Tensor | None = None) -> Tensor:
    n, places = workload.n, workload.places
    if workload.draw == "unique" and n * n < places:
        while len((chosen := torch.randint(places, (n,))).unique()) < n:
            pass
        return chosen
    if workload.draw == "unique":
        return torch.randperm(places)[:n]
    if workload.draw == "run":
        return torch.arange(n) + torch.randint(places - n + 1, ())
    if workload.draw == "same":
        return torch.randint(places, ()).repeat(n)
    if workload.draw == "zipf":
        odds = torch.arange(1, places + 1, dtype=torch.double).reciprocal().cumsum(0)
        ranks = torch.searchsorted(odds, torch.rand(n, dtype=torch.double) * odds[-1])
        return (torch.randperm(places) if ranking is None else ranking)[ranks]
    uniform = torch.randint(places, (n,))
    return uniform.sort().values if workload.draw == "sorted" else uniform


@dataclasses.dataclass
class Case:
    """A workload's tensors, with several index sets so that no call finds its rows in cache."""

    workload: Workload
    table: Tensor
    values: Tensor
    # The same sets twice: as numbers over the indexed dimensions, and as index tuples.
    places: list[Tensor]
    indices: list[Index]


def _as_index(workload: Workload, places: Tensor) -> Index:
    sizes = [workload.shape[dim] for dim in workload.indexed]
    leading = (None,) * workload.indexed[0]
    if workload.mask:
        mask = torch.zeros(workload.places, dtype=torch.bool).index_fill_(0, places, True)
        return (*leading, mask.view(sizes))
    dtype = getattr(torch, workload.index_dtype)
    return (*leading, *(part.to(dtype).contiguous() for part in torch.unravel_index(places, sizes)))


def _make_table(workload: Workload) -> Tensor:
    dtype, shape = getattr(torch, workload.dtype), workload.shape
    if workload.layout == "transposed":
        return torch.zeros(shape[::-1], dtype=dtype).permute(*reversed(range(len(shape))))
    if workload.layout == "strided":
        return torch.zeros([*shape, 2], dtype=dtype)[..., 0]
    return torch.zeros(shape, dtype=dtype)


def make_case(workload: Workload) -> Case:
    torch.manual_seed(0)
    table = _make_table(workload)
    shape = [] if workload.scalar else workload.values_shape
    if table.is_floating_point():
        values = torch.rand(shape).sub_(0.5).to(table.dtype)
    else:
        values = torch.randint(1, 100, shape, dtype=table.dtype)
    # Enough sets to go round the table, or 128 MiB of it, before one comes again.
    reach = min(table.numel() * table.element_size(), 128 << 20)
    count = min(max(4, reach // workload.values_bytes), 1024, max(2, 2**24 // workload.n))
    ranking = torch.randperm(workload.places) if workload.draw == "zipf" else None
    places = [draw_places(workload, ranking) for _ in range(count)]
    return Case(workload, table, values, places, [_as_index(workload, each) for each in places])
