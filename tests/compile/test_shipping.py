"""Models that use the operators, through ONNX, FX and TorchScript."""

import io
import pickle
from typing import Optional

import pytest
import torch

import pypto_ext as pypto
from tests.generators.exported import (
    DYNAMIC,
    REDUCTIONS,
    Model,
    example,
    exported_gradients,
    through_onnx,
)
from tests.support import message, needs_torchscript, python

pytestmark = pytest.mark.filterwarnings("ignore")
T = torch.tensor


ONNX_CASES = [
    *[(reduce, torch.float32, {}) for reduce in REDUCTIONS],
    *[(r, torch.int32, {"skip_out_of_bounds": True, "include_self": not r}) for r in REDUCTIONS],
    ("mean", torch.float16, {"accumulate_dtype": torch.float32, "include_self": False}),
    ("sum", torch.float32, {"accumulate_dtype": torch.float64, "skip_out_of_bounds": True}),
    ("sum", torch.float16, {"tile_shape": [2], "view_shape": 3}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("reduce", "dtype", "options"), ONNX_CASES, ids=str)
@pytest.mark.sweep(16)
def test_onnx(reduce, dtype, options):
    model = Model(reduce, **options)
    run = through_onnx(model, example(5, 7, dtype), DYNAMIC)
    slack = {"rtol": 0.02, "atol": 0.05} if dtype == torch.float16 else {}
    for sizes in [(5, 7), (3, 12), (40, 2)]:
        arguments = example(*sizes, dtype, lowest=-3)
        if reduce in ("amax", "amin") and dtype.is_floating_point:
            arguments[2][-1, 1] = torch.nan
        torch.testing.assert_close(run(*arguments), model(*arguments), equal_nan=True, **slack)


@pytest.mark.slow
@pytest.mark.parametrize("reduce", [None, "sum", "amax"])
@pytest.mark.long
def test_onnx_of_a_gradient(reduce):
    def function(values, index):
        return pypto.index_put(torch.ones(5, 3), index, values, reduce=reduce)

    _, index, values, _ = example(5, 7)
    gradients, program = exported_gradients(function, (values, index))
    run = through_onnx(program, (values, index), None)
    torch.testing.assert_close(run(values, index), gradients(values, index)[0])


class Repeated(torch.nn.Module):
    def __init__(self, options):
        super().__init__()
        self.options = options

    def forward(self, x, index, values):
        return pypto.index_put(x, [index] * (x.dim() - 1), values, **self.options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reduce", "dtype", "shape", "options"),
    [
        *[(reduce, torch.float32, [4], {}) for reduce in REDUCTIONS],
        ("sum", torch.float32, [4, 4], {"skip_out_of_bounds": True}),
        ("sum", torch.float32, [4], {"include_self": False}),
        ("sum", torch.float16, [4], {"accumulate_dtype": torch.float32}),
        ("sum", torch.int32, [4], {}),
        ("mean", torch.int64, [4], {}),
    ],
    ids=str,
)
@pytest.mark.long
def test_onnx_runtimes_threads_lose_no_update(reduce, dtype, shape, options):
    model = Repeated({"reduce": reduce, **options})
    index, values = torch.arange(100_000) % 4, torch.ones(100_000, 256, dtype=dtype)
    if reduce == "prod":
        values[torch.rand(values.shape) < 0.5] = -1
    elif reduce in (None, "amax", "amin"):
        values.normal_()[77, 5] = torch.nan
    arguments = (torch.full([*shape, 256], int(reduce == "prod"), dtype=dtype), index, values)
    run, expected = through_onnx(model, arguments, None), model(*arguments)
    assert reduce != "sum" or expected.max() == T(25_000).to(dtype)
    for _ in range(4):
        torch.testing.assert_close(run(*arguments), expected, rtol=0, atol=0, equal_nan=True)
    # A race shows only in some runs, and never on one core.
    assert not any(
        node.op_type == "ScatterND" and any(each.s not in b"none" for each in node.attribute)
        for node in run.nodes
    )


class Cache(torch.nn.Module):
    def forward(self, cache, pages, slots, keys):
        options = {"skip_out_of_bounds": True, "unique_indices": True, "strict": True}
        pypto.index_put_(cache, (pages, slots), keys, **options)
        return cache * 2


@pytest.mark.slow
def test_onnx_of_a_padded_cache():
    count = {0: torch.export.Dim("count")}
    cache, keys = torch.randn(4, 3, 2), torch.randn(3, 2)
    first = (cache.clone(), T([0, 1, 2]), T([0, 1, 2]), keys)
    run = through_onnx(Cache(), first, (None, count, count, count))
    for pages in ([3, -1, 1], [-1, -1], [4, 0], [2]):
        arguments = (T(pages), torch.arange(len(pages)), keys[: len(pages)])
        assert torch.equal(run(cache, *arguments), Cache()(cache.clone(), *arguments))


@pytest.mark.parametrize("reduce", [None, "mean"])
def test_fx(reduce):
    model, arguments = Model(reduce, skip_out_of_bounds=True), example(5, 7, lowest=-2)
    traced = torch.fx.symbolic_trace(model)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    assert [node.target for node in traced.graph.nodes].count(pypto.index_put_) == 1
    for module in (traced, pickle.loads(pickle.dumps(traced))):
        assert torch.equal(module(*arguments), model(*arguments))


@needs_torchscript
@pytest.mark.parametrize("wrapper", [pypto.index_put_, pypto.index_put])
@pytest.mark.parametrize("value", [T([1.0]), 1])
def test_torchscript_names_the_way_out(wrapper, value):
    def with_wrapper(x, index, values):
        return wrapper(x, [index], values)

    way_out, x = f"torch.ops.pypto.{wrapper.__name__}(", torch.zeros(2)
    assert way_out in message(Exception, torch.jit.script, with_wrapper)
    traced = (lambda x, index: wrapper(x, index, value), (x, T([1])))
    assert way_out in message(NotImplementedError, torch.jit.trace, *traced)
    assert not x.any()


@needs_torchscript
def test_the_way_out_of_torchscript_works():
    @torch.jit.script
    def with_operator(x, index, values):
        indices: list[Optional[torch.Tensor]] = [index]  # noqa: UP045
        torch.ops.pypto.index_put_(x, indices, values, True, skip_out_of_bounds=True)
        return x

    first, archive = (torch.zeros(3), T([0]), torch.ones(1)), io.BytesIO()
    torch.jit.save(torch.jit.trace(lambda x, i, v: with_operator(x * 1, i, v), first), archive)
    for function in (with_operator, torch.jit.load(io.BytesIO(archive.getvalue()))):
        assert function(torch.zeros(2), T([1, 1, -1]), torch.ones(3)).tolist() == [0, 2]


@pytest.mark.slow
@pytest.mark.long
def test_a_decomposed_program_loads_without_the_package(tmp_path):
    model, arguments = Model("mean", skip_out_of_bounds=True), example(5, 7, lowest=-2)
    program = torch.export.export(model, arguments).run_decompositions(pypto.decompositions())
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((arguments, model(*arguments)), tmp_path / "call.pt")
    script = (
        "import sys, torch; arguments, right = torch.load('call.pt');"
        "torch.testing.assert_close(torch.export.load('model.pt2').module()(*arguments), right);"
        "print('pypto_ext' in sys.modules)"
    )
    assert python("-c", script, cwd=tmp_path).stdout == "False\n"


@pytest.mark.slow
@pytest.mark.long
def test_inductor_still_compiles_where_ci_is_set():
    """With CI set, Inductor refuses to call an operator that PyTorch could decompose."""
    program = (
        "import torch, pypto_ext as pypto, torch.onnx._internal.exporter._core\n"
        "x, i = torch.zeros(3), torch.tensor([1, 1])\n"
        "def both(x):\n"
        "    return pypto.index_put(x, i, 2, True), pypto.index_put(x, i, 3, reduce='amax')\n"
        "print(*(each.tolist() for each in torch.compile(both, fullgraph=True)(x)))"
    )
    env = {"CI": "true", "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    assert python("-c", program, env=env).stdout == "[0.0, 4.0, 0.0] [0.0, 3.0, 0.0]\n"
