"""Holds generated calls to the promised scratch. tests/cpp/count_memory.cpp must be preloaded."""

import ctypes
import itertools
import math

import torch

import pypto_ext as pypto
from tests import reach
from tests.generators import calls
from tests.generators.large_calls import CASES, draw_places
from tests.oracle import assert_same, usual_sum_dtype

take_peak = ctypes.CDLL(None).take_peak
take_peak.restype = ctypes.c_int64
BF16, PRECISE = torch.bfloat16, {"accumulate_dtype": torch.float32}
# What a call may take without its plan saying so: lists of threads, and the heap's rounding.
SMALL = 2**15
PRECISE_CASES = [
    (None, threads, BF16, shape, count, True, {**PRECISE, **options})
    for threads, (shape, count), options in itertools.product(
        [1, 3],
        [([2**20], 2**20), ([2**24], 2**19), ([2**17, 3], 2**18), ([1000], 2**18)],
        [{}, {"unique_indices": True}],
    )
]


def peak_of(function, *arguments, **options):
    take_peak()
    function(*arguments, **options)
    return take_peak()


def check(case, draw):
    _, threads, dtype, shape, count, add, options = case
    index = draw_places("unique" if "unique_indices" in options else draw, shape[0], count)
    x, values = torch.zeros(shape, dtype=dtype), calls.random_data([len(index), *shape[1:]], dtype)
    precise = options.get("accumulate_dtype", usual_sum_dtype(dtype))
    with calls.threads(1):
        expected = x.to(precise).index_put((index,), values.to(precise), add).to(dtype)
    with calls.threads(threads):
        # Starts the threads.
        torch.ones(2**20).sum()
        plan = pypto.plan(x, index, values, add, "cpu", **options)
        taken = peak_of(pypto.index_put_, x, index, values, add, **options)
    assert_same(x, expected)
    if precise != dtype:
        taken -= len(index.unique()) * math.prod(shape[1:]) * precise.itemsize
    assert taken <= 16 * len(index) + threads * 2**21, (case, draw, taken)
    assert taken <= plan.scratch_bytes + SMALL, (case, draw, taken, plan)


def check_reduction(threads, shape, count, reduce):
    x, index = torch.zeros(shape), torch.randint(shape[0], [count])
    values = torch.rand(count, *shape[1:])
    options = {"reduce": reduce, "include_self": False}
    with calls.threads(threads):
        torch.ones(2**20).sum()
        plan = pypto.plan(x, index, values, target="cpu", **options)
        taken = peak_of(pypto.index_put_, x, index, values, **options)
    # A mean's counts follow the positions too, however large the table.
    counts = 128 * count * (reduce == "mean")
    assert plan.scratch_bytes <= 16 * count + threads * 2**21, (shape, count, plan)
    assert taken <= plan.scratch_bytes + counts + SMALL, (shape, count, reduce, taken, plan)


def check_derived(reduce, scale_shape, dtype=torch.float32, **more):
    """The selection would be 64 MiB in float32, and each table is 1/4 MiB."""
    count = 2**18
    x, values = (torch.rand(1024, 64, dtype=dtype, requires_grad=True) for _ in range(2))
    index, rows = torch.randint(1024, [2, count])
    scale = scale_shape and torch.rand(scale_shape, dtype=dtype, requires_grad=True)
    options = {"reduce": reduce, "values_index": rows, "values_scale": scale, **more}
    with calls.threads(2):
        torch.ones(2**20).sum()
        take_peak()
        result = pypto.index_put(x, index, values, **options)
        assert take_peak() <= 16 * count + 2 * 2**21, (reduce, scale_shape)
        taken = peak_of(result.backward, result.detach())
    results = x.nbytes + values.nbytes + (scale.nbytes if scale_shape else 0)
    assert taken <= 16 * count + 2**21 + results, (reduce, scale_shape, more, taken)


def check_backward(shape, count, values_shape, reduce):
    x, values = torch.zeros(shape), torch.rand(values_shape, requires_grad=True)
    with calls.threads(2):
        result = pypto.index_put(x, torch.randint(shape[0], [count]), values, reduce=reduce)
        taken = peak_of(result.backward, x)
    assert taken <= 16 * count + 2**21 + values.nbytes, (shape, values_shape, reduce, taken)


for allocate in (bytearray, torch.empty, lambda n: torch.Size(range(n // 8))):
    assert peak_of(allocate, 10**6) >= 10**6
# The first backward pass with a gradient imports modules.
torch.ones(1, requires_grad=True).backward(torch.ones(1))
reach.take_census()
for case, draw in itertools.product([*CASES, *PRECISE_CASES], ["uniform", "sorted"]):
    check(case, draw)
for threads, (shape, count), reduce in itertools.product(
    [1, 3],
    [([2**24], 100), ([2**22], 2**20), ([2**15, 16], 2**18), ([1000], 2**18)],
    ["amax", "mean"],
):
    check_reduction(threads, shape, count, reduce)
for reduce, scale_shape in itertools.product(
    [None, "sum", "mean", "amax", "prod"], [None, [2**18, 1], [64]]
):
    check_derived(reduce, scale_shape)
for reduce in ("sum", "amax"):
    check_derived(reduce, None, skip_out_of_bounds=True)
check_derived("sum", [2**18, 1], torch.bfloat16)
for reduce, (shape, count) in itertools.product(
    [None, "sum"], [([1000], 2**20), ([2**25], 2**18), ([1000, 64], 2**18)]
):
    for values_shape in ([], shape[1:], [count, 1][: len(shape)], [count, *shape[1:]]):
        check_backward(shape, count, values_shape, reduce)
print(*sorted(reach.strategies(reach.take_census())))
