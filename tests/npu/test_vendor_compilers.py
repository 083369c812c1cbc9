"""The routes by which Ascend's users compile, with the Python of torch_npu's wheel."""

import zipfile

import pytest
import torch

from tests.npu.test_torch_npu import WHEELS
from tests.support import python

# torch_npu 2.7.1 has no npugraph_ex.
OWN = [
    path for path in WHEELS if "-2.13.0-" in path.name and torch.__version__.startswith("2.13.0")
]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not OWN, reason="needs torch 2.13.0 and its torch_npu, as `make test` has"),
]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch_npu")
    with zipfile.ZipFile(OWN[0]) as wheel:
        wanted = ("torch_npu/dynamo/", "torch_npu/utils/_dynamo.py")
        names = [name for name in wheel.namelist() if name.startswith(wanted)]
        wheel.extractall(folder, [name for name in names if not name.endswith(".so")])

    def work(worker, *more):
        return python(
            "-m", f"tests.workers.{worker}", folder, *more, env={"PYTHONPATH": "tools"}
        ).stdout

    return work


@pytest.mark.parametrize("compiler", ["npugraph_ex", "torchair"])
@pytest.mark.long
def test_a_cache_is_written_in_place_and_its_readers_see_that(work, compiler):
    assert "all are right" in work("npugraph_ex", compiler)


@pytest.mark.long
def test_generated_programs_are_no_worse_for_our_pass(work):
    assert "all are right" in work("npugraph_ex", "npugraph_ex", "0", "60")


@pytest.mark.long
def test_the_graph_engine_gets_what_it_can_honour(work):
    assert "all are right" in work("graph_engine")


@pytest.mark.sim
@pytest.mark.long
def test_our_backend_starts_as_torch_npus_inductor_does(work):
    assert "all are right" in work("npu_inductor")
