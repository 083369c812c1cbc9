"""One rank of test_sharded.py."""

import itertools
import sys

import pytest
import torch
import torch.distributed as dist
from oracle import assert_same
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode

import pypto_ext as pypto

T = torch.tensor


class Traffic(TorchDispatchMode):
    """The elements that this rank sends in each collective."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in op.namespace and not any(word in op.name() for word in ("wait", "wrap")):
            self.sent.append(args[0].numel())
        return op(*args, **(kwargs or {}))


def all_calls(shape):
    rows, columns = torch.randint(-shape[0], shape[0], (9,)), torch.randint(shape[1], (9,))
    mask = torch.rand(shape[:2]) < 0.5
    yield [rows], [9, *shape[1:]], {"strict": False}
    yield [rows % shape[0], columns.short()], [9, shape[2]], {"strict": True, "tile_shape": [2]}
    yield [None, columns[:, None]], [9, 1, 1], {}
    yield [rows, None, T(1)], [shape[1]], {}
    yield [mask], [int(mask.sum()), shape[2]], {}
    yield [mask], [], {}
    yield [rows * 2], [9, 1, shape[2]], {"skip_out_of_bounds": True}
    yield [rows], [9, *shape[1:]], {"accumulate_dtype": torch.float64}
    yield [rows], [9, *shape[1:]], {"reduce": "mean", "include_self": False}
    yield [rows, columns], [9, 1], {"reduce": "amax"}
    derivation = {
        "values_index": torch.randint(-4, 4, (9,)),
        "values_scale": torch.randn(shape[1:]),
    }
    yield [rows], [4, *shape[1:]], derivation


def check_placement(mesh, placements, shape):
    for (indices, values_shape, options), add in itertools.product(all_calls(shape), (False, True)):
        whole, values = torch.randn(shape), torch.randn(values_shape)
        add = (add or "accumulate_dtype" in options) and "reduce" not in options
        table = distribute_tensor(whole.clone(), mesh, placements, src_data_rank=None)
        memory, version = table.to_local().data_ptr(), table._version
        with Traffic() as traffic:
            assert pypto.index_put_(table, indices, values, add, **options) is table
        assert traffic.sent == []
        assert (table.placements, table.to_local().data_ptr()) == (tuple(placements), memory)
        assert table._version > version
        expected = pypto.index_put(whole, indices, values, add, **options)
        local = distribute_tensor(expected, mesh, placements, src_data_rank=None).to_local()
        assert_same(table.to_local().flatten(), local.flatten())


def check_traffic(mesh):
    whole, index, values = torch.randn(1000, 4), torch.randint(9, (11,)), torch.randn(11, 4)
    expected = pypto.index_put(whole, index, values, True)
    share = -(-11 // mesh.size())
    for placement, sent in [(Replicate(), []), (Shard(0), [share, 4 * share])]:
        table = distribute_tensor(whole.clone(), mesh, [Shard(0)])
        updates = [distribute_tensor(each, mesh, [placement]) for each in (index, values)]
        with Traffic() as traffic:
            result = pypto.index_put(table, *updates, True)
        assert traffic.sent == sent
        assert_same(result.full_tensor(), expected)
        assert_same(table.full_tensor(), whole)
    torch.compile(lambda *args: pypto.index_put_(*args, True), backend="eager")(
        table, index, values
    )
    assert_same(table.full_tensor(), expected)


def check_errors(mesh):
    table = distribute_tensor(torch.zeros(5, 2), mesh, [Shard(0)])
    # Only the last rank holds the bad index.
    own = T([5 if dist.get_rank() == mesh.size() - 1 else 0])
    with pytest.raises(IndexError, match=r"index 5 .* size 5"):
        pypto.index_put_(table, DTensor.from_local(own, mesh, [Shard(0)]), 1)
    with pytest.raises(IndexError, match=r"index 3 .* size 3"):
        pypto.index_put_(table, [0], torch.ones(3, 2), values_index=[3])
    with pytest.raises(RuntimeError, match="shape mismatch"):
        pypto.index_put_(table, T([True, True, False, False, False]), torch.ones(3, 2))
    with pytest.raises(NotImplementedError, match="no gradients"):
        pypto.index_put_(table, [0], torch.ones(2, requires_grad=True))
    with pytest.raises(NotImplementedError, match="expected Shard or Replicate"):
        pypto.index_put_(DTensor.from_local(torch.zeros(2), mesh, [Partial()]), [0], 1)
    assert not table.full_tensor().any()
    with torch.no_grad():
        pypto.index_put_(torch.nn.Parameter(table), [4], 1)
    assert table.full_tensor().sum() == 2


def main(rank, ranks, rendezvous):
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    choices = [Shard(0), Shard(1), Shard(2), Replicate()]
    line, square = init_device_mesh("cpu", (ranks,)), init_device_mesh("cpu", (2, ranks // 2))
    # Both shapes give uneven shards, and some empty ones.
    for shape in ([7, 5, 3], [1, 2, 6]):
        for mesh in (line, square):
            for placements in itertools.product(choices, repeat=mesh.ndim):
                check_placement(mesh, placements, shape)
    check_traffic(line)
    check_errors(line)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
