"""Programs that a fold could change, each with its right answer. See compile/legality.py."""

import pytest
import torch
from torch import ones, zeros

import pypto_ext as pypto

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
