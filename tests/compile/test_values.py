"""The loops that backend="pypto" generates. tests/generators/messages draws the rest."""

import gc

import pytest
import torch
import torch.nn.functional as F

from tests import reach
from tests.generators import calls
from tests.graphs import calls_in, without_codegen
from tests.oracle import assert_same
from tests.support import allocated, python

T = torch.tensor
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
NODES, EDGES, WIDTH = 50, 20_000, 32


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def total(m, index, nodes=NODES):
    return m.new_zeros(nodes, *m.shape[1:]).index_add(0, index, m)


def attention(x, e, w, s, d):
    scores = (x[d] * x[s]).view(-1, 4, 8).sum(2)
    index = d[:, None].expand_as(scores)
    top = x.new_zeros(len(x), 4).scatter_reduce(
        0, index, scores.detach(), "amax", include_self=False
    )
    scores = (scores - top[d]).exp()
    scores = scores / (total(scores, d, len(x)) + 1e-16)[d]
    return total(x[s].view(-1, 4, 8) * scores[:, :, None], d, len(x))


def gated(x, e, w, s, d):
    return total((x[d] + x[s] + e).sigmoid() * x[s], d, len(x))


def extreme_of_linear(x, e, w, s, d):
    m = F.linear(torch.cat([x[d], x[s]], 1), w, w[:, 0])
    return x.scatter_reduce(0, d[:, None].expand_as(m), m, "amax") + total(m * m, d, len(x))


LAYERS = [attention, gated, extreme_of_linear]


def graph(nodes=NODES, edges=EDGES):
    x, w = (torch.randn(*shape, requires_grad=True) for shape in ([nodes, WIDTH], [WIDTH, 64]))
    return x, torch.randn(edges, WIDTH), w, *torch.randint(nodes - 1, [2, edges])


def train(layer, x, e, w, s, d):
    result = layer(x, e, w, s, d)
    return result, *torch.autograd.grad(result, (x, w), result.detach(), materialize_grads=True)


def assert_near(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert (one - other).norm() <= 1e-4 * other.norm()


def sorts_in(function):
    reach.take_census()
    function()
    census = reach.take_census()
    return census["path", "counted"] + census["path", "digits"]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.sweep(3)
def test_no_message_is_made_and_no_size_compiles_again(layer):
    compiled = torch.compile(layer, backend="pypto", fullgraph=True)
    arguments = graph()
    for tensor in (*arguments[:2], *arguments[3:]):
        torch._dynamo.mark_dynamic(tensor, 0)
    assert_near(train(compiled, *arguments), train(layer, *arguments))
    arguments = graph(77, EDGES + 123)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_near(train(compiled, *arguments), train(layer, *arguments))
    assert allocated(lambda: train(compiled, *arguments)) < arguments[1].nbytes


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.long
def test_threads_change_no_bit(layer):
    compiled, arguments, results = torch.compile(layer, backend="pypto"), graph(), []
    for threads in (1, 2, 5):
        with calls.threads(threads):
            results.append(train(compiled, *arguments)[:2])
    for result in results[1:]:
        assert all(map(torch.equal, result, results[0]))


def test_a_softmax_and_its_sum_are_one_loop():
    graphs = []
    with torch.no_grad():
        torch.compile(attention, backend=without_codegen(graphs))(*graph())
    assert calls_in(graphs)["_loop"] == calls_in(graphs)["_segments"] == 1


@pytest.mark.long
def test_a_sum_that_both_passes_read_is_made_by_the_forward_pass():
    def layer(x, e, w, s, d):
        m = torch.atan2((x[s] * x[d]).sum(1, keepdim=True).tanh() * e, w[0, :WIDTH].abs() + 1)
        return total(m, d) + x.new_zeros(NODES, 3).index_put_((d, s % 3), m[:, -1], True)[:, :1]

    graphs, arguments = [], graph()
    compiled = torch.compile(layer, backend=without_codegen(graphs))
    assert_near(train(compiled, *arguments), train(layer, *arguments))
    assert [calls_in([each])["_loop"] for each in graphs] == [2, 2]


def test_each_index_is_sorted_once_and_again_only_if_its_entries_change():
    def hops(x, e, w, s, d):
        return gated(gated(x, e, w, s, d), e, w, s, d)

    compiled, arguments = torch.compile(hops, backend="pypto"), graph()
    torch.ops.pypto._forget()
    assert [sorts_in(lambda: train(compiled, *arguments)) for _ in range(2)] == [2, 0]
    for index in arguments[3:]:
        index.numpy()[-1] = NODES - 1
        assert_near(train(compiled, *arguments), train(hops, *arguments))
    for _ in range(4):
        train(compiled, *graph())
    assert sorts_in(lambda: train(compiled, *arguments)) == 2


def test_a_kept_sort_is_listed_again_for_other_entries():
    def listed(others, sparse):
        call = [d, others], [3, 9], [0, 0]
        kept, fresh = (torch.ops.pypto._segments(*call, keeps, sparse) for keeps in (True, False))
        assert torch.equal(kept, fresh)
        kept.zero_()

    d = T([2, 0, 2])
    for others, sparse in [([5, 6, 7], False)] * 2 + [([5, 6, 8], False), ([5, 6, 8], True)]:
        listed(T(others), sparse)


def test_what_is_kept_goes_with_the_compiled_function():
    def sorts():
        return sorts_in(lambda: torch.ops.pypto._segments([d], [NODES], [0], True))

    x, *_, d = graph()
    torch.compile(lambda x, d: total(x[d] * 2, d), backend="pypto")(x.detach(), d)
    sorts()
    assert sorts() == 0
    torch.compiler.reset()
    gc.collect()
    assert sorts() == 1


@pytest.mark.parametrize(
    ("statement", "wrapper"),
    [
        ("total(x[s].tanh(), d)", False),
        ("total(x[s + 0 * d].tanh(), d)", False),
        ("total(x[d].tanh(), s)", False),
        *(("out.index_add_(0, d, x[s].tanh())", wrapper) for wrapper in (False, True)),
        *(
            ("x[:, :2].clone().index_put_((s, d % 2), e[:, 0] * 2, accumulate=True)", wrapper)
            for wrapper in (False, True)
        ),
    ],
)
@pytest.mark.sweep(12)
def test_a_bad_index_is_an_index_error(statement, wrapper):
    function = eval(f"lambda out, x, e, s, d: {statement}")
    compiled = torch.compile(function, backend="pypto", options={"cpp_wrapper": wrapper})
    (x, e, _, s, d), out, other = graph(), *torch.zeros(2, NODES, WIDTH)
    with calls.threads(2), torch.no_grad():
        assert_near([compiled(out.clone(), x, e, s, d)], [function(other, x, e, s, d)])
        s[-7] = NODES
        with pytest.raises(IndexError, match=f"index {NODES} .* size {NODES}.*{EDGES - 7}"):
            compiled(out := out.clone(), x, e, s, d)
    assert not out.any()


def test_an_input_is_updated_only_where_it_is_selected():
    def function(out, x, e, s, d):
        out.index_add_(0, d, (x[s] + e).relu())

    (x, e, _, s, d), compiled = graph(), torch.compile(function, backend="pypto")
    out, expected = torch.ones(NODES, WIDTH), torch.ones(NODES, WIDTH)
    for each, table in ((compiled, out), (function, expected)):
        each(table, x.detach(), e, s, d)
    assert_same(out, expected)
    assert allocated(lambda: compiled(out, x.detach(), e, s, d)) < e.nbytes / 4
    with torch.profiler.profile(record_shapes=True) as profile:
        compiled(out, x.detach(), e, s, d)
    assert "pypto::index_put_" in [event.name for event in profile.events()]


@pytest.mark.long
def test_a_row_that_is_not_selected_may_be_nan_before_a_linear_layer():
    arguments = graph()
    arguments[0].detach()[-1] = torch.nan

    def layer(x, e, w, s, d):
        return total(F.linear(torch.cat([x[d], x[s]], 1), w).tanh(), d)

    compiled = torch.compile(layer, backend="pypto")
    assert_near(train(compiled, *arguments), train(layer, *arguments))
    assert allocated(lambda: train(compiled, *arguments)) < arguments[1].nbytes


@pytest.mark.parametrize(
    ("options", "dtype"), [({"pypto.linear_first": False}, torch.float32), ({}, torch.bfloat16)]
)
@pytest.mark.sweep(2)
def test_a_linear_layer_stays_after_its_gather(options, dtype):
    x, _, w, s, d = graph()
    x, w = x.detach().to(dtype), w.detach()[:, :WIDTH].to(dtype)
    compiled = torch.compile(lambda: total(F.linear(x[s], w), d), backend="pypto", options=options)
    compiled()
    with torch.profiler.profile(record_shapes=True) as profile:
        compiled()
    assert any([EDGES, WIDTH] in e.input_shapes for e in profile.events() if "mm" in e.name)


def test_another_librarys_operator_is_not_taken_for_pytorchs():
    @torch.library.custom_op("elsewhere::exp", mutates_args=())
    def exp(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    exp.register_fake(torch.empty_like)
    compiled = torch.compile(lambda x, s: total(exp(x[s]) * 2, s, 2), backend=without_codegen([]))
    assert compiled(torch.ones(2, 1), T([0, 1, 1])).tolist() == [[4], [8]]


def test_exp_is_within_two_units_over_its_whole_range():
    ends = T([torch.inf, -torch.inf, torch.nan, 0, 88.72, 88.73, -103.9, -104.1, 1e30, -1e30])
    x = torch.cat([ends, torch.linspace(-110, 95, 9 * 20_000 - len(ends))]).view(-1, 9)
    order = torch.arange(len(x))
    result = torch.compile(lambda: total(x[order].exp(), order, len(x)), backend="pypto")()
    expected = x.double().exp().float()
    assert torch.equal(result.isnan(), expected.isnan())
    ours, right = (each.nan_to_num(0, torch.inf).view(torch.int32) for each in (result, expected))
    assert (ours - right).abs().max() <= 2


CACHED = """
import torch
from tests.compile.test_values import assert_near, gated, graph, train
arguments = graph()
assert_near(train(torch.compile(gated, backend="pypto"), *arguments), train(gated, *arguments))
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])
"""


@pytest.mark.long
def test_another_process_finds_the_code_in_the_cache():
    python("-c", CACHED)
    assert python("-c", CACHED).stdout == "0\n"
