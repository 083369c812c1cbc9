"""Floats narrower than float32 are reduced in float32 and rounded once, by every route."""

import random

import pytest
import torch
import torch.nn.functional as F

import pypto_ext as pypto
from pypto_ext import torch_scatter
from tests import reach
from tests.generators import calls
from tests.generators.large_calls import draw_places
from tests.oracle import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore:index_reduce")
BF16 = torch.bfloat16
HALVES = [BF16, torch.float16]


def test_a_thousand_ones(device):
    x, index = torch.zeros(1, dtype=BF16).to(device), torch.zeros(1000).long().to(device)
    assert pypto.index_put(x, index, 1, True).item() == 1000
    assert pypto.index_put(x, index, 1, True, accumulate_dtype=BF16).item() == 256


def test_a_mean_of_zeros_and_ones(device):
    x, index = torch.zeros(1, dtype=BF16).to(device), torch.zeros(1024).long().to(device)
    values = (torch.arange(1024) % 2).to(BF16).to(device)
    mean = {"reduce": "mean", "include_self": False}
    assert pypto.index_put(x, index, values, **mean).item() == 0.5
    assert pypto.index_put(x, index, values, accumulate_dtype=BF16, **mean).item() == 0.25


@pytest.mark.parametrize(
    ("dtype", "count"),
    [(torch.float16, 4096), (torch.complex32, 4096), (torch.float8_e4m3fn, 64)],
    ids=str,
)
def test_the_other_narrow_floats(dtype, count):
    x, index = torch.zeros(1).to(dtype), torch.zeros(count).long()
    assert pypto.index_put(x, index, torch.ones(count).to(dtype), True).item() == count


def test_gradients_tangents_and_batches():
    index, ones = torch.zeros(1000).long(), torch.ones(1000, dtype=BF16)

    def total(values):
        return pypto.index_put(torch.zeros(1, dtype=BF16), index, values, True)

    def spread(one):
        return pypto.index_put(ones, torch.arange(1000), one, True, values_index=index).sum()

    assert torch.func.jvp(total, (ones,), (ones,))[1].item() == 1000
    assert torch.vmap(total)(ones.expand(2, -1)).tolist() == [[1000], [1000]]
    assert torch.func.grad(spread)(ones[:1]).item() == 1000


def test_an_export():
    class Total(torch.nn.Module):
        def forward(self, x, index, values):
            return pypto.index_put(x, index, values, True)

    example = (torch.zeros(1, dtype=BF16), torch.zeros(1000).long(), torch.ones(1000, dtype=BF16))
    program = torch.export.export(Total(), example).run_decompositions(pypto.decompositions())
    (put,) = (node for node in program.graph.nodes if "scatter_add" in node.name)
    assert put.meta["val"].dtype == torch.float32 and program.module()(*example).item() == 1000


def gradient_of(read):
    def gradient(x, index, values):
        return torch.autograd.grad(read(x.requires_grad_(), index), x, values)[0]

    return gradient


def spread(index, values):
    return index.view(-1, *[1] * (values.dim() - 1)).expand_as(values)


SUMS = {
    "index_put": lambda x, i, v: x.index_put((i,), v, True),
    "index_add": lambda x, i, v: x.index_add(0, i, v),
    "index_add, int32": lambda x, i, v: x.index_add(0, i.int(), v),
    "index_add, alpha": lambda x, i, v: x.index_add(0, i, v / 2, alpha=2),
    "index_add, last": lambda x, i, v: x.t().index_add(-1, i, v.t()).t(),
    "index_reduce": lambda x, i, v: x.index_reduce(0, i, v, "mean", include_self=False) * len(i),
    "scatter_add": lambda x, i, v: x.scatter_add(0, spread(i, v), v),
    "scatter_add, by element": lambda x, i, v: x.scatter_add(0, spread(i, v).contiguous(), v),
    "scatter_reduce": lambda x, i, v: x.scatter_reduce(0, spread(i, v), v, "sum"),
    "scatter_reduce, mean": lambda x, i, v: (
        x.scatter_reduce(0, spread(i, v), v, "mean", include_self=False) * len(i)
    ),
    "scatter_mean": lambda x, i, v: torch_scatter.scatter_mean(v, i, 0, dim_size=len(x)) * len(i),
    "x[i]": gradient_of(lambda x, i: x[i]),
    "index_select": gradient_of(lambda x, i: x.index_select(0, i)),
    "embedding": gradient_of(lambda x, i: F.embedding(i, x.view(len(x), -1)).squeeze(1)),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("shape", [[2], [2, 3], [2, 80], [300_000]], ids=str)
def test_under_the_drop_in(name, shape):
    x, index = torch.zeros(shape, dtype=BF16), torch.ones(1000).long()
    with pypto.enabled():
        result = SUMS[name](x, index, torch.ones(1000, *shape[1:], dtype=BF16))
    assert (result[1] == 1000).all() and not result[0].any()


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.long
def test_under_the_backend(threads):
    def all_of_them(x, index, values):
        return [each(x, index, values * 1) for each in SUMS.values() if "lambda" in each.__name__]

    torch.compiler.reset()
    arguments = torch.zeros(2, 3, dtype=BF16), torch.ones(1000).long(), torch.ones(1000, 3).to(BF16)
    with calls.threads(threads):
        results = torch.compile(all_of_them, backend="pypto")(*arguments)
    assert [each.tolist() for each in results] == [[[0] * 3, [1000] * 3]] * len(results)


def test_long_calls_give_the_bits_of_float32_rounded_once():
    """These sizes take each of the loops that are tuned for it, with the usual thresholds."""
    reached = reach.Reached()
    for seed in range(300):
        rng, _ = random.Random(seed), torch.manual_seed(seed)
        dtype, width = (
            rng.choice(HALVES),
            rng.choice([1, 1, rng.randint(2, 70), rng.randint(70, 900)]),
        )
        places, count = (int(2 ** rng.uniform(1, 21) / width) + 9 for _ in range(2))
        draw = rng.choice(["uniform", "zipf", "sorted", "same", "ring"])
        index, count = draw_places(draw, places, count // 8 + 1), count // 8 + 1
        x, values = (torch.randn(rows, width).to(dtype) for rows in (places, count))
        options = {"reduce": rng.choice(["sum", "sum", "mean"]), "include_self": rng.random() < 0.7}
        more, terms = {}, values
        if rng.random() < 0.3:
            more["values_index"] = torch.randint(count, [count])
            terms = terms[more["values_index"]]
        if rng.random() < 0.3:
            more["values_scale"] = torch.randn(count, rng.choice([1, width])).to(dtype)
            terms = terms * more["values_scale"]
        if rng.random() < 0.2:
            index[torch.rand(count) < 0.3], options["skip_out_of_bounds"] = -1, True
        expected = pypto.index_put(x.float(), index, terms.float(), **options).to(dtype)
        if "values_index" not in more and rng.random() < 0.2:
            index = pypto.prepare(index, [places], skip_out_of_bounds=bool((index < 0).any()))
        reach.take_census()
        with calls.threads(rng.choice([1, 2, 5])):
            assert_same(pypto.index_put(x, index, values, **options, **more), expected)
        reached.add(reach.take_census())
    loops = ["running", "whole_table", "segments", "weighted_segments", "multiplied_segments"]
    assert all(reached["loop", name] >= 3 for name in loops) and reached["path", "parted_bucket"]
