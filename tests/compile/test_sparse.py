"""Products with a constant matrix of mostly zeros: in a loop, and in a kernel of their own."""

import math

import pytest
import torch

from pypto_ext.compile.loops.sparse import SPARSE_PRODUCT, Matrix
from tests.graphs import calls_in, sources_in, without_codegen

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def drawn(height, width, share, dtype):
    """Its first row and its last column have only zeros."""
    matrix = torch.randn(height, width, dtype=dtype) * (torch.rand(height, width) < share)
    matrix[0], matrix[:, -1] = 0, 0
    return matrix


def assert_hides_nothing(ours, right):
    """An infinity may become a NaN."""
    assert torch.equal(ours.isfinite(), right.isfinite())
    assert ours[right.isnan()].isnan().all()
    finite = right.isfinite()
    torch.testing.assert_close(ours[finite], right[finite])


def check(function, matrix, make_arguments):
    text, graphs = Matrix.of(matrix).text(), []

    def sparsely(*arguments):
        return function(lambda rows: SPARSE_PRODUCT(rows, text), *arguments)

    compiled = torch.compile(sparsely, backend=without_codegen(graphs))
    for count, odd in [(70, 1.0), (93, math.nan), (81, math.inf)]:
        x, *others = make_arguments(count)
        torch._dynamo.maybe_mark_dynamic(x, 0)
        x.view(-1)[0] = odd
        x.requires_grad_()
        ours, right = compiled(x, *others), function(lambda rows: rows @ matrix, x, *others)
        grad = torch.randn_like(right)
        grad.view(-1)[-1] = odd
        assert_hides_nothing(ours, right)
        assert_hides_nothing(*(torch.autograd.grad(y, x, grad)[0] for y in (ours, right)))
    assert not calls_in(graphs)["_sparse_product"]
    return sources_in(graphs)


@pytest.mark.parametrize(
    ("channels", "dtype"), [(32, torch.float32), (1, torch.float64), (6, torch.float32)]
)
@pytest.mark.sweep(3)
def test_a_large_product_has_a_kernel_of_its_own(channels, dtype):
    def function(product, x):
        return product(x.reshape(-1, 60))

    sources = check(
        function, drawn(60, 45, 0.03, dtype), lambda n: [torch.randn(n, channels, 60, dtype=dtype)]
    )
    assert all("nans" in each for each in sources)


@pytest.mark.parametrize(("channels", "dtype"), [(8, torch.float32), (1, torch.float64)])
@pytest.mark.long
def test_a_loop_leaves_the_zeros_out(channels, dtype):
    def function(product, x, y, src, dst):
        pairs = x[src][:, :, :, None] * y[:, None, None]
        messages = product(pairs.reshape(-1, 9)).view(len(src), -1)
        return x.new_zeros(x.shape[0], channels * 5).index_add(0, dst, messages)

    def arguments(count):
        edges = torch.arange(3 * count) % count, torch.randperm(3 * count) % count
        return (
            torch.randn(count, channels, 3, dtype=dtype),
            torch.randn(3 * count, 3, dtype=dtype),
            *edges,
        )

    sources = check(function, drawn(9, 5, 0.4, dtype), arguments)
    assert sources and not any("nans" in each for each in sources)
