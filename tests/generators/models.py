"""Draws small models that take their own gradients, and tries to break their traces.

They are chains of views, slices, cuts in the history, updates in place and sparse buffers. Results
and the weights' gradients must be eager mode's, in float64, as the number of rows changes:
`python -m tests.generators.models FIRST_SEED COUNT [--inductor]`.
"""

import math
import random

import torch

import pypto_ext as pypto
from tests.generators.command import run_seeds
from tests.graphs import calls_in, traced_only

WIDTH = 12


def views(rng):
    """A way through other shapes and back, which may move the columns."""
    sizes = rng.choice([[3, 4], [2, 1, 6], [2, 3, 2], [1, WIDTH], [2, 2, 3]])
    orders = [rng.sample(range(len(sizes) + 1), len(sizes) + 1) for _ in range(rng.randint(1, 3))]
    spare = rng.randint(0, len(sizes))

    def step(x, model):
        x, rows = x.reshape(len(x), *sizes), 0
        for order in orders:
            x, rows = x.permute(order).unsqueeze(spare), order.index(rows)
            x = x.expand(x.shape)[:].squeeze(spare)
        return x.movedim(rows, 0).reshape(-1, WIDTH)

    return step


def slices(rng):
    """Parts that may be apart, equal or overlapping, and may leave gaps."""
    length, step = rng.choice([2, 3, 4]), rng.choice([1, 1, 1, 2])
    starts = [
        rng.randrange(WIDTH // length) * length if rng.random() < 0.85 else rng.randrange(WIDTH - 4)
        for _ in range(WIDTH // length)
    ]

    def cut(x, model):
        parts = [x[:, at : at + length * step : step] for at in starts]
        joined = torch.cat([(part * (k + 1)).sin() for k, part in enumerate(parts)], 1)
        return torch.nn.functional.pad(joined, [0, WIDTH - joined.shape[1]])

    return cut


def saved_result(rng):
    """Its derivative is made from its own result, which autograd detaches to save it."""
    function = rng.choice([torch.tanh, torch.sigmoid, lambda x: x.softmax(1)])
    return lambda x, model: function(x * model.weight)


def detached(rng):
    def without_gradients(x):
        with torch.no_grad():
            return x.cos()

    def as_new_leaf(x):
        return x.detach().requires_grad_()

    cut = rng.choice([torch.detach, lambda x: x.data, without_gradients, as_new_leaf])
    return lambda x, model: x * cut(x * model.weight).sin()


def in_place(rng):
    start, through_a_view = rng.randrange(WIDTH - 3), rng.random() < 0.5

    def step(x, model):
        result = x.clone() if through_a_view else torch.zeros_like(x)
        earlier = result[:, 1:].t()
        result[:, start : start + 3] += x[:, :3] * model.weight[:3]
        return result + x + earlier.t().sum(1, keepdim=True)

    return step


def messages(rng):
    def step(x, model):
        rows = torch.arange(len(x))
        src, dst = (rows // 2).repeat(3), torch.cat([rows, rows.flip(0), rows // 3])
        mixed = (x[src].reshape(-1, 3) @ model.small).reshape(-1, WIDTH)
        return torch.zeros_like(x).index_add(0, dst, mixed.tanh())

    return step


def sparse(rng):
    return lambda x, model: x + (x.repeat(1, 4) @ model.large.T)[:, :WIDTH]


STEPS = [views, views, slices, slices, saved_result, detached, in_place, messages, sparse]


class Model(torch.nn.Module):
    def __init__(self, rng):
        super().__init__()
        self.kinds = rng.choices(STEPS, k=rng.randint(2, 5))
        self.steps = [kind(rng) for kind in self.kinds]
        self.weight = torch.nn.Parameter(torch.randn(WIDTH))
        self.register_buffer("small", torch.randn(3, 3) * (torch.randperm(9) < 4).view(3, 3))
        self.register_buffer("large", torch.randn(20, 48) * (torch.randperm(960) < 25).view(20, 48))

    def forward(self, positions):
        x = positions.requires_grad_() * self.weight
        for step in self.steps:
            x = step(x, self)
        energy = (x * positions.cos()).sum()
        return energy, torch.autograd.grad(energy, positions, create_graph=self.training)[0]


def outcome(model, positions):
    results = model(positions.clone())
    if not model.training:
        return results
    return *results, *torch.autograd.grad(results[0] + results[1].square().sum(), model.weight)


def run_seed(seed, with_inductor, reached):
    rng, graphs = random.Random(seed), []
    torch.manual_seed(seed)
    model = Model(rng).double().train(rng.random() < 0.7)
    calls = [torch.randn(rows, WIDTH, dtype=torch.float64) for rows in (5, rng.choice([4, 16, 7]))]
    calls.append(calls[0].clone())
    calls[-1][rng.randrange(5), rng.randrange(WIDTH)] = math.nan
    expected = [outcome(model, each) for each in calls]
    pypto.compile_model(model) if with_inductor else traced_only(model, graphs)
    try:
        for positions, right in zip(calls, expected, strict=True):
            ours = outcome(model, positions)
            torch.testing.assert_close(ours, right, rtol=1e-9, atol=1e-9, equal_nan=True)
    except Exception as cause:
        steps = [kind.__name__ for kind in model.kinds]
        raise AssertionError(f"seed {seed}, {steps}: {cause}") from cause
    reached.update({kind.__name__ for kind in model.kinds})
    reached["training" if model.training else "inference"] += 1
    rewrites = {"contiguous": "joined", "split_with_sizes": "split", "_sparse_product": "zeros"}
    reached.update(f"rewrite: {rewrites[name]}" for name in rewrites.keys() & calls_in(graphs))


if __name__ == "__main__":
    run_seeds(__doc__, "--inductor", run_seed)
