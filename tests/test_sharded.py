"""DTensor inputs, with real processes on gloo over loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import LOOPBACK, python

pytestmark = pytest.mark.slow


def test_four_ranks(tmp_path):
    def rank(number):
        worker = ("tests/sharded_worker.py", number, 4, tmp_path / "rendezvous")
        return python(*worker, env=LOOPBACK, check=False, timeout=300)

    with ThreadPoolExecutor(4) as pool:
        ranks = list(pool.map(rank, range(4)))
    assert [done.returncode for done in ranks] == [0] * 4, "\n".join(d.stderr for d in ranks)


def test_the_example_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ("-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port)
    done = python(*torchrun, "--nproc-per-node", 2, "examples/sharded_table.py", env=LOOPBACK)
    assert "1024 updates landed; rank 0 holds 50002 of 100003 rows" in done.stdout
