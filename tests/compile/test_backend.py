"""backend="pypto" on PyTorch's siblings of index_put_, and what it fuses with them."""

import pytest
import torch

import pypto_ext as pypto
from tests.generators import calls
from tests.graphs import calls_in, largest_operand, without_codegen
from tests.oracle import assert_same
from tests.support import allocated, needs_torchscript

T = torch.tensor
EDGES = 53
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:index_reduce")]
PYTORCHS_WRITES = {"index_put", "scatter", "scatter_add", "scatter_reduce", "index_reduce"}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def pytorchs_writes(graphs):
    targets = [node.target for graph in graphs for node in graph.nodes]
    aten = [each for each in targets if getattr(each, "namespace", "") == "aten"]
    # One number under an index that differs by element is the same in any order.
    aten = [each for each in aten if each is not torch.ops.aten.scatter.value]
    return {name for each in aten if (name := each.__name__.split(".")[0]) in PYTORCHS_WRITES}


def operators_run(function):
    function()
    with torch.profiler.profile() as profile:
        function()
    return [event.name for event in profile.events()]


STATEMENTS = [
    "x.index_add(1, i, v.T[:1].expand(4, 3), alpha=2)",
    "x.clone().index_add_(0, i.int(), v)",
    "x.half().index_add(0, i, v.half(), alpha=0.5)",
    "x.index_copy(0, i[1:], v[1:])",
    "x.index_fill(-1, -i, 7)",
    pytest.param(
        "x.index_fill(0, i, v[0, 0])",
        marks=pytest.mark.skipif(torch.__version__ < "2.8", reason="PyTorch mistraces its unique"),
    ),
    "x.index_reduce(0, i, v, 'prod')",
    "x.index_reduce(0, i, v, 'mean', include_self=False)",
    "x.scatter(0, i[1:, None].expand(2, 5), v[1:])",
    "x.scatter(0, i[:, None].expand(3, 5), 2.0)",
    "x.scatter(1, torch.stack([i[1:]] * 3), v[:, :2])",
    "x[0].scatter_add(0, i, v[:, 0])",
    "x.scatter_reduce(0, i[:, None].expand(3, 5), v, 'amin')",
    "x.T.scatter_reduce(1, i.expand(5, 3), v.T, 'sum', include_self=False)",
    "x[i] * v",
    "x[i[:, None], i] * v[:, :3]",
    "x.index_select(1, i)",
    "x.gather(0, i[:, None].expand(3, 5))",
    "torch.nn.functional.embedding(torch.stack([i, i]), x, padding_idx=3)",
    "torch.nn.functional.embedding(i, x, scale_grad_by_freq=True)",
]


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.sweep(7)
def test_it_takes_every_write_forward_and_backward(statement):
    function, graphs = eval(f"lambda x, i, v: {statement}"), []
    x, v = (torch.randint(1, 5, s).float().requires_grad_() for s in ([4, 5], [3, 5]))
    compiled = torch.compile(function, backend=without_codegen(graphs), fullgraph=True)
    with calls.threads(2):
        results = [each(x, T([1, 1, 3]), v) for each in (compiled, function)]
    gradients = [
        torch.autograd.grad(y.square().sum(), (x, v), materialize_grads=True) for y in results
    ]
    assert_same(*results)
    assert results[0].stride() == results[1].stride()
    torch.testing.assert_close(*gradients)
    assert calls_in(graphs).keys() & {"_put_in_view", "_loop"} and not pytorchs_writes(graphs)


def test_half_precision_is_summed_in_float32():
    def count(x, index):
        return x.index_add(0, index, torch.ones_like(index, dtype=x.dtype))

    compiled = torch.compile(count, backend=without_codegen([]))
    assert compiled(torch.zeros(1).bfloat16(), torch.zeros(1000).long()).item() == 1000


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int32], ids=str
)
@pytest.mark.parametrize("shape", [[3], [3, 5], [3000, 70]], ids=str)
@pytest.mark.parametrize("alpha", [1, 3.3])
def test_index_add_gives_the_drop_ins_bits(dtype, shape, alpha):
    alpha = alpha if dtype.is_floating_point else int(alpha)
    x, index = torch.zeros(shape, dtype=dtype), torch.randint(3, [900], dtype=torch.int32)
    values = (4 * torch.rand(900, *shape[1:])).to(dtype)

    def add(x, index, values):
        return x.index_add(0, index[:count], values[:count], alpha=alpha)

    # The drop-in leaves a long float32 vector with an alpha to PyTorch, so that case is shorter.
    count = 500 if len(shape) == 1 and dtype.itemsize == 4 else 900
    with pypto.enabled():
        eager = add(x, index, values)
    assert_same(torch.compile(add, backend=without_codegen([]))(x, index, values), eager)
    if dtype.itemsize == 2:
        assert_same(eager, x.float().index_add(0, index, values.float() * alpha).to(dtype))


def test_alpha_is_not_rounded_first():
    x, value = T([[-1.0, -1]]), T([[1 - 2.0**-20] * 2])
    add = torch.compile(lambda: x.index_add(0, T([0]), value, alpha=1 + 2.0**-20), backend="pypto")
    is_fused = torch.ops.pypto._instruction_set() != "baseline"
    assert add().tolist() == [[-(2.0**-40) * is_fused] * 2]


@pytest.mark.long
def test_a_copy_of_the_table_does_not_stop_its_loops():
    def function(x, w, edges):
        return x.clone().index_add_(0, edges[1], x[edges[0]] * w)

    graphs, w = [], torch.randn(EDGES, 1, requires_grad=True)
    compiled = torch.compile(function, backend=without_codegen(graphs))
    compiled(torch.randn(7, 3), w, torch.randint(7, [2, EDGES])).sum().backward()
    assert calls_in(graphs)["_loop"] == 2 and largest_operand(graphs) < EDGES


@pytest.mark.long
def test_a_few_rows_do_not_have_a_whole_table_computed():
    def function(out, x, index):
        return out.index_add(0, index, (x * x)[index]).index_add(0, index, x[index].abs())

    graphs = []
    compiled = torch.compile(function, backend=without_codegen(graphs))
    arguments = (torch.zeros(3, 4), torch.randn(1000, 4), T([2, 0]))
    assert_same(compiled(*arguments), function(*arguments))
    assert largest_operand(graphs) <= 12


def test_writes_through_views_copy_nothing_and_a_bad_index_damages_nothing():
    def write(cache, other, slots, keys):
        cache[1].index_copy_(0, slots, keys)
        cache[0, :, :64].index_add_(0, slots, keys[:, :64])
        cache[2].T.index_fill_(1, slots, 3)
        other.T.scatter_reduce_(1, slots.expand(128, 2), keys.T, "amax")

    tables = [torch.zeros(3, 1024, 128), torch.zeros(1024, 128)]
    expected, keys = [each.clone() for each in tables], torch.randn(2, 128)
    compiled = torch.compile(write, backend="pypto", fullgraph=True)
    for function, own in ((write, expected), (compiled, tables)):
        function(*own, T([7, 2]), keys)
    for bad in (-1, 1024):
        for kind in (IndexError, RuntimeError):
            with calls.threads(2), pytest.raises(kind, match=f"index {bad} is out of bounds"):
                compiled(*tables, T([0, bad]), keys)
    for ours, theirs in zip(tables, expected, strict=True):
        assert_same(ours, theirs)
    assert allocated(lambda: compiled(*tables, T([7, 2]), keys)) < 16 * 1024


def test_each_fused_index_keeps_its_own_rule():
    def wrapping(x, src, dst):
        return x.index_add(0, dst, x[src])

    def refusing(x, src, dst):
        return x.index_put((dst,), x.index_select(0, src), True)

    x, good, negative = torch.randn(4, 3), T([0, 1]), T([0, -1])
    for function, taken in ((wrapping, (negative, good)), (refusing, (good, negative))):
        compiled = torch.compile(function, backend=without_codegen([]))
        assert_same(compiled(x, *taken), function(x, *taken))
        with pytest.raises(IndexError, match="index -1 is out of bounds"):
            compiled(x, *reversed(taken))


@pytest.mark.long
def test_inductors_caches_keep_our_graphs_apart_from_its_own():
    def function(x, index):
        return x.index_add(0, index, x[index])

    def cache_hits():
        # Inductor replaces its counter when it first compiles, so a reference would go stale.
        return torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]

    arguments = (torch.randn(5, 3), T([1, 1]))
    for backend in ("inductor", "pypto", "inductor", "pypto"):
        torch.compiler.reset()
        hits = cache_hits()
        compiled = torch.compile(function, backend=backend)
        names = operators_run(lambda compiled=compiled: compiled(*arguments))
        assert any(name.startswith("pypto::") for name in names) == (backend == "pypto")
    assert cache_hits() == hits + 1


@pytest.mark.long
@needs_torchscript
def test_a_published_model_trains_the_same_on_any_graph():
    nn = pytest.importorskip("torch_geometric.nn")
    layers = [nn.GATConv(8, 4, heads=4, add_self_loops=False), nn.SAGEConv(16, 3, aggr="max")]
    model = nn.Sequential("x, edges", [(layer, "x, edges -> x") for layer in layers])
    compiled = torch.compile(model, backend="pypto", dynamic=True, fullgraph=True)

    def gradients(network, *graph):
        return torch.autograd.grad(network(*graph).square().sum(), list(model.parameters()))

    for nodes, count in ((300, 20000), (411, 23456)):
        graph = (torch.randn(nodes, 8), torch.randint(nodes, [2, count]))
        stance = "default" if nodes == 300 else "fail_on_recompile"
        with calls.threads(2), torch.compiler.set_stance(stance):
            first = gradients(compiled, *graph)
            for _ in range(5):
                torch.testing.assert_close(gradients(compiled, *graph), first, rtol=0, atol=0)
            names = operators_run(lambda graph=graph: gradients(compiled, *graph))
        torch.testing.assert_close(first, gradients(model, *graph), rtol=1e-3, atol=1e-3)
        assert names.count("pypto::_segments") == 2 and "pypto::index_update_" not in names
