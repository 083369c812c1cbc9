"""Which calls wait for a device that has no kernel of ours, as a GPU has none, and that Inductor is
told of exactly those. The simulated device logs each ATen operator that would wait on CUDA."""

import collections
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pypto_ext as pypto
from pypto_ext.npu import devices
from tests.generators import calls, derived_gradients, groups
from tests.npu.trace import costs
from tests.oracle import assert_same, oracle

pytestmark = pytest.mark.filterwarnings("ignore")
T = torch.tensor


@pytest.fixture
def foreign(sim):
    devices.install(None)
    return sim


def waits(function):
    return costs(function)[1]


@pytest.mark.sim
def test_the_log_knows_when_aten_lists_a_mask(foreign):
    x, mask, one = (each.to(foreign) for each in (torch.zeros(2), T([True, False]), T(1.0)))
    assert not waits(lambda: x.index_put_((mask,), T(1.0)))
    assert waits(lambda: x.index_put_((mask,), T(1.0), True))
    assert waits(lambda: x.index_put_((mask,), one))
    assert waits(lambda: x.masked_fill_(mask, one))
    assert waits(lambda: x[mask])


@pytest.mark.sim
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint16, torch.cdouble, *calls.FLOAT8[:1]])
@pytest.mark.parametrize("where", ["a number", "the CPU", "the device", "input"])
def test_a_masked_fill_never_waits(foreign, dtype, where):
    x, mask = torch.full((2, 3, 2), 3).to(dtype), T([True, False, True])
    x[1, 2, 1] = one = T(2).to(dtype)
    table, indices = x.to(foreign), [None, mask.to(foreign)]
    given = {"a number": 2, "the CPU": one, "the device": one.to(foreign), "input": table[1, 2, 1]}
    assert waits(lambda: pypto.index_put_(table, indices, given[where])) == []
    assert_same(table, oracle(x, [None, mask], one))


@pytest.mark.sim
@pytest.mark.parametrize("reduce", [None, "sum", "prod", "amax", "mean", "a masked fill"])
@pytest.mark.parametrize("padded", [False, True])
def test_neither_pass_waits(foreign, reduce, padded):
    x, values, index = torch.randn(4, 2), torch.randn(5, 2), T([3, 0, 3, -1, 1])
    if reduce == "a masked fill":
        reduce, values, index = None, T(2.0), T([True, False, True, True])

    def step(device):
        leaves = [each.to(device, copy=True).requires_grad_() for each in (x, values)]
        entries, weights, found = index.to(device), x.to(device), []

        def run():
            options = {"reduce": reduce, "skip_out_of_bounds": padded}
            found.append(pypto.index_put(leaves[0], entries, leaves[1], **options))
            found.extend(torch.autograd.grad(found[0], leaves, weights))

        assert waits(run) == []
        return [each.cpu() for each in found]

    torch.testing.assert_close(step(foreign), step("cpu"))


class Foresight(TorchDispatchMode):
    """Holds what Inductor would be told of each of our operators against what it then does."""

    def __init__(self):
        super().__init__()
        self.reached = collections.Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        from pypto_ext._dispatch.waits import waits as is_said_to_wait

        results, kwargs = [], kwargs or {}
        waited = waits(lambda: results.append(op(*args, **kwargs)))
        if op.namespace == "pypto":
            said = is_said_to_wait(op, args, kwargs)
            tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)]
            # A replayed graph would not read a CPU operand again, so any such operand is unsafe.
            is_unsafe = bool(waited) or any(each.is_cpu for each in tensors)
            # With nothing to write, a call may return early.
            is_empty = any(torch.is_tensor(t) and not t.numel() for t in (*tensors, *results))
            assert said == is_unsafe or (said and is_empty), (op, waited)
            self.reached[op.__name__.split(".")[0], bool(waited)] += 1
        return results[0]


def run_drawn_call(rng, device, watch):
    def move(each):
        stays = not torch.is_tensor(each) or (each.numel() == 1 and rng.random() < 0.1)
        return each if stays else calls.moved(each, device)

    call = calls.draw_call(rng)
    if call.layout.overlaps or calls.expected_buffer(call)[1]:
        return
    input, indices = call.layout.view(call.buffer.to(device)), list(map(move, call.indices))
    options = {name: move(given) for name, given in call.options.items()}
    values, grad = move(call.values), torch.ones(input.shape).to(device)
    with watch:
        calls.outcome(pypto.index_put_, input, indices, values, call.accumulate, **options)
        if options.get("values_index") is None:
            flags = (call.accumulate, options.get("skip_out_of_bounds", False), False)
            torch.ops.pypto._index_put_backward(grad, indices, values.shape, *flags)


def run_drawn_gradients(rng, device, watch):
    def move(each):
        if not torch.is_tensor(each):
            return each
        return calls.moved(each.detach(), device).requires_grad_(each.requires_grad)

    input, indices, *rest = derived_gradients.draw(rng)
    input, indices, rest = move(input.requires_grad_()), [*map(move, indices)], [*map(move, rest)]
    with watch:
        derived_gradients.ours(input, indices, *rest).backward(input.detach())


@pytest.mark.sim
def test_the_rule_is_exact_on_generated_calls(foreign):
    watch = Foresight()
    for seed in range(1200):
        try:
            (run_drawn_call if seed % 4 else run_drawn_gradients)(
                random.Random(seed), foreign, watch
            )
        except Exception as cause:
            raise AssertionError(f"seed {seed} failed") from cause
    names = ["index_put_", "index_update_", "_index_put_backward", "_index_update_backward"]
    assert all(watch.reached[name, kind] for name in names for kind in (False, True)), watch.reached


@pytest.mark.sim
def test_the_rule_is_exact_for_torch_scatter_s_functions(foreign):
    watch = Foresight()
    for seed in range(150):
        call = groups.draw(random.Random(seed), longest=12)
        with watch:
            call.run(device=foreign)
    waited = {name for name, kind in watch.reached if kind}
    assert waited == {"_checked_copy", "_index_of_pointers"} and watch.reached["_winners", False]


def first_kept_out(function, *arguments):
    """What Inductor's own check finds in the forward and backward graphs that it lowers."""
    from torch._inductor import compile_fx, graph, utils

    found, run = [], graph.GraphLowering.run

    def lower(self, *args):
        if node := compile_fx.get_first_incompatible_cudagraph_node(self.module):
            found.append(node.target.__name__.split(".")[0])
        result = run(self, *args)
        if torch.__version__ >= "2.10":
            # Where the scheduler cuts a graph.
            assert any(map(utils.is_cudagraph_unsafe_op, self.operations)) == bool(node)
        return result

    with (
        pytest.MonkeyPatch.context() as patch,
        torch._inductor.config.patch(fx_graph_cache=False),
    ):
        patch.setattr(graph.GraphLowering, "run", lower)
        torch._dynamo.reset()
        result = torch.compile(function, fullgraph=True)(*arguments)
        if result.requires_grad:
            result.backward(result.detach())
    return found


MASK, ROWS = T([True, False, True]), T([0, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "values", "options", "kept_out"),
    [
        (MASK, torch.ones(2), {}, ["_put_in_view_"]),
        (MASK, torch.ones(2, requires_grad=True), {}, ["_put_in_view_", "_index_put_backward"]),
        (ROWS, torch.ones(2), {"strict": True}, ["_put_in_view_"]),
        (MASK, T(1.0, requires_grad=True), {}, []),
        (ROWS, torch.ones(2, requires_grad=True), {"reduce": "amax"}, []),
    ],
)
def test_inductor_keeps_out_only_the_calls_that_wait(index, values, options, kept_out):
    def function(x, index, values):
        return pypto.index_put_(x * 2, index, values, **options)

    assert first_kept_out(function, torch.zeros(3), index, values) == kept_out
