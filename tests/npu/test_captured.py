"""Calls in a captured graph, which may not wait. The simulator raises for anything that would."""

import functools

import pytest
import torch

import pypto_ext as pypto
from pypto_ext.npu import devices
from tests.npu.trace import costs
from tests.oracle import assert_same
from tests.support import message, python

pytestmark = pytest.mark.sim
T = torch.tensor
EARLIER = ", in an earlier call that a graph replayed; that call wrote nothing"


def capture(*call, **options):
    return devices.current().capture(functools.partial(pypto.index_put_, *call, **options))


def test_only_what_must_read_a_mask_is_refused(sim):
    x, index, mask = torch.zeros(3).to(sim), T([1, -1, 1]).to(sim), T([True, False, False]).to(sim)
    assert "during graph capture" in message(RuntimeError, devices.current().capture, x.tolist)
    capture(x, index, 2, True, skip_out_of_bounds=True)
    capture(x, index, 1, True)
    capture(x, mask, 5)
    assert x.tolist() == [5, 6, 1]
    assert ".long()" in message(RuntimeError, capture, x, (index > 0).byte(), 1, True)
    assert "integer indices" in message(RuntimeError, capture, x, mask, 1, True)
    assert x.tolist() == [5, 6, 1]


def forms(count):
    """Indices, values and options for a [5, 6, 4] table; and which tensor to spoil, with what."""
    index, rows = torch.randint(5, (count,)), torch.randn(count, 4)
    other = torch.randint(5, (count,))
    return {
        "rows": ([index], torch.randn(count, 6, 4), {}, index, -6),
        "narrow sums": ([index, other], rows, {"accumulate": True}, other, 2**40),
        "strict": ([index, other], rows, {"strict": True}, index, -1),
        "a later dimension": ([None, short := index.short()], T(2.0), {"reduce": "amax"}, short, 6),
        "unsigned": ([byte := index.byte(), other], rows, {"strict": True}, byte, 200),
        "gathered": ([index, index], rows[:5], {"values_index": other}, other, 5),
    }


@pytest.mark.parametrize("form", forms(1))
@pytest.mark.parametrize("count", [7, 300])
@pytest.mark.sweep(4)
def test_a_bad_index_writes_nothing_and_is_raised_as_in_eager_mode(sim, form, count):
    indices, values, options, spoilt, bad = forms(count)[form]
    moved = functools.cache(lambda each: each.to(sim) if torch.is_tensor(each) else each)
    x = torch.randn(5, 6, 4)
    on_device = (moved(x), [*map(moved, indices)], moved(values))
    replay = capture(*on_device, **{name: moved(each) for name, each in options.items()})
    assert_same(moved(x), pypto.index_put_(x, indices, values, **options))
    pypto.check_captured()

    good = spoilt.clone()
    spoilt[count - 3 :] = bad
    moved(spoilt).copy_(spoilt)
    replay()
    assert_same(moved(x), x)
    # A later replay writes, and does not lose the error.
    expected = message(IndexError, pypto.index_put_, x, indices, values, **options)
    moved(spoilt).copy_(spoilt.copy_(good))
    replay()
    assert_same(moved(x), pypto.index_put_(x, indices, values, **options))
    assert message(IndexError, pypto.check_captured) == expected.split(";")[0] + EARLIER
    pypto.check_captured()


@pytest.mark.parametrize("way", ["checked", "a mask", "the drop-in"])
def test_the_next_call_that_waits_raises_and_writes_nothing(sim, way):
    x, index, one = torch.zeros(3).to(sim), T([1]).to(sim), torch.ones(1).to(sim)
    capture(x, T([7]).to(sim), 1)
    capture(x, T([8]).to(sim), 1)
    unchecked = functools.partial(pypto.index_put_, x, index, 2, skip_out_of_bounds=True)
    assert costs(unchecked) == [["write"], [], []]
    later = {
        "checked": lambda: pypto.index_put_(x, index, one, True),
        "a mask": lambda: pypto.index_put_(x, T([False, True, False]).to(sim), one, True),
        "the drop-in": lambda: x.index_put_((index,), one, True),
    }[way]
    with pypto.enabled(npu=True):
        assert message(IndexError, later).startswith("index 7 is out of bounds")
        assert x.tolist() == [0, 2, 0]
        later()
    assert x.tolist() == [0, 3, 0]


def test_a_flattened_call_tells_less(sim):
    x = torch.zeros([2] * 5).to(sim)
    capture(x, [T([0, 2]).to(sim)] * 5, 1)
    assert message(IndexError, pypto.check_captured) == "an index is out of bounds" + EARLIER
    assert not x.cpu().any()


def test_an_eager_error_is_not_raised_again(sim):
    x = torch.zeros(3).to(sim)
    capture(x, T([1]).to(sim), 1)
    message(IndexError, pypto.index_put_, x, T([7]).to(sim), 1)
    pypto.check_captured()


def test_a_graph_cannot_be_the_first_to_check(sim):
    devices.install(type(devices.current())("a2"))
    x, index = torch.zeros(3).to(sim), T([1]).to(sim)
    assert "once before the capture" in message(RuntimeError, capture, x, index, 1)
    with torch.inference_mode():
        pypto.index_put_(x.clone(), index, 1)
    capture(x, index + 9, 1)
    message(IndexError, pypto.check_captured)


@pytest.mark.slow
def test_an_error_that_nobody_asked_for_is_printed_at_exit():
    script = (
        "import torch, pypto_ext as p; d = p.sim.enable();"
        "x, i = torch.zeros(3).to(d), torch.tensor([7]).to(d);"
        "p.npu.devices.current().capture(lambda: p.index_put_(x, i, 1))"
    )
    assert "IndexError: index 7 is out of bounds" in python("-c", script).stderr


def test_the_drop_in_passes_a_captured_call_on(sim):
    x, index, values = torch.zeros(3).to(sim), T([1]).to(sim), T([7.0]).to(sim)
    before = pypto.drop_in_counts()["graph capture"]
    with pypto.enabled(npu=True):
        launches = costs(lambda: devices.current().capture(lambda: x.index_put_((index,), values)))
    assert (x.tolist(), launches) == ([0, 7, 0], [["_index_put_impl_"], [], []])
    assert pypto.drop_in_counts()["graph capture"] == before + 1
