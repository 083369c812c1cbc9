"""DTensor inputs, with real processes on gloo over loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import LOOPBACK, python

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
def test_ranks(tmp_path, count, checks):
    def rank(number):
        worker = ("tests/sharded_worker.py", number, count, tmp_path / "rendezvous")
        return python(*worker, *checks.split(), env=LOOPBACK, check=False, timeout=600)

    with ThreadPoolExecutor(count) as pool:
        ranks = list(pool.map(rank, range(count)))
    assert [done.returncode for done in ranks] == [0] * count, "\n".join(d.stderr for d in ranks)
    print([done.stdout for done in ranks])


def test_the_example_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ("-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port)
    done = python(*torchrun, "--nproc-per-node", 2, "examples/sharded_table.py", env=LOOPBACK)
    assert "1024 updates landed; rank 0 holds 50002 of 100003 rows" in done.stdout
