"""torch.compile and torch.export."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import pypto_ext as pypto
from tests.generators import calls
from tests.oracle import assert_same
from tests.support import allocated, python

T = torch.tensor


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, **options)


def our_calls(function, *args):
    function(*args)
    with torch.profiler.profile() as profile:
        function(*args)
    return sum(event.name == "pypto::index_put_" for event in profile.events())


def mixed_step(x, index, values):
    y = x * 2
    pypto.index_put_(y[1], index, values, skip_out_of_bounds=True)
    torch.ops.pypto.index_put_(y[0], [index[:2]], values[:2], True, strict=True, tile_shape=[2])
    y = pypto.index_put(y, [None, index[1:]], 3, unique_indices=False, view_shape=2)
    wide = {"accumulate_dtype": torch.float32}
    return pypto.index_put(y[0].bfloat16(), index, values.bfloat16(), True, **wide) + y


@pytest.mark.parametrize("training", [False, True])
def test_inference_and_training(device, training):
    backend = "inductor" if device.type == "cpu" else "aot_eager"
    x, values = (torch.randint(5, s).float().to(device) for s in ([2, 5, 3], [4, 3]))
    arguments = (
        x.requires_grad_(training),
        T([1, 1, 4, -1]).to(device),
        values.requires_grad_(training),
    )
    expected, result = mixed_step(*arguments), compiled(mixed_step, backend=backend)(*arguments)
    assert_same(result, expected)
    if training:
        pairs = zip(
            *(torch.autograd.grad(y.sum(), (x, values)) for y in (result, expected)), strict=True
        )
        for ours, eager in pairs:
            assert_same(ours, eager)


@pytest.mark.parametrize("options", [{}, {"strict": True, "tile_shape": [8]}], ids=str)
def test_a_new_index_length_does_not_recompile(options):
    counter = CompileCounterWithBackend("inductor")
    put = compiled(lambda *a: pypto.index_put_(*a, True, **options), backend=counter, dynamic=True)
    for length in (3, 7, 200):
        x, index, values = torch.zeros(50, 4), torch.randint(50, (length,)), torch.ones(length, 4)
        put(x, index, values)
        assert x.sum() == 4 * length
    assert counter.frame_count == 1


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
@pytest.mark.long
def test_masks_and_unbacked_sizes():
    def step(x, values, token):
        mask = x[:, 0] > 0
        y = pypto.index_put(x, mask, token)
        chosen = mask.nonzero()[:, 0]
        return pypto.index_put_(y, chosen, values[chosen], True, strict=True)

    fast = compiled(step)
    for sign in (1, -1):
        x = T([[1.0, 2], [-1, 2], [sign, 3]])
        inputs = [t.requires_grad_() for t in (x, torch.randn(3, 2), torch.randn(2))]
        results = [function(*inputs) for function in (fast, step)]
        assert_same(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), inputs) for y in results))


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_later_tile_setting_is_seen(dynamic):
    put = compiled(lambda *args: pypto.index_put_(*args, strict=True), dynamic=dynamic)
    call = (torch.zeros(99, 1024), torch.arange(64), torch.ones(64, 1024))
    for tile in [(), (4,), (8,)]:
        pypto.set_vec_tile_shapes(*tile)
        put(*call)
    pypto.set_vec_tile_shapes(64)
    with pytest.raises(RuntimeError, match="unified buffer"):
        put(*call)


def through_wrapper(x, index, values):
    pypto.index_put_(x, index, values)


def through_method(x, index, values):
    x.index_put_((index,), values)


def through_assignment(x, index, values):
    x[index] = values


ways = pytest.mark.parametrize(
    ("write", "backend"),
    [(through_wrapper, "inductor"), (through_method, "pypto"), (through_assignment, "pypto")],
)


@ways
@pytest.mark.parametrize("view", [False, True])
def test_an_update_in_place_copies_nothing(write, backend, view):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(2, 1024, 256))

        def forward(self, other, index, values):
            for cache in (self.cache, other):
                write(cache[1] if view else cache, index, values * 2)

    model, other = Model(), torch.zeros(2, 1024, 256)
    step, call = compiled(model, backend=backend), (other, T([1]), torch.ones(256))
    step(*call)
    assert allocated(lambda: step(*call)) < 16 * 1024
    assert model.cache[1, 1].sum() == other[1, 1].sum() == 512


@ways
def test_a_bad_index_raises_and_the_process_lives(write, backend):
    x, index = torch.zeros(1000, 64), torch.arange(1001)
    with calls.threads(2), pytest.raises(IndexError, match="index 1000"):
        compiled(write, backend=backend)(x, index, torch.ones(1001, 64))
    assert not x.any()


I, M = T([2, 0]), T([True, False, True])  # noqa: E741
STATEMENTS = {
    "x[i] = v": True,
    "x[i] = 2": True,
    "x[:, i] = v[None, None, None]": True,
    "x[1, :, i] = v[:2]": True,
    "x[i, :, i] = v": True,
    "x[..., None, i] = v[:2]": True,
    "x[1:, m] = v": True,
    "x[i] += v": True,
    "x.index_put_((i, i), v, accumulate=True)": True,
    "x = torch.index_put(x, (i,), v)": True,
    "x = x.index_put(indices=[m], values=v)": True,
    "x[m] = 2": False,
    "x[m.byte()] = v": False,
    "x[i[0], :, i] = v[:2]": False,
    "x[1] = v": False,
}


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
@pytest.mark.parametrize("statement", STATEMENTS)
def test_the_backend_keeps_the_meaning(statement):
    from pypto_ext.compile.backend import rewrite

    def without_inductor(module, inputs):
        rewrite(module)
        return module

    scope = {"torch": torch}
    exec(f"def model(x, i, m, v):\n x = x * 2\n {statement}\n return x", scope)
    arguments = (torch.randn(3, 3, 3), I, M, torch.randn(3))
    pypto.set_vec_tile_shapes(1, 1, 1, 1)
    model = torch.compile(scope["model"], backend=without_inductor)
    assert_same(model(*arguments), scope["model"](*arguments))
    assert bool(our_calls(model, *arguments)) == STATEMENTS[statement]


@pytest.mark.parametrize("backend", ["inductor", "pypto"])
@pytest.mark.parametrize(("reduce", "right"), [("amax", [0, 1, 1]), ("prod", [3, 1, 1])])
@pytest.mark.sweep(4)
def test_the_old_values_of_an_updated_input_reach_the_backward_pass(backend, reduce, right):
    def write(x, index, values):
        return pypto.index_put_(x, index, values, reduce=reduce) * 1

    x = T([2.0, 2, 2], requires_grad=True)
    compiled(write, backend=backend)(x.clone(), T([0, 1]), T([3.0, 1])).sum().backward()
    assert x.grad.tolist() == right


def test_the_backend_trains_with_true_gradients():
    def model(values):
        x = torch.zeros(3)
        x[T([1, 1])] = values
        return x.sum()

    values = torch.ones(2, requires_grad=True)
    compiled(model, backend="pypto", mode="default", dynamic=True)(values).backward()
    assert values.grad.tolist() == [0, 1]


@pytest.mark.long
def test_a_masked_fill_with_a_gradient_keeps_the_graph_compiled():
    def model(values, mask):
        x = torch.zeros(3)
        x[mask] = values[0] * 10
        x[T([1, 1])] = values
        return x.sum()

    values = torch.ones(2, requires_grad=True)
    torch.compile(model, backend="pypto")(values, M).backward()
    assert values.grad.tolist() == [20, 1]


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(6, 2, dtype=torch.bfloat16))

    def forward(self, index, values):
        pypto.index_put_(self.rows, index, values, skip_out_of_bounds=True, tile_shape=[2])
        return pypto.index_put(self.rows, index, values, True, accumulate_dtype=torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.long
def test_export_opens_in_a_new_process(tmp_path, decompose):
    length = torch.export.Dim("length")
    example = (T([0, 1, 2]), torch.ones(3, 2, dtype=torch.bfloat16))
    program = torch.export.export(Cache(), example, dynamic_shapes=({0: length}, {0: length}))
    torch.export.save(program.run_decompositions() if decompose else program, tmp_path / "a.pt2")
    script = (
        "import torch, pypto_ext\n"
        "model = torch.export.load('a.pt2').module()\n"
        "print(model(torch.tensor([4, -1]), torch.ones(2, 2).bfloat16())[:, 0].tolist())\n"
        "print(model.rows[:, 0].tolist())"
    )
    lines = python("-c", script, cwd=tmp_path).stdout.splitlines()
    assert lines == [str([0.0, 0.0, 0.0, 0.0, 2.0, 1.0]), str([0.0, 0.0, 0.0, 0.0, 1.0, 0.0])]
