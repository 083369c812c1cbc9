"""A linear layer moves before its gather, where that saves arithmetic and keeps the digits."""

import pytest
import torch
import torch.nn.functional as F

from tests.graphs import logged, products_in, trained, without_codegen

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
NODES, K, WIDTH = 30, 12, 24
EDGES = NODES * K


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def arguments(dtype=torch.float32):
    x, e, scale, w = (
        torch.randn(each, dtype=dtype)
        for each in ([NODES, WIDTH], [EDGES, WIDTH], [EDGES, 1], [WIDTH, 3 * WIDTH])
    )
    return x, e, scale, w / 8, *torch.randint(NODES - 1, [2, EDGES])


def layer(rows):
    def function(x, e, scale, w, s, d):
        found = make(x, e, scale, s, d)
        return F.linear(found, w[:, : found.shape[-1]], w[:, 0]).tanh()

    make = eval(f"lambda x, e, scale, s, d: {rows.replace('near', 's.view(len(x), K)')}")
    return function


def products(function, given, **options):
    def with_fixed_weights(*given):
        torch._dynamo.mark_static(given[3])
        return compiled(*given)

    compiled = torch.compile(function, backend=without_codegen(graphs := []), **options)
    expected = trained(function, *given)
    torch.testing.assert_close(trained(with_fixed_weights, *given), expected, rtol=1e-3, atol=1e-3)
    return products_in(graphs) / (3 * EDGES * WIDTH * WIDTH)


# Inputs of a linear layer, and how many blocks of their columns are still multiplied for each edge.
MOVED = {
    "x[s] - x[d]": 0,
    "torch.add(x.index_select(0, s), F.embedding(d, x), alpha=-0.3) / 3": 0,
    "-x[s] * scale.detach()": 0,
    "torch.cat([x[d], x[s], e.sin() + e], 1)": 1,
    "torch.cat([x[s] + e, x[d]], 1)": 1,
    "torch.cat([x[s], x.mean(0).expand_as(e)], 1)": 0,
    "torch.cat([x[near] - x[:, None], x[:, None].expand(-1, K, -1)], 2)": 0,
    "x.view(len(x), 4, -1)[s].flatten(1)": 0,
    "torch.cat([x[:, None][s], x[:, None][d]], 2)[:, 0]": 0,
    "x.view(2, -1, WIDTH)[torch.arange(2)[:, None], s.view(2, -1) // 2]": 0,
    "x.view(2, -1, WIDTH).gather(1, (s.view(2, -1, 1) // 2).expand(-1, -1, WIDTH))": 0,
    # The gradient of a part, or of a scale, needs one of the three products.
    "torch.cat([x.repeat(1, 3).view(-1, 3, WIDTH).sin()[s], e.view(-1, 3, 8)], 2)[:, 1]": 1 / 2,
    "torch.cat([x[d], x[s]], 1).split([3, 40, 5], 1)[1]": 1 / 3,
    "torch.cat([x[d], x[s]], 1)[:, 5:-3]": 1 / 3,
    "x[s] * scale": 1 / 3,
}


@pytest.mark.parametrize("rows", MOVED)
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.sweep(15)
def test_only_a_positions_own_columns_are_multiplied_for_it(rows, dynamic):
    with logged() as said:
        assert (
            MOVED[rows] <= products(layer(rows), arguments(), dynamic=dynamic) < MOVED[rows] + 0.55
        )
    assert any("forward pass: the linear layer is applied before" in each for each in said)


@pytest.mark.parametrize("rows", ["x[s] + e", "x[s] * e", "x.repeat(K, 1)[s]"])
def test_it_stays_where_it_would_save_nothing(rows):
    assert products(layer(rows), arguments()) == 1


def test_a_difference_in_float64_is_taken_before_its_products():
    with logged() as said:
        assert products(layer("x[s] - x[d]"), arguments(torch.float64)) > 2 * 2 / 3
    assert not any("linear layer" in each for each in said)


@pytest.mark.parametrize("rows", ["x[s] - x[d]", "x[near] - x[:, None]", "x[s] + (-x)[d]"])
@pytest.mark.sweep(4)
def test_differences_far_from_the_origin_keep_their_digits(rows):
    x, *rest = arguments()
    given, function = (x + 30_000, *rest), layer(rows)
    exact = trained(function, *(a.double() if a.is_floating_point() else a for a in given))
    compiled = torch.compile(function, backend=without_codegen(graphs := []))
    for ours, eager, right in zip(
        *(trained(f, *given) for f in (compiled, function)), exact, strict=True
    ):
        assert (ours - right).abs().max() <= 3 * (eager - right).abs().max()
    assert products_in(graphs) < 2 * EDGES * WIDTH * WIDTH


@pytest.mark.long
def test_a_row_that_is_not_selected_may_be_nan_in_a_difference():
    given = arguments()
    given[0][-1] = torch.nan
    assert products(layer("(x[s] - x[d]) * scale.detach()"), given) < 0.5
