"""Inductor's code updates an input in place, and is right without our pass too."""

import random
import re

import programs
import pytest
import torch
from torch._inductor import metrics
from torch.fx.experimental.proxy_tensor import make_fx

import pypto_ext as pypto
from tests.support import allocated, python

T = torch.tensor
KINDS = ["select", "slice", "transpose", "reshape", "diagonal", "split", "other view"]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def draw_view(rng, x, first_kind):
    """Source for one to three views of x."""
    while True:
        source = "x"
        for kind in [first_kind, *rng.choices(KINDS, k=rng.randrange(3))]:
            source = rng.choice(programs.VIEWS[kind]).format(source)
        try:
            view = eval(source, {"torch": torch, "x": x, "k": 1})
        except (RuntimeError, IndexError):
            continue
        if view.dim() and view.numel() and view.untyped_storage() is x.untyped_storage():
            return source


@pytest.mark.parametrize("seed", range(42))
@torch._inductor.config.patch(fx_graph_cache=False)
@pytest.mark.sweep(14)
def test_generated_views_are_updated_in_place(seed):
    rng = random.Random(seed)
    layout = rng.choice([lambda a: a[0], lambda a: a[1], lambda a: a[1].mT, lambda a: a[1, :, 1:]])
    ours, eager = torch.zeros(2, 8, 16, 32), torch.zeros(2, 8, 16, 32)
    views = [draw_view(rng, layout(ours), KINDS[seed % len(KINDS)]) for _ in range(2)]
    form, backend = rng.choice(
        [("pypto.index_put_({}, i, {})", "inductor"), ("{}[i] = {}", "pypto")]
    )
    lines = [form.format(view, "n" if "int32" in view else "v") for view in views]
    scope = {"torch": torch, "pypto": pypto}
    exec("\n ".join(["def write(x, i, v, n, k):", *lines, "return x[1]"]), scope)
    write = torch.compile(scope["write"], backend=backend, fullgraph=True, dynamic=seed % 2 == 0)
    rest = (T([0]), T(7.0), T(7, dtype=torch.int32), 1)

    metrics.reset()
    assert torch.equal(write(layout(ours), *rest), scope["write"](layout(eager), *rest))
    assert torch.equal(ours, eager) and ours.any()
    # A loop of Inductor's could copy the input onto itself, which allocates nothing.
    assert metrics.generated_kernel_count == 0, lines
    assert allocated(lambda: write(layout(ours), *rest)) == 0, lines


def test_halves_of_one_tensor_and_a_real_part_are_updated_in_place():
    @torch.compile(fullgraph=True)
    def write(keys, values, z, i, v):
        for x in (keys[1], values[0], z.imag):
            pypto.index_put_(x, i, v)

    cache, z = torch.zeros(2, 2, 64), torch.zeros(64, dtype=torch.cfloat)
    call = (*cache, z, T([3]), T(1.0))
    write(*call)
    assert cache.nonzero().tolist() == [[0, 1, 3], [1, 0, 3]] and z.sum() == z[3] == 1j
    assert allocated(lambda: write(*call)) == 0


@pytest.mark.skipif(torch.__version__ < "2.8", reason="PyTorch cannot trace this select")
@pytest.mark.parametrize("bounded", [False, True])
@torch._dynamo.config.patch(capture_scalar_outputs=True)
# Torch 2.10's cache takes these two programs for one.
@torch._inductor.config.patch(fx_graph_cache=False)
def test_a_layer_that_data_chooses_is_updated_in_place_only_if_it_is_bounded(bounded):
    @torch.compile(fullgraph=True)
    def write(cache, layers, i, v):
        layer = layers.item()
        torch._check(layer >= 0)
        if bounded:
            torch._check(layer < len(cache))
        pypto.index_put_(cache[layer], i, v)

    cache = torch.zeros(2, 3, 1024)
    call = (cache[1], T(2), T([5]), T(1.0))
    write(*call)
    assert cache.nonzero().tolist() == [[1, 2, 5]]
    assert (allocated(lambda: write(*call)) == 0) == bounded


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["inductor", "pypto"])
@pytest.mark.long
def test_the_cpp_wrapper_is_called_again_and_again(backend):
    def write(k, p, v):
        if backend == "pypto":
            k.index_copy_(0, p, v.detach())
            return torch.zeros(4, 2).index_put((p,), v)
        pypto.index_put_(k, p, v.detach())
        return pypto.index_put(torch.zeros(4, 2), p, v)

    compiled = torch.compile(write, backend=backend, options={"cpp_wrapper": True})
    k = torch.zeros(4, 2)
    for row in range(3):
        v = torch.full((1, 2), row + 1.0, requires_grad=True)
        compiled(k, T([row]), v).sum().backward()
        assert v.grad.tolist() == [[1, 1]]
    assert k[:, 0].tolist() == [1, 2, 3, 0]


def test_a_users_own_pass_does_not_displace_ours():
    seen = []
    options = {"post_grad_custom_post_pass": lambda graph: seen.append(graph)}
    write = torch.compile(lambda x, i, v: pypto.index_put_(x[1], i, v), options=options)
    call = (torch.zeros(2, 64), T([3]), T(1.0))
    write(*call)
    assert seen and allocated(lambda: write(*call)) == 0


PROGRAM = """
import torch, pypto_ext
{setup}
a = torch.zeros(2, 2, 2)
write = torch.compile(lambda x, i: pypto_ext.index_put_(x[1], i, 7))
write(a[1], torch.tensor([0]))
assert a.nonzero().tolist() == [[1, 1, 0]]
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["NonOwningLayout", "register_lowering"])
@pytest.mark.long
def test_without_one_of_inductors_names_compiling_raises(name):
    setup = f"pypto_ext._runtime.unstable.NAMES[{name!r}] += '_renamed'"
    done = python("-c", PROGRAM.format(setup=setup), check=False)
    assert done.returncode and re.search(f"pypto_ext needs .*{name}_renamed", done.stderr)


BACKWARD_ON_A_THREAD = """
import threading, torch, pypto_ext
pypto_ext.compile.cache_key.digest = lambda: "{release}"
x, i = torch.ones(3, 4, requires_grad=True), torch.tensor([1, 1, 0])
result = torch.compile(lambda x: pypto_ext.index_put(x, i, x[i] * x, True), backend="{backend}")(x)
thread = threading.Thread(target=result.sum().backward)
thread.start(), thread.join()
assert x.grad is not None
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
"""


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("backend", ["inductor", "pypto"])
def test_code_cached_by_another_release_is_not_used_in_either_pass_or_thread(tmp_path, backend):
    def hits(release):
        script = BACKWARD_ON_A_THREAD.format(release=release, backend=backend)
        return int(python("-c", script, env={"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}).stdout)

    assert [hits("old"), hits("new"), hits("new")] == [0, 0, 2]


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(2, 512, 8))

    def forward(self, x, index, values):
        old = self.rows[1, :2] * 2
        pypto.index_put_(self.rows[1], index, values, True, accumulate_dtype=torch.float64)
        pypto.index_put_(x[1:], [None, index], values.T, tile_shape=[2])
        return old + self.rows[1, :2]


def exported():
    length = torch.export.Dim("length", max=64)
    example = (torch.zeros(9, 512), T([0, 1, 2]), torch.ones(3, 8))
    return torch.export.export(Cache(), example, dynamic_shapes=(None, {0: length}, {0: length}))


def test_a_decomposed_program_has_only_the_functional_form():
    targets = {str(node.target) for node in exported().run_decompositions().graph.nodes}
    assert {t for t in targets if "pypto" in t or "functionalized" in t} == {
        "pypto.index_put.default"
    }


@pytest.mark.slow
@pytest.mark.long
def test_a_package_reads_accumulate_dtype_or_is_refused(tmp_path):
    class Precise(torch.nn.Module):
        def forward(self, x, index, values):
            return pypto.index_put(x, index, values, True, accumulate_dtype=torch.float64)

    example = (T([2.0**24]), T([0, 0]), torch.ones(2))
    program = torch.export.export(Precise(), example)
    try:
        path = torch._inductor.aoti_compile_and_package(program, package_path=f"{tmp_path}/a.pt2")
    except Exception as error:
        assert torch.__version__ < "2.12" and "would misread accumulate_dtype" in str(error)
    else:
        assert torch._inductor.aoti_load_package(path)(*example).item() == 2**24 + 2


@pytest.mark.slow
@pytest.mark.long
def test_a_package_passes_empty_lists_of_sizes(tmp_path):
    def function(x, index, rows, number):
        number = number.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(pypto.index_put(x, index, number, True).sum(), number)
        return x.index_add(0, index, rows), gradient

    def given():
        return T([1.0, -2, 3]), T([2, 2]), T([4.0, 5]), T(7.0)

    path = torch._inductor.aoti_compile_and_package(
        torch.export.export(make_fx(function, tracing_mode="fake")(*given()), given()),
        package_path=f"{tmp_path}/a.pt2",
        inductor_configs=pypto.inductor_options(),
    )
    sums, gradient = torch._inductor.aoti_load_package(path)(*given())
    assert sums.tolist() == [1, -2, 12] and gradient.item() == 2


@pytest.mark.slow
@pytest.mark.long
def test_a_package_from_aotinductor(tmp_path):
    path = torch._inductor.aoti_compile_and_package(exported(), package_path=f"{tmp_path}/a.pt2")
    package, module = torch._inductor.aoti_load_package(path), Cache()
    for layer, index in [(1, T([1, 1, 0])), (0, T([0, -1]))]:
        ours, eager = torch.zeros(2, 9, 512), torch.zeros(2, 9, 512)
        values = torch.randn(len(index), 8)
        assert torch.equal(package(ours[layer], index, values), module(eager[layer], index, values))
        assert torch.equal(ours, eager)
    assert allocated(lambda: package(ours[0], index, values)) < 1024
    # A package raises RuntimeError for every exception.
    with pytest.raises(RuntimeError):
        package(ours[0], T([0, 512]), values)
    assert torch.equal(ours, eager)
