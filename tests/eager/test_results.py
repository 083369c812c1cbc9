"""The promises about results, on every device."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pypto_ext as pypto
from pypto_ext.dtypes import INDEX_DTYPES, VALUE_DTYPES
from tests.generators import calls
from tests.oracle import assert_same, bits, oracle

T = torch.tensor
pytestmark = pytest.mark.filterwarnings("ignore:.*(ComplexHalf|quantize)")


@pytest.mark.parametrize(
    ("accumulate", "expected"),
    [(True, [[1, 1, 1], [1, 2, 1], [0, 2, 0]]), (False, [[1, 1, 1], [0, 1, 0], [0, 2, 0]])],
)
def test_reference_example(device, accumulate, expected):
    x = T([[1, 1, 1], [1, 1, 1], [0, 0, 0]], dtype=pypto.DT_INT32).to(device)
    values = T([[0, 1, 0], [0, 2, 0]], dtype=pypto.DT_INT32).to(device)
    index = T([1, 2], dtype=pypto.DT_INT32).to(device)
    pypto.set_vec_tile_shapes(3)
    assert pypto.index_put(x, (index,), values, accumulate).tolist() == expected
    assert x[1].tolist() == [1, 1, 1]
    assert pypto.index_put_(x, (index,), values, accumulate, strict=True) is x
    assert x.tolist() == expected


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES, ids=str)
@pytest.mark.parametrize("dtype", VALUE_DTYPES, ids=str)
@pytest.mark.sweep(7, only="sim")
def test_every_dtype_of_the_contract(device, dtype, index_dtype):
    x, values = calls.random_data([200, 3], dtype), calls.random_data([4, 3], dtype)
    index = T([127, 2, 127, 0 if index_dtype == torch.int8 else 199]).to(index_dtype)
    for add in (False, True):
        result = pypto.index_put(
            x.to(device), index.to(device), values.to(device), add, strict=True
        )
        assert_same(result, oracle(x, [index], values, add))


def test_any_call_matches_the_oracle(device):
    """tests/npu draws many more calls for the simulator, which is slow."""

    @settings(max_examples={"cpu": 600, "npu": 120}.get(device.type, 20))
    @given(st.randoms(use_true_random=True), st.sampled_from([1, 2, 5]))
    def check(rng, threads):
        with calls.threads(threads):
            calls.check(calls.draw_call(rng, npu=device.type != "cpu"), rng, device)

    check()


def test_generated_and_hostile_calls():
    calls.run_seeds(0, 8000)


def test_the_generator_notices_what_it_has_not_reached(monkeypatch):
    monkeypatch.setattr("tests.reach.draw_thresholds", lambda rng: {})
    with pytest.raises(AssertionError, match=r"never reached.*'threads', 'buckets'"):
        calls.run_seeds(0, 100)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_special_values_round_as_in_the_loop(device, dtype):
    info = torch.finfo(dtype)
    smallest = info.tiny * info.eps
    special = T(
        [0.0, -0.0, 1, info.eps / 2, 1.5 * info.eps, info.max, smallest, math.inf, math.nan]
    )
    special = torch.cat([special, -special]).to(dtype)
    x, values = (grid.reshape(1, -1) for grid in torch.meshgrid(special, special, indexing="ij"))
    result = pypto.index_put(x.to(device), T([0]), values.to(device), True).cpu()
    assert_same_but_for_nan_payloads(result, x + values)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("width", [1, 2, 4, 8, 16, 2**16])
def test_every_16_bit_float_adds_as_in_pytorch(dtype, width):
    every = torch.arange(-(2**15), 2**15).short().view(dtype).view(-1, width)
    for _ in range(8):
        other = every.view(-1)[torch.randperm(2**16)].view(-1, width)
        result = pypto.index_put(every, torch.arange(len(every)), other, True)
        assert_same_but_for_nan_payloads(result, every + other)


def assert_same_but_for_nan_payloads(result, expected):
    assert torch.equal(result.float().isnan(), expected.float().isnan())
    numbers = ~expected.float().isnan()
    assert torch.equal(bits(result)[numbers], bits(expected)[numbers])


@pytest.mark.parametrize("dtype", calls.FLOAT8, ids=str)
def test_every_pair_of_float8_adds_as_in_this_pytorch(dtype):
    """Releases differ: an e4m3fn that is too large is NaN in some, and 448 in others."""
    every = torch.arange(256).byte()
    x, values = (g.reshape(1, -1).view(dtype) for g in torch.meshgrid(every, every, indexing="ij"))
    expected = (x.float() + values.float()).to(dtype)
    assert_same_but_for_nan_payloads(pypto.index_put(x, T([0]), values, True), expected)


def test_a_bad_index_changes_nothing(device):
    x = torch.zeros(4, device=device)
    with pytest.raises(IndexError, match=r"index 9 .* dimension 0 with size 4 .*position 2"):
        pypto.index_put_(x, T([0, 1, 9, 2]).to(device), torch.ones(4).to(device))
    assert x.tolist() == [0, 0, 0, 0]


def test_the_largest_uint64_is_not_the_last_row(device):
    index = T([2**64 - 1], dtype=torch.uint64).to(device)
    with pytest.raises(IndexError, match="index 18446744073709551615 "):
        pypto.index_put_(torch.zeros(4, device=device), index, 1)


def test_nothing_fits_an_empty_dimension(device):
    with pytest.raises(IndexError, match="size 0"):
        pypto.index_put_(torch.zeros(0, 3, device=device), T([0]), 1)


def test_sums_are_the_same_on_every_run():
    index, values = torch.randint(100, (200_000,)), torch.randn(200_000, 16)
    with calls.threads(1):
        expected = torch.zeros(100, 16).index_put_((index,), values, True)
    with calls.threads(2):
        for _ in range(10):
            assert_same(pypto.index_put_(torch.zeros(100, 16), index, values, True), expected)


def test_overlap_that_pytorch_misses_reads_a_copy(device):
    x = torch.arange(6.0).to(device)
    assert pypto.index_put_(x, T([2, 4, 0]), x[::2]).tolist() == [4, 1, 0, 3, 2, 5]
    x = T([2, 9, 4, 9, 0, 9]).to(device)
    assert pypto.index_put_(x, x[::2], T([5, 3, 1]).to(device)).tolist() == [1, 9, 5, 9, 3, 9]


def test_overlap_that_pytorch_sees_is_refused(device):
    x = torch.arange(4).to(device)
    for indices, values in [(T([0, 1]), x[:2]), (x[:2], 7)]:
        with pytest.raises(RuntimeError, match="refer to a single memory location"):
            pypto.index_put_(x, indices, values)
    assert x.tolist() == [0, 1, 2, 3]


def test_two_storages_on_one_array_overlap():
    array = torch.arange(6.0).numpy()
    x, values = torch.from_numpy(array), torch.from_numpy(array[:3])
    assert pypto.index_put_(x, T([1, 2, 3]), values).tolist() == [0, 0, 1, 2, 4, 5]


def test_a_masked_fill_takes_what_pytorch_takes(device):
    mask = T([True, False, True]).to(device)
    for value in (T(2), torch.full((1, 1, 1), 2.0)):
        assert pypto.index_put_(torch.zeros(3).to(device), mask, value).tolist() == [2, 0, 2]
    assert pypto.index_put_(mask, mask, False).tolist() == [False] * 3


def test_a_mask_with_no_dimensions_selects_all_or_nothing(device):
    x, row = torch.zeros(2, 2).to(device), T([1.0, 2.0]).to(device)
    assert pypto.index_put(x, T(True), row, True).tolist() == [[1, 2], [1, 2]]
    assert pypto.index_put(x, T(False), row).tolist() == [[0, 0], [0, 0]]
    assert pypto.index_put(x, [T(True), T([1])], row).tolist() == [[0, 0], [1, 2]]


@pytest.mark.parametrize("dtype", [torch.bits8, torch.bits16, torch.float8_e8m0fnu], ids=str)
def test_overwriting_takes_dtypes_that_cannot_add(dtype):
    x = torch.zeros(3, 2, dtype=torch.uint8).view(dtype)
    values = T([[1, 2]], dtype=torch.uint8).view(dtype)
    assert pypto.index_put_(x, T([1]), values).view(torch.uint8).tolist() == [
        [0, 0],
        [1, 2],
        [0, 0],
    ]
    with pytest.raises(NotImplementedError, match="no addition"):
        pypto.index_put_(x, T([1]), values, True)


def test_an_index_that_is_a_negative_view(device):
    index = torch._neg_view(T([1]).to(device))
    assert pypto.index_put_(torch.zeros(3).to(device), index, 1).tolist() == [0, 0, 1]
