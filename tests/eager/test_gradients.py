"""Reverse mode, forward mode and torch.func."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import pypto_ext as pypto
from tests.generators.index_forms import CASES, in_place, on_a_view

T = torch.tensor
forms = pytest.mark.parametrize("put", [pypto.index_put, in_place, on_a_view])
cases = pytest.mark.parametrize(
    ("name", "add"),
    [
        (name, add)
        for name in CASES
        for add in (False, True)
        if (name, add) != ("masked fill", True)
    ],
)


@forms
@cases
def test_gradcheck(put, name, add):
    indices, shape, options = CASES[name]
    dtype = torch.cdouble if name == "repeats" else torch.double
    inputs = [torch.randn(s, dtype=dtype, requires_grad=True) for s in ([4, 3, 2], shape)]

    def function(x, values):
        return put(x, indices, values, add, **options)

    assert gradcheck(function, inputs, check_forward_ad=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@forms
def test_vectorised_jacobians(put):
    inputs = [torch.randn(n, dtype=torch.double, requires_grad=True) for n in (3, 2)]
    batched = {"check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(lambda x, v: put(x, T([1, 1]), v), inputs, check_forward_ad=True, **batched)


@cases
def test_devices_agree_with_the_cpu(device, name, add):
    indices, shape, options = CASES[name]
    x, values, weights = (torch.randint(9, s).float() for s in ([4, 3, 2], shape, [4, 3, 2]))

    def gradients(where, dtype):
        inputs = [tensor.to(where, dtype).requires_grad_() for tensor in (x, values)]
        moved = [index if index is None else index.to(where) for index in indices]
        result = in_place(inputs[0], moved, inputs[1], add, **options)
        return [g.tolist() for g in torch.autograd.grad(result, inputs, weights.to(result))]

    assert gradients(device, torch.float32) == gradients("cpu", torch.float64)


@pytest.mark.parametrize("rows", [3, 1000])
def test_an_overwritten_or_skipped_value_has_no_gradient(device, rows):
    values = torch.ones(4).to(device).requires_grad_()
    x = torch.zeros(rows, device=device)
    result = pypto.index_put(x, T([1, 1, 0, -1]), values, skip_out_of_bounds=True)
    result.backward(torch.full_like(x, torch.inf))
    assert values.grad.tolist() == [0, torch.inf, torch.inf, 0]


def test_gradients_with_wide_sums(device):
    values = torch.ones(2, dtype=torch.bfloat16).to(device).requires_grad_()
    x = torch.zeros_like(values)
    pypto.index_put(x, T([1, 1]), values, True, accumulate_dtype=torch.float32)[1].backward()
    assert values.grad.tolist() == [1, 1]


@pytest.mark.parametrize("reduce", [None, "sum", "mean", "prod", "amax"])
@pytest.mark.parametrize(
    "indices", [[T([True, False, True])], [T([0, 2]), T([1, 1])], [T([0, 2])]], ids=str
)
@pytest.mark.parametrize("put", [pypto.index_put, pypto.index_put_])
def test_rows_of_no_columns_have_empty_gradients(put, indices, reduce):
    x = torch.zeros(3, 2, 0, requires_grad=True)
    values = x[tuple(indices)].detach().requires_grad_()
    result = put(x.clone(), indices, values, reduce=reduce)
    gradients = torch.autograd.grad(result, (x, values), result.detach())
    assert [each.shape for each in gradients] == [x.shape, values.shape]


def test_the_backward_pass_uses_our_kernel():
    inputs = [torch.randn(n, requires_grad=True) for n in (3, 2)]
    loss = pypto.index_put(inputs[0], T([1, 1]), inputs[1]).sum()
    with torch.profiler.profile() as profile:
        loss.backward()
    names = {event.name for event in profile.events()}
    assert "pypto::index_put_" in names and "aten::_index_put_impl_" not in names


def test_autograds_refusals_change_nothing():
    leaf = torch.zeros(3, requires_grad=True)
    with torch.inference_mode():
        frozen = torch.zeros(3)
    for x, words in [
        (leaf, "a leaf Variable"),
        (leaf[:2], "view of a leaf"),
        (frozen, "inference"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            pypto.index_put_(x, [0], 1)
        assert not x.any()
    with torch.no_grad():
        assert pypto.index_put_(leaf, [0], 1)[0] == 1
    with torch.inference_mode():
        assert pypto.index_put_(frozen, [0], 1)[0] == 1


def test_an_overwritten_saved_tensor_is_noticed():
    x, index = torch.ones(3, requires_grad=True), T([0])
    saved = x.exp()
    pypto.index_put_(saved, index, 1)
    result = pypto.index_put(x, index, 1)
    index += 1
    for output in (saved, result):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            output.sum().backward()


@forms
@cases
def test_torch_func(put, name, add):
    indices, shape, options = CASES[name]
    inputs = (torch.randn(4, 3, 2), torch.randn(shape))

    def function(x, values):
        return put(x, indices, values, add, **options)

    expected = torch.autograd.functional.jacobian(function, inputs)
    torch.testing.assert_close(
        torch.func.grad(lambda v: function(inputs[0] * 1, v).sum())(inputs[1]),
        expected[1].flatten(0, -len(shape) - 1).sum(0),
    )
    if name != "empty":
        torch.testing.assert_close(torch.func.jacrev(function, (0, 1))(*inputs), expected)
        torch.testing.assert_close(torch.func.jacfwd(function, (0, 1))(*inputs), expected)


def test_functionalize():
    x = torch.zeros(2, 2)
    result = torch.func.functionalize(lambda x: pypto.index_put_(x[1], T([0]), 1) + 1)(x)
    assert (result.tolist(), x.tolist()) == ([2, 1], [[0, 0], [1, 0]])


def test_tangents_that_overlap_are_read_as_copies():
    x, tangent = T([1.0, 2, 3]), T([10.0, 20, 30])
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        pypto.index_put_(dual, T([1, 2, 0]), forward_ad.make_dual(T([4.0, 5, 6]), tangent))
        assert [t.tolist() for t in forward_ad.unpack_dual(dual)] == [[6, 4, 5], [30, 10, 20]]
        # The tangent of values is input itself.
        pypto.index_put_(dual, T([1, 2, 0]), forward_ad.make_dual(T([7.0, 8, 9]), x))
        assert [t.tolist() for t in forward_ad.unpack_dual(dual)] == [[9, 7, 8], [5, 6, 4]]


@pytest.mark.parametrize("fault", ["leaf", "inference", "index"])
def test_a_forward_mode_call_that_raises_changes_nothing(fault):
    x = torch.zeros(3)
    with torch.inference_mode(fault == "inference"):
        tangent = torch.zeros(3, requires_grad=fault == "leaf")
    with forward_ad.dual_level(), pytest.raises((RuntimeError, IndexError), match=fault):
        dual, values = forward_ad.make_dual(x, tangent), forward_ad.make_dual(T(1.0), T(1.0))
        pypto.index_put_(dual, T([0, 3 if fault == "index" else 1]), values)
    assert not x.any() and not tangent.any()


def test_a_batch_of_tangents_that_does_not_fit_changes_nothing():
    x = torch.zeros(3)

    def push(of_values):
        def put(x, values):
            return pypto.index_put_(x, T([0]), values)

        return torch.func.jvp(put, (x, T(1.0)), (torch.zeros(3), of_values))

    with pytest.raises(RuntimeError, match=r"captured Tensor|not batched"):
        torch.vmap(push)(torch.ones(2))
    assert not x.any()


def test_a_captured_tensor_is_not_changed_under_a_transform():
    captured = torch.zeros(3)
    with pytest.raises(RuntimeError, match="captured Tensor"):
        torch.func.grad(lambda v: pypto.index_put_(captured, [0], v).sum())(torch.ones(1))
    assert not captured.any()
