"""Draws calls with gathered and scaled values, and checks their gradients against a plain loop."""

import math

import torch

import pypto_ext as pypto
from tests import reach
from tests.generators import calls
from tests.oracle import selection

FOLDS = {
    None: lambda terms: terms[-1],
    "sum": lambda terms: terms.sum(0),
    "mean": lambda terms: terms.mean(0),
    "prod": lambda terms: terms.prod(0),
    "amax": lambda terms: terms.amax(0),
    "amin": lambda terms: terms.amin(0),
}


def reference(input, indices, values, values_index, values_scale, reduce, include_self, skip):
    """The call in PyTorch's own differentiable operators, a place at a time."""
    dims, columns, start, shape = selection(input.shape, indices)
    rank, count = columns[0].dim(), columns[0].numel()
    live = [True] * count
    if values_index is not None:
        size = values.shape[start]
        live = [not skip or 0 <= entry < size for entry in values_index.expand(count).tolist()]
        values = values.index_select(start, values_index.long() % size)
    rows = (values if values_scale is None else values * values_scale).expand(shape)
    rows = rows.movedim(list(range(start, start + rank)), list(range(rank)))
    rows = rows.reshape(count, *rows.shape[rank:])
    order = [*dims, *(d for d in range(input.dim()) if d not in dims)]
    table, terms = input.permute(order), {}
    for position, place in enumerate(zip(*(c.reshape(-1).tolist() for c in columns), strict=True)):
        pairs = list(zip(place, table.shape, strict=False))
        if live[position] and (not skip or all(0 <= i < n for i, n in pairs)):
            place = tuple(i % n for i, n in pairs)
            terms.setdefault(place, [table[place]] * include_self).append(rows[position])
    result = table.clone()
    for place, each in terms.items():
        result[place] = FOLDS[reduce](torch.stack(each))
    return result.permute([order.index(d) for d in range(input.dim())])


def draw(rng):
    torch.manual_seed(rng.randrange(2**16))
    skip = rng.random() < 0.3
    shape = [rng.choice([2, 3, 5]) for _ in range(rng.randint(1, 3))]
    shape[-1] = rng.choice([shape[-1], 19]) if len(shape) > 1 else shape[-1]
    # The last writers of a few positions in many places are found by hashing.
    count, shape[0] = rng.choice([(11, shape[0]), (11, shape[0]), (11, shape[0]), (3, 200)])
    indices = [calls.draw_index(rng, [count], shape[0], torch.long, not skip, "many" * skip)]
    while rng.random() < 0.4:
        options = {"skip_out_of_bounds": skip}
        drawn = calls.draw_indices(rng, shape, options, longest=12)
        if calls.outcome(pypto.index_put, torch.zeros(shape), drawn, 0, **options) is None:
            indices = drawn
    _, columns, start, selected = selection(shape, indices)
    reduce = rng.choice([*FOLDS, "sum", "amax"])
    dtype = rng.choice([torch.float64, torch.float64, torch.float32, torch.complex128])
    dtype = torch.float64 if reduce in ("amax", "amin") and dtype.is_complex else dtype

    def operand(sizes):
        # Small whole numbers make ties and zeros.
        data = torch.randint(-2, 3, [*sizes, 2]).double()
        data = torch.view_as_complex(data) if dtype.is_complex else data[..., 0].to(dtype)
        return calls.relaid(rng, data).requires_grad_(rng.random() < 0.8)

    sizes = [n if rng.random() < 0.85 else 1 for n in selected]
    values_index = values_scale = None
    if columns[0].dim() == 1 and rng.random() < 0.8:
        sizes[start] = rng.choice([1, 4, 20])
        kind = rng.choice([torch.long, torch.int, torch.int8])
        length = [selected[start]]
        values_index = calls.draw_index(rng, length, sizes[start], kind, not skip, "many" * skip)
    if rng.random() < 0.6:
        kept = rng.randint(0, len(selected))
        runs = [*selected[:kept], *[1] * (len(selected) - kept)]
        any_shape = [rng.choice([n, 1]) for n in selected[rng.randint(0, len(selected)) :]]
        values_scale = operand(rng.choice([runs, runs, any_shape]))
    own = reduce is None or rng.random() < 0.5
    return operand(shape), indices, operand(sizes), values_index, values_scale, reduce, own, skip


def ours(input, indices, values, values_index, values_scale, reduce, include_self, skip):
    derivation = {"values_index": values_index, "values_scale": values_scale}
    how = {"reduce": reduce, "include_self": include_self, "skip_out_of_bounds": skip}
    return pypto.index_put(input, indices, values, **derivation, **how)


def check(rng, reached=None):
    """Checks the first derivatives, and for some calls the second."""
    arguments = draw(rng)
    leaves = [each for each in arguments if getattr(each, "requires_grad", False)]
    if not leaves:
        return
    grad = calls.relaid(rng, torch.randn_like(arguments[0].detach()))
    twice = arguments[5] != "prod" and rng.random() < 0.3

    def derivatives(function):
        def of(total, **options):
            total = total + sum(0 * leaf.real.sum() for leaf in leaves)
            return torch.autograd.grad(total, leaves, **options)

        result = function(*arguments)
        first = of(
            (result * result * grad if twice else result * grad).real.sum(), create_graph=twice
        )
        return first, of(sum((each * each).real.sum() for each in first)) if twice else None

    expected = derivatives(reference)
    with reach.thresholds(**reach.draw_thresholds(rng) if rng.random() < 0.7 else {}):
        reach.take_census()
        actual = derivatives(ours)
        census = reach.take_census()
    both = (*expected[0], *(expected[1] or ()))
    largest = max((each.abs().max().item() for each in both if each.numel()), default=0)
    error = (1e-5 if grad.dtype == torch.float32 else 1e-12) * (1 + largest)
    assert math.isfinite(error)
    torch.testing.assert_close(actual, expected, rtol=0, atol=error)
    if reached is not None:
        reached.add(census)
