"""The kernel of calls in PyPTO's contract. See Note [Lean calls]."""

import collections
import math
import random

import pytest
import torch

import pypto_ext as pypto
from pypto_ext.dtypes import INDEX_DTYPES, VALUE_DTYPES
from pypto_ext.planning import NPU_TARGETS
from tests import reach
from tests.generators import calls
from tests.npu.trace import tracing
from tests.oracle import assert_same

pytestmark = pytest.mark.sim


def draw(rng):
    """A call in the contract, but that it may skip some positions."""
    shape = [rng.choice([1, 2, 5, 9]) for _ in range(rng.randint(1, 4))]
    indexed = rng.randint(1, len(shape))
    if len(shape) > indexed:
        shape[-1] = rng.choice([1, 3, 20, 70, 1100 if len(shape) == indexed + 1 else 33])
    shape[0] = rng.choice([shape[0], 60])
    places, count = math.prod(shape[:indexed]), rng.choice([1, 6, 23, 40])
    options = {"accumulate": rng.random() < 0.5}
    if rng.random() < 0.4:
        flat = torch.randperm(places)[:count]
        options["unique_indices"] = rng.random() < 0.4
    else:
        flat = (places ** torch.rand(count)).long() - 1
    indices, kinds = torch.unravel_index(flat, shape[:indexed]), INDEX_DTYPES
    if rng.random() < 0.3:
        indices[-1][torch.rand(len(flat)) < 0.3] = -1
        options["skip_out_of_bounds"] = True
    else:
        options["strict"] = True
    dtype = rng.choice(VALUE_DTYPES)
    x, values = (calls.data_for("sum", s, dtype) for s in (shape, [len(flat), *shape[indexed:]]))
    if rng.random() < 0.5:
        options["tile_shape"] = [rng.randint(-(-size // 2), size) for size in values.shape]
    if rng.random() < 0.3:
        options["view_shape"] = rng.randint(3, 12)
    return x, [index.contiguous().to(rng.choice(kinds)) for index in indices], values, options


def check(seed, sim):
    import ascend_counts

    rng = random.Random(seed)
    torch.manual_seed(seed)
    pypto.sim.enable(target := rng.choice(NPU_TARGETS))
    x, indices, values, options = draw(rng)
    on_device = (x.to(sim), [index.to(sim) for index in indices], values.to(sim))
    limits = {"max_matched_positions": rng.choice([1, 256])}
    limits["max_float_key"] = rng.choice([2**30, 2**30, 7])
    with reach.thresholds(**limits), tracing() as trace, ascend_counts.counting() as counts:
        plan = pypto.plan(*on_device, target=target, **options)
        pypto.index_put_(*on_device, **options)
    assert_same(on_device[0], pypto.index_put(x, indices, values, **options))
    trace.assert_ownership()
    given = trace.launches[-1]["arguments"]
    assert counts["divisions_64"] == 0 and 0 < counts["scalar_arguments"] <= 20
    assert plan.launch["block_positions"] == given["LINES"] > 0
    assert plan.launch["sorts_values"] == given["SORTED"]
    way = "sorted" if given["SORTED"] else plan.strategy
    flags = [name for name in ("WIDE", "SPILLS", "VIEWS", "CUTS_ROWS") if given[name]]
    flags += [name for name in ("STRIPS1", "STRIPS2") if given[name] > 1]
    return [(way, given["REDUCE"]), *flags, given["INDICES"]]


def run(seeds, sim):
    reached = collections.Counter()
    for seed in seeds:
        try:
            reached.update(check(seed, sim))
        except Exception as cause:
            raise AssertionError(f"seed {seed} failed") from cause
    return reached


def test_a_few_generated_calls(sim):
    assert len(run(range(20), sim)) >= 12


@pytest.mark.long
def test_generated_calls_reach_every_form(sim):
    reached = run(range(20, 220), sim)
    assert len(reached) == 4 * 2 + 6 + 4, reached


@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize(
    ("count", "place", "options"),
    [
        (64, [8, 128], {}),
        (200, [], {}),
        (600, [2, 40], {}),
        (600, [2, 40], {"unique_indices": True}),
        (20, [4, 3, 10], {"tile_shape": [3, 3, 2, 4]}),
    ],
    ids=str,
)
@pytest.mark.sweep(3)
def test_a_tile_of_values_is_one_load(sim, count, place, options, add):
    x, values = torch.zeros(600, *place).to(sim), torch.randn(count, *place).to(sim)
    call = (x, torch.randperm(600)[:count].to(sim), values, add)
    with tracing() as trace:
        pypto.index_put_(*call, **options)
    start, plan = values.data_ptr(), pypto.plan(*call, **options)
    loads = [each for core in trace.launches[-1]["loads"].values() for each in core if len(each)]
    assert sum(start <= each[0] < start + values.nbytes for each in loads) == plan.num_tiles
    assert plan.tile_shape[0] > 1 or count == 64


@pytest.mark.parametrize("tile", [[700], [9]])
def test_a_run_of_narrow_rows_goes_on_through_blocks_and_tiles(sim, tile):
    index = torch.randint(-1, 2, (700,))
    index[:400] = 1
    x, values = torch.randn(3).bfloat16(), torch.randn(700).bfloat16()
    options = {"accumulate": True, "skip_out_of_bounds": True, "tile_shape": tile}
    with tracing() as trace:
        result = pypto.index_put(x.to(sim), index.to(sim), values.to(sim), **options)
    trace.assert_ownership()
    assert_same(result, pypto.index_put(x, index, values, **options))


def test_a_repeat_is_found_between_two_blocks_of_keys(sim):
    index = torch.arange(1030)
    index[1024] = 1023
    x, values = torch.zeros(1030, 33), torch.randn(1030, 33)
    result = pypto.index_put(x.to(sim), index.to(sim), values.to(sim), True, tile_shape=[256])
    assert_same(result, pypto.index_put(x, index, values, True))


def test_parts_of_a_projection_and_of_a_cache_are_lean_too(sim):
    cache, projected = torch.zeros(2, 9, 4, 16), torch.randn(5, 3, 4, 8)
    moved, slots = cache.to(sim), torch.tensor([7, 1, 3, 1, 0])
    with tracing() as trace:
        pypto.index_put_(moved[1, :, :, :8], slots, projected.to(sim)[:, 1])
    pypto.index_put_(cache[1, :, :, :8], slots, projected[:, 1])
    assert_same(moved, cache)
    assert trace.launches[-1]["arguments"]["LINES"] > 0


def test_counts_beyond_32_bits_are_not_lean():
    def is_lean(count):
        index, values = (torch.empty(count, dtype=torch.int, device="meta") for _ in range(2))
        return pypto.plan(values[:9], index, values).launch["block_positions"] > 0

    assert is_lean(2**29) and not is_lean(2**31)
