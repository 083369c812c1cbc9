"""The Ascend backend on the simulator's memory: with Triton-Ascend's own launch code and a stub for
the driver, or with the interpreter in the place of what that compiles."""

import contextlib
import importlib
import sys
import types
import warnings
from unittest import mock

import pytest
import torch

import pypto_ext as pypto
from pypto_ext.npu import devices
from tests.support import python

pytestmark = pytest.mark.sim
T = torch.tensor

# A process that has interpreted a kernel cannot compile one.
START = """
import sys, warnings, torch, triton.language as tl, pypto_ext as pypto
sys.path.insert(0, "tools")
from bench.stub_card import stub_card
warnings.filterwarnings("error", "pypto_ext")
launches = []
card = stub_card(lambda *arguments: launches.append(arguments))
"""

WITHOUT_THE_KEYWORD = """
theirs = tl.load
@tl.core.builtin
def load(pointer, mask=None, other=None, _builder=None):
    return theirs(pointer, mask, other, _builder=_builder)
tl.load = load
with card as device:
    table = torch.zeros(9, 40).to(device)
    pypto.index_put_(table, torch.arange(300) % 9, table[0].clone(), True, skip_out_of_bounds=True)
print(len(launches))
"""


@pytest.mark.slow
@pytest.mark.long
def test_the_kernels_compile_where_a_load_has_no_care_padding():
    assert python("-c", START + WITHOUT_THE_KEYWORD).stdout == "2\n"


AS_TRITON_WOULD = """
from unittest import mock
from triton import JITFunction
from pypto_ext.npu import devices
from pypto_ext.npu.interpreter import Interpreter

def launch(backend, *call):
    devices.install(backend)
    pypto.index_put_(*call, skip_out_of_bounds=True)
    return [each.data_ptr() if torch.is_tensor(each) else each for each in launches.pop()]

binding = mock.patch.object(JITFunction, "run", autospec=True, side_effect=JITFunction.run)
with card as device, binding as binds:
    ascend, by_keywords = devices.current(), Interpreter("a2")
    by_keywords.toolkit = ascend.toolkit
    by_keywords.run = lambda kernel, programs, given: kernel[(programs,)](**given)
    for count in (5, 5, 7):
        call = [t.to(device) for t in (torch.zeros(9, 40), torch.arange(count), torch.ones(40))]
        call = [t.int() for t in call]
        binds.reset_mock()
        ours = launch(ascend, *call)
        print(binds.call_count, ours == launch(by_keywords, *call))
"""


@pytest.mark.slow
def test_a_kept_kernel_is_launched_as_triton_would_with_no_keywords_bound():
    assert python("-c", START + AS_TRITON_WOULD).stdout == "1 True\n0 True\n0 True\n"


NULL_HANDLES = """
from unittest import mock
from triton.runtime import driver
with card as device, mock.patch.object(driver.active.utils, "load_binary", lambda *_: (0,) * 4):
    warnings.simplefilter("always")
    print(pypto.index_put_(torch.zeros(2).to(device), [1], 5).tolist(), len(launches))
"""


@pytest.mark.slow
@pytest.mark.long
def test_a_kernel_that_does_not_load_falls_back():
    done = python("-c", START + NULL_HANDLES)
    assert done.stdout == "[0.0, 5.0] 0\n" and "the driver did not load it" in done.stderr


TWO_TOOLKITS = """
from pypto_ext.npu import devices
with card as device:
    for release in ("8.5.0", "9.1.0", "8.5.0"):
        sys.modules["torch_npu"].npu.utils.get_cann_version = lambda: release
        devices.install(type(devices.current())())
        pypto.index_put_(torch.zeros(2).to(device), [1], 5, skip_out_of_bounds=True)
old, new, again = (each[5]["hash"] for each in launches)
print(old == new, old == again)
"""


@pytest.mark.slow
@pytest.mark.long
def test_each_release_of_cann_has_its_own_cache_entries():
    assert python("-c", START + TWO_TOOLKITS).stdout == "False True\n"


@pytest.fixture(params=["3.2", "3.6"])
def card(request, sim, monkeypatch):
    """From Triton 3.3 on, a compiled kernel takes its constants at each launch too."""
    from triton.runtime.jit import JITFunction

    from pypto_ext.npu.interpreter import Interpreter

    card = types.SimpleNamespace(device=sim, compiled=[], refuses=lambda _: False)
    card.run = Interpreter("a2").run

    def warmup(kernel, *variant, grid):
        given = dict(zip(kernel.arg_names, variant, strict=True))
        card.compiled.append(given.get("REDUCE", "locate"))
        if card.refuses(given):
            raise ValueError("ub overflow")
        names = [p.name for p in kernel.params if request.param == "3.6" or not p.is_constexpr]
        compiled = mock.MagicMock(src=types.SimpleNamespace(signature=dict.fromkeys(names)))
        compiled.__getitem__ = lambda _, grid: (
            lambda *each: card.run(kernel, grid[0], given | dict(zip(names, each, strict=True)))
        )
        return compiled

    npu = types.SimpleNamespace(
        get_device_properties=lambda _: types.SimpleNamespace(
            name="Ascend910B3", vector_core_num=4
        ),
        is_current_stream_capturing=torch.ops.pypto._sim_is_capturing,
        utils=types.SimpleNamespace(get_cann_version=lambda: "9.1.0"),
    )
    fake = types.SimpleNamespace(npu=npu, get_npu_format=lambda _: 2)
    monkeypatch.setitem(sys.modules, "torch_npu", fake)
    monkeypatch.setattr(JITFunction, "warmup", warmup)
    card.capture = devices.current().capture
    card.backend = importlib.reload(importlib.import_module("pypto_ext.npu.ascend")).Ascend()
    devices.install(card.backend)
    return card


def put(card, count=3, **options):
    index, values = torch.arange(count) % 2, torch.arange(1.0, count + 1)
    call = (each.to(card.device) for each in (torch.zeros(2), index, values))
    return pypto.index_put_(*call, **options).tolist()


@contextlib.contextmanager
def warns(times, cause=""):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    ours = [str(each.message) for each in caught if "pypto_ext" in str(each.message)]
    assert len(ours) == times and all(cause in each for each in ours), ours


def test_the_probe_is_one_real_write(card):
    with warns(0):
        torch.set_default_dtype(torch.float64)
        try:
            assert card.backend.target(card.device) == ("a2", 4, True)
        finally:
            torch.set_default_dtype(torch.float32)
        assert [put(card), put(card, 300)] == [[3, 2], [299, 300]]
    assert card.compiled == ["sum", "overwrite", "locate", "overwrite"]


@pytest.mark.parametrize("cause", ["ub overflow", "a wrong result"])
def test_a_probe_that_fails_turns_our_kernel_off(card, cause):
    if "wrong" in cause:
        run = card.run
        card.run = lambda kernel, programs, given: run(kernel, programs, given | {"length0": 1})
    else:
        card.refuses = lambda _: True
    with warns(1, cause):
        assert [put(card), put(card, reduce="amax")] == [[3, 2]] * 2
    assert card.compiled == ["sum"] and card.backend.target(card.device).name == ""


@pytest.mark.parametrize("count", [3, 300])
def test_a_later_kernel_that_does_not_compile_falls_back_alone(card, count):
    card.refuses = lambda given: given.get("REDUCE") == "amax"
    with warns(1, "ub overflow"):
        assert put(card, count, reduce="amax") == sorted([count - 1, count], reverse=count == 3)
        assert put(card, count + 1, reduce="amax") == sorted([count, count + 1], reverse=count > 3)
        assert put(card, reduce="amin") == [0, 0]
    assert card.compiled.count("amax") == card.compiled.count("amin") == 1
    assert len(card.backend.failures) == 1


def test_the_drop_in_passes_on_a_call_that_does_not_compile(card):
    card.refuses = lambda given: given.get("REDUCE") == "overwrite"
    x, reason = torch.zeros(2).to(card.device), "no kernel for the device"
    before = pypto.drop_in_counts()[reason]
    with warns(1), pypto.enabled(npu=True):
        x[T([1]).to(card.device)] = 5
    assert x.tolist() == [0, 5] and pypto.drop_in_counts()[reason] == before + 1


def test_the_probe_waits_until_a_capture_is_over(card):
    x, index = torch.zeros(2).to(card.device), T([1]).to(card.device)
    card.capture(lambda: pypto.index_put_(x, index, 5, skip_out_of_bounds=True))
    assert card.compiled == ["overwrite"]
    assert pypto.index_put_(x, index - 1, 4, skip_out_of_bounds=True).tolist() == [4, 5]
    assert card.compiled == ["overwrite", "sum"]
