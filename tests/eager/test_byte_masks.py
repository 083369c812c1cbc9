"""A uint8 index is positions, and is refused where it could as well be PyTorch's mask."""

import collections
import random

import pytest
import torch

import pypto_ext as pypto
from tests.support import message

pytestmark = pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
T = torch.tensor
BOTH = r"\.bool\(\).*\.long\(\)"


def as_bytes(entries):
    return T(entries, dtype=torch.uint8)


def test_the_call_that_is_valid_both_ways(device):
    x, index = torch.zeros(3).to(device), as_bytes([0, 1, 1]).to(device)
    with pytest.raises(IndexError, match=BOTH):
        pypto.index_put_(x, index, 5.0)
    assert x.tolist() == [0, 0, 0]
    values = T([4.0, 5, 6]).to(device)
    assert pypto.index_put(x, index, values).tolist() == [4, 6, 0]
    assert pypto.index_put(x, index, 5.0, skip_out_of_bounds=True).tolist() == [5, 5, 0]
    assert pypto.index_put(x, index.clamp(min=1), values, strict=True).tolist() == [0, 6, 0]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_call_that_is_valid_only_with_a_mask(device):
    call = [each.to(device) for each in (torch.zeros(3), as_bytes([0, 1, 1]), T([4.0, 5]))]
    assert ".bool()" in message(RuntimeError, pypto.index_put_, *call)


def test_generated_calls_against_both_of_pytorchs_readings():
    def reading(dtype):
        try:
            return x.index_put(
                [i.to(dtype) if i.dtype == torch.uint8 else i for i in indices], values, add
            )
        except (IndexError, RuntimeError):
            return None

    reached = collections.Counter()
    for seed in range(3000):
        rng, _ = random.Random(seed), torch.manual_seed(seed)
        shape = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        x, add, rank = torch.rand(shape), rng.random() < 0.3, rng.randint(1, len(shape))
        indices = [torch.randint(rng.choice([2, 2, 3]), shape[:rank], dtype=torch.uint8)]
        if rank < len(shape) and rng.random() < 0.3:
            indices.append(rng.choice([T([0]), torch.randint(2, [shape[rank]], dtype=torch.uint8)]))
        values = torch.rand([rng.randint(1, 3) for _ in range(rng.randint(0, len(shape)))])
        if values.numel() == 1:
            values = values.view([])
        masks, positions = reading(torch.bool), reading(torch.long)
        if positions is not None and (masks is None or torch.equal(masks, positions)):
            reached["positions" if masks is None else "the same"] += 1
            assert torch.equal(pypto.index_put(x, indices, values, add), positions), seed
        elif masks is not None:
            reached["masks" if positions is None else "both"] += 1
            with pytest.raises(
                (IndexError, RuntimeError), match=r"\.bool\(\)" if positions is None else BOTH
            ):
                pypto.index_put(x, indices, values, add)
    assert len(reached) == 4 and min(reached.values()) >= 10, reached


def test_vmap_asks_of_each_sample():
    def put(index, values):
        return pypto.index_put(torch.zeros(3), index, values)

    batch, values = as_bytes([[0, 1, 1], [2, 0, 0]]), T([[4.0, 5, 6], [7, 8, 9]])
    assert torch.vmap(put)(batch, values).tolist() == [[4, 6, 0], [9, 0, 7]]
    nested = torch.vmap(torch.vmap(put))
    assert nested(batch[None], values[None]).tolist() == [[[4, 6, 0], [9, 0, 7]]]
    for run, arguments in [
        (torch.vmap(put), (batch, values[:, 0])),
        (torch.vmap(put, (None, 0)), (batch[0], values[:, 0])),
        (nested, (batch[None], values[None, :, 0])),
    ]:
        with pytest.raises(IndexError, match=BOTH):
            run(*arguments)


class Put(torch.nn.Module):
    def forward(self, x, index):
        return pypto.index_put(x, index, 5.0)


@pytest.mark.slow
def test_compiled_and_exported():
    call = (torch.zeros(3), as_bytes([0, 1, 1]))
    program = torch.export.export(Put(), call)
    for run in (program.module(), torch.compile(Put())):
        with pytest.raises(IndexError, match=BOTH):
            run(*call)
    with pytest.raises(IndexError, match=BOTH):
        program.run_decompositions(pypto.decompositions())
