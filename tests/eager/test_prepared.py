"""Prepared indices mean what their arguments do, and are sorted once."""

import copy
import gc
import io
import random

import pytest
import torch

import pypto_ext as pypto
from tests import reach
from tests.generators import calls
from tests.generators.large_calls import draw_places
from tests.oracle import assert_same, oracle
from tests.support import allocated, message, python

T = torch.tensor
REDUCTIONS = [None, "sum", "sum", "sum", "prod", "amax", "amin", "mean"]
DTYPES = [torch.float32] * 3 + [torch.bfloat16, torch.int32, torch.int64, torch.float64]


def draw_call(rng, most, dtypes=DTYPES):
    """input, the arguments of prepare, values, and the other options."""
    sizes = rng.choice([[1], [7], [90], [5000], [4, 9], [3, 2, 5]])
    place = rng.choice([[], [1], [3], [4], [7], [8], [12], [33], [64], [70], [131], [4, 8]])
    count, dtype, reduce = rng.randrange(most), rng.choice(dtypes), rng.choice(REDUCTIONS)
    draw = rng.choice(["uniform", "zipf", "sorted"])
    indices = [draw_places(draw, size, count) for size in sizes]
    how, rows = {"skip_out_of_bounds": rng.random() < 0.3}, count
    if rng.random() < 0.6:
        how["values_index"] = torch.randint(rows := rng.choice([1, 11, 300]), [count])
    for index, size in [*zip(indices, sizes, strict=True), (how.get("values_index"), rows)]:
        if index is not None and rng.random() < 0.4:
            index -= size * (torch.rand(count) < 0.2)
    options = {"reduce": reduce, "include_self": reduce is None or rng.random() < 0.6}
    if rng.random() < 0.5:
        shape = rng.choice([[count, *[1] * len(place)], [count, *place], place])
        options["values_scale"] = calls.data_for(reduce, shape, dtype)
    if dtype == torch.bfloat16 and reduce in ("sum", "mean"):
        options["accumulate_dtype"] = rng.choice([None, torch.float32])
    x, values = (calls.data_for(reduce, [*rows, *place], dtype) for rows in (sizes, [rows]))
    if rng.random() < 0.2:
        x, values = calls.relaid(rng, x), calls.relaid(rng, values)
    return x, (indices, sizes, how), values, options


def assert_alike(actual, expected):
    """A product that is NaN may have any payload."""
    assert_same(*(t.cpu().masked_fill(t.cpu().isnan(), 123) for t in (actual, expected)))


def prepared(indices, sizes, how, values):
    rows = len(values) if "values_index" in how else None
    return pypto.prepare(indices, sizes, values_size=rows, **how)


@pytest.mark.long
def test_generated_calls_and_their_gradients():
    reached = reach.Reached()
    for seed in range(700):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        x, (indices, sizes, how), values, options = draw_call(rng, 1500)
        expected = oracle(x, indices, values, **how, **options)
        leaves = [x, values, options.get("values_scale", values)]
        leaves = [each.requires_grad_() for each in leaves if each.is_floating_point()]
        settings = reach.draw_thresholds(rng) if seed % 2 else {}
        with calls.threads(rng.choice([1, 2, 5])), reach.thresholds(**settings):
            reach.take_census()
            result = pypto.index_put(x, prepared(indices, sizes, how, values), values, **options)
            reached.add(reach.take_census())
            assert_alike(result, expected)
            if leaves:
                grad, plain = (
                    torch.randn_like(x),
                    pypto.index_put(x, indices, values, **how, **options),
                )
                gradients = [torch.autograd.grad(y, leaves, grad) for y in (result, plain)]
                for ours, theirs in zip(*gradients, strict=True):
                    assert_alike(ours, theirs)
    loops = [("loop", f"{kind}segments") for kind in ("", "weighted_", "multiplied_")]
    paths = [("path", name) for name in ("prepared", "counted", "digits", "parted_bucket")]
    assert all(reached[each] >= 5 for each in (*loops, *paths)), reached.report()


@pytest.mark.sim
@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sweep(2)
def test_generated_calls_on_an_npu(sim, seed):
    torch.manual_seed(seed)
    x, (indices, sizes, how), values, options = draw_call(random.Random(seed), 40, DTYPES[:-1])
    expected = oracle(x, indices, values, **how, **options)
    edges = prepared(indices, sizes, how, values).to(sim)
    options = {k: v.to(sim) if isinstance(v, torch.Tensor) else v for k, v in options.items()}
    with reach.thresholds(max_matched_positions=1 if seed % 3 else 256):
        assert_alike(pypto.index_put(x.to(sim), edges, values.to(sim), **options), expected)


@pytest.mark.sim
@pytest.mark.parametrize("count", [5, 300])
def test_an_npu_takes_one_launch_and_can_be_captured(sim, count, monkeypatch):
    from pypto_ext.npu import devices
    from tests.npu.trace import tracing

    src, dst = torch.randint(9, [2, count])
    edges = pypto.prepare(dst.to(sim), [9], values_index=src.to(sim), values_size=9)
    x, out = torch.randn(9, 3), torch.zeros(9, 3).to(sim)
    monkeypatch.setattr(devices.current(), "is_capturing", lambda: True)
    monkeypatch.setattr(torch, "sort", None)
    with tracing() as trace:
        pypto.index_put_(out, edges, x.to(sim), True)
    assert trace.kernels == ["write"]
    assert_same(out, oracle(torch.zeros(9, 3), [dst], x[src], True))


def graph(count=3000, **options):
    src, dst = torch.randint(50, [2, count])
    return src, dst, pypto.prepare(dst, [50], values_index=src, values_size=50, **options)


def sorts_in(function):
    reach.take_census()
    function()
    census = reach.take_census()
    return census["path", "counted"] + census["path", "digits"], census["path", "prepared"]


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(
    ("reduce", "first", "later"), [("sum", (1, 2), (0, 2)), ("amax", (0, 1), (0, 1))]
)
def test_the_backward_pass_sorts_at_most_once(skip, reduce, first, later):
    _, _, edges = graph(skip_out_of_bounds=skip)
    x = torch.randn(50, 8, requires_grad=True)

    def step():
        pypto.index_put(torch.zeros(50, 8), edges, x, reduce=reduce).sum().backward()

    assert [sorts_in(step) for _ in range(3)] == [first, later, later]


def test_a_call_takes_no_scratch_and_plan_says_so():
    _, _, edges = graph()
    out, x = torch.zeros(2, 50, 8)
    plan = pypto.plan(out, edges, x, True, "cpu")
    assert (plan.strategy, plan.scratch_bytes) == ("segments", 0)
    assert allocated(lambda: pypto.index_put_(out, edges, x, True)) == 0


def test_it_is_a_snapshot_and_its_gradient_outlives_it():
    src, dst, edges = graph()
    x = torch.randn(50, 2, requires_grad=True)
    expected, counts = oracle(x.detach(), [dst], x.detach()[src], True), src.bincount() + 1.0
    src.zero_(), dst.fill_(99)
    result = pypto.index_put(x, edges, x, True)
    del edges
    gc.collect()
    assert_same(result.detach(), expected)
    assert_same(torch.autograd.grad(result.sum(), x)[0][:, 0], counts)


def test_what_was_prepared_in_inference_mode_trains():
    with torch.inference_mode():
        edges = pypto.prepare(T([1, 1]), [2])
    values = torch.ones(2, requires_grad=True)
    pypto.index_put(torch.zeros(2), edges, values).sum().backward()
    assert values.grad.tolist() == [0, 1]


def test_options_keep_their_meaning():
    x, edges = torch.zeros(3), pypto.prepare(T([-1, 0]), [3])
    assert pypto.index_put(x, edges, 1).tolist() == [1, 0, 1]
    assert pypto.index_put(x, edges, 1, skip_out_of_bounds=True).tolist() == [1, 0, 0]
    assert "index -1" in message(IndexError, pypto.index_put, x, edges, torch.ones(2), strict=True)


def test_refusals():
    prepare, (_, _, edges), x = pypto.prepare, graph(), torch.zeros(50, 2)
    assert message(IndexError, prepare, [T([0, 1]), T([1, 7])], [2, 3]) == message(
        IndexError, pypto.index_put, torch.zeros(2, 3), [T([0, 1]), T([1, 7])], 1
    )
    assert "values_index, index 4" in message(
        IndexError, prepare, [0], [2], values_index=[4], values_size=3
    )
    assert "18446744073709551615" in message(IndexError, prepare, T([-1]).to(torch.uint64), [2])
    assert "[49]; expected [50]" in message(RuntimeError, pypto.index_put, x[1:], edges, x)
    assert "[49, 2]; expected 50" in message(RuntimeError, pypto.index_put, x, edges, x[1:])
    assert "to prepare" in message(RuntimeError, pypto.index_put, x, edges, x, values_index=[0])
    assert "integer tensors" in message(TypeError, prepare, T([True]), [1])
    assert "integer tensors" in message(TypeError, prepare, [None, T([0])], [1, 1])
    assert "one size for each" in message(ValueError, prepare, T([0]), [1, 1])
    assert "together" in message(ValueError, prepare, T([0]), [1], values_index=T([0]))
    assert "one length" in message(
        RuntimeError, prepare, [0], [1], values_index=[0, 0], values_size=1
    )


def test_it_is_saved_loaded_and_copied():
    src, dst, edges = graph()
    x, file = torch.randn(50, 2), io.BytesIO()
    torch.save({"edges": edges}, file)
    for other in (torch.load(io.BytesIO(file.getvalue()))["edges"], copy.deepcopy(edges)):
        assert_same(pypto.index_put(x, other, x, True), oracle(x, [dst], x[src], True))
        assert sorts_in(lambda other=other: pypto.index_put(x, other, x, True)) == (0, 1)
    assert edges.to("cpu") is edges and edges.to("meta").device.type == "meta"
    edges._indices[0][7] = 50
    torch.save(edges, file := io.BytesIO())
    assert "index 50" in message(IndexError, torch.load, io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "damage",
    [
        "edges._places.fill_(10**9)",
        "edges._rows.fill_(-(10**9))",
        "edges._places.resize_(7)",
        "edges._rows.untyped_storage().resize_(8)",
        "edges._rows = edges._rows * 99",
        "edges.sizes = (3,); out = out[:3].clone()",
        "edges.values_size = 3; x = x[:3].clone()",
    ],
)
def test_a_damaged_one_is_refused_or_means_what_it_did(damage):
    src, dst, edges = graph()
    scope = {"edges": edges, "out": torch.zeros(50, 8), "x": torch.randn(50, 8)}
    expected = oracle(scope["out"], [dst], scope["x"][src], True)
    exec(damage, scope)
    try:
        pypto.index_put_(scope["out"], edges, scope["x"], True)
    except (IndexError, RuntimeError):
        assert not scope["out"].any()
    else:
        assert_same(scope["out"], expected)


class Layer(torch.nn.Module):
    def __init__(self, edges):
        super().__init__()
        self.edges = edges

    def forward(self, x, others):
        out = pypto.index_put(x, self.edges, x, True)
        return pypto.index_put_(out.view(5, 10, 8), others, 2.0, reduce="prod")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["inductor", "pypto", "export", "saved"])
def test_it_may_be_an_attribute_or_an_argument(way):
    layer, x = Layer(graph()[2]), torch.randn(50, 8)
    first, second = (pypto.prepare(list(torch.randint(5, [2, 600])), [5, 10]) for _ in range(2))
    torch.compiler.reset()
    if way in ("export", "saved"):
        program = torch.export.export(layer, (x, first))
        if way == "saved":
            torch.export.save(program, file := io.BytesIO())
            program = torch.export.load(io.BytesIO(file.getvalue()))
        compiled = program.module()
    else:
        compiled = torch.compile(layer, backend=way, fullgraph=True)
    for others in (first, second):
        assert_same(compiled(x, others), layer(x, others))
    assert way == "saved" or sorts_in(lambda: compiled(x, second)) == (0, 2)


@pytest.mark.slow
@pytest.mark.long
def test_the_finite_element_example():
    assert "times as fast" in python("examples/finite_elements.py", "--cells", 6).stdout
