"""pypto_ext.plan. tests/cpp/planner_test.cpp drives the planner alone."""

from pathlib import Path

import pytest
import torch
from expecttest import assert_expected_inline

import pypto_ext as pypto
from pypto_ext.planning import NPU_TARGETS
from tests.support import message, python


def plan(shape, count, length, dtype=torch.float32, **options):
    def empty(*sizes, dtype=dtype):
        return torch.empty(sizes, dtype=dtype, device="meta")

    indices = [empty(length, dtype=torch.long)] * count
    return pypto.plan(empty(*shape), indices, empty(length, *shape[count:]), **options)


@pytest.mark.parametrize("target", ["cpu", *NPU_TARGETS])
@pytest.mark.parametrize(
    ("count", "options", "tile", "tiles"),
    [
        (1, {"tile_shape": [4, 2, 3]}, [4, 2, 3], 27),
        (1, {"tile_shape": [4, 2]}, [4, 2, 8], 9),
        (2, {"tile_shape": [4, 3]}, [4, 3], 9),
        (1, {"tile_shape": [99, 2**63 - 1]}, [10, 6, 8], 1),
        (1, {"tile_shape": [4], "view_shape": 5}, [4, 6, 8], 4),
        (1, {"tile_shape": [4], "view_shape": 3}, [3, 6, 8], 4),
    ],
)
def test_tiles_are_completed_and_clipped(target, count, options, tile, tiles):
    made = plan([5, 6, 8], count, 10, target=target, **options)
    assert (made.tile_shape, made.num_tiles) == (tile, tiles)


def test_plans_for_a_kv_cache():
    call = ([65536, 8, 128], 1, 4096, torch.bfloat16)
    plans = [plan(*call, target=target) for target in NPU_TARGETS]
    plans += [plan(*call, unique_indices=True, cores=40), plan(*call, target="cpu", cores=2)]
    assert_expected_inline(
        "\n".join(map(repr, plans)),
        """\
Plan(target='a2', strategy='runs', values_shape=[4096, 8, 128], tile_shape=[10, 8, 128], num_tiles=410, cores=48, tile_bytes=20576, buffer_bytes=106496, buffer_capacity=196608, scratch_bytes=65536)
Plan(target='a3', strategy='runs', values_shape=[4096, 8, 128], tile_shape=[10, 8, 128], num_tiles=410, cores=48, tile_bytes=20576, buffer_bytes=106496, buffer_capacity=196608, scratch_bytes=65536)
Plan(target='950pr', strategy='runs', values_shape=[4096, 8, 128], tile_shape=[8, 8, 128], num_tiles=512, cores=64, tile_bytes=16448, buffer_bytes=106496, buffer_capacity=253952, scratch_bytes=65536)
Plan(target='950dt', strategy='runs', values_shape=[4096, 8, 128], tile_shape=[8, 8, 128], num_tiles=512, cores=64, tile_bytes=16448, buffer_bytes=106496, buffer_capacity=253952, scratch_bytes=65536)
Plan(target='a2', strategy='tiles', values_shape=[4096, 8, 128], tile_shape=[12, 8, 128], num_tiles=342, cores=40, tile_bytes=24672, buffer_bytes=106496, buffer_capacity=196608, scratch_bytes=0)
Plan(target='cpu', strategy='buckets', values_shape=[4096, 8, 128], tile_shape=[256, 8, 128], num_tiles=16, cores=2, tile_bytes=526336, buffer_bytes=526336, buffer_capacity=1048576, scratch_bytes=50496)""",
    )


def test_an_oversize_tile_is_refused_with_one_that_fits():
    call = ([100, 1024], 1, 500)
    assert_expected_inline(
        message(RuntimeError, plan, *call, tile_shape=[50]),
        """tile_shape [50, 1024] needs 205216 bytes of unified buffer for its indices and values, but a2 has 196608; [47, 1024] would fit""",
    )
    assert plan(*call, tile_shape=[47, 1024]).buffer_bytes <= 196608
    assert "[47, 1024] would fit" in message(RuntimeError, plan, *call, tile_shape=[48])
    # A larger tile needs a target with a larger buffer, or the CPU without `strict`.
    assert plan(*call, tile_shape=[50], target="950pr", strict=True).tile_shape == [50, 1024]
    assert plan(*call, tile_shape=[50], target="cpu").tile_shape == [50, 1024]
    assert "a2 has" in message(
        RuntimeError, plan, *call, tile_shape=[50], target="cpu", strict=True
    )


def test_the_default_tile_applies():
    with pypto.vec_tile_shapes(2, 3):
        assert plan([5, 6], 1, 10).tile_shape == [2, 3]


def test_a_mask_without_data():
    x, mask = torch.empty(9, 4, device="meta"), torch.empty(9, dtype=torch.bool, device="meta")
    assert pypto.plan(x, mask, x[:5]).values_shape == [5, 4]
    assert pypto.plan(x, mask, 1).values_shape == [9, 4]
    assert pypto.plan(x, torch.arange(9) < 2, 1).values_shape == [2, 4]
    assert pypto.plan(x, torch.arange(9) < 2, 1, tile_shape=[4]).tile_edges == [[4, 8, 9], [4]]


@pytest.mark.parametrize(
    ("order", "strategy"),
    [
        (lambda index: index, "buckets"),
        (lambda index: index.sort().values, "segments"),
        (
            lambda index: index.sort().values.index_fill(0, torch.tensor([len(index) - 5]), 0),
            "buckets",
        ),
        (lambda index: index.sort(descending=True).values, "segments"),
        (lambda index: index * 0, "tables"),
        (lambda index: index.sort().values.to("meta"), "buckets"),
    ],
)
def test_a_plan_looks_at_indices_that_have_data(order, strategy):
    x, index = torch.empty(90_000, device="meta"), order(torch.randint(90_000, (90_000,)))
    assert pypto.plan(x, index, 1, True, "cpu", cores=8).strategy == strategy


def test_a_plan_goes_by_the_part_of_the_table_that_is_touched():
    x, index = torch.empty(2**24, device="meta"), torch.randint(2**24, (2**22,))

    def strategy(index, **options):
        return pypto.plan(x, index, 1, True, "cpu", cores=1, **options).strategy

    assert strategy(index) == strategy(index, unique_indices=True) == "buckets"
    assert strategy(index % 10_000) == "tables"
    assert strategy(index.sort().values + index % 100 - 100) == "serial"


def test_unknown_target():
    assert "one of cpu, a2, a3, 950pr, 950dt" in message(RuntimeError, plan, [3], 1, 1, target="x")


@pytest.mark.slow
def test_the_cpu_target_has_this_machines_cache():
    folders = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
    own = [each / "size" for each in folders if (each / "level").read_text() == "2\n"]
    if not own or not own[0].exists():
        pytest.skip("Linux does not report this processor's caches")
    code = "import torch, pypto_ext as p; print(p.plan(torch.ones(1), [0], 1, target='cpu').buffer_capacity)"
    reported = int(own[0].read_text().strip().removesuffix("K")) * 1024
    assert int(python("-c", code).stdout) == min(max(reported, 2**18), 2**21)
