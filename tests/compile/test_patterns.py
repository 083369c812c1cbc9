"""Other spellings of gathers and reductions get the loops that the plain ones do."""

import pytest
import torch

from pypto_ext import torch_scatter as ts
from pypto_ext.compile.sizes import usual
from tests.generators import calls
from tests.graphs import calls_in, made_in, trained, without_codegen
from tests.oracle import assert_same

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
T = torch.tensor
NODES, K, WIDTH = 30, 40, 12
EDGES = NODES * K


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def program(text):
    def spread(index):
        return index.view(2, -1, 1).expand(-1, -1, WIDTH)

    names = {"torch": torch, "ts": ts, "spread": spread, "K": K, "N": NODES, "W": WIDTH}
    return eval(f"lambda x, w, s, d: {text}", names)


def arguments():
    # The last group is empty.
    return torch.randn(NODES, WIDTH), torch.randn(EDGES, 1), *torch.randint(NODES - 1, [2, EDGES])


GROUPS = [
    "ts.scatter_sum(x[s] * w, d, 0, dim_size=N)",
    "ts.scatter_sum(x[s] * w, d, 0)",
    "ts.scatter_mean((x[s] * w).T, d, 1, dim_size=N)",
    "ts.scatter_max(x[s] * w, d, 0, dim_size=N)[0]",
    "torch.mul(*ts.scatter_min(x[s] * w, d, 0))",
    "ts.scatter_max(x[s] * w, d, 0, x.clone())[0]",
    "ts.scatter_sum(ts.scatter_softmax(x[s] * w, d, 0, N) * x[s], d, 0, None, N)",
    "ts.scatter_logsumexp(x[s] * w, d, 0, dim_size=N)",
    "ts.scatter_std(x[s] * w, d, 0, dim_size=N)",
    "ts.segment_csr(x[s] * w, torch.arange(1, N + 2) * (K - 2), reduce='max')",
    "ts.segment_coo(ts.gather_coo(x, s) * w, d, dim_size=N)",
]
NEIGHBOURS = [
    "(x[s] * w).view(-1, K, W).sum(1)",
    "(x[s.view(N, K)] - x[:, None]).tanh().mean(1)",
    "(x[s] * w).view(2, -1, K, W).amax(2, True)",
    "(x[s.view(N, K)] - x[:, None]).relu().max(1).values",
    "torch.mul(*(x[s] * w).view(-1, K, W).min(1))",
    "(x[s.view(-1, K)].softmax(1).detach() * x[d.view(-1, K)]).sum(1)",
    "(x[s] * x[d]).sum(1)",
]
BATCHES = [
    "x.new_zeros(2, N, W).scatter_add(1, spread(d), (x[s] * w).view(2, -1, W))",
    "x.new_zeros(2, N, W).scatter_reduce(1, spread(d), x[s].view(2, -1, W), 'mean')",
    "x.view(2, -1, W).gather(1, spread(s // 2)).tanh().sum(1)",
    "ts.scatter_mean((x[s] * w).view(2, -1, W), d.view(2, -1), 1, dim_size=N)",
    "x.repeat(1, 2).view(2, -1, 2 * W)[torch.arange(2)[:, None, None], s.view(2, -1, K) // 2]"
    ".tanh().sum(2)",
]


@pytest.mark.parametrize("text", [*GROUPS, *NEIGHBOURS, *BATCHES])
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.sweep(24)
def test_neither_pass_makes_a_row_for_each_position(text, dynamic):
    function, given = program(text), arguments()
    compiled = torch.compile(function, backend=without_codegen(graphs := []), dynamic=dynamic)
    with calls.threads(1 + dynamic):
        ours = trained(compiled, *given)
    torch.testing.assert_close(ours, trained(function, *given), rtol=1e-3, atol=1e-3)
    assert max(usual(each.numel()) for each in made_in(graphs)) < EDGES * WIDTH // 2


@pytest.mark.parametrize("text", [GROUPS[0], GROUPS[3], NEIGHBOURS[3], *BATCHES[:4]])
@pytest.mark.sweep(9)
def test_a_bad_index_raises_and_is_not_taken_for_another_batchs(text):
    compiled, (x, w, s, d) = torch.compile(program(text), backend="pypto"), arguments()
    torch.testing.assert_close(compiled(x, w, s, d), program(text)(x, w, s, d))
    index = d if "d" in text.replace("spread", "") else s
    for bad in (NODES, -2 if index is d or "gather" in text else -NODES - 1):
        index[EDGES // 2 + (3 if bad < 0 else -3)] = bad
        with pytest.raises(IndexError, match=f"index ({bad}|{bad // 2}) "):
            compiled(x, w, s, d)
        index.clamp_(0, NODES - 2)


WINNERS = [
    "x[s].view(-1, 3, W).max(1)",
    "x[s].view(-1, 3, W).min(1)",
    "ts.scatter_max(x[s], d, 0, None, N * K)",
    "ts.scatter_min(x[s], d, 0, x.repeat(K, 1))",
    "ts.segment_max_csr(x[s], torch.arange(N * K) // 2 + 3)",
    "ts.segment_min_csr(x[s], torch.arange(N * K) // 2 + 3)",
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("text", WINNERS)
@pytest.mark.sweep(18)
def test_extremes_and_their_positions_follow_eager_mode_on_ties_and_special_values(text, dtype):
    most = torch.finfo(dtype).max
    numbers = T([1, 1, 2, -2, torch.inf, -torch.inf, torch.nan, most, -most], dtype=dtype)
    x, s = numbers[torch.randint(len(numbers), [NODES, WIDTH])], torch.randint(NODES, [EDGES])
    given, function = (x, x, s, torch.randint(EDGES, [EDGES])), program(f"tuple({text})")
    compiled = torch.compile(function, backend=without_codegen(graphs := []))
    for ours, eager in zip(compiled(*given), function(*given), strict=True):
        torch.testing.assert_close(ours, eager, rtol=0, atol=0, equal_nan=True)
    assert calls_in(graphs)["_loop"] == 1 and not calls_in(graphs)["index"]


def test_joined_indices_of_a_write_that_gets_no_loop():
    function = program(
        "x.new_zeros(2, N, W).scatter_reduce(1, spread(d), w.view(2, -1, W), 'mean')"
    )
    x, _, s, d = arguments()
    given = x, torch.randn(EDGES, WIDTH), s, d
    torch.testing.assert_close(torch.compile(function, backend="pypto")(*given), function(*given))


@pytest.mark.long
def test_an_extreme_that_is_left_to_pytorch_finds_its_winners():
    def function(x, s, index):
        m = x[s] / (1 + x[s] ** 2)
        return torch.zeros_like(x).scatter_reduce(0, index, m, "amax", include_self=False)

    x, _, s, _ = arguments()
    given = x.bfloat16(), s, torch.randint(NODES, [EDGES, WIDTH])
    _, gradient = trained(torch.compile(function, backend="pypto"), *given)
    assert gradient.isfinite().all() and gradient.any()


def test_a_sum_over_many_neighbours_is_not_one_chain():
    def function(x, near):
        return x[near].sum(1)

    x, near = torch.full([2, 4], 0.1), torch.zeros(2, 1_000_000, dtype=torch.long)
    compiled = torch.compile(function, backend=without_codegen(graphs := []))
    torch.testing.assert_close(compiled(x, near), torch.full([2, 4], 1e5), rtol=1e-6, atol=0)
    assert calls_in(graphs)["_loop"]


def test_an_index_that_changes_before_the_backward_pass_is_still_copied():
    def function(x, d):
        result = ts.scatter_max(x, d.clone(), 0, dim_size=2)[0]
        d.zero_()
        return result

    x = T([[1.0] * 4, [2] * 4, [3] * 4])
    compiled = torch.compile(function, backend=without_codegen([]))
    for ours, eager in zip(
        *(trained(f, x, T([0, 1, 1])) for f in (compiled, function)), strict=True
    ):
        assert_same(ours, eager)
