"""What only the NPU path has, on the simulated device."""

import collections
import dataclasses
import itertools
import json
import random
from unittest import mock

import pytest
import torch
from bench import workloads

import pypto_ext as pypto
from pypto_ext.dtypes import VALUE_DTYPES
from pypto_ext.npu import devices
from pypto_ext.planning import NPU_TARGETS
from tests import reach
from tests.generators import calls
from tests.npu.trace import tracing
from tests.oracle import _divide, assert_same, oracle
from tests.support import python

pytestmark = pytest.mark.sim
T = torch.tensor


@pytest.mark.parametrize("target", NPU_TARGETS)
@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.sweep(10)
def test_each_element_has_one_owner(sim, target, width, unique):
    pypto.sim.enable(target)
    x, values = torch.randn(150, width), torch.randn(100, width)
    index = torch.randperm(150)[:100] if unique else (150 ** torch.rand(100)).long()
    options = {"unique_indices": unique, "tile_shape": [3, 17], "view_shape": 10}
    with tracing() as trace:
        result = pypto.index_put(x.to(sim), index.to(sim), values.to(sim), True, **options)
    assert_same(result, oracle(x, [index], values, True))
    trace.assert_ownership()
    plan, launch = pypto.plan(x, index, values, True, target, **options), trace.launches[-1]
    assert launch["programs"] == plan.cores > 1


def boxes(plan):
    """The offsets into contiguous values of each of the plan's tiles."""
    offsets = torch.arange(torch.Size(plan.values_shape).numel()).view(plan.values_shape)
    pieces = [map(slice, [0, *edges], edges) for edges in plan.tile_edges]
    return [set(offsets[box].flatten().tolist()) for box in itertools.product(*pieces)]


@pytest.mark.parametrize("strategy", ["tiles", "matches", "runs"])
@pytest.mark.parametrize(
    ("positions", "place", "options"),
    [
        ([50], [40], {"tile_shape": [3, 17], "view_shape": 10}),
        ([50], [40], {"tile_shape": [7], "view_shape": 9}),
        ([20], [4, 12], {"tile_shape": [3, 3, 8]}),
        ([5, 7], [8], {"tile_shape": [2, 3], "view_shape": 3}),
        ([60], [3, 16], {}),
    ],
    ids=str,
)
@pytest.mark.sweep(3)
def test_the_kernel_obeys_the_plan(sim, strategy, positions, place, options):
    x, values = torch.zeros(99, *place).to(sim), torch.randn(*positions, *place).to(sim)
    index = torch.arange(torch.Size(positions).numel()).view(positions)
    options = {"unique_indices": strategy == "tiles", **options}
    with reach.thresholds(max_matched_positions=1 if strategy == "runs" else 256):
        plan = pypto.plan(x, index, values, True, **options)
        with tracing() as trace:
            pypto.index_put_(x, index, values, True, **options)
    loaded = trace.touched("loads", values)
    assert (plan.strategy, plan.load) == (strategy, list(map(len, loaded)))
    given = trace.launches[-1]["arguments"]
    assert given["tiles_each"] * plan.cores + given["tiles_over"] == plan.num_tiles
    # Runs cut the sorted positions, which here are in row-major order and so in boxes if 1-D.
    if strategy != "runs" or len(positions) == 1:
        tiles, cores = boxes(plan), list(map(set, loaded))
        counts = collections.Counter(
            next(c for c, own in enumerate(cores) if t <= own) for t in tiles
        )
        assert len(counts) == plan.cores and max(counts.values()) - min(counts.values()) <= 1


@pytest.mark.parametrize("matched", [1, 256])
@pytest.mark.sweep(2)
def test_tiles_share_a_hot_place_by_columns(sim, matched):
    x, values = torch.zeros(2, 192).to(sim), torch.randn(24, 192)
    call = (torch.ones(24, dtype=torch.long), values.to(sim), True)
    with reach.thresholds(max_matched_positions=matched), tracing() as trace:
        pypto.index_put_(x, *call, tile_shape=[2])
    trace.assert_ownership()
    # The `matches` strategy finds the repeats only after a core has loaded its own tile.
    own = 2 * 192 * (matched == 256)
    assert list(map(len, trace.touched("loads", call[1]))) == [24 * 16 + own] * 12
    assert_same(x, oracle(torch.zeros(2, 192), [call[0]], values, True))


@pytest.mark.long
def test_generated_calls_reach_every_variant(sim):
    reached = set()
    for seed in range(200):
        rng = random.Random(seed)
        call = calls.draw_call(rng, npu=True)
        with tracing() as trace:
            try:
                calls.check(call, rng, sim)
            except Exception as cause:
                raise AssertionError(f"seed {seed} failed") from cause
        # Those that fill an input that overlaps itself may store one value twice.
        if not call.layout.overlaps:
            trace.assert_ownership()
        for arguments in (launch["arguments"] for launch in trace.launches):
            reached |= {(name, given) for name, given in arguments.items() if name.isupper()}
            reached.add((arguments["STRATEGY"], arguments["WIDE"]))
    choices = {
        "REDUCE": ["overwrite", "sum", "prod", "amax", "amin", "mean"],
        "KIND": ["signed", "unsigned", "float16", "bfloat16", "float32"],
        "VALUES": ["splat", "row", "strided"],
        "SCALE": ["absent", "splat", "row"],
        "INDICES": [1, 2, 3],
        **dict.fromkeys(["tiles", "matches", "runs"], (0, 1)),
        **dict.fromkeys(
            ["SCANS", "INCLUDE_SELF", "CHECKS", "GATHERS", "PRECISE", "NEGATED"], (0, 1)
        ),
    }
    assert {(name, each) for name, all in choices.items() for each in all} - reached == set()


@pytest.mark.parametrize("reduce", [None, "sum", "prod", "amax", "amin", "mean"])
@pytest.mark.parametrize("dtype", VALUE_DTYPES, ids=str)
@pytest.mark.sweep(5)
def test_every_reduction_has_the_cpus_bits(sim, dtype, reduce):
    x, values = (calls.data_for(reduce, [n, 40], dtype) for n in (3, 7))
    index, rows = T([2, 0, 2, 2, -1, 0, 2]), torch.randperm(7)
    scale = calls.data_for("prod", [7, 1], dtype)
    for own, derives in [(True, False), (False, reduce not in ("amax", "amin"))]:
        options = {"reduce": reduce, "include_self": own or not reduce, "tile_shape": [4]}
        results = [
            pypto.index_put(
                x.to(where),
                index,
                values.to(where),
                **options,
                **({"values_index": rows, "values_scale": scale.to(where)} if derives else {}),
            )
            for where in (sim, "cpu")
        ]
        assert_same(*results)


def means(sim, sums, count, error):
    """Each sum is the old value of a place, and the kernel is told of the other terms."""
    pypto.sim.enable("950pr")
    backend, run = devices.current(), devices.current().run
    with (
        mock.patch.object(
            backend, "run", lambda k, n, a: run(k, n, {**a, "include_self": count - 1})
        ),
        mock.patch("pypto_ext.npu.interpreter._division_error", lambda bits: error),
    ):
        mean = {"reduce": "mean", "accumulate_dtype": sums.dtype}
        return pypto.index_put(sums[None].to(sim), [0], -0.0, **mean)[0]


@pytest.mark.parametrize("error", [-1, 0, 1])
@pytest.mark.parametrize(("dtype", "count"), [(torch.float16, 8195), (torch.bfloat16, 65791)])
@pytest.mark.sweep(3)
def test_a_mean_rounds_once_whatever_the_count(sim, dtype, count, error):
    x = torch.arange(2**15, dtype=torch.int16).view(dtype).nan_to_num(0, 0)
    x = torch.cat([x, -x[::16]])
    expected = _divide(x, count)
    assert not torch.equal(expected, (x.float() / count).to(dtype))
    assert_same(means(sim, x, count, error), expected)


@pytest.mark.parametrize("error", [-1, 0, 1])
@pytest.mark.parametrize("count", [1, 2, 3, 10, 4097, 2**23, 2**24 - 1, 2**24])
def test_a_rough_division_is_corrected(sim, count, error):
    # Any bits; subnormal quotients, which can tie; and those beside each power of two.
    edges = (2.0 ** torch.arange(-149.0, 128).double() * count).float().view(torch.int32)
    drawn = [torch.randint(-(2**31), 2**31, (2000,)), torch.arange(64) * max(count // 2, 1)]
    bits = torch.cat([*drawn, (edges[:, None] + torch.arange(-2, 3)).flatten(), T([-(2**31)])])
    x = bits.int().view(torch.float32)
    torch.testing.assert_close(
        result := means(sim, x, count, error).cpu(), x / count, rtol=0, atol=0, equal_nan=True
    )
    assert torch.equal(result.signbit() | x.isnan(), x.signbit() | x.isnan())


def test_only_a_950_divides_roughly(sim):
    x, call = torch.randn(1, 40), ([0, 0], 0.5)
    for target in NPU_TARGETS:
        pypto.sim.enable(target)
        with mock.patch("pypto_ext.npu.interpreter._division_error", return_value=4) as error:
            result = pypto.index_put(x.to(sim), *call, reduce="mean").cpu()
        is_right = torch.equal(result, pypto.index_put(x, *call, reduce="mean"))
        assert error.called == target.startswith("950") != is_right


@pytest.mark.parametrize("reduce", [None, "mean"])
def test_forms_that_the_kernel_cannot_address(sim, reduce):
    grid = torch.meshgrid(*[torch.arange(2)] * 4, indexing="ij")
    sparse = [T([1, 1]).view(2, *[1] * n) for n in range(4)]
    cases = [
        (lambda x: x, [T([1, 0, 1])] * 5, [3]),
        (lambda x: x, sparse, [2, 1, 2, 1, 3]),
        (lambda x: x[:, :2, :2, :2, :2], [T([1, 1])], [2, 2, 2, 2]),
        (lambda x: x[:2, :2, :2, :2, :2], [(grid[0] ^ grid[3]).bool()], []),
        (lambda x: x.view(-1).unfold(0, 3, 1), [T([4, 5, 4])], [3, 3]),
    ]
    for view, indices, shape in cases:
        x, values = torch.randn([3] * 5), torch.randn(shape)
        moved, tile = x.to(sim), {"tile_shape": [1, 2]} if shape == [3, 3] else {}
        pypto.index_put_(view(moved), indices, values.to(sim), reduce=reduce, **tile)
        pypto.index_put_(view(x), indices, values, reduce=reduce)
        assert_same(moved, x)


def test_one_value_is_never_expanded(sim):
    x, index = torch.zeros(9, 6, 4, 50).to(sim), [T([[1], [2]]).to(sim), T([0, 5, 3]).to(sim)]
    for values in (T(2.0).to(sim), torch.ones(3, 4, 1).to(sim)):
        with tracing() as trace:
            pypto.index_put_(x, index, values, True)
        assert trace.launches[-1]["arguments"]["values"].data_ptr() == values.data_ptr()
    assert x.cpu().sum() == 3 * 6 * 200


@pytest.mark.parametrize("kernel", [True, False])
@pytest.mark.parametrize("flip", [torch.conj, torch._neg_view])
def test_a_flipped_input_keeps_what_is_not_selected(sim, flip, kernel):
    if not kernel:
        devices.install(None)
    x = T([1 + 2j, 3 + 4j]).to(sim)
    # The simulator's copy_ ignores a conjugate or negative bit, as torch_npu's does.
    assert flip(torch.empty_like(x)).copy_(x).tolist() == flip(x).tolist()
    before = flip(x).tolist()
    assert pypto.index_put_(flip(x), [1], 5 + 6j).tolist() == [before[0], 5 + 6j]
    imaginary = T([1 + 2j, 3 + 4j]).to(sim).conj().imag
    assert pypto.index_put_(imaginary, [1, 1], 1, True).tolist() == [-2, -2]


def test_the_functional_form_has_the_meta_kernels_strides(sim):
    for view in (lambda x: x.permute(2, 0, 1), lambda x: x.permute(1, 2, 0)[::2]):
        x, meta = (view(torch.zeros(3, 4, 5, device=where)) for where in (sim, "meta"))
        expected = pypto.index_put(meta, [1], 2).stride()
        assert pypto.index_put(x, [1], 2).stride() == expected != x.clone().stride()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_drop_in_sums_in_float32_as_cann_does(sim, dtype):
    count = 1000 if dtype == torch.bfloat16 else 2100
    x, ones = torch.zeros(2, dtype=dtype).to(sim), torch.ones(count, dtype=dtype).to(sim)
    with pypto.enabled(npu=True):
        assert x.index_put_((ones.long(),), ones, True).tolist() == [0, count]


def test_the_trace_can_see_a_race(sim):
    with tracing() as trace:
        pypto.index_put_(torch.zeros(3, 8, device=sim), T([1, 1]), 1, unique_indices=True)
    with pytest.raises(AssertionError, match="two cores"):
        trace.assert_ownership()


WIDE = [w for w in workloads.standard() if w.row_bytes >= 1024 or w.name == "kv_static"]


@pytest.mark.parametrize("workload", WIDE, ids=lambda workload: workload.name)
@pytest.mark.sweep(8)
def test_wide_workloads_are_spread_evenly(sim, workload):
    # The rows and the skew are the workload's; the interpreter has time for fewer of them.
    shape = list(workload.shape)
    shape[workload.indexed[0]] = 512
    n = min(workload.n, 24 if workload.name == "kv_static" else 512)
    case = workloads.make_case(dataclasses.replace(workload, shape=shape, n=n))
    call = (case.indices[0], case.values, workload.accumulate)
    with tracing() as trace:
        result = pypto.index_put(case.table.to(sim), call[0], call[1].to(sim), call[2])
    assert_same(result, pypto.index_put(case.table, *call))
    trace.assert_ownership()
    launch = trace.launches[-1]
    assert len(launch["moved"]) == 48
    # Each core also reads the old value of each of its places, which a hot place needs only once.
    assert max(launch["moved"].values()) <= 1.5 * launch["moved"].total() / 48


@pytest.mark.long
def test_no_core_walks_the_whole_index_list(sim):
    index = torch.randint(3000, (2400,))
    with tracing() as trace:
        pypto.index_put_(torch.zeros(3000, device=sim), index, 1, True)
    trace.assert_ownership()
    assert max(max(launch["scalars"].values(), default=0) for launch in trace.launches) < 2400 / 8


@pytest.mark.parametrize(
    "options", [{}, {"unique_indices": True}, {"tile_shape": [64], "view_shape": 9}], ids=str
)
@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.sweep(3)
def test_a_new_index_length_needs_no_new_kernel(sim, options, lean):
    backend = devices.current()
    with mock.patch.object(backend, "compile", wraps=backend.compile) as compiles:
        for length in (1, 16, 70):
            values = torch.ones(length, 20).to(sim) if lean else 1
            pypto.index_put_(torch.zeros(99, 20).to(sim), torch.arange(length), values, **options)
    assert compiles.call_count == 1


def test_the_largest_legal_tile_runs_and_the_next_is_refused(sim):
    width = (196608 - 32) // 2
    x, values = (torch.randn(2, width + 1).bfloat16() for _ in range(2))
    call = (x.to(sim), T([1, 1]), values.to(sim), True)
    assert_same(pypto.index_put(*call, tile_shape=[1, width]), oracle(x, [call[1]], values, True))
    with pytest.raises(RuntimeError, match=rf"\[1, {width}\] would fit"):
        pypto.index_put_(*call, tile_shape=[1])


@pytest.mark.parametrize("count", [3, 300])
def test_more_places_than_keys(sim, count):
    x = torch.empty(2**31 + 9, dtype=torch.uint8, device=sim)
    places = T([2**31 + 1, 2**31 + 2, 1])
    for add in (False, True):
        pypto.index_put_(
            x, places.repeat(count // 3), T([1, 2, 3] * (count // 3)).byte().to(sim), add
        )
    assert [x[at].item() for at in places.tolist()] == [
        n * (1 + count // 3) % 256 for n in (1, 2, 3)
    ]


@pytest.mark.parametrize("unique", [False, True])
def test_offsets_past_two_to_the_32(sim, unique):
    x = torch.empty(2**26 + 1, 64, dtype=torch.uint8, device=sim)
    rows = T([2**26, 2**25 + 1], dtype=torch.int32)
    pypto.index_put_(x, rows, T([[7], [9]], dtype=torch.uint8).to(sim), unique_indices=unique)
    assert [x[row].tolist() for row in rows.tolist()] == [[7] * 64, [9] * 64]


def test_dtypes_beyond_pyptos(sim):
    for dtype in (torch.bool, torch.float64, torch.complex64):
        x, values = calls.random_data([3, 2], dtype), calls.random_data([2], dtype)
        call = (x.to(sim), T([1]), values.to(sim))
        assert_same(pypto.index_put(*call), oracle(x, [call[1]], values))
        with pytest.raises(NotImplementedError, match="an NPU cannot add"):
            pypto.index_put_(*call, True)
    with pytest.raises(NotImplementedError, match="expected float32"):
        pypto.index_put_(torch.zeros(3).to(sim), [0], 1, True, accumulate_dtype=torch.float64)


def test_mixed_devices(sim):
    assert pypto.index_put_(torch.zeros(2), T([1]).to(sim), T(5.0).to(sim)).tolist() == [0, 5]
    assert pypto.index_put_(torch.zeros(2).to(sim), T([1]), T(5.0)).tolist() == [0, 5]
    on_cpu = torch.zeros(2, requires_grad=True)
    pypto.index_put(on_cpu, T([1]).to(sim), 5).sum().backward()
    assert on_cpu.grad.tolist() == [1, 0]
    assert torch.zeros(2).index_put_((T([1]).to(sim),), T(5.0)).tolist() == [0, 5]
    for input, values in [("cpu", sim), (sim, "cpu")]:
        with pytest.raises(RuntimeError, match="expected input's device"):
            pypto.index_put_(torch.zeros(2).to(input), T([0, 1]), torch.ones(2).to(values))


def test_a_private_layout_is_converted_and_written_back(sim, monkeypatch):
    x = torch.zeros(3, 2).to(sim)
    monkeypatch.setattr(
        devices.current(), "is_private", lambda tensor: tensor.data_ptr() == x.data_ptr()
    )
    with tracing() as trace:
        assert pypto.index_put_(x, T([1]), 4).tolist() == [[0, 0], [4, 4], [0, 0]]
    assert trace.launches[-1]["arguments"]["input"].data_ptr() != x.data_ptr()


@pytest.mark.parametrize("npu", [False, True])
def test_the_drop_in_covers_the_npu_on_request(sim, npu):
    x = torch.zeros(3).to(sim)
    with pypto.enabled(npu=npu), tracing() as trace:
        x[T([2]).to(sim)] = 1
        y = x.index_put((T([0, 0]).to(sim),), T([1.0, 2]).to(sim), True)
        y[T([False, True, False]).to(sim)] = 5
    assert y.tolist() == [3, 5, 1]
    assert trace.kernels.count("write") == 2 * npu


@pytest.mark.slow
def test_a_taken_slot_is_refused():
    script = (
        "import torch, pypto_ext; torch.utils.rename_privateuse1_backend('other');"
        "pypto_ext.sim.enable()"
    )
    assert "'other' has taken it" in python("-c", script, check=False).stderr


@pytest.mark.slow
@pytest.mark.long
def test_it_can_start_after_a_backward_pass():
    script = (
        "import torch, pypto_ext; x = torch.ones(2, requires_grad=True); x.sum().backward();"
        "pypto_ext.index_put(x.to(pypto_ext.sim.enable()), [0], 5).sum().backward();"
        "print(x.grad.tolist())"
    )
    assert python("-c", script).stdout == "[1.0, 2.0]\n"


@pytest.mark.slow
@pytest.mark.long
def test_the_check_command(tmp_path):
    printed = python("-m", "pypto_ext", "check", "--device", "sim", "--json", tmp_path / "report")
    assert "self-test: 41 of 41 right" in printed.stdout
    report = json.loads((tmp_path / "report").read_text())["devices"]["sim"]
    assert list(report["routes"].values()) == ["right"] * 4


@pytest.mark.slow
@pytest.mark.lowering
def test_ascends_compiler_takes_every_variant():
    assert "with 0 faults" in python("tools/ascend_compile.py", timeout=2400).stdout


@pytest.mark.parametrize("reduce", [None, "sum", "prod", "amax", "mean"])
def test_gradients_beside_plain_numbers(sim, reduce):
    x, rows = torch.randn(3, 2), torch.randn(3, 2)

    def gradients(where):
        table, values = (each.to(where, copy=True).requires_grad_() for each in (x, rows))
        result = pypto.index_put(table, [1, 1, 2], 0.5, reduce=reduce)
        result = pypto.index_put(result, [0, 1, 0], values, reduce=reduce, values_scale=3)
        return [each.cpu() for each in torch.autograd.grad(result.sum(), (table, values))]

    torch.testing.assert_close(gradients(sim), gradients("cpu"))
