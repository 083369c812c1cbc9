"""The two shortcuts of torch_scatter's functions give what the general code does."""

import collections
import random

import pytest
import torch

from pypto_ext import torch_scatter as ts
from pypto_ext.torch_scatter import _shortcuts
from tests.generators import groups
from tests.oracle import assert_same
from tests.support import allocated


@pytest.fixture
def general(monkeypatch):
    """Calls a function as Dynamo would see it, which is with no shortcut."""

    def call(function):
        with monkeypatch.context() as patch:
            patch.setattr(_shortcuts, "is_dynamo_compiling", lambda: True)
            return function()

    return call


def results_and_gradient(function, src):
    src = src.detach().requires_grad_(src.is_floating_point())
    results = function(src)
    results = list(results) if isinstance(results, tuple) else [results]
    if results[0].requires_grad:
        weights = torch.arange(results[0].numel()).view(results[0].shape) % 5
        results += torch.autograd.grad(results[0], src, weights.to(src.dtype))
    return [each.detach() for each in results]


@pytest.mark.long
def test_a_plain_call_gives_the_general_bits(general, monkeypatch):
    taken, try_groups = collections.Counter(), _shortcuts.binding.try_groups

    def counted(name, has_pointers, *arguments):
        result = try_groups(name, has_pointers, *arguments)
        taken[name, has_pointers] += result is not None
        return result

    monkeypatch.setattr(_shortcuts.binding, "try_groups", counted)
    for seed in range(3000):
        call = groups.draw(random.Random(seed))
        if "out" in call.facts:
            continue

        def run(call=call):
            function = getattr(ts, call.name)
            return results_and_gradient(
                lambda src: function(src, call.given, **call.options), call.src
            )

        for ours, wanted in zip(run(), general(run), strict=True):
            assert_same(ours, wanted)
    assert len(taken) == 10 and min(taken.values()) >= 5, taken


FEW_INTO_MANY = {
    "scatter_mean": {"dim": 0},
    "scatter_max": {"dim": 0},
    "scatter_min": {"dim": 0},
    "scatter_logsumexp": {"dim": 0},
    "scatter": {"dim": 0, "reduce": "max"},
    "segment_mean_coo": {},
    "segment_max_coo": {},
    "segment_coo": {"reduce": "min"},
}


@pytest.mark.parametrize("name", FEW_INTO_MANY)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_few_values_into_a_large_out(general, name, dtype):
    function, keywords = getattr(ts, name), FEW_INTO_MANY[name]
    index = (torch.randint(20, [50]) * 997).sort().values
    src, start = torch.randn(50, 3).to(dtype), torch.randn(40_000, 3).to(dtype)

    def run():
        out = start.clone()
        found = results_and_gradient(lambda x: function(x, index, out=out, **keywords), src)
        return [*found, out.detach()]

    for ours, wanted in zip(run(), general(run), strict=True):
        torch.testing.assert_close(ours, wanted)

    out = start.clone()
    # An extreme's positions are as many as the elements of `out`.
    if "max" not in name and "min" not in name:
        assert allocated(lambda: function(src, index, out=out, **keywords)) < start.nbytes / 8
    out, index[-1] = start.clone(), len(start)
    with pytest.raises(IndexError):
        function(src, index, out=out, **keywords)
    assert_same(out, start)
