"""values_index and values_scale: chosen cases, gradients and transforms. calls.py draws more."""

import itertools
import math
import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import pypto_ext as pypto
from tests import reach
from tests.generators import calls, derived_gradients
from tests.oracle import assert_same, oracle
from tests.support import allocated, assert_trains_with_dynamic_sizes, message

T = torch.tensor
REDUCTIONS = [None, "sum", "prod", "amax", "amin", "mean"]
each_reduction = pytest.mark.parametrize("reduce", REDUCTIONS)


@each_reduction
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_large_calls_equal_the_unfused_call_on_any_number_of_threads(reduce, dtype):
    dst, src = torch.randint(-900, 900, [2, 6000])
    for row, scale in [([64], [1]), ([4, 17], [4, 1]), ([35], [35]), ([], []), ([5, 4], [1, 4])]:
        out, x, w = (
            torch.randn(s).to(dtype) for s in ([900, *row], [900, *row], [len(dst), *scale])
        )
        expected = pypto.index_put(out, dst, x[src] * w, reduce=reduce)
        for count in (1, 2, 5):
            with calls.threads(count):
                fused = pypto.index_put(
                    out, dst, x, reduce=reduce, values_index=src, values_scale=w
                )
            assert_same(fused, expected)


def test_the_product_is_rounded_before_it_is_added():
    near = 1 + 2**-12
    for width in (1, 16, 67):
        out, x = torch.full([1, width], -1 - 2**-11), torch.full([1, width], near)
        for scale in (near, x):
            assert not pypto.index_put(out, [0], x, True, values_scale=scale).any()


@pytest.mark.parametrize("count", [2, 7])
def test_values_may_be_input(count):
    x = torch.arange(12.0).view(6, 2)
    dst, src = T([1, 2, 3, 1, 0, 5, 4])[:count], T([0, 1, 2, -3, 1, 0, 5])[:count]
    expected = pypto.index_put(x, dst, x[src] * x[0], True)
    assert_same(pypto.index_put_(x, dst, x, True, values_index=src, values_scale=x[0]), expected)
    bad = {"values_index": T([0, 6])}
    assert "index 6 " in message(IndexError, pypto.index_put_, x, [0, 1], x, **bad)
    pypto.index_put_(x, [1, 2], x, skip_out_of_bounds=True, **bad)
    assert_same(x, expected.index_put((T([1]),), expected[0]))


def test_moving_two_rows_within_a_cache_copies_only_those():
    cache = torch.randn(4096, 256)
    assert allocated(lambda: pypto.index_put_(cache, [0, 1], cache, values_index=[7, 0])) < 2**14


def test_a_position_is_skipped_if_either_index_is_outside():
    options = {"values_index": [0, -1, 1, 2], "skip_out_of_bounds": True, "include_self": False}
    result = pypto.index_put(T([9.0, 9]), [0, 1, -1, 0], T([2.0, 4]), reduce="mean", **options)
    assert result.tolist() == [2, 9]


@pytest.mark.parametrize("put", [pypto.index_put_, pypto.index_put, pypto.plan])
@pytest.mark.parametrize("where", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"values_index": T([0.0, 1])}, IndexError, "values_index has dtype Float"),
        ({"values_index": T([True, True])}, IndexError, "values_index has dtype Bool"),
        ({"values_index": T([[0, 1]])}, IndexError, "expected one dimension"),
        ({"values_index": T([0, 1, 2])}, RuntimeError, "values_index has length 3"),
        ({"values_index": 1}, TypeError, "values_index is a int"),
        ({"indices": T([[0, 1]])}, RuntimeError, "with values_index, expected one dimension"),
        ({"values": torch.ones(5)}, RuntimeError, "expected the 2 dimensions"),
        ({"values": torch.ones(5, 2)}, RuntimeError, "shape mismatch"),
        ({"values": torch.ones(5, 1), "strict": True}, RuntimeError, "values has shape [2, 1]"),
        ({"values_scale": torch.ones(2)}, RuntimeError, "values_scale has shape [2]"),
        ({"values_scale": torch.ones(3).double()}, RuntimeError, "values_scale has dtype Double"),
        ({"values_scale": "2"}, TypeError, "values_scale is a str"),
    ],
)
def test_refusals(put, where, change, kind, words):
    call = {"indices": T([0, 1]), "values": torch.ones(5, 3), "values_index": T([4, 4]), **change}
    call = {name: each.to(where) if torch.is_tensor(each) else each for name, each in call.items()}
    assert words in message(kind, put, torch.zeros(4, 3, device=where), **call)


def test_a_fraction_cannot_scale_integers():
    assert "whole number" in message(
        RuntimeError, pypto.index_put, T([1]), [0], 4, values_scale=0.5
    )
    assert pypto.index_put(T([1]), [0], 4, values_scale=2.0).tolist() == [8]


@pytest.mark.parametrize(
    ("dst", "src", "options", "words"),
    [
        ([0, 1, 9], [0, 5, 0], {}, "index 5 is out of bounds for dimension 0 with size 5 (values_"),
        ([0, 9, 1], [0, 0, -6], {}, "size 4 (indices, position 1)"),
        ([0, 1, 2], [0, 1, -1], {"strict": True}, "(values_index, position 2); strict"),
    ],
)
def test_the_first_bad_index_is_named_and_nothing_is_written(dst, src, options, words):
    x, values = torch.zeros(4, 3), torch.ones(5, 3)
    assert words in message(
        IndexError, pypto.index_put_, x, dst, values, values_index=src, **options
    )
    assert not x.any()


def test_a_plan_needs_only_shapes():
    out, x = torch.empty(2, 20000, 128, device="meta")
    dst, src = torch.empty(2, 400000, dtype=torch.long, device="meta")
    plan = pypto.plan(out, dst, x, True, "cpu", cores=2, values_index=src, values_scale=2)
    assert (plan.values_shape, plan.cores) == ([400000, 128], 2)


@pytest.mark.parametrize("first", [0, 1000])
def test_generated_gradients(first):
    reached = reach.Reached()
    for seed in range(first, first + 300):
        try:
            derived_gradients.check(random.Random(seed), reached)
        except Exception as error:
            raise AssertionError(f"seed {seed} failed") from error
    assert min(reached["loop", name] for name in ("dots", "segments", "weighted")) >= 3


@each_reduction
@pytest.mark.parametrize("scale_shape", [None, [6, 2, 1], [3]], ids=str)
def test_gradcheck(reduce, scale_shape):
    dst, src = T([0, 3, 3, -1, 1, 0]), T([2, 0, 1, 4, 9, 3])
    shapes = [[4, 2, 3], [5, 2, 3], *[scale_shape] * bool(scale_shape)]
    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]

    def functional(x, values, scale=None):
        return pypto.index_put(
            x, dst, values, reduce=reduce, values_index=src % 5, values_scale=scale
        )

    def onto_itself(x, values, scale=None):
        y = x + values[1:]
        options = {"values_index": src, "values_scale": scale, "skip_out_of_bounds": True}
        return pypto.index_put_(y, dst, y, reduce=reduce, include_self=False, **options)

    for function in (functional, onto_itself):
        assert gradcheck(
            function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True
        )
        assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_an_extreme_that_is_not_finite_harms_no_other_gradient():
    values = T([[1.0, math.nan], [2, 5], [0, 0]], requires_grad=True)
    options = {"reduce": "amax", "include_self": False, "values_index": [0, 1, 2]}
    result = pypto.index_put(torch.zeros(2, 2), [0, 0, 1], values, **options)
    assert torch.autograd.grad(result.sum(), values)[0].tolist() == [[0, 1], [1, 0], [1, 1]]
    result = pypto.index_put(torch.zeros(1), [0, 0, 0], values[:, 0], **options)
    assert torch.autograd.grad(result, values, T([math.inf]))[0][:, 0].tolist() == [0, math.inf, 0]


@each_reduction
@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("captured", ["index", "values_index", "both"])
def test_nested_transforms_take_indices_from_outside(reduce, skip, captured):
    dst, src, scale = T([1, 0, 1]), T([0, 0, 1]), T([2.0, 3, 5])

    def loss(x):
        index = dst.clone() if captured == "values_index" else dst
        rows = src.clone() if captured == "index" else src
        options = {"values_index": rows, "values_scale": scale, "skip_out_of_bounds": skip}
        return pypto.index_put(T([1.0, 20]), index, x, reduce=reduce, **options).square().sum()

    x = T([1.5, 2.5])
    expected = torch.autograd.functional.hessian(loss, x)
    assert expected.any()
    for outer, inner in itertools.product([torch.func.jacfwd, torch.func.jacrev], repeat=2):
        torch.testing.assert_close(outer(inner(loss))(x), expected)


def test_the_hessian_of_a_gathered_overwrite():
    dst, src = T([1, 0]), T([0, 0])

    def loss(x):
        return pypto.index_put(torch.zeros(2), dst, x, values_index=src).square().sum()

    assert torch.func.hessian(loss)(torch.ones(2)).tolist() == [[4, 0], [0, 0]]


@pytest.mark.parametrize("width", [513, 4099, 4_000_000])
def test_the_gradient_of_a_long_rows_scale_is_accurate(width):
    x, scale = torch.full([2, width], 0.1), torch.ones(2, 1, requires_grad=True)
    options = {"values_index": [0, 1], "values_scale": scale}
    result = pypto.index_put(torch.zeros(2, width), [0, 1], x, True, **options)
    (gradient,) = torch.autograd.grad(result, scale, torch.ones(2, width))
    torch.testing.assert_close(gradient, torch.full([2, 1], width / 10), rtol=5e-7, atol=0)


def test_training_on_forces_makes_nothing_of_the_selections_size():
    x, w = torch.randn(50, 64, requires_grad=True), torch.randn(20000, 1, requires_grad=True)
    dst, src = torch.randint(50, [2, 20000])

    def step(put):
        energy = put(torch.zeros(50, 64)).tanh().sum()
        (forces,) = torch.autograd.grad(energy, w, create_graph=True)
        return torch.autograd.grad(forces.square().sum(), (x, w))

    def fused(zeros):
        return pypto.index_put(zeros, dst, x / 20, True, values_index=src, values_scale=w)

    expected = step(lambda zeros: zeros.index_add(0, dst, (x / 20)[src] * w))
    torch.testing.assert_close(step(fused), expected, rtol=1e-3, atol=1e-3)
    assert allocated(lambda: step(fused)) < 20000 * 64 * 4 / 2


def test_values_may_change_if_no_gradient_needs_them():
    x = torch.ones(3, 2, requires_grad=True)
    values = x * 1
    result = pypto.index_put(
        torch.zeros(2, 2), [0, 0], values, True, values_index=[2, 2], values_scale=3
    )
    values.zero_()
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [[0, 0], [0, 0], [6, 6]]


@pytest.mark.parametrize("reduce", [None, "sum", "amax"])
@pytest.mark.parametrize("options", [{}, {"skip_out_of_bounds": True}, {"strict": True}], ids=str)
def test_vmap(reduce, options):
    low = 0 if "strict" in options else -2
    dst, src = torch.randint(low, 4, (3, 5)), torch.randint(low, 6, (3, 5))
    stacks = (torch.randn(3, 4, 2), dst, torch.randn(3, 6, 2), src, torch.randn(3, 5, 1))

    def put(x, dst, values, src, scale, put=pypto.index_put):
        return put(x, [dst], values, reduce=reduce, values_index=src, values_scale=scale, **options)

    def gradients(*arguments):
        return torch.func.grad(lambda *given: put(*given).square().sum(), (0, 2, 4))(*arguments)

    for dims in itertools.islice(itertools.product([0, None], repeat=5), 31):
        pairs = list(zip(stacks, dims, strict=True))
        arguments = [stack[0] if dim is None else stack for stack, dim in pairs]
        samples = [[stack[0 if dim is None else i] for stack, dim in pairs] for i in range(3)]
        expected = torch.stack([put(*sample, put=oracle) for sample in samples])
        assert_same(torch.vmap(put, dims)(*arguments), expected)
        one_by_one = zip(*(gradients(*sample) for sample in samples), strict=True)
        torch.testing.assert_close(
            torch.vmap(gradients, dims)(*arguments), tuple(map(torch.stack, one_by_one))
        )
    # It would be a row of the next sample's.
    src[0, 0] = 6
    if "skip_out_of_bounds" not in options:
        assert "index 6 " in message(IndexError, torch.vmap(put), *stacks)


@pytest.mark.parametrize("reduce", [None, "sum", "amax"])
def test_opcheck(reduce):
    x, values, scale = (torch.randn(s, requires_grad=True) for s in ([4, 3], [5, 3], [2, 1]))
    index = T([True, False, True, False]) if reduce is None else T([1, 1])
    options = {"values_index": T([4, 0]), "values_scale": scale}
    ops = torch.ops.pypto
    torch.library.opcheck(ops.index_update.default, (x, [index], values, reduce), options)
    torch.library.opcheck(ops.index_update_.default, (x.detach(), [index], values, reduce), options)


class Layer(torch.nn.Module):
    def forward(self, x, edges, w):
        y = x * 2
        pypto.index_put_(y, edges[1], y, True, values_index=edges[0], values_scale=w[:, None])
        return pypto.index_put(x, edges[0], y, reduce="amax", values_index=edges[1], values_scale=2)


def layer_arguments(count):
    x, w = (torch.randint(4, s).float().requires_grad_() for s in ([5, 3], [count]))
    return x, torch.randint(5, [2, count]), w


@pytest.mark.slow
def test_compiled_training_with_dynamic_sizes():
    assert_trains_with_dynamic_sizes(Layer(), layer_arguments)


@pytest.mark.slow
def test_a_compiled_move_within_a_cache_is_made_in_place():
    def move(cache, dst, src):
        pypto.index_put_(cache[1], dst, cache[1], values_index=src)

    torch.compiler.reset()
    compiled = torch.compile(move, fullgraph=True)
    cache, rest = torch.randn(2, 1000, 64), (T([3, 4]), T([4, 3]))
    expected = cache.clone()
    for function, table in ((move, expected), (compiled, cache)):
        function(table, *rest)
    assert_same(cache, expected)
    assert allocated(lambda: compiled(cache, *rest)) < 4000


@pytest.mark.slow
def test_export(tmp_path):
    length = torch.export.Dim("length", min=3, max=2**40)
    example = tuple(tensor.detach() for tensor in layer_arguments(7))
    program = torch.export.export(Layer(), example, dynamic_shapes=(None, {1: length}, {0: length}))
    for each in (program, program.run_decompositions()):
        torch.export.save(each, tmp_path / "a.pt2")
        arguments = layer_arguments(9)
        assert_same(torch.export.load(tmp_path / "a.pt2").module()(*arguments), Layer()(*arguments))
