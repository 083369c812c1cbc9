import collections
import gc
import importlib.metadata
import importlib.util
import os

# Threads that spin while they wait would take the cores of the other test processes.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Each process would otherwise compile and load a trial program for each instruction set.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
# A failure of the loop compiler would otherwise only leave a graph unfused.
os.environ.setdefault("PYPTO_EXT_MUST_FUSE", "1")

import hypothesis
import pytest
import torch

import pypto_ext as pypto
from tests import reach  # noqa: F401  (gives every machine the same caches, and so the same plans)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def _installed(package):
    try:
        return bool(importlib.metadata.version(package))
    except importlib.metadata.PackageNotFoundError:
        return False


HAS_CARD = bool(importlib.util.find_spec("torch_npu")) and torch.npu.is_available()
SIM = pypto.sim.enable() if _installed("triton-ascend") and not HAS_CARD else None
if os.environ.get("PYPTO_EXT_REQUIRE_SIM"):
    assert SIM, "the second environment has no simulator"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in items:
        if any(map(item.get_closest_marker, ["toolchain", "lowering", "install"])):
            item.add_marker("long")
        sweep = item.get_closest_marker("sweep")
        if sweep and item.get_closest_marker(sweep.kwargs.get("only", "sweep")):
            if seen[item.function] % sweep.args[0]:
                item.add_marker("long")
            seen[item.function] += 1
    # Compiling makes many objects, and each full collection would go over all of torch's again.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("sim") and not SIM:
        pytest.skip(
            "needs the simulator (triton-ascend); `make test` runs it in its own environment"
        )
    if item.get_closest_marker("npu") and not HAS_CARD:
        pytest.skip("needs an Ascend card and torch_npu; there is none here")


@pytest.fixture(
    scope="session",
    params=[
        "cpu",
        pytest.param("sim", marks=pytest.mark.sim),
        pytest.param("npu", marks=pytest.mark.npu),
    ],
)
def device(request):
    """The shared correctness tests run on each of these."""
    return SIM if request.param == "sim" else torch.device(request.param)


@pytest.fixture
def sim():
    yield SIM
    pypto.sim.enable("a2")


@pytest.fixture(autouse=True)
def _clean_settings():
    torch.manual_seed(0)
    yield
    pypto.set_vec_tile_shapes()
    pypto.disable()
