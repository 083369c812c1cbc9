"""Programs at the edge of what a generated loop can express, against eager mode."""

import pytest
import torch
import torch.nn.functional as F

from tests.generators import calls
from tests.graphs import calls_in, without_codegen

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
NODES, EDGES = 11, 211


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def total(m, index, nodes=NODES):
    return m.new_zeros(nodes, *m.shape[1:]).index_add(0, index, m)


def with_loops(function, **options):
    """The compiled function, and one that counts its loops. Only those are compiled to C++."""
    graphs = []
    compiled = torch.compile(function, backend=without_codegen(graphs), **options)
    return compiled, lambda: calls_in(graphs)["_loop"]


def edges():
    return torch.randint(NODES, [2, EDGES]).unbind()


def test_bools_are_ordered():
    def function(x, b, s, d):
        tests = [torch.lt, torch.le, torch.gt, torch.ge, torch.eq, torch.ne]
        found = [test(b[s], other) for test in tests for other in (b[d], True, False)]
        return total(torch.cat([x[s] * each[:, None] for each in found], 1), d)

    compiled, loops = with_loops(function)
    arguments = torch.randn(NODES, 4), torch.arange(NODES) % 2 == 0, *edges()
    assert torch.equal(compiled(*arguments), function(*arguments)) and loops()


def test_the_sign_of_a_zero():
    def function(x, s, d):
        m = x[s]
        zeros = [m + -0.0, m - 0.0, m * 1, m.sum(1, True)]
        # From torch 2.16, Inductor drops these additions before we see the graph.
        zeros += [m + 0.0, 0.0 + m] if torch.__version__ < "2.16" else []
        return total(1 / torch.cat(zeros, 1), d)

    compiled, loops = with_loops(function)
    arguments = torch.full([NODES, 4], -0.0), *edges()
    assert torch.equal(compiled(*arguments), function(*arguments)) and loops()


CUTS = [
    "m[:, :12]",
    "m[:, 10, None] * m",
    "m[:, -10, None] * m",
    "m[:, 3:]",
    "m[:, -12:]",
    "m[:, 1::2]",
    "F.pad(x[s], (2, 5))[:, :10]",
    "F.pad(m, (-3, 3))",
    "m.split(10, 1)[0]",
    "m.split([10, m.shape[1] - 10], 1)[1]",
    "torch.cat([x[s], x[d, :1].expand(-1, 3), x[d]], 1)[:, x.shape[1] : x.shape[1] + 11]",
    "m.slice_scatter(m[:, :9] * 2, 1, 0, 9)",
]


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.long
def test_a_fixed_cut_of_a_dynamic_width(cut):
    function = eval(f"lambda x, s, d: total((lambda m: {cut})(torch.cat([x[s], x[d]], 1)) * 2, d)")
    compiled, _ = with_loops(function)
    for width in (7, 8, 30):
        x, index = torch.randn(NODES, width), edges()
        torch.testing.assert_close(compiled(x, *index), function(x, *index))


@pytest.mark.parametrize("column", [4000, 4500])
@pytest.mark.sweep(2)
def test_a_far_column_of_a_dynamic_width(column):
    def function(x, s, d):
        m = x[s]
        return total(m * m[:, column, None], d)

    compiled, _ = with_loops(function)
    for width in (column + 96, 5000):
        x, index = torch.randn(NODES, width), edges()
        torch._dynamo.mark_dynamic(x, 1)
        torch.testing.assert_close(compiled(x, *index), function(x, *index))


def test_two_constant_indices_of_different_lengths():
    def function(x, w, s, d):
        per_node, per_edge = torch.zeros(NODES).long(), torch.zeros(EDGES).long()
        nodes = total(x[:2][per_node] @ w, d[:NODES])
        return nodes + total((x[:2][per_edge] @ w).tanh() * x[s], d)

    arguments = torch.randn(NODES, 32), torch.randn(32, 32) / 6, *edges()
    compiled = torch.compile(function, backend="pypto")
    torch.testing.assert_close(compiled(*arguments), function(*arguments), atol=1e-4, rtol=1e-4)


def test_a_row_of_too_many_parts_before_a_linear_layer():
    def function(x, w, s, d):
        return total(x[s][:, :, :2, :2, :3].flatten(1) @ w, d)

    arguments = torch.randn(NODES, 128, 4, 4, 4), torch.randn(1536, 8) / 40, *edges()
    compiled, _ = with_loops(function)
    torch.testing.assert_close(compiled(*arguments), function(*arguments), atol=1e-4, rtol=1e-4)


def beside_a_write(table, w, kind, d):
    m = (table[kind] * w[0]).square()
    return m.sum(0), total(m, d)


def weights_gradient(table, w, kind, d):
    return total(F.linear(table[kind], w, w[0]).square(), d).sum()


@pytest.mark.parametrize("rows", [2, 5000])
@pytest.mark.parametrize("function", [beside_a_write, weights_gradient])
@pytest.mark.long
def test_a_sum_over_all_positions_keeps_its_digits(function, rows):
    """However large the table is, nearly all positions may select one row."""

    def results(function, table, w):
        w = w.clone().requires_grad_()
        found = function(table, w, kind, d)
        return found[0] if isinstance(found, tuple) else torch.autograd.grad(found, w)[0]

    count, table, w = 300_000, torch.rand(rows, 24), torch.rand(24, 24)
    kind, d = torch.randint(2, [count]), torch.randint(NODES, [count])
    exact, (compiled, loops) = results(function, table.double(), w.double()), with_loops(function)
    ours, eager = (
        (results(each, table, w) - exact).norm() / exact.norm() for each in (compiled, function)
    )
    assert loops() and ours <= min(10 * eager, 1e-6)


def test_workers_follow_the_callers_flushing():
    def function(x, s, d):
        return total(x[s] * 0.25, d, len(x))

    x, index = torch.full([500, 32], 2e-38), torch.randint(500, [2, 20_000]).unbind()
    compiled = torch.compile(function, backend="pypto")
    with calls.threads(3):
        assert compiled(x, *index).all()
        torch.set_flush_denormal(True)
        try:
            flushed = compiled(x, *index)
        finally:
            torch.set_flush_denormal(False)
        assert not flushed.any() and compiled(x, *index).all()
