"""reduce= and include_self=: chosen cases, gradients and transforms. calls.py draws the rest."""

import math
from fractions import Fraction

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import pypto_ext as pypto
from tests.generators import calls
from tests.generators.index_forms import CASES, in_place, on_a_view
from tests.oracle import assert_same, oracle
from tests.support import allocated, assert_trains_with_dynamic_sizes, message

T = torch.tensor
NAN, INF = math.nan, math.inf
REDUCTIONS = ["sum", "prod", "amax", "amin", "mean"]
each_way = pytest.mark.parametrize(
    "how",
    [{"reduce": name, "include_self": own} for name in REDUCTIONS for own in (True, False)],
    ids=lambda how: f"{how['reduce']}-{how['include_self']}",
)


def one_place(old, values, reduce, dtype=torch.float32, **options):
    values = T(values, dtype=dtype)
    index = torch.zeros(len(values), dtype=torch.long)
    return pypto.index_put(T([old], dtype=dtype), index, values, reduce=reduce, **options)[0]


@each_way
@pytest.mark.parametrize("dtype", [torch.float64, torch.int32])
def test_it_agrees_with_scatter_reduce(how, dtype):
    x, values = (torch.randint(-3, 4, shape).to(dtype) for shape in ([9, 4, 5], [30, 5]))
    rows, columns = torch.randint(7, [30]), torch.randint(4, [30])
    index = (rows * 4 + columns)[:, None].expand(30, 5)
    expected = x.view(36, 5).scatter_reduce(0, index, values, **how).view_as(x)
    assert torch.equal(pypto.index_put(x, (rows, columns), values, **how), expected)


@pytest.mark.parametrize(
    ("old", "values", "reduce", "dtype", "own", "expected"),
    [
        (-0.0, [0.0], "amax", torch.float32, True, -0.0),
        (5, [0.0, -0.0], "amin", torch.bfloat16, False, 0.0),
        (5, [-0.0, 0.0], "amax", torch.float16, False, -0.0),
        (1, [NAN, 7], "amax", torch.float64, True, NAN),
        (NAN, [3, 2], "amin", torch.float32, False, 2),
        (9, [-INF], "amax", torch.float32, False, -INF),
        (9, [-448], "amax", torch.float8_e4m3fn, False, -448),
        (1, [2**63, 5], "amax", torch.uint64, True, 2**63),
        (1, [-128, 5], "amin", torch.int8, True, -128),
        (7, [-0.0], "sum", torch.float32, False, -0.0),
        (0, [-1, -2, -4], "mean", torch.int32, True, -2),
        (0, [1] * 300, "mean", torch.int8, False, 0),
        (7, [complex(INF, -0.0)], "prod", torch.complex64, False, complex(INF, -0.0)),
        (1j, [1j, 2], "prod", torch.complex128, True, -2),
        (True, [True, False], "prod", torch.bool, True, False),
        (True, [False], "amax", torch.bool, False, False),
    ],
)
def test_one_place(old, values, reduce, dtype, own, expected):
    assert_same(one_place(old, values, reduce, dtype, include_self=own), T(expected, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("count", [3, 2047, 2049, 70_001])
def test_a_mean_is_divided_by_the_exact_count(dtype, count):
    """The sums are the old values, and each quotient must be the nearest that the dtype has."""
    sums = (torch.rand(1, 300) * 1000).to(dtype)
    means = pypto.index_put(sums, torch.zeros(count - 1, dtype=torch.long), 0, reduce="mean")
    neighbours = [means.nextafter(torch.full_like(means, limit)) for limit in (-INF, INF)]
    for total, *candidates in zip(
        *(t[0].tolist() for t in (sums, means, *neighbours)), strict=True
    ):
        errors = [abs(Fraction(each) - Fraction(total) / count) for each in candidates]
        assert errors[0] == min(errors)


def test_accumulate_dtype_divides_before_it_rounds():
    precise = {"include_self": False, "accumulate_dtype": torch.float32}
    assert one_place(0, [60000] * 9, "mean", torch.float16, **precise) == 60000
    assert one_place(0, [512, 512, 1 / 512], "prod", torch.float16, **precise) == 512


def test_accumulate_is_the_sum():
    x, index = torch.ones(2), T([0, 0])
    assert pypto.index_put(x, index, 2, True, reduce="sum").tolist() == [5, 1]
    assert pypto.index_put(x, index, 2, True, include_self=False).tolist() == [4, 1]
    assert pypto.index_put(x, index, 2, include_self=False).tolist() == [2, 1]


@pytest.mark.parametrize("put", [pypto.index_put_, pypto.index_put, pypto.plan])
@pytest.mark.parametrize("where", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("dtype", "options", "kind", "words"),
    [
        (torch.float, {"reduce": "max"}, RuntimeError, "reduce is 'max'; expected 'sum'"),
        (torch.float, {"reduce": max}, TypeError, "expected a string"),
        (torch.float, {"reduce": "amax", "accumulate": True}, RuntimeError, "accumulate is True"),
        (torch.cfloat, {"reduce": "amin"}, NotImplementedError, "no order"),
        (torch.bool, {"reduce": "mean"}, NotImplementedError, "expected numbers"),
        (torch.half, {"reduce": "amax", "accumulate_dtype": torch.float}, RuntimeError, "never"),
    ],
)
def test_refusals(put, where, dtype, options, kind, words):
    x = torch.zeros(3, dtype=dtype, device=where)
    assert words in message(kind, put, x, T([1], device=where), 1, **options)


@each_way
@pytest.mark.parametrize(("shape", "count"), [([500], 70_000), ([3000, 70], 4000), ([2**22], 9000)])
def test_large_calls_on_any_number_of_threads(how, shape, count):
    x = calls.data_for(how["reduce"], shape[1:], torch.float32).expand(shape).clone()
    index, values = torch.randint(shape[0], [count]), torch.rand(count, *shape[1:]).round() * 2 - 1
    rows = index.view(-1, *[1] * (x.dim() - 1)).expand_as(values)
    with calls.threads(1):
        expected = x.scatter_reduce(0, rows, values, **how)
    results = []
    for threads in (1, 2, 5):
        with calls.threads(threads):
            results.append(pypto.index_put(x, index, values, **how))
            before, bad = x.clone(), index.index_fill(0, T(count - 2), shape[0])
            with pytest.raises(IndexError):
                pypto.index_put_(x, bad, values, **how)
        assert_same(x, before)
        assert_same(results[-1], results[0])
    torch.testing.assert_close(results[0], expected, rtol=0, atol=0, equal_nan=True)


def test_float_extremes_use_private_tables():
    x, index = torch.zeros(500), torch.randint(500, [70_000])
    plans = [pypto.plan(x, index, 1, target="cpu", cores=4, reduce=r) for r in ("amin", "sum")]
    assert [(plan.strategy, plan.cores > 1) == ("tables", True) for plan in plans] == [True, False]


@each_way
@pytest.mark.parametrize("name", [name for name in CASES if name != "masked fill"])
@pytest.mark.sweep(3)
def test_gradcheck(how, name):
    indices, shape, options = CASES[name]
    ordered = how["reduce"] in ("amax", "amin")
    dtype = torch.cdouble if name == "repeats" and not ordered else torch.double
    inputs = [torch.randn(s, dtype=dtype, requires_grad=True) for s in ([4, 3, 2], shape)]
    for put in (pypto.index_put, in_place, on_a_view):

        def function(x, values, put=put):
            return put(x, indices, values, **how, **options)

        assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("own", [True, False])
def test_products_with_zeros_twice(own):
    # The places have one, two, three and no zeros among their values, and every other old one is 0.
    index = torch.arange(8).repeat_interleave(3)
    values = T([0, 2, 3, 0, 0, 5, 0, 0, 0, 2, 3, 4] * 2, dtype=torch.double, requires_grad=True)
    x = T([0, 0, 0, 0, 2, 2, 2, 2, 0], dtype=torch.double, requires_grad=True)

    def function(x, values):
        return pypto.index_put(x, index, values, reduce="prod", include_self=own)

    batched = {"check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(function, (x, values), check_forward_ad=True, **batched)
    assert gradgradcheck(function, (x, values), check_fwd_over_rev=True)


def gradients(x, index, values, **options):
    x, values = T(x, requires_grad=True), T(values, requires_grad=True)
    result = pypto.index_put(x, index, values, **options)
    return [g.tolist() for g in torch.autograd.grad(result, (x, values), torch.ones_like(x) * 6)]


def test_ties_share_evenly():
    call = ([3.0, 0], [0, 0, 0], [3.0, 1, 3])
    assert gradients(*call, reduce="amax") == [[2, 6], [2, 0, 2]]
    assert gradients(*call, reduce="amax", include_self=False) == [[0, 6], [3, 0, 3]]
    assert gradients([1.0, NAN], [0, 0], [NAN, 5], reduce="amin") == [[0, 6], [6, 0]]


@each_way
def test_what_is_skipped_or_left_alone_does_no_harm(how):
    of_x, of_values = gradients([2.0, INF], [0, -1], [2.0, NAN], skip_out_of_bounds=True, **how)
    assert of_x[1] == 6 and of_values[1] == 0 and of_values[0] > 0


def test_a_half_gradient_is_divided_by_the_exact_count():
    values = torch.ones(70_000, dtype=torch.half, requires_grad=True)
    x, index = torch.zeros(1, dtype=torch.half), torch.zeros(70_000, dtype=torch.long)
    for reduce in ("mean", "amax"):
        result = pypto.index_put(x, index, values, reduce=reduce, include_self=False)
        (grad,) = torch.autograd.grad(result, values, torch.full_like(x, 35_000))
        assert (grad == 0.5).all()


def test_the_result_and_overlapping_values_may_change_later():
    leaf = T([1.0, 5, 3, 7], requires_grad=True)
    x = leaf * 1
    pypto.index_put_(x, [1, 1], x[::2], reduce="prod").mul_(2)
    assert torch.autograd.grad(x[1], leaf)[0].tolist() == [30, 6, 10, 0]


@each_way
@pytest.mark.parametrize(
    "dims", [(0, 0, 0), (None, 0, None), (None, None, 0), (0, None, None)], ids=str
)
def test_vmap(how, dims):
    stacks = (torch.randn(3, 4, 2), torch.randint(-1, 4, (3, 5)), torch.randn(3, 5, 2))
    arguments = [
        stack[0] if dim is None else stack for stack, dim in zip(stacks, dims, strict=True)
    ]
    samples = [
        [s[0 if d is None else i] for s, d in zip(stacks, dims, strict=True)] for i in range(3)
    ]

    def put(x, index, values, put=pypto.index_put):
        return put(x, [index], values, skip_out_of_bounds=True, **how)

    def derivatives(x, index, values):
        hessian = torch.func.hessian(lambda v: put(x, index, v).square().sum())(values)
        return torch.func.jacrev(put)(x, index, values).sum() + hessian

    expected = torch.stack([put(*sample, put=oracle) for sample in samples])
    assert_same(torch.vmap(put, dims)(*arguments), expected)
    one_by_one = torch.stack([derivatives(*sample) for sample in samples])
    torch.testing.assert_close(torch.vmap(derivatives, dims)(*arguments), one_by_one)
    if dims[0] == 0:
        torch.vmap(put, dims)(*arguments, put=pypto.index_put_)
        assert_same(arguments[0], expected)


@pytest.mark.parametrize("reduce", [None, "sum", "amax", "mean", "prod"])
def test_opcheck(reduce):
    indices, shape, options = CASES["padded" if reduce == "amax" else "mask"]
    x, values = torch.randn(4, 3, 2), torch.randn(shape, requires_grad=True)
    options = {**options, "include_self": reduce != "sum"}
    torch.library.opcheck(
        torch.ops.pypto.index_update_.default, (x, indices, values, reduce), options
    )
    arguments = (x.requires_grad_(), indices, values, reduce)
    torch.library.opcheck(torch.ops.pypto.index_update.default, arguments, options)


class Pool(torch.nn.Module):
    def forward(self, x, index, values):
        y = x * 2
        pypto.index_put_(y[1], index, values, reduce="amax", include_self=False)
        pypto.index_put_(y[0], y[0, :, 0] > 2, values[0], reduce="prod")
        return pypto.index_put(y, [None, index], values, reduce="mean")


def pool_arguments(count):
    x, values = (torch.randint(4, s).float().requires_grad_() for s in ([2, 5, 3], [count, 3]))
    return x, torch.randint(5, [count]), values


@pytest.mark.slow
@pytest.mark.long
def test_compiled_training_with_dynamic_sizes():
    assert_trains_with_dynamic_sizes(Pool(), pool_arguments)


@pytest.mark.slow
@pytest.mark.parametrize("raw", [False, True])
def test_a_compiled_reduction_is_made_in_place(raw):
    def write(cache, index, rows):
        put = torch.ops.pypto.index_update_ if raw else pypto.index_put_
        put(cache[1], [index], rows, reduce="mean", include_self=False)

    torch.compiler.reset()
    compiled = torch.compile(write, fullgraph=True)
    cache, rest = torch.ones(2, 1000, 8), (T([3, 3]), T([[2.0], [6]]))
    compiled(cache, *rest)
    assert cache.sum() == cache.numel() + 3 * 8 and cache[1, 3, 0] == 4
    assert allocated(lambda: compiled(cache, *rest)) < 1000


@pytest.mark.slow
def test_export(tmp_path):
    length = torch.export.Dim("length")
    shapes = (None, {0: length}, {0: length})
    example = tuple(tensor.detach() for tensor in pool_arguments(7))
    program = torch.export.export(Pool(), example, dynamic_shapes=shapes)
    for each in (program, program.run_decompositions()):
        torch.export.save(each, tmp_path / "a.pt2")
        arguments = pool_arguments(9)
        assert_same(torch.export.load(tmp_path / "a.pt2").module()(*arguments), Pool()(*arguments))


@pytest.mark.parametrize("put", [pypto.index_put, pypto.index_put_])
@pytest.mark.parametrize("reduce", ["amax", "prod"])
def test_the_backward_pass_is_one_kernel(put, reduce):
    values = torch.randn(500, 4, requires_grad=True)
    result = put(torch.zeros(50, 4), torch.randint(50, [500]), values, reduce=reduce)
    with torch.profiler.profile() as profile:
        torch.autograd.grad(result, values, result)
    names = {event.name for event in profile.events()}
    assert not names & {"pypto::index_update", "pypto::index_update_", "aten::eq", "aten::mul"}


@pytest.mark.parametrize(
    ("factors", "gradient"),
    [
        ([1e-25, 1e-25, 1], [1e-25, 1e-25, 0]),
        ([INF, 2, 3], [6, INF, INF]),
        ([1e30, 1e30, 2], [2e30, 2e30, INF]),
        ([NAN, 2], [2, NAN]),
        ([0, 0, 5], [0, 0, 0]),
        ([1] * 300 + [0, 2], [0] * 300 + [2, 0]),
    ],
)
@pytest.mark.parametrize("way", ["backward", "tracked", "forward", "old value"])
@pytest.mark.sweep(8, only="sim")
def test_the_gradient_of_a_product_has_no_division(device, factors, gradient, way):
    def product(v):
        first = way == "old value"
        index = torch.zeros(len(v) - first, dtype=torch.long, device=device)
        return pypto.index_put(v[:1], index, v[first:], reduce="prod", include_self=first)

    values = T(factors, dtype=torch.float32).to(device)
    if way == "forward":
        # Every tangent is 1, since a tangent of 0 times an infinite weight would be NaN.
        found = torch.func.jvp(product, (values,), (torch.ones_like(values),))[1]
        gradient = [sum(gradient)]
    else:
        tracked = values.requires_grad_()
        (found,) = torch.autograd.grad(product(tracked), tracked, create_graph=way == "tracked")
    assert_same(found.detach().cpu(), T(gradient, dtype=torch.float32))


@pytest.mark.parametrize("reduce", ["amax", "amin", "prod"])
def test_in_place_only_the_selected_places_are_kept(reduce):
    leaf, values = (torch.randn(n, 64, requires_grad=True) for n in (4096, 3))
    table, index, grad = leaf.clone(), T([9, -1, 9]), torch.randn(4096, 64)
    assert allocated(lambda: pypto.index_put_(table, index, values, reduce=reduce)) < 4096
    found = []
    taken = allocated(lambda: found.extend(torch.autograd.grad(table, (leaf, values), grad)))
    assert taken < leaf.nbytes + 8192
    expected = leaf.index_reduce(0, index % 4096, values, reduce)
    torch.testing.assert_close(found, list(torch.autograd.grad(expected, (leaf, values), grad)))


@pytest.mark.parametrize("put", [pypto.index_put, pypto.index_put_])
def test_the_result_of_an_extreme_may_change_behind_autograds_back(put):
    values = torch.tensor([[1.0, 5], [4, 5], [2, 0]], requires_grad=True)
    result = put(torch.zeros(3, 2), torch.tensor([1, 1, 2]), values, reduce="amax")
    result.mul_(2).data.zero_()
    result.sum().backward()
    assert values.grad.tolist() == [[0, 1], [2, 1], [2, 1]]
