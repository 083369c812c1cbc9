"""enable(): PyTorch's own calls, with their own meaning."""

import asyncio
import itertools
import warnings

import pytest
import torch
from clients import example

import pypto_ext as pypto
from tests.generators import calls
from tests.oracle import assert_same
from tests.support import python

T, Z = torch.tensor, torch.zeros


def counted(function):
    before = pypto.drop_in_counts()
    function()
    return {
        name: n - before[name] for name, n in pypto.drop_in_counts().items() if n > before[name]
    }


def is_on():
    return counted(lambda: Z(3).index_put_((T([0]),), T(1.0))) == {"served": 1}


def test_it_nests_and_restores():
    assert not is_on()
    with pypto.enabled():
        with pytest.raises(KeyError), pypto.enabled():
            raise KeyError
        assert is_on()
    assert not is_on()
    pypto.enable()
    pypto.enable()
    with pypto.enabled():
        pypto.disable()
    assert is_on()
    pypto.disable()
    assert not is_on()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_blocks_that_overlap_end_in_any_order(order):
    blocks = [pypto.enabled() for _ in order]
    for block in blocks:
        block.__enter__()
    for number in order:
        assert is_on()
        blocks[number].__exit__(None, None, None)
    assert not is_on()


def test_blocks_in_async_tasks():
    async def task(pauses):
        with pypto.enabled():
            for _ in range(pauses):
                await asyncio.sleep(0)
            return is_on()

    async def both():
        return await asyncio.gather(task(1), task(3))

    assert asyncio.run(both()) == [True, True]
    assert not is_on()


@pytest.mark.parametrize(
    "call",
    [
        lambda: Z(3).__setitem__(T([0, 1]), Z(2)),
        lambda: Z(3, 3).__setitem__((slice(None), T([0, 1])), Z(2)),
        lambda: Z(3).__setitem__(T([True, False, True]), T([1.0, 2])),
        lambda: torch.index_put(Z(3), (T([0]),), T(1.0)),
        lambda: Z(3, requires_grad=True)[T([0, 0])].sum().backward(),
    ],
)
def test_it_reaches_every_form(call):
    with pypto.enabled(), pypto.vec_tile_shapes(1, 1, 1, 1), torch.profiler.profile() as profile:
        assert counted(call) == {"served": 1}
    assert "pypto::index_put_" in {event.name for event in profile.events()}


def overlapping():
    x = Z(4)
    return x, [T([0, 1])], x[:2]


ODD_CALLS = [
    ("masked fill", lambda: (Z(3), [T([True, False, True])], T(1))),
    ("uint8 mask", lambda: (Z(3), [T([1, 0, 1], dtype=torch.uint8)], T([1.0, 2]))),
    ("zero-dimensional mask", lambda: (Z(3, 2), [T(False), T([1])], T(1.0))),
    ("expanded input", lambda: (Z(1).expand(3), [T([0])], T(1.0))),
    ("unsupported dtype", lambda: (Z(3), [T([0], dtype=torch.int16)], T(1.0))),
    ("unsupported dtype", lambda: (Z(3).to(torch.uint16), [T([0])], Z(1).to(torch.uint16))),
    ("invalid arguments", lambda: (Z(3), [T([0])], T(1))),
    ("invalid arguments", lambda: (Z(3), [T([0]), T([0])], T(1.0))),
    ("invalid arguments", lambda: (Z(0, 3), [T([0])], T(1.0))),
    ("served", lambda: (Z(3, 3, 3), [None, T([0, 5]), T([-7, 0])], T(1.0))),
    ("served", lambda: (Z(3, 0), [T([7])], T(1.0))),
    ("served", lambda: (Z(3, dtype=torch.cfloat).conj(), [T([1])], T(1j))),
    ("served", overlapping),
    (None, lambda: (torch.quantize_per_tensor(Z(3), 0.5, 0, torch.qint8), [T([0])], T([1.0]))),
]


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize(("reason", "make"), ODD_CALLS)
def test_results_errors_and_warnings_are_pytorchs(reason, make):
    outcomes = []

    def attempt():
        x, indices, values = make()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                x.index_put_(indices, values) if None not in indices else x.__setitem__(
                    (slice(None), *indices[1:]), values
                )
                outcome = repr(x)
            except Exception as error:
                outcome = repr(error)
        outcomes.append((outcome, [str(warning.message) for warning in caught]))

    attempt()
    with pypto.enabled():
        assert counted(attempt) == ({reason: 1} if reason else {})
    assert outcomes[0] == outcomes[1]


def test_a_bad_index_damages_nothing():
    x = Z(4)
    with pypto.enabled(), pytest.raises(IndexError):
        x[T([0, 1, 9, 2])] = torch.ones(4)
    assert not x.any()
    x.untyped_storage().resize_(0)
    with pypto.enabled(), pytest.raises(RuntimeError, match="its storage has 0"):
        x.index_put_((T([0]),), T(1.0))


@pytest.mark.slow
def test_importing_changes_nothing_and_enabling_is_silent():
    script = (
        "import sys, torch\n"
        "table = lambda: torch._C._dispatch_dump('aten::_index_put_impl_')\n"
        "before = table()\n"
        "import pypto_ext\n"
        "assert table() == before\n"
        "assert not {'triton', 'torch._dynamo', 'setuptools'} & sys.modules.keys()\n"
        "pypto_ext.enable(npu=True)\n"
        "assert table() != before\n"
        "assert torch.zeros(1).index_put((torch.tensor([0]),), torch.ones(1)) == 1\n"
    )
    done = python("-W", "error", "-c", script)
    assert done.stdout == done.stderr == ""


SWITCHING = """
import threading, torch, pypto_ext as pypto
from concurrent.futures import ThreadPoolExecutor

index, ones = torch.arange(20000) % 4, torch.ones(20000, 8)
done, begun = threading.Event(), threading.Barrier(3)

def work(_):
    begun.wait()
    while not done.is_set():
        x = torch.zeros(4, 8).index_add_(0, index, ones).index_put_((index,), ones, True)
        assert x[index].eq(10000).all()

def kernels():
    return [torch._C._dispatch_dump(f"aten::{name}") for name in ("index_add_", "index_put_")]

torch.set_num_threads(1)
with ThreadPoolExecutor(2) as pool:
    workers = pool.map(work, range(2))
    begun.wait()
    try:
        while pypto.drop_in_counts("index_add")["served"] < 100:
            with pypto.enabled(npu=True):
                inside = kernels()
            assert kernels() == inside
    finally:
        done.set()
    list(workers)
"""


@pytest.mark.slow
@pytest.mark.long
def test_switching_takes_no_kernel_from_under_another_thread():
    python("-c", SWITCHING, timeout=200)


def test_the_graph_network_trains_the_same():
    def losses():
        step = example("graph_network.py")(nodes=500, edges=5000)
        return torch.stack([step() for _ in range(3)])

    with calls.threads(1):
        expected = losses()
        with pypto.enabled():
            assert counted(lambda: assert_same(losses(), expected)) == {"served": 12}


@pytest.mark.slow
@pytest.mark.long
def test_the_paged_decoder_decodes_the_same():
    def outputs(backend):
        step = example("paged_decoder.py")(backend, pages=64)
        return torch.stack([step() for _ in range(3)])

    expected = outputs("inductor")
    with pypto.enabled():
        torch.testing.assert_close(outputs("inductor"), expected)
        assert counted(lambda: torch.testing.assert_close(outputs("eager"), expected))["served"]
    torch.testing.assert_close(outputs("pypto"), expected)
