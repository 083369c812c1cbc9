"""The Python surface, which later releases must keep."""

import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import pypto_ext as pypto

T = torch.tensor


def test_schemas():
    """Exported programs name these, so they may only ever gain optional arguments."""
    names = ("index_put_", "index_put", "_index_put_backward")
    schemas = [str(getattr(torch.ops.pypto, name).default._schema) for name in names]
    assert_expected_inline(
        "\n".join(schemas),
        """\
pypto::index_put_(Tensor(a!) self, Tensor?[] indices, Tensor values, bool accumulate=False, *, int[]? tile_shape=None, int? view_shape=None, bool strict=False, bool skip_out_of_bounds=False, bool unique_indices=False, ScalarType? accumulate_dtype=None) -> ()
pypto::index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, *, int[]? tile_shape=None, int? view_shape=None, bool strict=False, bool skip_out_of_bounds=False, bool unique_indices=False, ScalarType? accumulate_dtype=None) -> Tensor
pypto::_index_put_backward(Tensor grad, Tensor?[] indices, SymInt[] values_shape, bool accumulate, bool skip_out_of_bounds, bool unique_indices) -> Tensor""",
    )


@pytest.mark.parametrize("indices", [T([0, 2]), [T([0, 2])], (T([0, 2]),), [0, 2], ([0, 2],)])
@pytest.mark.parametrize("values", [7, 7.0, np.float32(7), T(7.0), T([7.0, 7.0])])
def test_argument_forms(indices, values):
    assert pypto.index_put_(torch.zeros(3), indices, values).tolist() == [7, 0, 7]
    assert pypto.index_put(torch.zeros(3), indices, values, 1).tolist() == [7, 0, 7]


def test_numbers_keep_their_value():
    for dtype, number in [
        (torch.uint64, 2**64 - 1),
        (torch.int64, 2**62 + 1),
        (torch.cdouble, 0.1j),
    ]:
        assert pypto.index_put_(torch.zeros(1, dtype=dtype), [0], number).item() == number


def test_tensor_takes_a_shape():
    made = pypto.tensor([2, 3], pypto.DT_BF16)
    assert made.dtype == torch.bfloat16 and made.tolist() == [[0, 0, 0], [0, 0, 0]]


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append((op, kwargs))
        return op(*args, **kwargs)


def test_the_tile_setting_reaches_the_operator_as_an_argument():
    call = (torch.zeros(3, 4), T([1]), torch.ones(1, 4))
    assert pypto.get_vec_tile_shapes() == []
    pypto.set_vec_tile_shapes(4, 16)
    with Calls() as calls:
        pypto.index_put_(*call)
        pypto.index_put_(*call, tile_shape=(2,))
        torch.ops.pypto.index_put_(call[0], [call[1]], call[2])
    op = torch.ops.pypto.index_put_.default
    assert calls.seen == [(op, {"tile_shape": [4, 16]}), (op, {"tile_shape": [2]}), (op, {})]


def test_the_tile_setting_nests_and_survives_mistakes():
    with pypto.vec_tile_shapes(4, 16):
        with pytest.raises(KeyError), pypto.vec_tile_shapes():
            assert pypto.get_vec_tile_shapes() == []
            raise KeyError
        for bad in [(0,), (1, 1, 1, 1, 1)]:
            with pytest.raises(ValueError, match="1 to 4 positive"):
                pypto.set_vec_tile_shapes(*bad)
        assert pypto.get_vec_tile_shapes() == [4, 16]
    assert pypto.get_vec_tile_shapes() == []


def test_torch_function_modes_see_the_call():
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    with Mode():
        pypto.index_put_(torch.zeros(3), T([1]), T(1.0))
    assert torch.ops.pypto.index_put_.default in seen


def test_only_a_successful_call_counts_a_version(device):
    x = torch.zeros(3).to(device)
    before = x._version
    pypto.index_put_(x, [0], 1)
    with pytest.raises(IndexError):
        pypto.index_put_(x, [3], 1)
    assert x._version == before + 1


def test_the_functional_form_keeps_the_layout():
    x = torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last)
    for device in ("cpu", "meta"):
        assert pypto.index_put(x.to(device), T([0]), 1).stride() == x.stride()


def test_a_cpu_call_never_reaches_pytorchs_operator():
    with torch.profiler.profile() as profile:
        pypto.index_put(torch.zeros(3, 3), [None, T([True, False, True])], 1, True)
    assert not [event.name for event in profile.events() if event.name.startswith("aten::index")]
