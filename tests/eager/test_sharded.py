"""DTensor inputs, with real processes on gloo over loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import LOOPBACK, python

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("count", "checks"),
    [
        (4, "results errors masks traffic"),
        (4, "gradients"),
        (2, "compiled traffic"),
        (8, "traffic"),
    ],
)
@pytest.mark.long
def test_ranks(tmp_path, count, checks):
    def rank(number):
        worker = ("-m", "tests.workers.sharded", number, count, tmp_path / "rendezvous")
        return python(*worker, *checks.split(), env=LOOPBACK, check=False, timeout=600)

    with ThreadPoolExecutor(count) as pool:
        ranks = list(pool.map(rank, range(count)))
    assert [done.returncode for done in ranks] == [0] * count, "\n".join(d.stderr for d in ranks)
    print([done.stdout for done in ranks])


THREADED = """
import threading, torch, torch.distributed as dist, pypto_ext as pypto
from concurrent.futures import ThreadPoolExecutor
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.testing._internal.distributed import multi_threaded_pg

torch._C._distributed_c10d._set_thread_isolation_mode(True)
multi_threaded_pg._install_threaded_pg()

def rank(number):
    dist.init_process_group("threaded", rank=number, world_size=2, store=store)
    table = distribute_tensor(torch.zeros(4), init_device_mesh("cpu", (2,)), [Shard(0)])
    for _ in range(2):
        pypto.index_put_(table, torch.tensor([0, 3]), torch.tensor([1.0, 2]), True)
        together.wait(60)
    whole = table.full_tensor().tolist()
    together.wait(60)
    dist.destroy_process_group()
    return whole

together = threading.Barrier(2)
with ThreadPoolExecutor(2) as pool:
    for ranks in ([0, 1], [1, 0]):
        store = dist.HashStore()
        print(*pool.map(rank, ranks))
"""


def test_ranks_as_threads():
    right = [2.0, 0.0, 0.0, 4.0]
    assert python("-c", THREADED, timeout=200).stdout == f"{right} {right}\n" * 2


@pytest.mark.long
def test_the_example_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ("-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port)
    done = python(*torchrun, "--nproc-per-node", 2, "examples/sharded_table.py", env=LOOPBACK)
    assert "1024 updates landed; rank 0 holds 50002 of 100003 rows" in done.stdout
