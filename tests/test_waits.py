"""Which calls wait for a device that has no kernel of ours, as a GPU has none.

The simulated device logs each ATen operator that would wait on CUDA."""

import calls
import pytest
import torch
from npu_trace import costs
from oracle import assert_same, oracle

import pypto_ext as pypto
from pypto_ext.npu import devices

pytestmark = pytest.mark.filterwarnings("ignore")
T = torch.tensor


@pytest.fixture
def foreign(sim):
    devices.install(None)
    return sim


def waits(function):
    return costs(function)[1]


@pytest.mark.sim
def test_the_log_knows_when_aten_lists_a_mask(foreign):
    x, mask, one = (each.to(foreign) for each in (torch.zeros(2), T([True, False]), T(1.0)))
    assert not waits(lambda: x.index_put_((mask,), T(1.0)))
    assert waits(lambda: x.index_put_((mask,), T(1.0), True))
    assert waits(lambda: x.index_put_((mask,), one))
    assert waits(lambda: x.masked_fill_(mask, one))
    assert waits(lambda: x[mask])


@pytest.mark.sim
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint16, torch.cdouble, *calls.FLOAT8[:1]])
@pytest.mark.parametrize("where", ["a number", "the CPU", "the device", "input"])
def test_a_masked_fill_never_waits(foreign, dtype, where):
    x, mask = torch.full((2, 3, 2), 3).to(dtype), T([True, False, True])
    x[1, 2, 1] = one = T(2).to(dtype)
    table, indices = x.to(foreign), [None, mask.to(foreign)]
    given = {"a number": 2, "the CPU": one, "the device": one.to(foreign), "input": table[1, 2, 1]}
    assert waits(lambda: pypto.index_put_(table, indices, given[where])) == []
    assert_same(table, oracle(x, [None, mask], one))


@pytest.mark.sim
@pytest.mark.parametrize("reduce", [None, "sum", "prod", "amax", "mean", "a masked fill"])
@pytest.mark.parametrize("padded", [False, True])
def test_neither_pass_waits(foreign, reduce, padded):
    x, values, index = torch.randn(4, 2), torch.randn(5, 2), T([3, 0, 3, -1, 1])
    if reduce == "a masked fill":
        reduce, values, index = None, T(2.0), T([True, False, True, True])

    def step(device):
        leaves = [each.to(device, copy=True).requires_grad_() for each in (x, values)]
        entries, weights, found = index.to(device), x.to(device), []

        def run():
            options = {"reduce": reduce, "skip_out_of_bounds": padded}
            found.append(pypto.index_put(leaves[0], entries, leaves[1], **options))
            found.extend(torch.autograd.grad(found[0], leaves, weights))

        assert waits(run) == []
        return [each.cpu() for each in found]

    torch.testing.assert_close(step(foreign), step("cpu"))
