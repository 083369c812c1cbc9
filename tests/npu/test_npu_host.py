"""What a call on an NPU costs its host, counted on the simulator: launches, waits and captures."""

import functools
from unittest import mock

import pytest
import torch

import pypto_ext as pypto
from tests import reach
from tests.npu.trace import costs
from tests.oracle import assert_same, oracle

pytestmark = pytest.mark.sim
T = torch.tensor


def forms(count, device):
    """Calls of this many positions: indices, values and options, for a [5, 6, 4] table."""
    index, rows = torch.randint(4, (count,)).to(device), torch.randn(count, 4).to(device)
    derived = {"values_index": index.short(), "values_scale": rows[:, :1]}
    return {
        "two indices": ([index, index.int()], rows, {}),
        "a number": ([index.byte()], 2, {"accumulate": True}),
        "broadcast": ([index[: count // 2, None], None, index[:2]], rows[0, :1], {}),
        "strided values": ([index, index], rows.T.contiguous().T, {"reduce": "amax"}),
        "derived": ([index, index], rows, {"reduce": "mean", "include_self": False, **derived}),
        "unique": ([index, index], rows, {"unique_indices": True, "values_scale": 3}),
    }


@pytest.mark.parametrize("form", forms(2, "cpu"))
@pytest.mark.parametrize("count", [256, 258])
@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.sweep(12)
def test_launches_and_waits(sim, form, count, skip):
    x, (indices, values, options) = torch.zeros(5, 6, 4).to(sim), forms(count, sim)[form]
    put = functools.partial(pypto.index_put_, x, indices, values, **options, tile_shape=[128])
    launches, waits, ai_cpu = costs(lambda: put(skip_out_of_bounds=skip))
    if count <= 256 or (form == "unique" and skip):
        assert launches == ["write"]
    else:
        # Narrow rows of a lean call are copied in sorted order.
        between = {"unique": [], "two indices": ["sort", "index_select"]}.get(form, ["sort"])
        assert launches == ["locate", *between, "write"]
    assert (len(waits), ai_cpu) == (not skip, [])


def test_the_counts_can_fail(sim):
    index = T([2, 1]).to(sim)
    counted = costs(lambda: (torch.searchsorted(index.sort().values, index) + 1).tolist())
    assert counted == [["add"], ["copy_"], ["sort", "searchsorted"]]


@pytest.mark.parametrize("shape", [[5], [5, 6], [5, 6, 4]])
def test_a_mask_waits_once_and_a_fill_never(sim, shape):
    x, mask = torch.zeros(5, 6, 4), torch.rand(shape) < 0.7
    values = torch.randn(x[mask].shape)
    on_device = [each.to(sim) for each in (x, mask, values, T(3.0))]
    assert costs(lambda: pypto.index_put_(*on_device[:3])) == [["write"], ["nonzero"], []]
    assert_same(on_device[0], oracle(x, [mask], values))
    for one in (2, T(2), on_device[3]):
        fill = functools.partial(pypto.index_put_, *on_device[:2], one)
        assert costs(fill) == [["write"], [], []]
        assert_same(on_device[0], mask.view(*shape, *[1] * (3 - len(shape))) * (x + float(one)))


@pytest.mark.parametrize("reduce", [None, "sum", "prod", "amax", "mean"])
@pytest.mark.parametrize("keys", [2**30, 7])
@pytest.mark.sweep(4)
def test_the_backward_pass_sorts_no_integers(sim, reduce, keys):
    index, weights = T([700, 5, -1, 700, 5, 49, 5]), torch.randn(900, 2)
    x, values, scale = torch.randn(900, 2), torch.randn(7, 2), torch.randn(7, 1)

    def backward(where):
        leaves = [each.to(where, copy=True).requires_grad_() for each in (x, values, scale)]
        options = {"reduce": reduce, "skip_out_of_bounds": True}
        results = [
            pypto.index_put(leaves[0], index.to(where), leaves[1], **options, values_scale=given)
            for given in (None, leaves[2])
        ]
        return functools.partial(torch.autograd.grad, results, leaves, [weights.to(where)] * 2)

    run, gradients = backward(sim), []
    with reach.thresholds(max_float_key=keys):
        assert costs(lambda: gradients.extend(run()))[1:] == [[], []]
    torch.testing.assert_close([each.cpu() for each in gradients], list(backward("cpu")()))


def test_a_call_enters_python_once(sim):
    call = (torch.zeros(9, 4).to(sim), torch.randint(9, (300,)).to(sim), torch.ones(4).to(sim))
    pypto.index_put_(*call)
    with torch.profiler.profile(record_shapes=True) as profile:
        pypto.index_put_(*call)
    entered = [event.name for event in profile.events() if event.name.startswith("pypto::_npu")]
    assert entered == ["pypto::_npu_launch"]
    types = [str(each.type) for each in torch.ops.pypto._npu_launch.default._schema.arguments]
    assert types == ["List[Tensor]", "str", "List[int]"]


@pytest.mark.parametrize("dtype", [torch.long, torch.int, torch.uint8])
@pytest.mark.sweep(3)
def test_places_are_worked_out_in_32_bits_and_no_load_fills(sim, dtype):
    import triton.language as tl
    from triton.runtime.interpreter import interpreter_builder as builder

    x, index = torch.zeros(9, 4).to(sim), torch.randint(9, (300,), dtype=dtype).to(sim)
    # The first launch replaces Triton's functions by the interpreter's.
    pypto.index_put_(x, index, 1)
    with (
        mock.patch.object(builder, "binary_op", wraps=builder.binary_op) as operations,
        mock.patch.object(tl, "load", wraps=tl.load) as loads,
    ):
        pypto.index_put_(x, index, x[0].clone(), True)
    operands = [each.args[0].data for each in operations.call_args_list]
    assert {each.itemsize for each in operands if each.size > 1} <= {1, 4}
    assert any(each.size == 256 for each in operands)
    masked = [each.kwargs for each in loads.call_args_list if len(each.args) > 1 or each.kwargs]
    assert masked and all(keywords == {"care_padding": False} for keywords in masked)
