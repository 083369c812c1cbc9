import itertools

import pytest
import torch

import pypto_ext as pypto
from tests.generators.index_forms import CASES
from tests.oracle import assert_same

BATCH = 3


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("batched", list(itertools.product([False, True], repeat=3))[1:], ids=str)
def test_a_batch_equals_its_samples(name, batched):
    indices, shape, options = CASES[name]
    last = indices[-1]
    if batched[1] and last.dtype == torch.bool:
        with pytest.raises(RuntimeError, match="cannot batch over a bool mask"):
            torch.vmap(lambda m: pypto.index_put(torch.zeros(4, 3, 2), m, 1))(last.expand(2, 4, 3))
        return
    shifted = [last.long().roll(i) if last.dim() else last - i for i in range(BATCH)]
    stacks = (torch.randn(4, 3, 2, BATCH), torch.stack(shifted, -1), torch.randn(*shape, BATCH))
    plain = (stacks[0][..., 0], last, stacks[2][..., 0])
    arguments = [stacks[i] if batched[i] else plain[i] for i in range(3)]
    dims = tuple(-1 if flag else None for flag in batched)

    def put(x, index, values, put=pypto.index_put):
        return put(x, [*indices[:-1], index], values, **options)

    def gradient(x, index, values):
        return torch.func.grad(lambda v: put(x, index, v).square().sum())(values)

    def one_by_one(function):
        samples = [
            [a[..., i] if flag else a for a, flag in zip(arguments, batched, strict=True)]
            for i in range(BATCH)
        ]
        return torch.stack([function(*sample) for sample in samples])

    expected = one_by_one(put)
    assert_same(torch.vmap(put, dims)(*arguments), expected)
    torch.testing.assert_close(torch.vmap(gradient, dims)(*arguments), one_by_one(gradient))
    if batched[0]:
        torch.vmap(put, dims)(*arguments, put=pypto.index_put_)
        assert_same(arguments[0].movedim(-1, 0), expected)
    else:
        with pytest.raises(RuntimeError, match="not batched"):
            torch.vmap(put, dims)(*arguments, put=pypto.index_put_)


def test_the_work_does_not_grow_with_the_batch():
    def operators(batch):
        arguments = (torch.zeros(batch, 5), torch.randint(5, (batch, 2)), torch.ones(batch, 2))
        with torch.profiler.profile() as profile:
            torch.vmap(pypto.index_put_)(*arguments)
        return sum(event.name == "pypto::index_put_" for event in profile.events())

    assert operators(2) == operators(50) > 0


def test_nested_batches():
    x, index, values = torch.zeros(2, 3, 5), torch.randint(5, (3, 4)), torch.randn(2, 4)
    inner = torch.vmap(pypto.index_put, (0, 0, None, None))
    result = torch.vmap(inner, (0, None, 0, None))(x, index, values, True)
    assert_same(result, x.scatter_add(2, index.expand(2, 3, 4), values[:, None].expand(2, 3, 4)))


def test_the_contract_holds_for_each_sample():
    put = torch.vmap(lambda *args: pypto.index_put_(*args, strict=True, tile_shape=[1]))
    x, values = torch.zeros(2, 3, 1, 1, 1), torch.ones(2, 1, 1, 1, 1)
    with pytest.raises(IndexError, match="index -1"):
        put(x, torch.tensor([[0], [-1]]), values)
    assert put(x, torch.tensor([[0], [2]]), values).flatten().tolist() == [1, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("outer", [0, None])
@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_the_contract_holds_in_nested_batches(outer, backend):
    inner = torch.vmap(lambda *args: pypto.index_put(*args, strict=True))
    put = torch.vmap(inner, (0, outer, 0))
    torch.compiler.reset()
    put = torch.compile(put, backend=backend, fullgraph=True) if backend else put
    x, values, index = torch.zeros(2, 2, 3), torch.ones(2, 2, 1), torch.tensor([[0], [2]])
    index = index if outer is None else index.repeat(2, 1, 1)
    assert put(x, index, values).tolist() == [[[1, 0, 0], [0, 0, 1]]] * 2
    with pytest.raises(IndexError, match="index -1"):
        put(x, index - 1, values)
