"""The thread pool across a fork, and the floating-point mode of its workers."""

import pytest
import torch

import pypto_ext as pypto
from tests.generators import calls
from tests.oracle import assert_same
from tests.support import python

FORK = """
import os, signal, torch
torch.set_num_threads(2)

def histogram():
    import pypto_ext
    index = torch.arange(20_000) % 1000
    bins = torch.zeros(1000, dtype=torch.long)
    with pypto_ext.enabled():
        bins.index_put_((index,), torch.ones_like(index), True)
    return bins.tolist() == [20] * 1000

def large_sum():
    return torch.ones(2**20).sum() == 2**20

def in_child(work):
    child = os.fork()
    if not child:
        signal.alarm(60)
        os._exit(not work())
    return os.waitpid(child, 0)[1] == 0

assert {program}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        "histogram() and in_child(histogram) and histogram()",
        "histogram() and in_child(lambda: histogram() and in_child(histogram))",
        # Without us, this parent would have started no threads.
        "histogram() and in_child(large_sum)",
        # Only the child uses the package, or even imports it.
        "__import__('pypto_ext') and large_sum() and in_child(histogram)",
        "large_sum() and in_child(lambda: histogram() and in_child(histogram))",
    ],
)
@pytest.mark.sweep(5)
def test_a_forked_child_does_not_hang(program):
    python("-c", FORK.format(program=program))


@pytest.mark.slow
@pytest.mark.long
def test_a_fork_leaves_the_workers_alone_until_we_have_been_used():
    tasks = "set(os.listdir('/proc/self/task'))"
    started = f"(before := {tasks}) and large_sum() and (workers := {tasks} - before)"
    program = f"__import__('pypto_ext') and {started} and in_child(object) and workers <= {tasks}"
    python("-c", FORK.format(program=program))


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {}),
        (torch.bfloat16, {}),
        (torch.bfloat16, {"accumulate_dtype": torch.float}),
    ],
    ids=str,
)
@pytest.mark.parametrize("width", [200, 4096])
def test_denormals_are_flushed_by_all_threads_or_none(flush, dtype, options, width):
    count = 20_000 if width < 1000 else 2000
    index, values = torch.arange(count) % 50, torch.full((count, width), 1e-40, dtype=dtype)
    table = torch.zeros(50, width, dtype=dtype)
    assert pypto.plan(table, index, values, True, "cpu", cores=2, **options).cores == 2
    results = []
    try:
        for threads in (2, 1):
            with calls.threads(threads):
                # The workers start in the other mode.
                if not torch.set_flush_denormal(not flush):
                    pytest.skip("this processor cannot flush denormals")
                pypto.index_put(table, index, values, True)
                torch.set_flush_denormal(flush)
                results.append(pypto.index_put(table, index, values, True, **options))
    finally:
        torch.set_flush_denormal(False)
    assert_same(*results)
    assert results[0].view(torch.int16).any() != flush
