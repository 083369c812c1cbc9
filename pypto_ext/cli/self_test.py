"""Calls whose right answers come from the CPU: a plain loop, or for reductions our kernel."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

import pypto_ext

from ..dtypes import INDEX_DTYPES, VALUE_DTYPES


class _Case(NamedTuple):
    dtype: torch.dtype
    index_dtype: torch.dtype
    width: int
    positions: int
    accumulate: bool
    options: dict[str, Any]


def _cases(device: torch.device, full: bool, large: bool) -> Iterator[_Case]:
    dtypes = VALUE_DTYPES if full else (torch.int32, torch.bfloat16, torch.float32)
    index_dtypes = itertools.cycle(INDEX_DTYPES)
    # Narrow rows put several cores' places in one line, which is where a race would show.
    sizes = [(3, 4000), (1000, 500), (70, 200)] if large else [(3, 9)]
    for dtype, (width, positions), add in itertools.product(dtypes, sizes, (False, True)):
        yield _Case(dtype, next(index_dtypes), width, positions, add, {})
    for width, positions in sizes:
        one_launch = {"unique_indices": True, "skip_out_of_bounds": True}
        yield _Case(torch.float16, torch.int32, width, min(positions, 100), False, one_launch)
        stepwise = {"accumulate_dtype": torch.bfloat16, "tile_shape": [3, 50], "view_shape": 7}
        yield _Case(torch.bfloat16, torch.int64, width, positions, True, stepwise)
    if full and device.type != "cpu":
        some = (torch.int32, torch.float16, torch.bfloat16, torch.float32)
        for dtype, reduce in itertools.product(some, ("prod", "amax", "amin", "mean")):
            yield _Case(dtype, torch.int64, *sizes[-1], False, {"reduce": reduce})


def _same(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.cpu().view(torch.uint8), b.view(torch.uint8))


def _is_right(case: _Case, device: torch.device) -> bool:
    if "reduce" in case.options:
        return _agrees_with_the_cpu(case, device)
    rows = 100
    # Integers are worked out in int64 and cut to size, which is what wrapping gives.
    exact = case.dtype if case.dtype.is_floating_point else torch.int64
    table = (torch.randn(rows, case.width) * 100).to(exact)
    values = (torch.randn(case.positions, case.width) * 100).to(exact)
    if case.options.get("unique_indices"):
        index = torch.randperm(rows + 1)[: case.positions] - 1
    else:
        index = torch.randint(min(rows, case.positions // 2), (case.positions,))

    usual = torch.float32 if case.dtype.is_floating_point else exact
    expected = table.to(case.options.get("accumulate_dtype", usual), copy=True)
    for place, row in zip(index.tolist(), values, strict=True):
        if place >= 0:
            expected[place] = expected[place] + row if case.accumulate else row

    result, source = table.to(case.dtype).to(device), values.to(case.dtype).to(device)
    indices = [index.to(case.index_dtype).to(device)]
    pypto_ext.index_put_(result, indices, source, case.accumulate, **case.options)
    return _same(result, expected.to(case.dtype))


def _agrees_with_the_cpu(case: _Case, device: torch.device) -> bool:
    shapes = [(20, case.width), (case.positions, case.width), (case.positions, 1)]
    table, values, scale = ((torch.randn(s) * 1.5).to(case.dtype) for s in shapes)
    index, rows = (torch.randint(n, (case.positions,)) for n in (20, case.positions))

    def result(where: torch.device) -> Tensor:
        options = {"values_index": rows.to(where), "values_scale": scale.to(where), **case.options}
        return pypto_ext.index_put(table.to(where), index.to(where), values.to(where), **options)

    # Only the payload of a NaN may differ.
    ours, expected = (result(d).cpu().nan_to_num(7) for d in (device, torch.device("cpu")))
    return _same(ours, expected)


def _bad_index_is_harmless(device: torch.device) -> bool:
    table = torch.zeros(4, device=device)
    try:
        pypto_ext.index_put_(table, torch.tensor([0, 1, 9, 2], device=device), 1.0)
    except IndexError:
        return _same(table, torch.zeros(4))
    return False


def run(device: torch.device, full: bool, large: bool) -> tuple[int, list[str]]:
    """Returns the number of cases, and a line for each that failed."""
    torch.manual_seed(0)
    cases: list[_Case | None] = [*_cases(device, full, large), None]
    failures = []
    for case in cases:
        try:
            if not (_is_right(case, device) if case else _bad_index_is_harmless(device)):
                failures.append(f"{case or 'a bad index'}: wrong result")
        except Exception as error:  # One kernel that does not compile must not hide the others.
            failures.append(f"{case or 'a bad index'}: {type(error).__name__}: {error}")
    return len(cases), failures
