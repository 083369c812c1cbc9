"""On a GPU: our calls as PyTorch's operators, and the NPU's kernels under CUDA's Triton."""

import collections
import random

import pytest
import torch

import pypto_ext as pypto
from pypto_ext._dispatch.waits import waits
from tests.compile.test_decomposition import assert_alike, general, generated
from tests.generators import calls, derived_gradients, groups
from tests.generators.exported import REDUCTIONS, example
from tests.oracle import assert_same, oracle
from tests.support import python

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU; there is none here"),
    pytest.mark.filterwarnings("ignore"),
]
CUDA = torch.device("cuda")


def moved(each):
    if not torch.is_tensor(each):
        return each
    return calls.moved(each.detach(), CUDA).requires_grad_(each.requires_grad)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("first", range(0, 6000, 1500))
def test_generated_calls(first):
    """A bad index would be PyTorch's assertion on the device, after which nothing runs there."""
    failures = {}
    for seed, call, expected, error in generated(range(first, first + 1500)):
        if error:
            continue
        buffer = call.buffer.to(CUDA)
        options = {name: moved(given) for name, given in general(call).items()}
        arguments = (call.layout.view(buffer), [*map(moved, call.indices)], moved(call.values))
        may_wait = waits(torch.ops.pypto.index_update_.default, arguments, options)
        try:
            torch.cuda.set_sync_debug_mode("default" if may_wait else "error")
            try:
                pypto.index_put_(*arguments, **options)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            assert_alike(call, buffer, expected)
        except Exception as cause:
            failures[seed] = f"{buffer.dtype} {options['reduce']} {str(cause)[:120]}"
    assert not failures, "\n".join(map(str, failures.items()))


def test_generated_gradients():
    def derivatives(function, arguments, grad):
        leaves = [each for each in arguments if getattr(each, "requires_grad", False)]
        total = (function(*arguments) * grad).real.sum() + sum(0 * t.real.sum() for t in leaves)
        return [each.cpu() for each in torch.autograd.grad(total, leaves)]

    for seed in range(600):
        input, indices, *rest = derived_gradients.draw(random.Random(seed))
        grad = torch.randn_like(input.requires_grad_())
        on_gpu = (moved(input), [*map(moved, indices)], *map(moved, rest))
        torch.testing.assert_close(
            derivatives(derived_gradients.ours, on_gpu, grad.to(CUDA)),
            derivatives(derived_gradients.reference, (input, indices, *rest), grad),
            rtol=1e-4,
            atol=1e-4,
            msg=lambda text, seed=seed: f"seed {seed}: {text}",
        )


@pytest.mark.parametrize("name", groups.NAMES)
def test_torch_scatter_s_functions(name):
    for seed in range(40):
        groups.run_seed(seed, False, collections.Counter(), "cuda", name=name, longest=12)


def test_the_last_write_wins_and_sums_repeat():
    index, values = torch.randint(100, [200_000]), torch.randn(200_000, 8)
    x, on_gpu = torch.zeros(100, 8), (index.to(CUDA), values.to(CUDA))
    assert_same(pypto.index_put(x.to(CUDA), *on_gpu), pypto.index_put(x, index, values))
    first, *others = (pypto.index_put(x.to(CUDA), *on_gpu, True) for _ in range(10))
    assert all(torch.equal(first, each) for each in others)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_a_padded_call_is_captured(reduce):
    options = {"reduce": reduce, "skip_out_of_bounds": True}
    held = [each.to(CUDA) for each in example(5, 7, lowest=-2)[:3]]
    pypto.index_put_(*held, **options)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        pypto.index_put_(*held, **options)
    x, index, values, _ = example(5, 7, lowest=-2)
    for each, new in zip(held, (x, index, values), strict=True):
        each.copy_(new)
    graph.replay()
    torch.testing.assert_close(held[0].cpu(), oracle(x, [index], values, **options))


COMPILERS = [{}, {"backend": "pypto"}, {"mode": "reduce-overhead"}]


@pytest.mark.parametrize("how", COMPILERS, ids=str)
@pytest.mark.parametrize("masked", [False, True])
def test_a_compiled_cache_is_written_in_place(fresh_compiler, how, masked):
    def step(cache, slots, keys):
        pypto.index_put_(cache[1], slots, keys * 2, skip_out_of_bounds=not masked)
        return cache.sum((1, 2))

    compiled, right = torch.compile(step, fullgraph=True, **how), torch.zeros(2, 9, 4)
    cache = right.to(CUDA)
    torch._dynamo.mark_static_address(cache)
    for _ in range(4):
        slots = torch.randperm(9) < 3 if masked else torch.randint(-1, 9, [3])
        keys = torch.randn(3, 4)
        total = compiled(cache, slots.to(CUDA), keys.to(CUDA))
        torch.testing.assert_close(total.cpu(), step(right, slots, keys))
        assert_same(cache, right)


@pytest.mark.parametrize("how", COMPILERS, ids=str)
def test_a_compiled_layer_trains(fresh_compiler, how):
    def layer(x, src, dst):
        sums = torch.zeros_like(x).index_add(0, dst, (x[src] - x[dst]).tanh())
        return pypto.index_put(sums, dst, x, reduce="amax", values_index=src).square().sum()

    compiled = torch.compile(layer, fullgraph=True, **how)
    for edges in (40, 40, 40, 57):
        arguments = (torch.randn(6, 8, requires_grad=True), *torch.randint(6, [2, edges]))
        on_gpu = [*map(moved, arguments)]
        torch.testing.assert_close(
            torch.autograd.grad(compiled(*on_gpu), on_gpu[0])[0].cpu(),
            torch.autograd.grad(layer(*arguments), arguments[0])[0],
            rtol=1e-4,
            atol=1e-4,
        )


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 360, 30))
def test_the_npu_s_kernels(first):
    print(python("-m", "tests.gpu.kernels", first, 30, timeout=280).stdout)
