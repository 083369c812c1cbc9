"""Only selected places are stored to, so workers can share a tensor."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import pypto_ext as pypto
from tests.generators import calls
from tests.support import python

TWO_PROCESSES = """
import os, torch, pypto_ext
torch.set_num_threads({threads})
pypto_ext.enable()
table = torch.zeros(4096, dtype=torch.long).share_memory_()
child = os.fork()
index = torch.arange(40_960) * 3 % 2048 + (2048 if child else 0)
ones = torch.ones_like(index)
for _ in range(3000):
    table.index_put_((index,), ones, accumulate=True)
if not child:
    os._exit(0)
os.wait()
print(pypto_ext.plan(table, index, ones, True, "cpu").strategy, *table.unique().tolist())
"""


@pytest.mark.slow
@pytest.mark.parametrize(("threads", "strategy"), [(1, "tables"), (2, "tables")])
@pytest.mark.sweep(2)
def test_two_processes_lose_no_counts(threads, strategy):
    printed = python("-c", TWO_PROCESSES.format(threads=threads)).stdout.split()
    assert printed == [strategy, str(3000 * 20)]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_failed_call_takes_back_nothing_of_another_threads(threads):
    table, stop = torch.zeros(1000), threading.Event()
    bad = torch.cat([torch.arange(200_000) * 3 % 500, torch.tensor([1000])])
    assert pypto.plan(table, bad, 1, True, "cpu", cores=threads).strategy == "tables"

    def fail():
        while not stop.is_set():
            with pytest.raises(IndexError):
                pypto.index_put_(table, bad, 1, True)

    with calls.threads(threads), ThreadPoolExecutor(1) as pool:
        failing = pool.submit(fail)
        try:
            for _ in range(20_000):
                pypto.index_put_(table, torch.tensor([700]), 1, True)
        finally:
            stop.set()
        failing.result()
    assert table[700] == table.sum() == 20_000


@pytest.mark.parametrize("threads", [1, 2])
def test_unselected_bools_keep_their_bytes(threads):
    stored = torch.full((4096,), 2, dtype=torch.uint8)
    with calls.threads(threads):
        pypto.index_put_(stored.view(torch.bool), torch.arange(40_960) % 2048 * 2, True, True)
    assert stored.tolist() == [1, 2] * 2048


@pytest.mark.slow
@pytest.mark.parametrize("capability", [None, pytest.param("default", marks=pytest.mark.toolchain)])
def test_no_strategy_stores_beside_what_is_selected(capability):
    env = capability and {"ATEN_CPU_CAPABILITY": capability}
    done = python("-m", "tests.workers.read_only", env=env)
    strategies = {"serial", "tables", "columns", "positions", "buckets", "segments", "mask_fill"}
    assert set(done.stdout.split()) == strategies
