"""Runs generated calls on tensors whose unselected pages are read-only, where a store would crash.

The selected stretch ends at a page's edge on both sides, so a store that is too wide crashes too.
Prints the strategies that it reached.
"""

import contextlib
import ctypes
import math
import mmap
import random

import torch

import pypto_ext as pypto
from tests.generators import calls
from tests.generators.large_calls import CASES
from tests.oracle import assert_same

PAGE = mmap.PAGESIZE
libc = ctypes.CDLL(None)


def guarded(shape, dtype, rows, edge):
    """Zeros, of which only the pages under `rows` can be written. One end is at a page's edge."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    shift = -(rows.start if edge == "start" else rows.stop) * row_bytes % PAGE
    memory = mmap.mmap(-1, shift + shape[0] * row_bytes)
    x = torch.frombuffer(memory, dtype=dtype, offset=shift).view(shape)
    start = x.data_ptr() - shift
    first = (shift + rows.start * row_bytes) // PAGE * PAGE
    size = shift + rows.stop * row_bytes - first
    for offset, count, access in [(0, len(memory), 0), (first, size, mmap.PROT_WRITE)]:
        address, access = ctypes.c_void_p(start + offset), mmap.PROT_READ | access
        assert libc.mprotect(address, ctypes.c_size_t(count), access) == 0
    return x


def run(rng, threads, dtype, shape, count, add, options):
    start = rng.randrange(shape[0] // 2)
    rows = range(start, rng.randint(start + shape[0] // 4, shape[0] - 1))
    x = guarded(shape, dtype, rows, rng.choice(["start", "stop"]))
    index = torch.randint(rows.start, rows.stop, (count,))
    if "unique_indices" in options:
        index = torch.randperm(len(rows))[:count] + rows.start
    index[:2] = torch.tensor([rows[0], rows[-1]])
    if "unique_indices" in options:
        index = index.unique()
    values = calls.data_for(options.get("reduce"), [len(index), *shape[1:]], dtype)
    if options.pop("mask", False):
        index, values = torch.zeros(shape[0], dtype=torch.bool).index_fill_(0, index, 1), values[0]
    else:
        with calls.threads(threads), contextlib.suppress(IndexError):
            pypto.index_put_(
                x, index.index_fill(0, torch.tensor(-1), len(x)), values, add, **options
            )
    with calls.threads(1):
        expected = pypto.index_put(torch.zeros_like(x), index, values, add, **options)
    with calls.threads(threads):
        assert_same(pypto.index_put_(x, index, values, add, **options), expected)
        return pypto.plan(x, index, values, add, "cpu", **options).strategy


def main():
    rng = random.Random(0)
    torch.manual_seed(0)
    reached = {run(rng, *case[1:]) for case in CASES}
    dtypes = [
        torch.bool,
        torch.int8,
        torch.int16,
        torch.long,
        torch.half,
        torch.float,
        torch.cfloat,
    ]
    for _ in range(300):
        shape = [rng.choice([2000, 9000]), *rng.choice([[], [], [3], [40]])]
        mask = len(shape) == 1 and rng.random() < 0.2
        add, count = not mask and rng.random() < 0.7, rng.choice([600, 5000, 70_000])
        dtype, options = rng.choice(dtypes), {"mask": mask}
        if add and rng.random() < 0.4:
            reduce = rng.choice(calls.reductions_of(dtype))
            add, options = False, {"reduce": reduce, "include_self": rng.random() < 0.5}
        reached.add(run(rng, rng.randint(1, 3), dtype, shape, count, add, options))
    print(*reached)


if __name__ == "__main__":
    main()
