"""Shapes beyond the standard workloads, one property varied at a time, in search of cliffs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

import pypto_ext

from . import peers
from .table import Row, check_results
from .timing import duration, take_turns
from .workloads import Case, Workload


def _rows(name: str, width: int, table_bytes: int = 64 << 20, **fields: Any) -> Workload:
    places = max(1, table_bytes // (4 * width))
    fields.setdefault("n", min(1_000_000, (16 << 20) // (4 * width)))
    return Workload(name, [places, width] if width > 1 else [places], **fields)


def _shapes() -> Iterator[Workload]:
    for width in (1, 2, 3, 4, 7, 16, 17, 33, 64, 100, 257, 1024, 4099, 16384):
        yield _rows(f"width {width}", width)
    for width in (1, 16):
        for power in range(8):
            yield _rows(f"count 1e{power}, width {width}", width, n=10**power)
    for width in (1, 64):
        for power in (14, 18, 22, 26, 30):
            yield _rows(f"table 2^{power} B, width {width}", width, 1 << power)
    for width in (1, 8, 256):
        for draw in ("sorted", "zipf", "same"):
            yield _rows(f"{draw}, width {width}", width, draw=draw)
        yield _rows(f"int32 indices, width {width}", width, index_dtype="int32")
        yield _rows(f"float16, width {width}", width, dtype="float16")
        yield _rows(f"scalar, width {width}", width, scalar=True)
        yield _rows(f"strided, width {width}", width, layout="strided")
        for percent in (1, 50, 100):
            places = (1 << 22) // width
            mask = _rows("", width, 16 << 20, n=places * percent // 100, draw="unique", mask=True)
            name = f"mask {percent}%, width {width}"
            yield dataclasses.replace(mask, name=name)
            yield dataclasses.replace(mask, name=f"{name}, scalar", scalar=True)
    for width in (8, 256):
        yield _rows(f"transposed, width {width}", width, layout="transposed")
    for rows, columns, n in ((4096, 4096, 1024), (64, 65536, 32768), (262144, 16, 4)):
        yield Workload(f"{n} columns of {rows}", [rows, columns], n, indexed=[1])
    yield Workload("three indices", [128, 128, 128], 1_000_000, indexed=[0, 1, 2])


def workloads() -> list[Workload]:
    return [
        dataclasses.replace(shape, accumulate=add) for shape in _shapes() for add in (False, True)
    ]


def measure(case: Case, seconds: float) -> Row:
    workload = case.workload
    check_results(case, {"pypto": peers.ours(case)})
    calls = {"pypto": peers.ours(case).call, "pytorch": peers.pytorch(case).call}
    times = take_turns(calls, len(case.indices), seconds)
    plan = pypto_ext.plan(case.table, case.indices[0], case.values, workload.accumulate, "cpu")
    return {
        "name": f"{workload.name}, {'add' if workload.accumulate else 'set'}",
        "threads": torch.get_num_threads(),
        "strategy": plan.strategy,
        "seconds": times,
        "vs_pytorch": times["pytorch"] / times["pypto"],
        "ns_per_position": times["pypto"] / workload.n * 1e9,
        "scratch_per_position": plan.scratch_bytes / workload.n,
    }


def render(rows: list[Row]) -> str:
    lines = [
        "| shape | strategy | pypto | ns per position | scratch B per position | vs PyTorch |",
        "|---|---|--:|--:|--:|--:|",
    ]
    lines += [
        f"| {row['name']} | {row['strategy']} | {duration(row['seconds']['pypto'])} "
        f"| {row['ns_per_position']:.1f} | {row['scratch_per_position']:.1f} "
        f"| {row['vs_pytorch']:.2f}x |"
        for row in rows
    ]
    worst = min(rows, key=lambda row: row["vs_pytorch"])
    lines += ["", f"Lowest of {len(rows)}: {worst['vs_pytorch']:.2f}x, on {worst['name']}."]
    return "\n".join(lines)
