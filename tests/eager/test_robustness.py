"""Huge tensors, threads, forks, leaks and memory running out."""

import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import pypto_ext as pypto
from tests.oracle import assert_same
from tests.support import python

T = torch.tensor


@pytest.mark.parametrize(("dtype", "size"), [(torch.uint8, 2**32 + 64), (torch.int32, 2**30 + 64)])
@pytest.mark.parametrize("width", [1, 64])
def test_the_far_end_of_a_huge_tensor(dtype, size, width):
    # Only the pages that are touched take memory.
    x = torch.empty(size, dtype=dtype).view(-1, width)
    rows = len(x)
    index = torch.cat([T([0, rows // 2 + 1, -1]), rows - 2 - torch.randperm(20_000)])
    values = torch.randint(100, (len(index), width), dtype=dtype)
    pypto.index_put_(x, index, values)
    pypto.index_put_(x, index, values, True)
    assert_same(x[index], 2 * values)


def job(seed):
    generator = torch.Generator().manual_seed(seed)
    index = torch.randint(500, (20_000,), generator=generator)
    return pypto.index_put_(
        torch.zeros(500, 20), index, torch.randn(20_000, 20, generator=generator), True
    )


def test_calls_from_several_threads():
    with ThreadPoolExecutor(6) as pool:
        for seed, result in enumerate(list(pool.map(job, range(24)))):
            assert_same(result, job(seed))


def test_the_gil_is_released():
    """With switching off, this thread can run only while the other has let go of the lock."""
    call = (torch.zeros(2, 64), T([0]).expand(200_000), torch.ones(64), True)
    state = {"inside": False, "seen": False}

    def work():
        for _ in range(500):
            state["inside"] = True
            pypto.index_put_(*call)
            state["inside"] = False
            if state["seen"]:
                return

    interval, worker = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1000)
    try:
        worker.start()
        while worker.is_alive() and not state["seen"]:
            state["seen"] = state["inside"]
            time.sleep(0)
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert state["seen"]


def test_indices_that_change_during_a_call_stay_inside_input():
    buffer, index = torch.zeros(3, 50_000, 8), torch.randint(50_000, (100_000,))
    stop = threading.Event()

    def spoil():
        while not stop.is_set():
            index[::1000].add_(50_000).sub_(50_000)

    with ThreadPoolExecutor(1) as pool:
        spoiler = pool.submit(spoil)
        try:
            for _ in range(50):
                try:
                    pypto.index_put_(buffer[1], index, 1, True)
                except IndexError:
                    pass
        finally:
            stop.set()
        spoiler.result()
    assert not buffer[::2].any()


def test_forked_dataloader_workers():
    expected = [job(seed) for seed in range(4)]
    loader = torch.utils.data.DataLoader(
        range(4), None, num_workers=2, collate_fn=job, multiprocessing_context="fork", timeout=120
    )
    assert_same(torch.stack(list(loader)), torch.stack(expected))


@pytest.mark.slow
@pytest.mark.long
def test_a_million_calls_leak_nothing():
    x, index, values = torch.zeros(16, 4), T([1, 5]), torch.ones(2, 4)
    mask = torch.arange(16) < 2

    def resident_after(rounds):
        for _ in range(rounds):
            for _ in range(47):
                pypto.index_put_(x, (index,), values)
                pypto.index_put(x, [index, None], values, tile_shape=[1])
            pypto.index_put_(x, mask, 1)
            pypto.index_put_(x, index, values, True, accumulate_dtype=torch.float64)
            for _ in range(3):
                torch.ops.pypto.index_put_(x, [index], values)
            with pytest.raises(IndexError):
                pypto.index_put_(x, index + 20, values)
        with open("/proc/self/statm") as status:
            return int(status.read().split()[1]) * resource.getpagesize()

    before, references = resident_after(200), [sys.getrefcount(t) for t in (x, index, values)]
    assert resident_after(10_000) - before < 2**21
    assert [sys.getrefcount(t) for t in (x, index, values)] == references


OUT_OF_MEMORY = """
import resource, torch, pypto_ext
torch.set_num_threads(2)
x, index = torch.zeros(2**25, dtype=torch.bfloat16), torch.randint(2**25, (2**24,))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**25, resource.RLIM_INFINITY))
# The first runs out while sorting, and the second while its threads gather their sums.
for unique in (False, True):
    try:
        wide = torch.float32
        pypto_ext.index_put_(x, index, 1, True, accumulate_dtype=wide, unique_indices=unique)
    except (RuntimeError, MemoryError):
        print("refused", int(x.count_nonzero()))
"""


@pytest.mark.slow
def test_a_failed_allocation_is_an_exception():
    assert python("-c", OUT_OF_MEMORY).stdout.splitlines() == ["refused 0"] * 2


NO_ROOM_FOR_A_SELECTION = """
import resource, torch, pypto_ext
torch.set_num_threads(1)
x, values = torch.zeros(64, 2**20), torch.ones(1, requires_grad=True).expand(64, 2**20)
taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**27, resource.RLIM_INFINITY))
try:
    pypto_ext.index_put_(x, torch.arange(64), values, reduce="amax")
except (RuntimeError, MemoryError):
    print(x[:, 0].sum().item())
"""


@pytest.mark.slow
def test_an_extreme_that_cannot_keep_its_selection_writes_nothing():
    assert python("-c", NO_ROOM_FOR_A_SELECTION).stdout == "0.0\n"
