"""What backend="pypto" chooses to fuse, store and fix with a guard, and what it says of that."""

import re

import pytest
import torch

import pypto_ext as pypto
from pypto_ext.compile.loops import fusion, lower, rewrite
from pypto_ext.compile.loops.cpp.program import LOOP
from tests.graphs import calls_in, largest_operand, logged, sources_in, without_codegen
from tests.support import allocated

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
NODES, EDGES = 11, 211


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def total(m, index, nodes=NODES):
    return m.new_zeros(nodes, *m.shape[1:]).index_add(0, index, m)


def edges(count=EDGES, nodes=NODES):
    return torch.randint(nodes, [2, count]).unbind()


def gated(x, s, d):
    return total(x[s] * x[d].sum(-1, keepdim=True).sigmoid(), d, x.shape[0])


def assert_trains_alike(compiled, function, x, *rest):
    x = x.requires_grad_()
    results = [each(x, *rest) for each in (compiled, function)]
    ours, eager = ((y, *torch.autograd.grad(y.sin().sum(), x)) for y in results)
    torch.testing.assert_close(ours, eager, rtol=1e-3, atol=1e-3)


@pytest.mark.long
def test_code_grows_linearly_with_depth():
    def network(x, e, s, d, depth):
        for _ in range(depth):
            e = e + (x[s] * x[d] + e).tanh() * 0.1
            x = x + total(e, d) / 20
        return x

    lines = []
    for depth in (4, 12):
        torch.compiler.reset()
        compiled = torch.compile(network, backend=without_codegen(graphs := []))
        arguments = torch.randn(NODES, 16), torch.randn(EDGES, 16), *edges(), depth
        assert_trains_alike(compiled, network, *arguments)
        lines.append([source.count("\n") for source in sources_in(graphs)])
    assert sum(lines[1]) < 4 * sum(lines[0]) and max(lines[1]) < 1.5 * max(lines[0])


def test_a_dear_result_is_stored_by_the_loop_and_its_operands_are_not():
    def both(x, s, d):
        one, other = x[s].sin(), x[d].cos()
        return total(one * other, d), one + other

    compiled = torch.compile(both, backend=without_codegen(graphs := []))
    arguments = torch.randn(NODES, 16), *edges()
    torch.testing.assert_close(compiled(*arguments), both(*arguments))
    assert not calls_in(graphs)["add"]
    assert allocated(lambda: compiled(*arguments)) < 1.5 * EDGES * 16 * 4


@pytest.mark.parametrize("nodes", [NODES, 3000])
def test_a_dear_table_is_stored_before_inductors_gather_only_if_it_is_small(nodes):
    def weights(degree, s):
        return degree.rsqrt().clamp(max=9)[s] * 2

    compiled = torch.compile(weights, backend=without_codegen(graphs := []))
    assert_trains_alike(compiled, weights, torch.rand(nodes) + 1, edges()[0])
    assert calls_in(graphs)["_stored"] == (nodes == NODES)


@pytest.mark.long
def test_parts_of_inputs_are_read_in_place_by_both_passes():
    def parts(x, edges):
        (s, d), (_, keys, values) = edges.unbind(), x.split([1, 8, 8], -1)
        return total(values[s] * keys.chunk(2, 1)[1][d].sum(1, keepdim=True), d)

    compiled = torch.compile(parts, backend=without_codegen(graphs := []))
    assert_trains_alike(compiled, parts, torch.randn(NODES, 17), torch.stack(edges()))
    assert calls_in(graphs)["_loop"] and not calls_in(graphs)["index"]


def test_equal_loops_are_one_kernel_whatever_the_numbers_of_rows_and_positions():
    def layers(x, s, d):
        return gated(gated(x, s, d), s, d)

    compiled = torch.compile(layers, backend=without_codegen(graphs := []))
    for nodes, count in ((NODES, EDGES), (17, 307)):
        compiled(torch.randn(nodes, 8), *edges(count, nodes))
    assert len(sources_in(graphs)) == 4 and len({*sources_in(graphs)}) == 1


@pytest.mark.parametrize("backend", ["graphs", "pypto"])
@pytest.mark.long
def test_a_guard_fixes_heads_and_width_but_no_number_of_rows(backend):
    chosen = backend if backend == "pypto" else without_codegen([])
    compiled = torch.compile(gated, backend=chosen, dynamic=True)
    for row in ((2, 16), (3, 11)):
        assert_trains_alike(compiled, gated, torch.randn(NODES, *row), *edges())
        arguments = torch.randn(17, *row), *edges(3001, 17)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_trains_alike(compiled, gated, *arguments)
        assert allocated(lambda arguments=arguments: compiled(*arguments)) < 3001 * 32 * 4


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.long
def test_a_graph_from_the_cache_brings_its_guard(trains):
    counters = torch._dynamo.utils.counters["aot_autograd"]
    for widths in ((8, 12), (12, 8)):
        torch.compiler.reset()
        compiled = torch.compile(gated, backend="pypto", dynamic=True)
        hits = counters["autograd_cache_hit"]
        for width in widths:
            arguments = torch.randn(NODES, width), *edges()
            if trains:
                assert_trains_alike(compiled, gated, *arguments)
            else:
                torch.testing.assert_close(compiled(*arguments), gated(*arguments))
    assert counters["autograd_cache_hit"] > hits or torch.__version__ < "2.8"


@pytest.mark.long
def test_widths_that_keep_changing_never_reach_dynamos_limit():
    compiled = torch.compile(gated, backend=without_codegen(graphs := []), fullgraph=True)
    for width in range(4, 5 + torch._dynamo.config.recompile_limit * 2):
        arguments = torch.randn(NODES, width), *edges()
        torch.testing.assert_close(compiled(*arguments), gated(*arguments), rtol=1e-4, atol=1e-4)
    assert [bool(sources_in([graph])) for graph in graphs] == [True] * 7 + [False]


@pytest.mark.long
def test_layers_that_share_a_frame_each_get_loops_and_leave_the_function_its_limit():
    def layer(x, s, d, scale):
        return gated(x, s, d) * len(scale)

    compiled = torch.compile(layer, backend=without_codegen(graphs := []), fullgraph=True)
    for nodes, count, scale in ((NODES, EDGES, "a"), (17, 307, "a"), (17, 307, "ab")):
        for row in ((4, 8), (1, 47), (2, 12), (3, 5)):
            arguments = torch.randn(nodes, *row), *edges(count, nodes), scale
            torch.testing.assert_close(
                compiled(*arguments), layer(*arguments), rtol=1e-4, atol=1e-4
            )
    assert len(graphs) == 12 and all(sources_in([graph]) for graph in graphs)


def test_a_width_that_is_marked_stays_dynamic():
    compiled = torch.compile(gated, backend=without_codegen(graphs := []))
    with logged() as said:
        for width in (8, 12):
            torch._dynamo.mark_dynamic(x := torch.randn(NODES, width), 1)
            torch.testing.assert_close(compiled(x, *(index := edges())), gated(x, *index))
    assert len(graphs) == 1 and "has to stay dynamic" in said[0]


def test_a_marked_width_stays_dynamic_if_only_its_tensors_size_is_used():
    def function(x, like, s, d):
        return total(x.gather(0, s[:, None].expand(-1, like.shape[1])).tanh(), d)

    arguments = torch.randn(NODES, 8), torch.empty(3, 8), *edges()
    for tensor in arguments[:2]:
        torch._dynamo.mark_dynamic(tensor, 1)
    compiled = torch.compile(function, backend=without_codegen([]))
    torch.testing.assert_close(compiled(*arguments), function(*arguments))


def test_narrow_rows_with_much_arithmetic_are_left_to_inductor():
    def function(x, s, d):
        return total(x[s].sin().cos().log1p().erf().sin(), d)

    with logged() as said:
        for width in (1, 16):
            compiled = torch.compile(function, backend=without_codegen([]), dynamic=False)
            compiled(torch.randn(NODES, width), *edges())
    assert "not fused, since its rows are too narrow" in said[0] and "is fused with" in said[1]


WRITES = {
    "alpha": "t[:NODES].index_add(0, d, x[s].tanh(), alpha=0.3)",
    "skip": "pypto.index_put(t[:NODES], d - 2, x[s].tanh(), True, skip_out_of_bounds=True)",
    "large table": "t.index_add_(0, d * 50, x[s].tanh())[d * 50][:3]",
    "two dimensions": "t[:NODES].index_put((d.view(3, -1),), x[s.view(3, -1)].tanh(), True)",
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.sweep(2)
def test_no_message_is_made_for(write):
    function = eval(f"lambda t, x, s, d: {WRITES[write]}", {"pypto": pypto, "NODES": NODES})
    tables, rest = torch.ones(2, 1000, 8).unbind(), (torch.randn(NODES, 8), *edges(210))
    compiled = torch.compile(function, backend=without_codegen(graphs := []))
    torch.testing.assert_close(compiled(tables[0].clone(), *rest), function(tables[1], *rest))
    assert calls_in(graphs)["_loop"] == 1 and not calls_in(graphs)["tanh"]
    # The selected rows of a large table get room for as many as there are positions.
    assert largest_operand(graphs) < 210 * 8 or write == "large table"


@pytest.mark.parametrize(
    ("owner", "step"), [(fusion, "Capture"), (lower, "verify"), (rewrite.Rewrite, "_result")]
)
def test_a_failure_of_the_compiler_leaves_the_write_to_the_operator(monkeypatch, owner, step):
    def fail(*args):
        raise ZeroDivisionError

    monkeypatch.setattr(owner, step, fail)
    arguments = torch.randn(NODES, 8), *edges()
    with pytest.raises(Exception, match="ZeroDivisionError"):
        torch.compile(gated, backend=without_codegen([]))(*arguments)
    monkeypatch.delenv("PYPTO_EXT_MUST_FUSE")
    torch.compiler.reset()
    with logged() as said:
        compiled = torch.compile(gated, backend=without_codegen(graphs := []))
        assert_trains_alike(compiled, gated, *arguments)
    assert not calls_in(graphs)["_loop"] and "the loop compiler failed" in said[-1]


def test_the_log_has_the_users_line_the_pass_and_the_reason():
    embedding = torch.nn.Embedding(NODES, 8)

    def function(e, s, d):
        m = embedding(s).cumsum(1).relu() * e
        return total(m, d), e.long().index_add(0, d, e.long())

    with logged() as said:
        torch.compile(function, backend=without_codegen([]))(torch.randn(EDGES, 8), *edges())
    first = function.__code__.co_firstlineno
    lines = {total.__code__.co_firstlineno + 1: "total", first + 1: "message", first + 2: "return"}
    text = re.sub(rf"{re.escape(__file__)}:(\d+)", lambda m: lines[int(m[1])], "\n".join(said))
    assert re.sub(r" in \S+/torch/\S+:\d+", "", text).split("\n") == [
        "total, forward pass: the sum is fused with mul, relu",
        "total, forward pass: cumsum at message stays outside the loop, since loops have no rule"
        " for it",
        "return, forward pass: the sum is not fused, since it writes torch.int64 on cpu",
        "message, backward pass: the sum is not fused, since its values are in memory anyway",
        "message, backward pass: cumsum at message stays outside the loop, since loops have no"
        " rule for it",
    ]


@pytest.mark.long
def test_each_layer_stores_its_share_of_a_narrow_gradient():
    def layers(x, y, weights, src, dst):
        for each in weights:
            messages = (x[src] * each)[:, :, None] * y[:, None]
            x = total(messages, dst).square().sum(2).add(1).log()
        return x.sum()

    shapes = [(NODES, 512), (EDGES, 3), *[(EDGES, 512)] * 3]
    x, y, *weights = leaves = [torch.randn(s, dtype=torch.float64).requires_grad_() for s in shapes]
    arguments, graphs = (x, y, weights, *torch.randint(NODES, [2, EDGES])), []
    ours = torch.compile(layers, backend=without_codegen(graphs))(*arguments)
    torch.testing.assert_close(
        *(torch.autograd.grad(e, leaves) for e in (ours, layers(*arguments)))
    )
    loops = [node.args[1] for node in graphs[1].nodes if node.target is LOOP]
    assert max(sum(each.meta["val"].shape == shapes[-1] for each in own) for own in loops) == 1
