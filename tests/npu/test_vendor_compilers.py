"""Ascend's graph compilers, from torch_npu's wheel. See tests/workers/vendor_compilers.py."""

import zipfile

import pytest
import torch

from tests.npu.test_torch_npu import WHEELS
from tests.support import python

# That of 2.7.1 has no npugraph_ex.
OWN = [
    path for path in WHEELS if "-2.13.0-" in path.name and torch.__version__.startswith("2.13.0")
]


@pytest.mark.slow
@pytest.mark.skipif(not OWN, reason="needs torch 2.13.0 and its torch_npu, as `make test` has")
@pytest.mark.parametrize("compiler", ["npugraph_ex", "torchair"])
def test_the_readers_of_a_write_get_the_tensor(compiler, tmp_path):
    with zipfile.ZipFile(OWN[0]) as wheel:
        names = [
            name for name in wheel.namelist() if name.startswith(f"torch_npu/dynamo/{compiler}/")
        ]
        wheel.extractall(tmp_path, names)
    arguments = (tmp_path / "torch_npu/dynamo", compiler)
    assert "all are right" in python("-m", "tests.workers.vendor_compilers", *arguments).stdout
