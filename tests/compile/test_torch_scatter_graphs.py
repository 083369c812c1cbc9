"""pypto_ext.torch_scatter compiled, exported and scripted."""

import collections
import dataclasses
import random

import pytest
import torch

import pypto_ext as pypto
from pypto_ext import torch_scatter as ts
from tests.generators import groups
from tests.generators.exported import through_onnx
from tests.oracle import assert_same
from tests.support import message, needs_torchscript

pytestmark = pytest.mark.filterwarnings("ignore")
T = torch.tensor


def sized_call(seed, **how):
    """A generated call whose size does not depend on data."""
    rng = random.Random(seed)
    while True:
        call = groups.draw(rng, **how)
        if "size from the index" not in call.facts and (
            call.name != "gather_csr" or "out" in call.facts
        ):
            return call


class Compiled:
    def __init__(self, **options):
        self.options = options

    def __getattr__(self, name):
        return torch.compile(getattr(ts, name), fullgraph=True, **self.options)


@pytest.mark.parametrize("first", range(0, 200, 25))
@pytest.mark.long
def test_generated_calls_trace_whole(first):
    reached = collections.Counter()
    for seed in range(first, first + 25):
        torch.compiler.reset()
        call, package = sized_call(seed), Compiled(backend="aot_eager", dynamic=seed % 2 == 0)
        groups.assert_results(call, call.run(package), call.run())
        if call.src.dtype == torch.float64 and "odd values" not in call.facts:
            src = call.src.clone().requires_grad_()
            results = [call.run(each, src=src)[0] for each in (package, ts)]
            if results[1].requires_grad:
                torch.testing.assert_close(
                    *(torch.autograd.grad(y.sin().sum(), src) for y in results)
                )
                reached["gradients"] += 1
    assert reached["gradients"]


class Every(torch.nn.Module):
    """Each function once, with sizes that come from the arguments' shapes."""

    def forward(self, src, index, pointers):
        size = {"dim_size": pointers.shape[0] - 1}
        results = [ts.scatter_sum(src, index, 0, **size)]
        for name in groups.NAMES:
            if name.startswith("scatter"):
                result = getattr(ts, name)(src, index, 0, **size)
            elif name == "gather_csr":
                result = ts.gather_csr(results[0], pointers, torch.ones_like(src))
            elif name == "gather_coo":
                result = ts.gather_coo(results[0], index)
            elif name.endswith("csr"):
                result = getattr(ts, name)(src, pointers)
            else:
                result = getattr(ts, name)(src, index, torch.ones_like(results[0]))
            results += result if isinstance(result, tuple) else [result]
        return torch.cat([each.to(src.dtype) for each in results])


def example(positions, count, width=3):
    pointers = torch.randint(positions + 1, [count + 1]).sort().values
    return torch.randn(positions, width), torch.randint(count, [positions]), pointers


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["pypto", pytest.param("inductor", marks=pytest.mark.long)])
@pytest.mark.long
def test_every_function_trains_with_dynamic_sizes(backend):
    torch.compiler.reset()
    compiled = torch.compile(Every(), fullgraph=True, dynamic=True, backend=backend)
    for again, sizes in enumerate([(40, 5, 8), (57, 11, 8)]):
        src, *rest = example(*sizes)
        src.requires_grad_()
        with torch.compiler.set_stance("fail_on_recompile" if again else "default"):
            results = [each(src, *rest) for each in (compiled, Every())]
        torch.testing.assert_close(*results)
        grad = torch.randn_like(results[0])
        torch.testing.assert_close(
            *(torch.autograd.grad(y, src, grad) for y in results), rtol=1e-4, atol=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["pypto", "inductor"])
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("segment_sum_coo", [0, 1, 2], [0, 1, -1]), ("segment_max_csr", [0, 1, 2, 3], [0, 2, 1, 3])],
)
@pytest.mark.sweep(3)
def test_a_compiled_call_with_a_bad_index_writes_nothing(backend, name, good, bad):
    torch.compiler.reset()
    function, out = getattr(Compiled(backend=backend), name), torch.zeros(3)
    function(T([1.0, 2, 3]), T(good), out)
    assert "position 2" in message(IndexError, function, torch.ones(3), T(bad), out)
    assert out.tolist() == [1, 2, 3]


def three_calls(src, index):
    centred = src - ts.scatter_mean(src, index, 0)[index]
    return ts.scatter_max(centred, index, 0)[0] * ts.segment_coo(centred.exp(), index)


@pytest.mark.parametrize("is_input", [True, False])
def test_without_a_size_an_index_breaks_the_graph_at_most_once(is_input):
    def function(src, index):
        index = index if is_input else index // 2
        centred = src - ts.scatter_mean(src, index, 0)[index]
        return ts.scatter_max(centred, index, 0)[0] * ts.segment_coo(centred.exp(), index)

    def backend(module, inputs):
        graphs.append(module.code.count("torch.ops.pypto._checked"))
        return module

    torch.compiler.reset()
    graphs, compiled = [], torch.compile(function, backend=backend)
    src, index = torch.randn(20, 3), torch.arange(20)
    for call, top in enumerate((30, 40, 50, 24)):
        # The same tensor, changed where PyTorch cannot see it.
        index.numpy()[-1] = top
        with torch.compiler.set_stance("fail_on_recompile" if call > 1 else "default"):
            assert_same(compiled(src, index), function(src, index))
        assert call or [*filter(None, graphs)] == ([3] if is_input else [1, 2])


@pytest.mark.parametrize("update", ["index.sub_(2)", "edges.sub_(2)", "index.data.sub_(2)"])
def test_an_index_that_the_graph_changes_is_counted_afterwards(update):
    function = eval(f"lambda x, edges, index: ({update}, ts.scatter_sum(x, index))[1]")
    torch.compiler.reset()
    edges = T([[2, 3, 5], [4, 2, 4]])
    result = torch.compile(function, backend="eager")(T([1.0, 2, 4]), edges, edges[1])
    assert result.tolist() == [2, 0, 5]


def test_a_count_that_cannot_be_dynamic_never_reaches_dynamos_limit():
    torch.compiler.reset()
    compiled = torch.compile(three_calls, backend="eager", dynamic=False, fullgraph=True)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        for top in range(3, 20):
            arguments = torch.randn(3, 2), T([0, 0, top])
            assert_same(compiled(*arguments), three_calls(*arguments))


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.10", reason="its fullgraph takes no size from data")
@pytest.mark.parametrize("backend", ["pypto", pytest.param("inductor", marks=pytest.mark.long)])
@pytest.mark.long
def test_calls_without_a_size_train_in_one_graph(backend):
    def function(src, index):
        return three_calls(src, index // 2)

    torch.compiler.reset()
    src, index = torch.randn(20, 8, requires_grad=True), torch.arange(20)
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    results = [each(src, index) for each in (compiled, function)]
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sin().sum(), src)) for y in results))


def test_a_size_that_depends_on_data():
    def function(src, index):
        keep = src[:, 0] > 0
        src, index = src[keep], index[keep]
        return ts.scatter_max(ts.scatter_softmax(src, index, 0, 5), index, 0, dim_size=5)

    src, index, _ = example(20, 5)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(src, index), function(src, index))
    torch.testing.assert_close(
        torch.compile(ts.scatter_mean, backend="aot_eager")(src, index, 0),
        ts.scatter_mean(src, index, 0),
    )


POSITIONS = {0: torch.export.Dim("positions", min=2, max=2**31 - 2)}
DYNAMIC = (POSITIONS, POSITIONS, {0: torch.export.Dim("pointers", min=3, max=2**31 - 2)})


@pytest.mark.slow
@pytest.mark.long
def test_onnx():
    run = through_onnx(Every(), example(9, 4), DYNAMIC)
    for sizes in [(9, 4), (50, 3), (3, 12)]:
        src, index, pointers = example(*sizes)
        src[0, 0], src[1, 1], src[2, 2] = -torch.inf, torch.nan, 1e4
        wanted = Every()(src, index, pointers)
        torch.testing.assert_close(run(src, index, pointers), wanted, equal_nan=True)
    for bad in [(T([0, -1, 0]), pointers), (index, pointers.flip(0)), (index, pointers + 4)]:
        assert "out of" in message(Exception, run, src, *bad)


class One(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, src, given):
        return dataclasses.replace(self.call, src=src, given=given).run()


@pytest.mark.parametrize("name", groups.NAMES)
@pytest.mark.sweep(12)
def test_generated_calls_in_core_operators(name):
    for seed in range(3):
        call = sized_call(seed + 10 * groups.NAMES.index(name), name=name)
        program = torch.export.export(One(call), (call.src, call.given), strict=False)
        program = program.run_decompositions(pypto.decompositions())
        assert "pypto" not in program.graph_module.code
        groups.assert_results(
            call, program.module()(call.src, call.given), call.run(), exactly=False
        )


class Gather(torch.nn.Module):
    def forward(self, table, index):
        return ts.gather_coo(table, index)


@pytest.mark.parametrize("table", [T([[3], [4]], dtype=torch.int16), T([[-0.0], [1.0]])])
def test_a_decomposed_gather_of_one_column_keeps_its_bits(table):
    index = T([0, 0, 1])
    program = torch.export.export(Gather(), (table, index), strict=False)
    program = program.run_decompositions(pypto.decompositions())
    assert_same(program.module()(table, index), table[index])


class Overwriting(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, src, index):
        src, index = src + 1, index + 1
        result = getattr(ts, self.name)(src, index, 0, dim_size=4)
        return result.mul_(2), src.mul_(3), index.mul_(4)


@pytest.mark.parametrize("kind", ["mean", "std", "softmax", "log_softmax", "logsumexp"])
def test_an_exported_program_may_write_to_a_result_and_to_the_arguments(kind):
    module, arguments = Overwriting(f"scatter_{kind}"), example(9, 3)[:2]
    program = torch.export.export(module, arguments, strict=False).run_decompositions({})
    torch.testing.assert_close(program.module()(*arguments), module(*arguments))


class Sum(torch.nn.Module):
    def forward(self, src, index):
        return ts.scatter_sum(src, index, 0, dim_size=2)


def test_an_export_does_not_trust_an_example_s_strides():
    src, index = torch.ones(2, 2), T([[0, 1], [0, 0]])
    program = torch.export.export(Sum(), (src, index[:, :1].expand(2, 2)))
    assert program.module()(src, index).tolist() == [[2, 1], [0, 1]]


@needs_torchscript
def test_torchscript():
    class Scripted:
        def __getattr__(self, name):
            return torch.jit.script(getattr(ts, name))

    for seed in range(300):
        call = groups.draw(random.Random(seed))
        groups.assert_results(call, call.run(Scripted()), call.run())
    traced = torch.jit.trace(lambda src, index: ts.scatter(src, index, 0), example(5, 2)[:2])
    src, index, _ = example(30, 6)
    torch.testing.assert_close(traced(src, index), ts.scatter(src, index, 0))
