"""Programs that fusing could change, each with its right answer. See loops/legality.py."""

import pytest
import torch
from torch import ones, zeros
from torch.fx.experimental.proxy_tensor import make_fx

import pypto_ext as pypto
from tests.generators import calls
from tests.graphs import sources_in, without_codegen
from tests.support import allocated

T = torch.tensor
S = D = T([0, 1])
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"backend": "pypto", "fullgraph": True, **options})


def marked(tensor, dim=0, **bounds):
    torch._dynamo.mark_dynamic(tensor, dim, **bounds)
    return tensor


def assign(cache, pos, k):
    cache[: k.shape[0], pos] = k


def wrap(cache, pos, k):
    pypto.index_put_(cache[: k.shape[0]], [None, pos], k)


@pytest.mark.parametrize(
    ("write", "backend"), [(assign, "pypto"), (wrap, "pypto"), (wrap, "inductor")]
)
@pytest.mark.parametrize("batches", [(5, 8), (8, 5)])
def test_a_dynamic_batch_may_fill_the_cache(write, backend, batches):
    if write is assign and torch.__version__ < "2.8":
        pytest.skip("PyTorch itself fixes the size in this assignment")
    write = compiled(write, backend=backend)
    for batch in batches:
        cache = zeros(8, 4, 3)
        write(cache, T([2, 0]), marked(ones(batch, 2, 3)))
        assert cache.sum((1, 2)).tolist() == [6] * batch + [0] * (8 - batch)


def test_a_dynamic_index_may_be_as_long_as_fixed_values():
    count = compiled(lambda i: zeros(3).scatter_add(0, i, ones(16)))
    assert count(marked(torch.arange(16) % 3)).tolist() == [6, 5, 5]
    assert count(marked(torch.arange(5) % 3)).tolist() == [2, 2, 1]


def test_a_dynamic_width_may_be_the_tables():
    def add(i, v):
        return zeros(2, 4).scatter_add(0, i[:, None].expand_as(v), v)

    add = compiled(add)
    assert add(T([1, 1]), marked(ones(2, 4), 1)).tolist() == [[0] * 4, [2] * 4]
    assert add(T([1, 1]), marked(ones(2, 3), 1)).tolist() == [[0] * 4, [2, 2, 2, 0]]


def test_options_are_read_as_inductor_reads_them():
    def add(x):
        return x.index_add(0, D, x)

    assert compiled(add, options={"shape-padding": True})(ones(2)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="Unexpected optimization option no-such"):
        compiled(add, options={"no-such": True})(ones(2))


def scaled_sum(rows, w):
    return zeros(2, 4).index_add(0, D, rows * w)


# Stock Inductor reads a small table again too, and so gives a wrong gradient or an error.
@pytest.mark.parametrize("rows", [2, 1000])
@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.sweep(4)
def test_a_table_that_the_graph_updates_is_not_read_again(rows, tracked):
    def function(x, w, s):
        out = scaled_sum(x[s], w)
        x.mul_(0.5)
        return out

    x, w = ones(rows, 4, requires_grad=tracked).clone(), ones(2, 1, requires_grad=True)
    compiled(function)(x, w, S).sum().backward()
    assert w.grad.tolist() == [[4], [4]] and x.max() == 0.5


def test_the_backward_pass_gets_the_clone_that_the_program_made():
    def function(x, w, s):
        out = zeros(2, 4).index_add(0, s, x.clone() * w)
        x.mul_(0.5)
        return out

    x, w = ones(2, 4), ones(2, 1, requires_grad=True)
    compiled(function)(x, w, S).sum().backward()
    assert w.grad.tolist() == [[4], [4]]


@pytest.mark.long
def test_an_index_or_a_factor_that_the_graph_updates_is_not_read_again():
    def function(x, w, s, c):
        out = scaled_sum((x[s] * c).relu(), w)
        s.zero_()
        c.zero_()
        return out

    x, w = T([[1.0], [2]]).repeat(1, 4), ones(2, 1, requires_grad=True)
    compiled(function)(x, w, S.clone(), ones(4)).sum().backward()
    assert w.grad.tolist() == [[4], [8]]


@pytest.mark.parametrize("rows", [3, 1000])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.sweep(4)
def test_a_table_that_is_larger_than_the_selection_may_change_before_backward(rows, dynamic):
    function = compiled(lambda x, w, s: scaled_sum(x[s], w), dynamic=dynamic)
    x, w = ones(rows, 4), ones(2, 1, requires_grad=True)
    out = function(x, w, S)
    x.add_(1)
    out.sum().backward()
    assert w.grad.tolist() == [[4], [4]]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, 4:],
        lambda x: x.T[:4],
        lambda x: x.chunk(2, 1)[1],
        lambda x: x.view(8, 2, 4).diagonal(0, 1, 2),
        lambda x: x.view(8, 2, 4).unbind(1)[1],
    ],
    ids=["slice", "permute", "split", "diagonal", "unbind"],
)
@pytest.mark.sweep(6)
def test_a_change_to_a_table_that_is_read_through_a_view_gives_no_wrong_gradient(view):
    def messages(x, w, s):
        m = view(x)[s] * w
        return m.new_zeros(4, m.shape[1]).index_add(0, s, m)

    x, w, s = torch.randn(8, 8), torch.randn(50, 1, requires_grad=True), torch.randint(4, [50])
    right = view(x)[s].sum(1, keepdim=True)
    result = compiled(messages)(x, w, s)
    x.add_(1)
    try:
        result.sum().backward()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
    else:
        torch.testing.assert_close(w.grad, right)


def test_a_change_to_a_table_that_is_read_again_is_a_version_error():
    x, w = ones(2, 4), ones(2, 1, requires_grad=True)
    out = compiled(lambda x, w, s: scaled_sum(x[s], w))(x, w, S)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize("rows", [2, 1000])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.sweep(4)
def test_an_extreme_of_rounded_products_finds_its_winner(rows, dtype):
    def function(x, w, s, d):
        index = d[:, None].expand(2, 4)
        return x.new_zeros(2, 4).scatter_reduce(0, index, x[s] * w, "amax", include_self=False)

    x = torch.full([rows, 4], 1.1, dtype=dtype, requires_grad=True)
    w = torch.full([2, 1], 1.3, dtype=dtype, requires_grad=True)
    compiled(function)(x, w, S, D).sum().backward()
    assert (x.grad[:2] == w).all() and not x.grad[2:].any()


@pytest.mark.long
def test_an_extreme_finds_a_constant_and_a_winner_in_one_graph_of_both_passes():
    def gradient(x, w, s):
        x = x.detach().requires_grad_()
        start = torch.full([3, 4], 1.1, dtype=x.dtype)
        best = start.scatter_reduce(0, s[:, None].expand(2, 4), x[s] * w, "amax")
        return torch.autograd.grad(best.sum(), x)[0]

    x, w = torch.full([2, 4], 1.1).bfloat16(), T([[1.3], [1]]).bfloat16()
    result = compiled(make_fx(gradient)(x, w, S))(x, w, S)
    assert result.tolist() == [[w[0].item()] * 4, [0.5] * 4]


def test_a_cast_of_matched_values_is_kept():
    def function(a, c, s, d):
        return zeros(2).index_add(0, d, (a[d] == a[s]).float() * c[s].long())

    assert compiled(function)(ones(2), T([1.5, 2.5]), S, D).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("dtype", "wide", "first", "right"),
    [
        (torch.bfloat16, None, 1, 1000),
        (torch.bfloat16, torch.bfloat16, 1, 256),
        (torch.float32, None, 2**24, 2**24),
        (torch.float32, torch.float64, 2**24, 2**24 + 1000),
    ],
)
@pytest.mark.sweep(4)
def test_matches_are_summed_in_the_dtype_that_was_asked_for(dtype, wide, first, right):
    def function(out, a, v, s, d):
        matches = (a[d] == a[s]) * v[s]
        return pypto.index_put(out, d, matches, accumulate=True, accumulate_dtype=wide)

    index, one = zeros(1000, dtype=torch.long), ones(1, dtype=dtype)
    arguments = (one * (first if first > 1 else 0), one, one.clone(), index, index.clone())
    assert compiled(function)(*arguments).item() == function(*arguments).item() == right


def test_a_long_dot_product_keeps_its_digits():
    """This is the longest row that a loop takes. One chain for each lane would be off by 4e-5."""
    graphs = []
    dots = compiled(
        lambda a, b, s, d: zeros(2).index_add(0, d, (a[s] * b[d]).sum(1)),
        backend=without_codegen(graphs),
    )
    result = dots(torch.full([2, 65_536], 0.1), ones(2, 65_536), S, D)
    assert "Total<65536" in "".join(sources_in(graphs))
    assert result.tolist() == pytest.approx([6553.6] * 2, rel=5e-6)


def test_a_sum_over_no_dimensions_is_over_all():
    assert compiled(lambda a, s: (a[s] * a[s]).sum([]))(ones(2, 4), S).item() == 8


def test_a_factor_may_be_beyond_float32():
    function = compiled(lambda x, s: zeros(2).index_add(0, s, x[s] * 1e300))
    assert function(T([1.0, -1]), S).tolist() == [torch.inf, -torch.inf]


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0,)])
@pytest.mark.long
def test_an_embedding_of_no_tokens_trains(shape):
    table = ones(5, 3, requires_grad=True)
    compiled(torch.nn.functional.embedding)(zeros(shape).long(), table).sum().backward()
    assert table.grad.tolist() == [[0] * 3] * 5


@pytest.mark.parametrize("step", [lambda m: m + 1, lambda m: (m + 1).t().contiguous().t()])
@pytest.mark.long
def test_a_long_chain_compiles(step):
    def function(x, s):
        m = x[s]
        for _ in range(700):
            m = step(m)
        return zeros(2, 4).index_add(0, s, m)

    assert (
        compiled(function, backend=without_codegen([]))(ones(2, 4), S).tolist() == [[701] * 4] * 2
    )


@pytest.mark.parametrize(
    "statement",
    [
        "(e[i][:, :32] * e[j][:, 32:]).sum(-1)",
        "zeros(8, 64).index_add(0, j, e[i].tanh())",
        "zeros(8, 64).index_add(0, j, e.tanh()[i])",
        "zeros(8, 128).index_add(0, j, torch.cat([e, e], 1)[i])",
        "zeros(8, 64).index_add(0, j, (zeros(8, 64)[j] == e.T.contiguous().T[i]) * e[i])",
    ],
)
@pytest.mark.sweep(5)
def test_a_few_rows_never_cost_a_whole_table(statement):
    function = eval(f"lambda e, i, j: {statement}")
    ours = compiled(function)
    for rows in (10, 2**17):
        e, i, j = torch.randn(rows, 64), torch.randint(rows, [256]), torch.randint(8, [256])
        torch.testing.assert_close(ours(marked(e), marked(i), marked(j)), function(e, i, j))
    assert allocated(lambda: ours(e, i, j)) < e.nbytes / 50


@pytest.mark.parametrize("bounds", [{}, {"min": 2, "max": 500}])
@pytest.mark.long
def test_a_selection_may_become_smaller_than_its_table(bounds):
    def function(x, w, s):
        return zeros(9, 4).index_add(0, s, x[s].tanh() * w)

    ours = compiled(function, backend=without_codegen([]))
    for count in (100, 9, 3):
        x, w = torch.randn(9, 4), torch.randn(count, 1, requires_grad=True)
        arguments = (x, marked(w, **bounds), marked(torch.randint(9, [count]), **bounds))
        gradients = [torch.autograd.grad(f(*arguments).sum(), w) for f in (ours, function)]
        torch.testing.assert_close(*gradients)


def test_a_bad_index_of_a_message_damages_nothing():
    def function(out, x, s, d):
        out.index_add_(0, d, x[s] - x[d])

    out, x = zeros(2, 4), torch.arange(8.0).view(2, 4)
    with calls.threads(1), pytest.raises(RuntimeError, match="out of bounds"):
        compiled(function)(out, x, T([1, 5]), D)
    assert not out.any()


@pytest.mark.parametrize(
    ("statement", "dtype"),
    [
        ("cache.index_add_(0, i, v)", torch.float32),
        ("cache.T.index_add_(1, i, (v * v[:, :1]).T)[:, i]", torch.float32),
        ("cache.index_copy_(0, i, v)[i] * 2", torch.float32),
        ("cache.index_add_(0, i, v).index_reduce_(0, i, v * 3, 'amax')", torch.float32),
        ("cache.index_add_(0, i.clamp(max=3), v, alpha=0.5)", torch.bfloat16),
    ],
)
@pytest.mark.parametrize("layout", ["base[:, :32]", "base.view(64, -1)[:32].T", "base[::2, ::2]"])
@pytest.mark.sweep(8)
def test_an_input_with_gaps_is_updated_in_place(statement, dtype, layout):
    function = eval(f"lambda cache, i, v: {statement}")
    bases = [ones(2**14, 64, dtype=dtype) for _ in range(2)]
    caches = [eval(layout, {"base": base}) for base in bases]
    ours, rest = compiled(function), (T([7, 3]), torch.arange(64).view(2, 32).to(dtype))
    assert torch.equal(ours(caches[0], *rest), function(caches[1], *rest))
    assert torch.equal(*bases)
    assert allocated(lambda: ours(caches[0], *rest)) < 4096
    before = bases[0].clone()
    with pytest.raises(IndexError):
        ours(caches[0], T([0, -(2**20)]), rest[1])
    assert torch.equal(bases[0], before)
