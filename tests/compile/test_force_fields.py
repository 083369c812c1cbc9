"""Graphs that hold their own gradients, as force fields are compiled and shipped."""

import functools
import itertools
import re
import warnings
import zipfile

import pytest
import torch
from bench import force_jobs as jobs
from e3nn import o3

import pypto_ext as pypto
from tests.compile.test_values import assert_near, attention, gated, graph
from tests.generators import calls
from tests.support import allocated, run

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
@pytest.mark.long
def test_a_convolution_makes_no_message(irreps, degree, dtype):
    model = jobs.Convolution(irreps, degree).to(dtype)
    first, second = (model.arguments(8, count, dtype) for count in (900, 878))
    expected, results = model(*second), []
    pypto.compile_model(model)
    for threads in (1, 2):
        with calls.threads(threads), torch._dynamo.config.patch(recompile_limit=threads):
            model(*first)
            with warnings.catch_warnings():
                warnings.filterwarnings("error", message=".*recompile_limit")
                results.append(model(*second))
    assert all(map(torch.equal, *results))
    for ours, right in zip(results[0], expected, strict=True):
        assert (ours - right).abs().max() <= 30 * torch.finfo(dtype).eps * right.abs().max()
    messages = len(second[1]) * second[0][0].nbytes
    with calls.threads(2):
        assert allocated(lambda: model(*second)) < messages + sum(r.nbytes for r in results[0])


class Field(torch.nn.Module):
    """Two of e3nn's convolutions, called as SevenNet is."""

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(3, 16)
        self.convolution = jobs.Convolution("4x0e+4x1e", 1)
        product = self.convolution.product
        self.radial = torch.nn.Linear(1, product.weight_numel)
        self.mix = o3.Linear(product.irreps_out, product.irreps_in1)

    def forward(self, data):
        positions, (src, dst) = data["positions"].requires_grad_(), data["edges"]
        vectors = positions[dst] - positions[src]
        harmonics = o3.spherical_harmonics([0, 1], vectors, normalize=True)
        weights = self.radial(vectors.norm(dim=1, keepdim=True)).tanh()
        x = self.embedding(data["kinds"])
        for _ in range(2):
            messages = self.convolution.product(x[src], harmonics, weights)
            x = x + self.mix(
                messages.new_zeros(len(x), messages.shape[1]).index_add(0, dst, messages)
            )
        data["energy"] = x.square().sum() / (1 if data["volume"] < 1e-3 else data["volume"])
        data["forces"] = -torch.autograd.grad(
            data["energy"], positions, create_graph=self.training
        )[0]
        return data


def structure(atoms, edges, volume=50.0):
    """Its last atom has no neighbours."""
    src = torch.randint(atoms - 1, [edges])
    dst = (src + torch.randint(1, atoms - 1, [edges])) % (atoms - 1)
    floats = {"positions": torch.randn(atoms, 3).double(), "volume": torch.tensor(volume).double()}
    return {**floats, "kinds": torch.randint(3, [atoms]), "edges": torch.stack([src, dst])}


def assert_trains_as_eager(make, call):
    """With the user's own loss and optimiser, in float64."""
    torch.manual_seed(0)
    batches, outcomes = [structure(*sizes) for sizes in [(6, 40), (9, 70), (5, 33)]], []
    for is_compiled in (False, True):
        torch.manual_seed(0)
        model, found = make().double(), []
        forward, optimiser = (
            call(model) if is_compiled else model,
            torch.optim.SGD(model.parameters(), 1e-3),
        )
        for batch in batches:
            optimiser.zero_grad()
            result = forward({key: each.clone() for key, each in batch.items()})
            assert not result["forces"][-1].any()
            (result["energy"] + result["forces"].square().mean()).backward()
            found += [result["forces"], *(e.grad for e in model.parameters() if e.numel())]
            optimiser.step()
        outcomes.append(found)
    torch.testing.assert_close(*outcomes, rtol=1e-10, atol=1e-12)


@pytest.mark.long
def test_a_loss_on_forces_trains():
    assert_trains_as_eager(Field, pypto.compile_model)


class Pairs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.radial = torch.nn.Linear(1, 8)

    def forward(self, data):
        positions, (src, dst) = data["positions"], data["edges"]
        pairs = self.radial((positions[dst] - positions[src]).norm(dim=1, keepdim=True)).tanh()
        energy = pairs.new_zeros(positions.shape[0], 8).index_add(0, dst, pairs).square().sum()
        return {
            "energy": energy,
            "forces": -torch.autograd.grad(energy, positions, create_graph=True)[0],
        }


@pytest.mark.long
@pytest.mark.skipif(not hasattr(torch._dynamo.config, "trace_autograd_ops"), reason="too old")
def test_a_loss_on_forces_trains_under_torch_compile():
    def with_positions(forward):
        return lambda data: forward({**data, "positions": data["positions"].requires_grad_()})

    class Eager(Pairs):
        def forward(self, data):
            return with_positions(super().forward)(data)

    def call(model):
        forward = functools.partial(Pairs.forward, model)
        return with_positions(torch.compile(forward, backend="pypto", fullgraph=True))

    with torch._dynamo.config.patch(trace_autograd_ops=True):
        assert_trains_as_eager(Eager, call)


@pytest.mark.long
def test_a_package_takes_any_number_of_atoms(tmp_path):
    model = Field().double().eval()
    path = pypto.package_model(
        model, tmp_path / "field.pt2", [structure(6, 40)], [structure(9, 31)]
    )
    package = torch._inductor.aoti_load_package(str(path))
    for sizes in [(3, 1), (40, 900), (4, 0), (5000, 20)]:
        ours, right = package(**(data := structure(*sizes))), model(data)
        torch.testing.assert_close(ours, {name: right[name] for name in ("energy", "forces")})
    with pytest.raises(RuntimeError):
        package(**structure(6, 40, volume=0.0))


@pytest.mark.long
def test_a_package_that_differs_from_eager_mode_is_not_written(tmp_path):
    numbers = itertools.count()

    class Drifting(torch.nn.Module):
        def forward(self, x):
            return x + next(numbers)

    with pytest.raises(RuntimeError, match="differs from eager mode's"):
        pypto.package_model(Drifting(), tmp_path / "m.pt2", [torch.ones(5)], [torch.ones(6)])
    assert not [*tmp_path.iterdir()]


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


@pytest.mark.long
def test_the_options_serve_stock_inductor_too():
    arguments = [each.detach() for each in graph()]
    compiled = torch.compile(Layers(), options=pypto.inductor_options())
    assert_near(compiled(*arguments), Layers()(*arguments))
    assert allocated(lambda: compiled(*arguments)) < arguments[1].nbytes
