"""skip_out_of_bounds, unique_indices and accumulate_dtype."""

import pytest
import torch

import pypto_ext as pypto
from tests import reach
from tests.generators import calls
from tests.oracle import assert_same, oracle
from tests.support import allocated

T = torch.tensor


@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.parametrize("strict", [False, True])
def test_padding_is_ignored(device, unique, strict):
    x, values = torch.zeros(3, 2).to(device), T([1.0, 2, 3, 4, 5]).to(device)
    rows, columns = T([0, -1, 3, 2, 1]).to(device), T([1, 0, 0, 0, 2]).to(device)
    options = {"skip_out_of_bounds": True, "unique_indices": unique, "strict": strict}
    assert pypto.index_put_(x, (rows, columns), values, **options).tolist() == [
        [0, 1],
        [0, 0],
        [4, 0],
    ]


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("row", [[], [3]], ids=str)
def test_either_of_two_long_indices_can_pad(accumulate, index_dtype, step, row):
    rows, columns = torch.randint(-2, 11, (2, 3001 * step), dtype=index_dtype)[:, ::step]
    x, values = torch.randn(9, 7, *row), torch.randn(3001, *row)
    keep = (rows >= 0) & (rows < 9) & (columns >= 0) & (columns < 7)
    with calls.threads(1):
        expected = x.index_put((rows[keep], columns[keep]), values[keep], accumulate)
        pypto.index_put_(x, (rows, columns), values, accumulate, skip_out_of_bounds=True)
    assert_same(x, expected)


def test_everything_can_be_skipped(device):
    for rows in (0, 3):
        x = torch.zeros(rows, 2, device=device)
        assert not pypto.index_put_(x, T([-1, 5]), 1, True, skip_out_of_bounds=True).any()


@pytest.mark.parametrize("accumulate", [False, True])
def test_a_false_promise_stays_within_the_selected_places(device, accumulate):
    count = 3000 if device.type == "cpu" else 40
    index = torch.randperm(2 * count)[:count]
    index[::2] = index[0]
    x = torch.zeros(2 * count, 64, device=device)
    with calls.threads(4):
        pypto.index_put_(x, index, 1, accumulate, unique_indices=True)
    others = torch.arange(2 * count) != index[0]
    assert torch.equal(x.cpu()[others], torch.zeros(2 * count, 64).index_fill(0, index, 1)[others])


def test_the_old_value_comes_first(device):
    x = T([2.0**30], dtype=torch.bfloat16).to(device)
    values = T([-(2.0**30), 1], dtype=torch.bfloat16).to(device)
    assert pypto.index_put(x, T([0, 0]), values, True, accumulate_dtype=torch.float32).item() == 1


def test_a_float64_sum_is_rounded_once():
    # Just above a tie between two bfloat16 values, by less than float32 can hold.
    values = T([1, 2.0**-8, 2.0**-40], dtype=torch.bfloat16)
    x = torch.zeros(1, dtype=torch.bfloat16)
    pypto.index_put_(x, T([0, 0, 0]), values, True, accumulate_dtype=torch.float64)
    assert_same(x, T([1 + 2.0**-7], dtype=torch.bfloat16))


def test_wide_sums_grow_only_with_the_places_touched():
    x, index = torch.zeros(100_000, 64, dtype=torch.bfloat16), torch.randint(10, (400,)) * 9000
    values = torch.ones(400, 64, dtype=torch.bfloat16)
    taken = allocated(
        lambda: pypto.index_put_(x, index, values, True, accumulate_dtype=torch.float64)
    )
    assert 0 < taken <= 10 * 64 * 8


def test_options_on_the_meta_device():
    x = torch.empty(5, 3, dtype=torch.float16, device="meta")
    options = {
        "skip_out_of_bounds": True,
        "unique_indices": True,
        "accumulate_dtype": torch.float32,
    }
    result = pypto.index_put(x, torch.empty(2, dtype=torch.long, device="meta"), 1, True, **options)
    assert (result.shape, result.dtype, result.is_meta) == (x.shape, x.dtype, True)


@pytest.mark.parametrize(("threads", "width"), [(1, 1), (3, 1), (3, 40), (2, 600)])
def test_precise_sums_that_take_several_passes(threads, width):
    # Too large a table to be widened whole.
    x, values = torch.randn(15_000, width).bfloat16(), torch.randn(4000, width).bfloat16()
    index = torch.randint(1500, (4000,))
    scarce = {"scratch_per_position": 13, "scratch_per_thread": 1, "block_positions": 4}
    reach.take_census()
    with (
        calls.threads(threads),
        reach.thresholds(**scarce, cost_per_thread=100, long_row_bytes=16, long_column_bytes=16),
    ):
        result = pypto.index_put(x, index, values, True, accumulate_dtype=torch.float32)
    assert reach.take_census()["path", "several_passes"]
    assert_same(result, oracle(x, [index], values, True, accumulate_dtype=torch.float32))
