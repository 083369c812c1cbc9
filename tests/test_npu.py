"""What only the NPU path has, on the simulated device."""

import collections
import contextlib
import dataclasses

import calls
import numpy as np
import pytest
import torch
from bench import workloads
from oracle import assert_same, oracle
from support import python

import pypto_ext as pypto
from pypto_ext.npu import devices
from pypto_ext.planning import NPU_TARGETS

pytestmark = pytest.mark.sim
T = torch.tensor


class Trace:
    def __init__(self):
        # For each launch: the kernel's name and arguments; and by program, the addresses of each
        # store, the elements loaded as blocks, and the scalars loaded.
        self.launches = []

    @property
    def kernels(self):
        return [launch["name"] for launch in self.launches]

    def assert_ownership(self):
        for launch in self.launches:
            owned = [np.unique(np.concatenate(each)) for each in launch["stores"].values()]
            if owned:
                everything = np.concatenate(owned)
                assert len(np.unique(everything)) == len(everything), "two cores wrote one element"
            assert not launch["scalar_stores"], "a scalar store could undo another core's"


@contextlib.contextmanager
def tracing():
    """The interpreter runs programs in turn and so hides races. This sees who touches what."""
    from triton.runtime.interpreter import interpreter_builder as builder

    trace, backend = Trace(), devices.current()
    run, store, load = backend.run, builder.create_masked_store, builder.create_masked_load

    def traced_run(kernel, programs, arguments):
        launch = {"name": kernel.fn.__name__, "programs": programs, "arguments": arguments}
        launch.update(stores=collections.defaultdict(list), scalar_stores=0)
        launch.update(moved=collections.Counter(), scalars=collections.Counter())
        trace.launches.append(launch)
        run(kernel, programs, arguments)

    def traced_store(pointers, value, mask, *rest):
        trace.launches[-1]["stores"][builder.grid_idx[0]].append(pointers.data[mask.data])
        trace.launches[-1]["scalar_stores"] += pointers.data.size == 1
        return store(pointers, value, mask, *rest)

    def traced_load(pointers, mask, *rest):
        kind = "scalars" if pointers.data.size == 1 else "moved"
        trace.launches[-1][kind][builder.grid_idx[0]] += int(mask.data.sum())
        return load(pointers, mask, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "run", traced_run)
        patch.setattr(builder, "create_masked_store", traced_store)
        patch.setattr(builder, "create_masked_load", traced_load)
        yield trace


def read_backs(function):
    with torch.profiler.profile() as profile:
        function()
    # The simulator's own operators copy in order to fall back; only ours and the launcher's count.
    names = ("aten::item", "aten::nonzero", "aten::_to_copy")
    ours = [e for e in profile.events() if e.cpu_parent and e.cpu_parent.name.startswith("pypto::")]
    return [event.name for event in ours if event.name in names]


@pytest.mark.parametrize("target", NPU_TARGETS)
@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("unique", [False, True])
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
    if unique:
        assert [sum(map(len, launch["stores"][core])) for core in range(plan.cores)] == plan.load


def test_the_trace_can_see_a_race(sim):
    with tracing() as trace:
        pypto.index_put_(torch.zeros(3, 8, device=sim), T([1, 1]), 1, unique_indices=True)
    with pytest.raises(AssertionError, match="two cores"):
        trace.assert_ownership()


WIDE = [w for w in workloads.standard() if w.row_bytes >= 1024 or w.name == "kv_static"]


@pytest.mark.parametrize("workload", WIDE, ids=lambda workload: workload.name)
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


def test_no_core_walks_the_whole_index_list(sim):
    index = torch.randint(3000, (2400,))
    with tracing() as trace:
        pypto.index_put_(torch.zeros(3000, device=sim), index, 1, True)
    trace.assert_ownership()
    assert max(max(launch["scalars"].values(), default=0) for launch in trace.launches) < 2400 / 8


def test_a_padded_kv_write_is_one_launch_that_never_waits(sim):
    cache = torch.zeros(8, 4, 2, 16, dtype=torch.bfloat16, device=sim)
    keys = torch.randn(3, 3, 2, 16).bfloat16().to(sim)[:, 1]
    slots = (T([5, -1, 0]).to(sim), T([3, -1, 1]).to(sim))

    def write():
        pypto.index_put_(cache, slots, keys, skip_out_of_bounds=True, unique_indices=True)

    with tracing() as trace:
        assert read_backs(write) == []
    assert trace.kernels == ["write_tiles"]
    assert_same(cache[5, 3], keys[0].cpu())


@pytest.mark.parametrize(("skip", "expected"), [(False, 1), (True, 0)])
def test_checking_bounds_costs_one_read_back(sim, skip, expected):
    call = (torch.zeros(9, 9, device=sim), [T([1, 1, 2]).to(sim)] * 2, torch.ones(3).to(sim))
    reads = read_backs(lambda: pypto.index_put_(*call, True, skip_out_of_bounds=skip))
    assert reads == ["aten::item"] * expected


@pytest.mark.parametrize("options", [{}, {"unique_indices": True}, {"tile_shape": [64]}], ids=str)
def test_a_new_index_length_needs_no_new_kernel(sim, options):
    def compiled_for(length):
        with tracing() as trace:
            pypto.index_put_(torch.zeros(99, 20, device=sim), torch.arange(length), 1, **options)
        return [
            {
                k: getattr(v, "dtype", v)
                for k, v in each["arguments"].items()
                if k.isupper() or torch.is_tensor(v)
            }
            for each in trace.launches
        ]

    assert compiled_for(1) == compiled_for(16) == compiled_for(70)


def test_the_largest_legal_tile_runs_and_the_next_is_refused(sim):
    width = (196608 - 32) // 2
    x, values = (torch.randn(2, width + 1).bfloat16() for _ in range(2))
    call = (x.to(sim), T([1, 1]), values.to(sim), True)
    assert_same(pypto.index_put(*call, tile_shape=[1, width]), oracle(x, [call[1]], values, True))
    with pytest.raises(RuntimeError, match=rf"\[1, {width}\] would fit"):
        pypto.index_put_(*call, tile_shape=[1])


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
    for input, values in [("cpu", sim), (sim, "cpu")]:
        with pytest.raises(RuntimeError, match="expected input's device"):
            pypto.index_put_(torch.zeros(2).to(input), T([0, 1]), torch.ones(2).to(values))


def test_a_private_layout_is_converted_and_written_back(sim, monkeypatch):
    x = torch.zeros(3, 2).to(sim)
    monkeypatch.setattr(devices.current(), "plain_copy", lambda tensor: tensor.clone())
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
    assert trace.kernels.count("write_runs") == 2 * npu


@pytest.mark.slow
def test_a_taken_slot_is_refused():
    script = (
        "import torch, pypto_ext; torch.utils.rename_privateuse1_backend('other');"
        "pypto_ext.sim.enable()"
    )
    assert "'other' has taken it" in python("-c", script, check=False).stderr


@pytest.mark.slow
def test_it_can_start_after_a_backward_pass():
    script = (
        "import torch, pypto_ext; x = torch.ones(2, requires_grad=True); x.sum().backward();"
        "pypto_ext.index_put(x.to(pypto_ext.sim.enable()), [0], 5).sum().backward();"
        "print(x.grad.tolist())"
    )
    assert python("-c", script).stdout == "[1.0, 2.0]\n"


@pytest.mark.slow
def test_the_check_command():
    assert (
        "self-test: 25 of 25 right" in python("-m", "pypto_ext", "check", "--device", "sim").stdout
    )


@pytest.mark.slow
def test_ascends_compiler_takes_every_variant():
    assert "with 0 faults" in python("tools/ascend_compile.py", timeout=2400).stdout
