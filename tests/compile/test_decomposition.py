"""Calls in ATen's core operators: as a table for exporters, and on devices with no kernel here."""

import collections
import functools
import itertools
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pypto_ext as pypto
from pypto_ext.npu import devices
from tests.generators import calls, derived_gradients
from tests.generators.exported import DYNAMIC, REDUCTIONS, Model, example, exported_gradients
from tests.oracle import assert_same, oracle

pytestmark = pytest.mark.filterwarnings("ignore")
T = torch.tensor
INDEXES_FLOAT8 = not calls.outcome(torch.zeros(1, dtype=calls.FLOAT8[0]).__getitem__, T([0]))


def general(call):
    return {"reduce": "sum" if call.accumulate else None, **call.options}


def assert_alike(call, actual, expected):
    """The decomposition keeps neither the order of a float reduction nor which zero wins."""
    dtype = expected.dtype
    if general(call)["reduce"] is None or not (dtype.is_floating_point or dtype.is_complex):
        return assert_same(actual, expected)
    actual, expected = (each.cpu().to(torch.cdouble) for each in (actual, expected))
    slack = 16 * torch.finfo(dtype).eps
    torch.testing.assert_close(actual, expected, rtol=slack, atol=slack, equal_nan=True)


def generated(seeds):
    """Yields calls, each with the buffer that it should leave. Fails if a kind was never drawn."""
    reached = collections.Counter()
    for seed in seeds:
        call = calls.draw_call(random.Random(seed))
        # PyTorch has next to no arithmetic in complex32.
        if call.layout.overlaps or call.buffer.dtype == torch.complex32:
            continue
        is_float8 = call.buffer.dtype in calls.FLOAT8
        if is_float8 and not INDEXES_FLOAT8:
            continue
        if is_float8 and general(call)["reduce"] in ("sum", "prod", "mean"):
            # The decomposition has no arithmetic in 8 bits.
            if call.options.get("accumulate_dtype") == call.buffer.dtype:
                del call.options["accumulate_dtype"]
        expected, error = calls.expected_buffer(call)
        options = general(call)
        reached.update(name for name, given in options.items() if torch.is_tensor(given) or given)
        reached.update([options["reduce"], error])
        reached["mask"] += any(i is not None and i.dtype == torch.bool for i in call.indices)
        yield seed, call, expected, error
    kinds = ["values_index", "values_scale", "accumulate_dtype", "skip_out_of_bounds", "mask"]
    assert all(reached[kind] for kind in [*REDUCTIONS, *kinds, "unique_indices", IndexError])


def test_generated_calls():
    decompose = pypto.decompositions()[torch.ops.pypto.index_update.default]
    for seed, call, expected, error in generated(range(1500)):
        arguments = (call.layout.view(call.buffer), call.indices, call.values)
        try:
            with calls.threads(1):
                if error:
                    assert calls.outcome(decompose, *arguments, **general(call))
                else:
                    result = decompose(*arguments, **general(call))
                    assert_alike(call, result, call.layout.view(expected))
        except Exception as cause:
            raise AssertionError(f"seed {seed} failed") from cause


def foreign_operators(program):
    found = {node.target for node in program.graph.nodes if node.op == "call_function"}
    found = {op for op in found if isinstance(op, torch._ops.OpOverload)}
    # These are how export states what it knows of sizes and dtypes.
    stated = ("aten::_assert", "aten::sym_constrain")
    return {
        op for op in found if torch.Tag.core not in op.tags and not op.name().startswith(stated)
    }


@pytest.mark.parametrize(("reduce", "padded"), [*zip(REDUCTIONS, itertools.cycle([False, True]))])
@pytest.mark.sweep(6)
def test_only_core_operators_are_left(reduce, padded):
    model = Model(reduce, skip_out_of_bounds=padded, include_self=not (padded and reduce))
    program = torch.export.export(model, example(5, 7), dynamic_shapes=DYNAMIC)
    program = program.run_decompositions(pypto.decompositions())
    assert foreign_operators(program) == set()
    for sizes in [(5, 7), (3, 20), (40, 2)]:
        arguments = example(*sizes, lowest=-2)
        torch.testing.assert_close(program.module()(*arguments), model(*arguments))


@pytest.mark.parametrize(("reduce", "padded"), [*zip(REDUCTIONS, itertools.cycle([True, False]))])
@pytest.mark.long
def test_gradients_decompose_too(reduce, padded):
    def function(x, index, values, rows):
        options = {"skip_out_of_bounds": padded, "include_self": not (padded and reduce)}
        put = functools.partial(pypto.index_put, reduce=reduce, **options)
        x = put(x, index, values, values_index=rows, values_scale=values[:1])
        x = put(x, [None, index[:, None] % 2], x[:, :1, None] * 2)
        return put(x, x[:, 0] > 0, values[0])

    gradients, program = exported_gradients(function, example(5, 7), DYNAMIC)
    assert "pypto._index_update_backward" in program.graph_module.code
    program = program.run_decompositions(pypto.decompositions())
    assert foreign_operators(program) == set()
    for sizes in [(5, 7), (3, 9), (40, 2)]:
        arguments = example(*sizes, lowest=-2)
        results = program.module()(*arguments), gradients(*arguments)
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.long
def test_the_gradient_under_a_mask_of_no_dimensions_decomposes(flag):
    def function(x, mask, values):
        return pypto.index_put(x, [None, mask], values, reduce="prod")

    arguments = (torch.randn(2, 3), T(flag), torch.randn(3))
    gradients, program = exported_gradients(function, arguments)
    program = program.run_decompositions(pypto.decompositions())
    torch.testing.assert_close(program.module()(*arguments), gradients(*arguments))


def check_drawn_gradients(seed, reached):
    input, indices, values, rows, scale, *how = derived_gradients.draw(random.Random(seed))
    given = [input, values, rows, scale, *indices]

    def function(*tensors):
        tensors = iter(tensors)
        input, values, rows, scale, *indices = (t if t is None else next(tensors) for t in given)
        return derived_gradients.ours(input, indices, values, rows, scale, *how)

    if input.is_complex():
        return
    arguments = tuple(each.detach() for each in given if each is not None)
    gradients, program = exported_gradients(function, arguments)
    reached.update([how[0], *(str(node.target) for node in program.graph.nodes)])
    reached["mask"] += any(each.dtype == torch.bool for each in arguments)
    program = program.run_decompositions(pypto.decompositions())
    assert foreign_operators(program) == set()
    torch.testing.assert_close(program.module()(*arguments), gradients(*arguments))


@pytest.mark.slow
@pytest.mark.long
def test_generated_gradients_decompose():
    reached = collections.Counter()
    for seed in range(40):
        try:
            check_drawn_gradients(seed, reached)
        except Exception as cause:
            raise AssertionError(f"seed {seed} failed") from cause
    backward = [f"pypto._index_{kind}_backward.default" for kind in ("put", "update")]
    assert all(reached[kind] for kind in [*REDUCTIONS, *backward, "mask"])


@pytest.mark.long
def test_the_gradient_of_values_decomposes_on_generated_calls():
    backward = torch.ops.pypto._index_put_backward.default
    decompose, count = pypto.decompositions()[backward], 0
    for seed, call, _, error in generated(range(1500)):
        options = general(call)
        if error or options.get("values_index") is not None:
            continue
        grad = torch.randint(-9, 9, call.layout.view(call.buffer).shape).double()
        flags = [options.get(name, False) for name in ("skip_out_of_bounds", "unique_indices")]
        arguments = (grad, call.indices, call.values.shape, bool(options["reduce"]), *flags)
        assert torch.equal(decompose(*arguments), backward(*arguments)), seed
        count += 1
    assert count > 500


def test_a_write_that_has_no_core_form_says_so():
    class Unfolded(torch.nn.Module):
        def forward(self, x, index):
            return pypto.index_put_(x.unfold(0, 2, 1), index, 1) + 1

    program = torch.export.export(Unfolded(), (torch.zeros(5), T([1, 2])))
    with pytest.raises(NotImplementedError, match="write into its base"):
        program.run_decompositions(pypto.decompositions())


class Operators(TorchDispatchMode):
    """What a call on the meta device would run on a device that has no kernel."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append(op)
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_padding_needs_no_data(reduce):
    x, index, values, rows = (each.to("meta") for each in example(5, 7, torch.bfloat16))
    options = {"skip_out_of_bounds": True, "values_index": rows, "values_scale": values.T}
    if reduce in ("sum", "prod", "mean"):
        options["accumulate_dtype"] = torch.float32
    with Operators() as operators:
        result = torch.ops.pypto._decomposed(x.T, [None, index], values.T, reduce, **options)
    assert (result.shape, result.stride(), result.dtype) == (x.T.shape, x.T.stride(), x.dtype)
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert {op for op in operators.seen if waits & set(op.tags)} <= {torch.ops.aten.index.Tensor}


@pytest.fixture
def foreign(sim):
    """The simulated device with our kernel off, as another vendor's would be."""
    devices.install(None)
    return sim


@pytest.mark.sim
def test_generated_calls_on_a_device_with_no_kernel(foreign):
    for seed, call, expected, error in generated(range(2000, 2600)):
        buffer = call.buffer.to(foreign, copy=True)
        indices = [calls.moved(index, foreign) for index in call.indices]
        options = {
            name: calls.moved(given, foreign) if torch.is_tensor(given) else given
            for name, given in general(call).items()
        }
        arguments = (call.layout.view(buffer), indices, calls.moved(call.values, foreign))
        try:
            with calls.threads(1):
                assert bool(calls.outcome(pypto.index_put_, *arguments, **options)) == bool(error)
            if not error:
                assert_alike(call, buffer, expected)
        except Exception as cause:
            raise AssertionError(f"seed {seed} failed") from cause


@pytest.mark.sim
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_padding_reads_nothing_back(foreign, reduce):
    x, index, values, rows = example(5, 7, lowest=-2)
    options = {"reduce": reduce, "skip_out_of_bounds": True}
    moved = [each.to(foreign) for each in (x, index, values, rows)]
    with torch.profiler.profile() as profile:
        pypto.index_put_(*moved[:3], values_index=moved[3], **options)
    ours = [e for e in profile.events() if e.cpu_parent and e.cpu_parent.name.startswith("pypto::")]
    assert ours and not {"aten::item", "aten::nonzero", "aten::equal"} & {e.name for e in ours}
    expected = oracle(x, [index], values, values_index=rows, **options)
    torch.testing.assert_close(moved[0].cpu(), expected)


@pytest.mark.sim
def test_an_index_that_pytorch_would_wrap_is_refused(foreign):
    x = torch.zeros(3, dtype=torch.uint16).to(foreign)
    assert pypto.index_put_(x, T([2], dtype=torch.uint8), 9, tile_shape=[1]).tolist() == [0, 0, 9]
    with pytest.raises(IndexError, match="18446744073709551615"):
        pypto.index_put_(x, T([2**64 - 1], dtype=torch.uint64), 1)
    with pypto.enabled(npu=True):
        assert torch.zeros(2).to(foreign).index_put((T([1]),), T(1.0)).tolist() == [0, 1]


@pytest.fixture
def no_defined_winner(foreign):
    """Makes PyTorch's overwrite take the positions in any order."""

    def shuffled(x, indices, values, accumulate=False, unsafe=False):
        host, indices = x.cpu(), [i if i is None else i.cpu() for i in indices]
        places = torch.ops.aten.index(torch.arange(x.numel()).view(x.shape), indices)
        order = torch.randperm(places.numel())
        source = values.cpu().expand(places.shape).reshape(-1)[order]
        flat = pypto.index_put(host.reshape(-1), places.reshape(-1)[order], source, accumulate)
        return x.copy_(flat.view(x.shape))

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_index_put_impl_", shuffled, "PrivateUse1")
        yield foreign


@pytest.mark.sim
@pytest.mark.parametrize("seed", range(40))
def test_the_last_write_wins_where_pytorch_names_no_winner(no_defined_winner, seed):
    torch.manual_seed(seed)
    rows, columns, mask = torch.randint(-3, 3, (6,)), torch.randint(2, (4, 1)), T([True, False])
    forms = [[rows], [None, rows], [rows, columns], [rows, None, columns], [rows, None, mask]]
    indices, x = forms[seed % len(forms)], torch.randn(3, 3, 2)
    values = torch.randn(torch.ops.aten.index(x, indices).shape[seed // 20 :])

    def outcome(device):
        source = values.detach().to(device).requires_grad_()
        result = pypto.index_put(x.to(device), indices, source)
        return result.cpu(), torch.autograd.grad(result, source, x.to(device))[0].cpu()

    torch.testing.assert_close(outcome(no_defined_winner), outcome("cpu"))
