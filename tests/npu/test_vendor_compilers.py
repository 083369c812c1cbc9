"""Ascend's graph compilers, from torch_npu's wheel. See tests/workers/vendor_compilers.py."""

import zipfile

import pytest
import torch

from tests.npu.test_torch_npu import WHEELS
from tests.support import python

OWN = [path for path in WHEELS if f"-{torch.__version__.split('+')[0]}-" in path.name]


@pytest.mark.slow
@pytest.mark.skipif(not OWN, reason="needs this torch's torch_npu wheel, which `make test` fetches")
@pytest.mark.parametrize("compiler", ["npugraph_ex", "torchair"])
def test_the_readers_of_a_write_get_the_tensor(compiler, tmp_path):
    with zipfile.ZipFile(OWN[0]) as wheel:
        names = [
            name for name in wheel.namelist() if name.startswith(f"torch_npu/dynamo/{compiler}/")
        ]
        if not names:
            pytest.skip(f"{OWN[0].name} has no {compiler}")
        wheel.extractall(tmp_path, names)
    arguments = (tmp_path / "torch_npu/dynamo", compiler)
    assert "all are right" in python("-m", "tests.workers.vendor_compilers", *arguments).stdout
