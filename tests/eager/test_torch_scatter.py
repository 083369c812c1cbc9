"""pypto_ext.torch_scatter in eager mode, on each device."""

import collections
import inspect
import math
import random

import numpy as np
import pytest
import torch

from pypto_ext import torch_scatter as ts
from pypto_ext.npu import devices
from tests import reach
from tests.generators import groups
from tests.npu.trace import tracing
from tests.oracle import assert_same
from tests.support import allocated, message

T = torch.tensor
INF, NAN = math.inf, math.nan
SCATTERS = [name for name in groups.NAMES if name.startswith("scatter")]
FACTS = ["out", "strides", "ties", "odd values", "empty", "several dimensions", "expanded"]
FACTS += ["size from the index", "positions in no segment", "int32 index"]


def run_seeds(seeds, device="cpu", **how):
    reached = collections.Counter()
    for seed in seeds:
        groups.run_seed(seed, False, reached, device, **how)
    return reached


def test_generated_calls():
    reached = run_seeds(range(1500))
    wanted = [*groups.NAMES, *FACTS, *map(str, groups.FLOATS + groups.INTEGERS)]
    assert min(reached[each] for each in (*wanted, "second derivatives")) >= 30, reached


@pytest.mark.sim
@pytest.mark.parametrize("name", groups.NAMES)
@pytest.mark.sweep(24)
def test_generated_calls_on_the_npu(sim, name):
    first = 100 * groups.NAMES.index(name)
    dtypes = [torch.float32, torch.float32, torch.bfloat16, torch.int32]
    assert run_seeds(range(first, first + 4), sim, name=name, dtypes=dtypes, longest=12)[name] == 4


@pytest.mark.sim
def test_generated_calls_on_a_device_with_no_kernel(sim):
    devices.install(None)
    reached = run_seeds(range(600), sim, longest=12)
    assert all(reached[each] for each in (*groups.NAMES, *FACTS, "second derivatives")), reached


@pytest.mark.sim
@pytest.mark.parametrize("name", ["scatter_sum", "scatter_max", "scatter_softmax"])
def test_the_npu_runs_our_kernel_in_both_passes(sim, name):
    def step(device):
        src = T([[1.0, 2], [3, 2], [0, 5]]).to(device).requires_grad_()
        result = first(getattr(ts, name)(src, T([2, 2, 0]).to(device), 0))
        return result.cpu(), torch.autograd.grad(result, src, result.detach())[0].cpu()

    with tracing() as trace:
        torch.testing.assert_close(step(sim), step("cpu"))
    assert trace.launches


def first(result):
    return result[0] if isinstance(result, tuple) else result


def test_the_signatures():
    def spelled(function):
        parameters = inspect.signature(function).parameters.values()
        return " ".join(
            p.name + ("" if p.default is p.empty else f"={p.default}") for p in parameters
        )

    scatter, coo = "src index dim=-1 out=None dim_size=None", "src index out=None dim_size=None"
    csr = "src indptr out=None"
    wanted = {
        **{f"scatter_{each}": scatter for each in ("sum", "add", "mul", "mean", "min", "max")},
        **{f"segment_{each}_coo": coo for each in ("sum", "add", "mean", "min", "max")},
        **{f"segment_{each}_csr": csr for each in ("sum", "add", "mean", "min", "max")},
        "scatter": f"{scatter} reduce=sum",
        "segment_coo": f"{coo} reduce=sum",
        "segment_csr": f"{csr} reduce=sum",
        "gather_coo": "src index out=None",
        "gather_csr": csr,
        "scatter_std": f"{scatter} unbiased=True",
        "scatter_logsumexp": f"{scatter} eps=1e-12",
        "scatter_softmax": "src index dim=-1 dim_size=None",
        "scatter_log_softmax": "src index dim=-1 eps=1e-12 dim_size=None",
    }
    assert {name: spelled(getattr(ts, name)) for name in ts.__all__} == wanted


@pytest.mark.parametrize(
    ("reduce", "wanted"),
    [
        ("sum", [7, 0, -1]),
        ("add", [7, 0, -1]),
        ("mean", [3.5, 0, -1]),
        ("min", [2, 0, -1]),
        ("max", [5, 0, -1]),
    ],
)
def test_a_reduction_by_name(reduce, wanted):
    src, index = T([2.0, 5, -1]), T([0, 0, 2])
    assert ts.scatter(src, index, reduce=reduce).tolist() == wanted
    assert ts.segment_coo(src, index, reduce=reduce).tolist() == wanted
    assert ts.segment_csr(src, T([0, 2, 2, 3]), reduce=reduce).tolist() == wanted
    assert ts.scatter(src, index, reduce="mul").tolist() == [10, 1, -1]
    for function in (ts.scatter, ts.segment_coo, ts.segment_csr):
        assert "'amax'" in message(ValueError, function, src, index, reduce="amax")


def test_the_first_of_tied_extremes_takes_the_gradient(device):
    src = T([3.0, 1, 3, 1, -2]).to(device).requires_grad_()
    best, where = ts.scatter_max(src, T([0, 2, 0, 2, 3]).to(device))
    assert (best.tolist(), where.tolist()) == ([3, 0, 1, -2], [0, 5, 1, 4])
    assert torch.autograd.grad(best, src, T([1.0, NAN, 3, 4]).to(device))[0].tolist() == [
        1,
        3,
        0,
        0,
        4,
    ]


def test_what_never_wins(device):
    lowest = torch.finfo().min
    src, index = T([NAN, 1, -INF, lowest, INF]).to(device), T([0, 0, 1, 2, 3]).to(device)
    assert [each.tolist() for each in ts.scatter_max(src, index)] == [[1, 0, 0, INF], [1, 5, 5, 4]]
    best, _ = ts.segment_max_csr(src, T([0, 2, 3, 4, 4]).to(device))
    assert best.tolist() == [1, lowest, lowest, 0]


def test_an_integer_at_its_limit_wins(device):
    src, index = T([255, 255, 0], dtype=torch.uint8).to(device), T([0, 0, 1]).to(device)
    assert [each.tolist() for each in ts.scatter_min(src, index)] == [[255, 0], [0, 2]]
    assert [each.tolist() for each in ts.scatter_max(src, index)] == [[255, 0], [0, 2]]


@pytest.mark.parametrize("dtype", groups.FLOATS, ids=str)
def test_large_inputs_and_infinities(dtype):
    info = torch.finfo(dtype)
    rows = [[1e4, 1e4], [-1e4, -1e4 - 64], [-INF, 3], [info.min] * 2, [info.max, info.min]]
    src = T([*rows, [-INF, -INF], [INF, 0], [NAN, 0]], dtype=dtype)
    index = torch.arange(len(src)).repeat_interleave(2)
    for name in ("logsumexp", "softmax", "log_softmax"):
        ours = getattr(ts, f"scatter_{name}")(src.flatten(), index)
        wanted = getattr(torch, name)(src.double(), 1).to(dtype)
        if name == "log_softmax":
            wanted[len(rows)] = -INF
        torch.testing.assert_close(ours, wanted.flatten(), equal_nan=True)


def test_minus_infinity_and_empty_groups_leave_gradients_finite():
    src, index = T([-INF, -INF, 5, -INF], requires_grad=True), T([0, 0, 2, 2])
    result = ts.scatter_logsumexp(src, index)
    assert result.tolist() == [-INF, 0, 5]
    assert torch.autograd.grad(result, src, torch.ones(3))[0].tolist() == [0, 0, 1, 0]
    src = T([0.0, 2, 5, 1, 1], requires_grad=True)
    (gradient,) = torch.autograd.grad(ts.scatter_std(src, T([0, 0, 2, 3, 3])).sum(), src)
    torch.testing.assert_close(gradient, T([-1.0, 1, 0, 0, 0]) / 2**0.5)
    assert torch.autograd.grad(ts.scatter_mul(src, T([0, 0, 1, 1, 1])).sum(), src)[0][0] == 2


def test_narrow_floats_are_summed_in_float32():
    ones, index = torch.ones(1000, dtype=torch.bfloat16), torch.zeros(1000, dtype=torch.long)
    assert ts.scatter_sum(ones, index) == ts.segment_csr(ones, T([0, 1000])) == 1000
    assert ts.scatter_mean(ones, index) == 1
    assert ts.scatter_mean(ones.half() * 100, index) == 100
    assert ts.segment_mean_csr(ones.half() * 100, T([0, 1000])) == 100
    table = ones[:1].clone().requires_grad_()
    assert torch.autograd.grad(ts.gather_coo(table, index), table, ones)[0] == 1000


@pytest.mark.parametrize("name", [name for name in groups.NAMES if not name.endswith("csr")])
@pytest.mark.parametrize("bad", [-1, 3, -(2**40), 2**32])
def test_a_bad_index_writes_nothing(device, name, bad):
    src, out = torch.ones(3, 2).to(device), torch.full((3, 2), 7.0).to(device)
    options = {"dim_size": 3} if "softmax" in name else {"out": out}
    options.update({"dim": 0} if name in SCATTERS else {})
    said = message(IndexError, getattr(ts, name), src, T([0, 1, bad]).to(device), **options)
    assert said == f"index {bad} is out of bounds for dimension 0 with size 3 (position 2)"
    assert bool((out == 7).all())


@pytest.mark.parametrize("name", [name for name in groups.NAMES if name.endswith("csr")])
@pytest.mark.parametrize(
    ("pointers", "said"),
    [
        ([[0, 1, 2, 3], [0, 2, 1, 3]], "indptr falls from 2 to 1 (position 6); expected pointers"),
        ([[0, 1, 2, 4]], "indptr holds 4 (position 3); expected pointers from 0 to 3"),
        ([[-1, 1, 2, 3]], "indptr holds -1 (position 0); expected pointers from 0 to 3"),
        ([[0, 2**40, 2, 3]], f"indptr falls from {2**40} to 2"),
    ],
)
def test_bad_pointers_write_nothing(device, name, pointers, said):
    src, out = torch.ones(2, 3).to(device), torch.full((2, 3), 7.0).to(device)
    assert message(IndexError, getattr(ts, name), src, T(pointers).to(device), out).startswith(said)
    assert bool((out == 7).all())


SRC, INDEX = torch.ones(3, 2), T([0, 1, 1])


@pytest.mark.parametrize(
    ("kind", "said", "call"),
    [
        (IndexError, "index -2 is out", lambda: ts.scatter_max(SRC, T([-2, -2, -2]), 0)),
        (IndexError, "dim is 2", lambda: ts.scatter_sum(SRC, INDEX, 2)),
        (TypeError, "index has dtype Float", lambda: ts.scatter_sum(SRC, INDEX.float(), 0)),
        (TypeError, "index has dtype Bool", lambda: ts.scatter_sum(SRC, INDEX.bool(), 0)),
        (TypeError, "indptr has dtype Float", lambda: ts.segment_csr(SRC, INDEX.float())),
        (RuntimeError, "size 2 in dimension 0", lambda: ts.scatter_sum(SRC, INDEX[:2], 0)),
        (RuntimeError, "index has 3 dim", lambda: ts.scatter_sum(SRC, INDEX.view(3, 1, 1), 0)),
        (RuntimeError, "indptr has 0 dim", lambda: ts.segment_csr(SRC, T(0))),
        (RuntimeError, "3 pointers in a row", lambda: ts.gather_csr(SRC, INDEX)),
        (RuntimeError, "expected [2, 2]", lambda: ts.scatter_max(SRC, INDEX, 0, torch.ones(2, 1))),
        (RuntimeError, "expected [2, 2]", lambda: ts.segment_csr(SRC, INDEX, torch.ones(4, 2))),
        (RuntimeError, "out is", lambda: ts.scatter_mean(SRC, INDEX, 0, SRC.double())),
        (RuntimeError, "no mean", lambda: ts.scatter_mean(SRC.bool(), INDEX, 0)),
        (ValueError, "floating", lambda: ts.scatter_softmax(SRC.long(), INDEX, 0)),
        (NotImplementedError, "src has dtype", lambda: ts.scatter_max(SRC.cfloat(), INDEX, 0)),
    ],
)
def test_errors(kind, said, call):
    assert said in message(kind, call)


@pytest.mark.parametrize(
    "name", [name for name in groups.NAMES if name[0] == "s" and "csr" not in name]
)
@pytest.mark.parametrize("size", [T(4), np.int64(4)], ids=["tensor", "numpy"])
def test_a_size_that_is_not_a_python_integer(name, size):
    function, src = getattr(ts, name), SRC[:, 0].clone().requires_grad_()
    ours, wanted = (first(function(src, INDEX, dim_size=each)) for each in (size, 4))
    assert torch.equal(ours, wanted)
    assert torch.equal(*(torch.autograd.grad(each.sum(), src)[0] for each in (ours, wanted)))


def test_the_size_of_an_empty_call():
    assert ts.scatter_sum(torch.ones(3, 0), INDEX, 0).shape == (0, 0)
    assert ts.segment_coo(torch.ones(3, 0), INDEX).shape == (2, 0)
    assert ts.segment_coo(torch.ones(0, 3), INDEX[None]).shape == (0, 0)


def test_only_the_sum_takes_a_larger_out():
    out = torch.zeros(2, 3)
    assert ts.scatter_add(SRC, INDEX, 0, out) is out
    assert out.tolist() == [[1, 1, 0], [2, 2, 0]]


@pytest.mark.parametrize("name", groups.NAMES)
@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.long
def test_threads_change_no_bit(name, width):
    index = (torch.rand(30_000) ** 3 * 500).long()
    given = index if name in SCATTERS else index.sort().values
    given = torch.searchsorted(given, torch.arange(501)) if name.endswith("csr") else given
    src = torch.randn(500 if "gather" in name else len(index), width).requires_grad_()
    found, before = [], torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with reach.thresholds(cost_per_thread=1024):
            result = first(getattr(ts, name)(src, given, *[0] * (name in SCATTERS)))
            found.append([result, *torch.autograd.grad(result, src, result.detach())])
    torch.set_num_threads(before)
    for one, other in zip(*found, strict=True):
        assert_same(one.detach(), other.detach())


def test_threads_change_no_bit_of_generated_calls():
    threaded, before = collections.Counter(), torch.get_num_threads()
    try:
        for seed in range(2000):
            rng = random.Random(seed)
            call, found = groups.draw(rng), []
            with reach.thresholds(**{**reach.draw_thresholds(rng), "cost_per_thread": 1}):
                for threads in (1, rng.randint(2, 4)):
                    torch.set_num_threads(threads)
                    reach.take_census()
                    found.append(call.run())
            ran = {kind for (kind, _), count in reach.take_census().items() if count}
            threaded[call.name] += "threads" in ran
            for one, other in zip(*found, strict=True):
                assert_same(one, other)
    finally:
        torch.set_num_threads(before)
    # The kernel of the extremes takes no part in the census.
    counted = [name for name in groups.NAMES if not {"min", "max"} & set(name.split("_"))]
    assert min(threaded[name] for name in counted) >= 10, threaded


def test_generated_calls_with_a_bad_entry_write_nothing():
    reached = collections.Counter()
    for seed in range(4000):
        rng = random.Random(seed)
        call = groups.draw(rng)
        if "out" not in call.facts or "empty" in call.facts:
            continue
        beyond = call.entries.size(call.dim) + 1 if call.name.endswith("csr") else call.groups
        call.given = call.given.contiguous()
        call.given.view(-1)[rng.randrange(call.given.numel())] = rng.choice([-1, beyond, 2**31 - 1])
        out = call.options["out"].clone()
        with pytest.raises(IndexError):
            call.run(out=out)
        assert_same(out, call.options["out"])
        reached[call.name] += 1
    assert min(reached[name] for name in groups.NAMES if "softmax" not in name) >= 10, reached


def test_an_expanded_index_and_pointers_cost_no_tensor_of_their_source_s_size():
    src, index = torch.randn(4000, 64), torch.randint(50, [4000])
    expanded, pointers = index[:, None].expand_as(src), torch.arange(0, 4001, 80)
    for reduce in ("sum", "mean", "max"):
        calls = [lambda r=reduce: ts.scatter(src, expanded, 0, reduce=r)]
        calls += [lambda r=reduce: ts.segment_csr(src, pointers, reduce=r)]
        assert max(map(allocated, calls)) < src.nbytes / 8


def test_pointers_need_no_sort():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with reach.thresholds():
        reach.take_census()
        ts.segment_sum_csr(torch.randn(40_000, 16), torch.arange(0, 40_001, 10))
        census = reach.take_census()
    torch.set_num_threads(before)
    assert (
        census["threads", "segments"] and not census["path", "counted"] + census["path", "digits"]
    )


@pytest.mark.parametrize("name", [*SCATTERS, "segment_max_csr", "gather_csr"])
def test_transforms(name):
    src = torch.randn(2, 5, 3, dtype=torch.float64)
    given = T(
        [[0, 0, 1, 3, 3, 5], [0, 1, 2, 2, 4, 5]]
        if "csr" in name
        else [[0, 2, 0, 2, 2], [1, 1, 1, 0, 0]]
    )
    options = {"dim": 0, "dim_size": 3} if name in SCATTERS else {}

    def function(src, given):
        out = {"out": torch.zeros_like(src)} if name == "gather_csr" else {}
        return first(getattr(ts, name)(src, given, **options, **out))

    samples = [function(*each) for each in zip(src, given, strict=True)]
    torch.testing.assert_close(torch.vmap(function)(src, given), torch.stack(samples))
    shared = torch.vmap(function, (0, None))(src, given[0])
    torch.testing.assert_close(shared, torch.stack([function(each, given[0]) for each in src]))
    wanted = torch.autograd.functional.jacobian(lambda x: function(x, given[0]), src[0])
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(jacobian(function)(src[0], given[0]), wanted)
    assert function(src[0].to("meta"), given[0].to("meta")).shape == samples[0].shape
