"""Calls large enough to reach every CPU strategy, on every instruction set."""

import contextlib
import math
import platform

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor

import pypto_ext as pypto
from tests import reach
from tests.generators import calls
from tests.generators.large_calls import BF16, CASES, F32, draw_places
from tests.oracle import assert_same, oracle, usual_sum_dtype
from tests.support import allocated, python

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[3]}")


def make(case, draw="uniform"):
    strategy, threads, dtype, shape, count, add, options = case
    x = calls.random_data([min(1009, math.prod(shape))], dtype)
    x = x.repeat(math.prod(shape) // len(x) + 1)[: math.prod(shape)].view(shape)
    index = draw_places("unique" if "unique_indices" in options else draw, shape[0], count)
    values = calls.random_data([count, *shape[1:]], dtype)
    # With no data to look at, the planner takes the indices to be in no order.
    plan = pypto.plan(
        *(t.to("meta") for t in (x, index, values)), add, "cpu", cores=threads, **options
    )
    assert plan.strategy == strategy
    return x, index, values, add, options


@each_case
def test_serial_order(case):
    x, index, values, add, options = make(case, "zipf")
    with calls.threads(case[1]):
        result = pypto.index_put(x, index, values, add, **options)
    assert_same(result, oracle(x, [index], values, add, **options))


@each_case
@pytest.mark.parametrize("draw", ["uniform", "sorted", "ring", "corner"])
def test_a_late_bad_index_changes_nothing(case, draw):
    x, index, values, add, options = make(case, draw)
    index[-2] = len(x)
    before = x.clone()
    with calls.threads(case[1]), pytest.raises(IndexError, match=f"position {len(index) - 2}"):
        pypto.index_put_(x, index, values, add, **options)
    assert_same(x, before)


@each_case
def test_scratch_is_bounded(case):
    x, index, values, add, options = make(case)
    with calls.threads(case[1]):
        plan = pypto.plan(x, index, values, add, "cpu", **options)
        taken = allocated(lambda: pypto.index_put_(x, index, values, add, **options))
    sums = (
        len(index.unique()) * x[0].numel() * 8 * (options.get("accumulate_dtype") == torch.float64)
    )
    assert taken <= plan.scratch_bytes + sums
    assert plan.scratch_bytes <= 16 * len(index) + case[1] * 2**21


@settings(max_examples=120)
@given(
    st.sampled_from(CASES),
    st.sampled_from(["uniform", "zipf", "sorted", "nearly sorted", "same", "ring", "corner"]),
    st.sampled_from([1, 2, 3, 8]),
    st.randoms(use_true_random=True),
)
def test_large_calls_match_one_thread(case, draw, threads, rng):
    torch.manual_seed(rng.randrange(100))
    x, index, values, add, options = make(case, draw)
    options = {**options, **(calls.draw_tiling(rng, 1) if rng.random() < 0.3 else {})}
    keep = torch.ones(len(index), dtype=torch.bool)
    if rng.random() < 0.3:
        keep = torch.rand(len(index)) < rng.choice([0, 0.5, 0.99])
        index, options["skip_out_of_bounds"] = index.masked_fill(~keep, -1), True
    elif rng.random() < 0.3:
        index = index - len(x) * (torch.rand(len(index)) < 0.5)
    wide = options.get("accumulate_dtype", usual_sum_dtype(x.dtype))
    with calls.threads(1):
        expected = x.to(wide).index_put((index[keep],), values[keep].to(wide), add).to(x.dtype)
    if rng.random() < 0.3:
        x, values = calls.relaid(rng, x), calls.relaid(rng, values)
    indices = [index.to(rng.choice([torch.int, torch.long]))]
    if rng.random() < 0.3 and len(x) % 2 == 0 and not options.get("skip_out_of_bounds"):
        x, indices = x.unflatten(0, (-1, 2)), [indices[0] // 2, indices[0] % 2]
    with calls.threads(threads):
        pypto.index_put_(x, indices, values, add, **options)
    assert_same(x.reshape(expected.shape), expected)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [torch.uint8, BF16, F32, torch.complex64], ids=str)
@pytest.mark.parametrize("density", [0.01, 0.6, 1])
def test_large_masks(threads, dtype, density):
    x, mask = calls.random_data([7, 201, 203], dtype), torch.rand(7, 201, 203) < density
    values = calls.random_data([int(mask.sum())], dtype)
    assert pypto.plan(x, mask, values[0], target="cpu").strategy == "mask_fill"
    with calls.threads(threads):
        assert_same(pypto.index_put(x, mask, values[0]), x.masked_fill(mask, values[0]))
        assert_same(pypto.index_put(x, mask, values), x.masked_scatter(mask, values))
        assert_same(pypto.index_put(x.mT, mask.mT, values), x.mT.index_put((mask.mT,), values))
        expected = x.clone()
        expected[..., :-1].masked_fill_(mask[..., 1:], values[0])
        assert allocated(lambda: pypto.index_put_(x[..., :-1], mask[..., 1:], values[0])) == 0
        assert_same(x, expected)
        assert allocated(lambda: pypto.index_put_(x, mask, values)) <= 4 * len(values)


@pytest.mark.parametrize("shape", [[64, 500, 32], [300, 2000], [2, 3000, 5]], ids=str)
def test_leading_none_on_threads(shape):
    x, index = torch.randn(shape), torch.randint(shape[1], (4000,))
    values = torch.randn(shape[0], 4000, *shape[2:])
    with calls.threads(3):
        result = pypto.index_put(x, [None, index], values, True)
    assert_same(result, oracle(x, [None, index], values, True))


@pytest.mark.parametrize("dtype", [torch.uint8, F32], ids=str)
def test_streaming_into_unaligned_rows(dtype):
    x = calls.unaligned(torch.zeros(2**24 // 1027 + 1, 1027, dtype=dtype))
    index = torch.randint(len(x), (300,))
    for values in (calls.random_data([300, 1027], dtype), calls.random_data([300, 1], dtype)):
        expected = oracle(x, [index], values)
        assert_same(pypto.index_put_(x, index, values).clone(), expected)


@pytest.mark.parametrize("width", [256, 259, 1500])
@pytest.mark.parametrize("drop_in", [False, True])
def test_a_small_call_streams_into_a_large_table(width, drop_in):
    x = torch.zeros(2**25 // width, width)
    expected, values = x.clone(), torch.randn(2**15 // width, width)
    reach.take_census()
    for _ in range(3):
        index = torch.randint(len(x), [len(values)])
        index[4], index[5], index[6] = index[-2], index[-1], index[7]
        for rows in (values, -values):
            with pypto.enabled() if drop_in else contextlib.nullcontext():
                x.index_copy_(0, index, rows) if drop_in else pypto.index_put_(x, index, rows)
            for place, row in zip(index, rows, strict=True):
                expected[place] = row
            assert torch.equal(x[index], expected[index])
    assert reach.take_census()["loop", "streamed"] == 6
    assert torch.equal(x, expected)


def test_scratch_does_not_grow_with_the_table():
    x = torch.zeros(4096, 1024, dtype=torch.complex64).conj()[:, ::2]
    index, values = torch.tensor([5, 9]), torch.ones(2, 512, dtype=torch.complex64)
    assert allocated(lambda: pypto.index_put_(x, index, values, True)) == 0


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="x86 instruction sets")
@pytest.mark.parametrize(
    ("capability", "name", "seed"), [("default", "baseline", 10_000), ("avx2", "avx2", 20_000)]
)
@pytest.mark.toolchain
def test_other_instruction_sets(capability, name, seed):
    if torch.ops.pypto._instruction_set() in (name, "baseline"):
        pytest.skip("this processor has nothing better, so the other tests have covered it")
    env = {"ATEN_CPU_CAPABILITY": capability}
    chosen = python(
        "-c", "import torch, pypto_ext; print(torch.ops.pypto._instruction_set())", env=env
    )
    assert chosen.stdout.strip() == name
    files = ["tests/eager/test_results.py", __file__]
    chosen = ["-m", "not (slow or sim or npu)", "-k", "not generated_and_hostile"]
    python("-m", "pytest", "-qx", *chosen, *files, env=env)
    python("-m", "tests.generators.calls", seed, 8000, env=env)


@pytest.mark.slow
@pytest.mark.toolchain
def test_asking_for_an_instruction_set_that_is_not_there_gives_the_best_that_is():
    code = "import torch, pypto_ext; print(torch.ops.pypto._instruction_set())"
    chosen = python("-c", code, env={"ATEN_CPU_CAPABILITY": "avx512"}).stdout.strip()
    assert chosen == torch.ops.pypto._instruction_set()


@pytest.mark.parametrize("reduce", [None, "sum", "amax"])
@pytest.mark.parametrize(("width", "step"), [(4, 1), (9, 2), (40, 7), (700, 100)])
def test_windows_that_overlap_are_written_in_order(reduce, width, step):
    signal, expected = (torch.zeros(20 * step + width) for _ in range(2))
    index, values = torch.randint(21, [600]), torch.randn(600, width)
    with calls.threads(3):
        pypto.index_put_(signal.unfold(0, width, step), index, values, reduce=reduce)
    fold = {None: Tensor.copy_, "sum": Tensor.add_, "amax": Tensor.clamp_min_}[reduce]
    for start, row in zip((index * step).tolist(), values, strict=True):
        fold(expected[start : start + width], row)
    assert_same(signal, expected)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [torch.uint8, BF16, F32, torch.complex128], ids=str)
@pytest.mark.parametrize("shape", [[3, 40, 37], [70, 9, 15], [300, 2, 70]], ids=str)
def test_channels_last_beside_contiguous(threads, dtype, shape):
    x, values = calls.random_data([6, *shape], dtype), calls.random_data([9, *shape], dtype)
    index = torch.randint(6, [9])
    last = [each.contiguous(memory_format=torch.channels_last) for each in (x, values)]
    with calls.threads(threads):
        for add in (False, True):
            expected = pypto.index_put(x, index, values, add)
            assert_same(pypto.index_put(last[0], index, values, add), expected)
            assert_same(pypto.index_put(x, index, last[1], add), expected)
            transposed = x.flatten(1).T.contiguous().T
            many = torch.randint(6, [600])
            rows = values.flatten(1)[many, :200]
            assert_same(
                pypto.index_put(transposed[:, :200], many, rows, add),
                pypto.index_put(x.flatten(1)[:, :200], many, rows, add),
            )
        read = torch.ops.pypto._gather(last[0], index)
    assert_same(read, x[index])


@pytest.mark.parametrize("dtype", calls.ALL_DTYPES, ids=str)
@pytest.mark.parametrize("reduce", [None, "sum", "prod"])
def test_crossed_layouts_move_whole_elements(dtype, reduce):
    transposed = calls.data_for(reduce, [140, 1024], dtype).t()
    channels_last = calls.data_for(reduce, [3, 9, 20], dtype).mT
    for x, count in [(transposed, 20), (channels_last, 2)]:
        index = torch.randint(len(x), [count])
        values = calls.data_for(reduce, [count, *x.shape[1:]], dtype)
        expected = oracle(x, [index], values, reduce=reduce)
        assert_same(pypto.index_put_(x, index, values, reduce=reduce), expected)


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean"])
@pytest.mark.parametrize("width", [5, 100, 9000])
def test_precise_sums_of_values_that_are_not_contiguous(dtype, reduce, width):
    x, index = calls.data_for(reduce, [90, width], dtype), torch.randint(3, [7])
    options = {"reduce": reduce, "accumulate_dtype": F32}
    for values in [calls.data_for(reduce, shape, dtype).t() for shape in ([width, 7], [1, 7], [])]:
        expected = oracle(x, [index], values, **options)
        assert_same(pypto.index_put(x, index, values, **options), expected)


@pytest.mark.parametrize(("heads", "streams"), [(1, False), (64, True)])
def test_all_strips_count_towards_streaming(heads, streams):
    cache = torch.empty(heads, 2**19 // heads, 64)
    reach.take_census()
    pypto.index_put_(cache, [None, torch.arange(64)], torch.ones(heads, 64, 64))
    assert bool(reach.take_census()["loop", "streamed"]) == streams


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("reduce", [None, "sum", "amax"])
@pytest.mark.parametrize(("places", "ran"), [(1000, "strided"), (1024, "crossed")])
def test_a_transposed_table_goes_by_rows_unless_they_alias(threads, reduce, places, ran):
    x, index = torch.randn(75, places).t(), torch.randint(places, [900])
    values = torch.randn(900, 75)
    expected = oracle(x, [index], values, reduce=reduce)
    reach.take_census()
    with calls.threads(threads):
        pypto.index_put_(x, index, values, reduce=reduce)
    census = reach.take_census()
    assert {name for (_, name), n in census.items() if n} & {"strided", "crossed"} == {ran}
    assert reach.strategies(census) == {"serial" if threads == 1 else "columns"}
    assert_same(x, expected)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(("positions", "path"), [(40, "few_rows"), (3000, "listed")])
def test_several_indices_of_narrow_rows(count, positions, path):
    x, values = torch.randn(2, *[30] * count, 4), torch.randn(2, positions, 4)
    indices = [None, *torch.randint(-30, 30, [count, positions])]
    expected = oracle(x, indices, values, True)
    reach.take_census()
    with calls.threads(1):
        assert_same(pypto.index_put_(x, indices, values, True), expected)
        assert reach.take_census()["path", path] == 1
        indices[1][-1] = 30
        with pytest.raises(IndexError, match=f"position {positions - 1}"):
            pypto.index_put_(x, indices, values, True)
    assert_same(x, expected)


@pytest.mark.parametrize("slots", [[7, -1, 3, 7, 99], [-1, -1]])
def test_a_few_padded_rows_need_no_plan(slots):
    cache, slots = torch.randn(3, 10, 40), torch.tensor(slots)
    keys = torch.randn(3, len(slots), 40)
    expected = oracle(cache, [None, slots], keys, skip_out_of_bounds=True)
    reach.take_census()
    assert_same(pypto.index_put_(cache, [None, slots], keys, skip_out_of_bounds=True), expected)
    assert reach.take_census()["path", "few_rows"] == 1
