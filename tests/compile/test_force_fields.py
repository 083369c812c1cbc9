"""Graphs that hold their own gradients, as force fields are compiled and shipped."""

import re
import zipfile

import pytest
import torch
from bench import forces
from torch.fx.experimental.proxy_tensor import make_fx

import pypto_ext as pypto
from tests.compile.test_values import assert_near, attention, gated, graph
from tests.generators import calls
from tests.support import allocated, python, run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("irreps", "degree", "dtype"),
    [
        ("16x0e+8x1e", 1, torch.float32),
        ("12x0e+10x1e+5x2e", 2, torch.float64),
        ("8x1e", 3, torch.float32),
    ],
)
@pytest.mark.sweep(3)
def test_a_convolution_makes_no_message(irreps, degree, dtype):
    step, (first, second) = job = forces.convolution(irreps, degree, dtype, atoms=8, edges=900)
    compiled = torch.no_grad()(torch.compile(forces.traced(job), backend="pypto"))
    results = []
    for threads in (1, 2):
        with calls.threads(threads):
            compiled(*first)
            with torch.compiler.set_stance("fail_on_recompile"):
                results.append(compiled(*second))
    assert all(map(torch.equal, *results))
    for ours, right in zip(results[0], step(*second), strict=True):
        assert (ours - right).abs().max() <= 30 * torch.finfo(dtype).eps * right.abs().max()
    messages = len(second[1]) * second[0][0].nbytes
    with calls.threads(2):
        assert allocated(lambda: compiled(*second)) < messages + sum(r.nbytes for r in results[0])


def test_a_loss_on_forces_trains_through_make_fx():
    def step(x, e, w, s, d):
        x, w = (each.detach().requires_grad_() for each in (x, w))
        energy = gated(x @ w[:, :32] / 9, e, w, s, d).sum()
        (force,) = torch.autograd.grad(energy, x, create_graph=True)
        return torch.autograd.grad(force.square().sum(), w)

    arguments = [each.detach() for each in graph(edges=999)]
    compiled = torch.compile(make_fx(step)(*arguments), backend="pypto")
    assert_near(compiled(*arguments), step(*arguments))


class Layers(torch.nn.Module):
    def forward(self, x, e, w, s, d):
        return attention(x, e, w, s, d), gated(x, e, w, s, d)


@pytest.mark.long
def test_a_package_holds_the_loops(tmp_path):
    edges = {0: torch.export.Dim("edges", min=1000, max=2**40)}
    first, second = ([each.detach() for each in graph(edges=count)] for count in (5000, 20_000))
    program = torch.export.export(Layers(), (*first,), dynamic_shapes=[{}, edges, {}, edges, edges])
    path = torch._inductor.aoti_compile_and_package(
        program,
        package_path=str(tmp_path / "layers.pt2"),
        inductor_configs=pypto.inductor_options(),
    )
    with zipfile.ZipFile(path) as files:
        sources = [files.read(name) for name in files.namelist() if name.endswith(".cpp")]
    assert any(b"pypto_loop" in source for source in sources)
    package = torch._inductor.aoti_load_package(path)
    assert_near(package(*second), Layers()(*second))
    assert allocated(lambda: package(*second)) < second[1].nbytes
    second[3][7] = 99
    with pytest.raises(RuntimeError):
        package(*second)


@pytest.mark.long
@pytest.mark.skipif(
    torch.__version__ < "2.13" or not torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    reason="it needs AVX2 or more, and Inductor's setting cpp.march",
)
def test_a_package_has_the_instruction_set_that_inductor_chose(tmp_path):
    """Any processor with AVX2 has a wider one than the baseline, and some than AVX2."""
    program = torch.export.export(Layers(), tuple(each.detach() for each in graph()))
    is_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    chosen = {"cpp.simdlen": 256 if is_avx512 else 1}
    path = torch._inductor.aoti_compile_and_package(
        program,
        package_path=str(tmp_path / "layers.pt2"),
        inductor_configs={**pypto.inductor_options(), **chosen},
    )
    with zipfile.ZipFile(path) as files:
        (library,) = (files.extract(n, tmp_path) for n in files.namelist() if n.endswith(".so"))
    code = run("objdump", "-d", library).stdout
    assert ("%ymm" in code) == is_avx512 and not re.search(r"%zmm|%k[0-7]|mm(1[6-9]|[23]\d)", code)


def test_the_options_serve_stock_inductor_too():
    arguments = [each.detach() for each in graph()]
    compiled = torch.compile(Layers(), options=pypto.inductor_options())
    assert_near(compiled(*arguments), Layers()(*arguments))
    assert allocated(lambda: compiled(*arguments)) < arguments[1].nbytes


@pytest.mark.long
def test_the_crystal_example():
    pytest.importorskip("sevenn")
    assert "relaxed in" in python("examples/relax_crystal.py").stdout
