"""PyTorch's own checks of a custom operator, and its own samples for index_put."""

import pytest
import torch

import pypto_ext as pypto
from tests.generators import calls
from tests.generators.index_forms import CASES
from tests.oracle import assert_same, oracle

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


@pytest.mark.parametrize("name", ["repeats", "parted", "mask", "padded", "unique"])
@pytest.mark.parametrize("add", [False, True])
@pytest.mark.sweep(3)
def test_opcheck(name, add):
    indices, shape, options = CASES[name]
    x, values = torch.randn(4, 3, 2), torch.randn(shape)
    torch.library.opcheck(torch.ops.pypto.index_put_.default, (x, indices, values, add), options)
    arguments = (x, indices, values.requires_grad_(), add)
    torch.library.opcheck(torch.ops.pypto.index_put_.default, arguments, options)
    arguments = (x.requires_grad_(), indices, values.requires_grad_(), add)
    torch.library.opcheck(torch.ops.pypto.index_put.default, arguments, options)


@pytest.mark.parametrize("dtype", calls.ALL_DTYPES, ids=str)
def test_opinfo_samples(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    info = next(info for info in op_db if info.name == "index_put")
    supported = dtype in info.supported_dtypes("cpu") and dtype not in calls.FLOAT8
    samples = list(info.sample_inputs("cpu", dtype if supported else torch.uint8))
    assert samples
    for sample in samples:
        x, indices, values = sample.input.to(dtype), sample.args[0], sample.args[1].to(dtype)
        reference = torch.index_put if supported else oracle
        expected = reference(x, indices, values, **sample.kwargs)
        assert_same(pypto.index_put(x, indices, values, **sample.kwargs), expected)
        assert_same(pypto.index_put_(x, indices, values, **sample.kwargs), expected)
