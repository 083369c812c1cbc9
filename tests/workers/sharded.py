"""One rank of test_sharded.py: it takes RANK RANKS RENDEZVOUS CHECK..."""

import collections
import itertools
import random
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.fx.passes.reinplace import _maybe_get_inplace_op

import pypto_ext as pypto
from tests.generators import calls
from tests.oracle import assert_same

T = torch.tensor
REDUCTIONS = [None, "sum", "prod", "amax", "amin", "mean"]
# Whether PyTorch can move a shard that is empty along two dimensions.
PADS_EMPTY_SHARDS = not calls.outcome(torch.nn.functional.pad, torch.zeros(0, 0), [0, 0, 0, 1])


class Traffic:
    """The collectives that run, and the bytes that all-to-alls deliver here, our own included."""

    def __enter__(self):
        self.received, self.exchange = [], dist.all_to_all_single

        def counted(arrived, *rest, **keywords):
            self.received.append(arrived.nbytes)
            return self.exchange(arrived, *rest, **keywords)

        dist.all_to_all_single = counted
        self.profile = torch.profiler.profile(profile_memory=True).__enter__()
        return self

    def __exit__(self, *error):
        self.profile.__exit__(*error)
        dist.all_to_all_single = self.exchange
        events = self.profile.profiler.kineto_results.events()
        self.collectives = [e.name() for e in events if e.name().startswith("c10d::")]
        changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
        self.peak = max(itertools.accumulate((change for _, change in changes), initial=0))


def spread(tensor, mesh, placements):
    return distribute_tensor(tensor.detach().clone(), mesh, placements, src_data_rank=None)


def draw_placements(rng, mesh, shape):
    dims = [0, *range(len(shape))] if shape else []
    if mesh.ndim > 1 and not PADS_EMPTY_SHARDS:
        dims = [dim for dim in dims if shape[dim] >= mesh.size()]
    return [rng.choice([Replicate(), *map(Shard, dims)]) for _ in mesh.shape]


def draw_operand(rng, mesh, tensor):
    if not torch.is_tensor(tensor) or rng.random() < 0.25:
        return tensor
    return spread(tensor, mesh, draw_placements(rng, mesh, tensor.shape))


def whole(tensor):
    # torch 2.7 cannot gather uneven shards that hold no element.
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def plain(tensor):
    return tensor.resolve_conj().resolve_neg().contiguous() if torch.is_tensor(tensor) else tensor


def generated(meshes, seeds, dtypes):
    """Calls whose every tensor lies anyhow. All ranks draw the same."""
    for seed in seeds:
        rng = random.Random(seed)
        call = calls.draw_call(rng)
        index_dtypes = {
            index.dtype
            for index in (*call.indices, call.options.get("values_index"))
            if index is not None
        }
        # A change of placement gathers the index, which gloo can do only in these dtypes.
        movable = index_dtypes <= {torch.long, torch.int, torch.bool, torch.int8}
        if call.buffer.dtype in dtypes and movable and len(call.layout.shape) < 7:
            options = {"reduce": "sum" if call.accumulate else None, **call.options}
            options = {name: plain(given) for name, given in options.items()}
            x, values = plain(call.layout.view(call.buffer)), plain(call.values)
            yield seed, rng, rng.choice(meshes), x, list(map(plain, call.indices)), values, options


def check_results(line, square):
    dtypes = (torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int32, torch.long)
    reached = collections.Counter()
    for seed, rng, mesh, x, indices, values, options in generated(
        [line, square], range(900), dtypes
    ):
        expected = x.clone()
        error = calls.outcome(pypto.index_put_, expected, indices, values, **options)
        placements = draw_placements(rng, mesh, x.shape)
        table = spread(x, mesh, placements)
        memory, version = table.to_local().data_ptr(), table._version
        operands = [[draw_operand(rng, mesh, i) for i in indices], draw_operand(rng, mesh, values)]
        options = {name: draw_operand(rng, mesh, given) for name, given in options.items()}
        put = rng.choice([pypto.index_put_, torch.ops.pypto.index_update_])
        try:
            assert calls.outcome(put, table, *operands, **options) is error
            assert (table.placements, table.to_local().data_ptr()) == (tuple(placements), memory)
            assert error or table._version > version
            assert_same(
                table.to_local().flatten(), spread(expected, mesh, placements).to_local().flatten()
            )
        except Exception as cause:
            raise AssertionError(f"seed {seed} failed") from cause
        reached.update([error, options["reduce"], mesh.ndim])
        reached["mask"] += any(i is not None and i.dtype == torch.bool for i in indices)
        reached["gathered"] += "values_index" in options
    assert min(reached[kind] for kind in (*REDUCTIONS, IndexError, 1, 2, "mask", "gathered")) > 4


def gradients(put, x, indices, values, options, weights):
    given = [each for each in (x, values, options.get("values_scale")) if each is not None]
    leaves = [each.detach().requires_grad_() for each in given]
    scale = {"values_scale": leaves[2]} if len(leaves) > 2 else {}
    result = put(leaves[0].clone(), indices, leaves[1], **{**options, **scale})
    return [whole(each) for each in (result, *torch.autograd.grad(result, leaves, weights))]


def check_gradients(line, square):
    reached = collections.Counter()
    drawn = generated(
        [line, square if PADS_EMPTY_SHARDS else line], range(1000, 1700), calls.COMMON
    )
    for seed, rng, mesh, x, indices, values, options in drawn:
        options.pop("accumulate_dtype", None)
        options["strict"] = False
        x, values = (each.double().nan_to_num(0, 3, -3) for each in (x, values))
        if "values_scale" in options:
            options["values_scale"] = options["values_scale"].double()
        if calls.outcome(pypto.index_put, x, indices, values, **options):
            continue
        weights, put = torch.randn_like(x), rng.choice([pypto.index_put_, pypto.index_put])
        expected = gradients(put, x, indices, values, options, weights)
        table, weights = (
            spread(t, mesh, draw_placements(rng, mesh, x.shape)) for t in (x, weights)
        )
        operands = [[draw_operand(rng, mesh, i) for i in indices], draw_operand(rng, mesh, values)]
        options = {name: draw_operand(rng, mesh, given) for name, given in options.items()}
        try:
            torch.testing.assert_close(gradients(put, table, *operands, options, weights), expected)
        except Exception as cause:
            raise AssertionError(f"seed {seed} failed") from cause
        reached.update([options["reduce"], len(expected)])
    assert min(reached[kind] for kind in (*REDUCTIONS, 4)) > 2


def check_compiled(line, square):
    x, index, values = torch.randn(9, 4), torch.randint(9, (11,)), torch.randn(11, 4)
    scale, weights = torch.randn(11, 1), torch.randn(9, 4)
    sharded = [spread(each, line, [Shard(0)]) for each in (x, index, values, scale, weights)]
    # The last comes from the compiler's cache, which the ranks share though their shards differ.
    for backend, reduce in [
        ("aot_eager", None),
        ("aot_eager", "mean"),
        *[("inductor", "amax")] * 2,
    ]:
        dist.barrier()
        torch.compiler.reset()
        put = torch.compile(pypto.index_put, backend=backend, fullgraph=True)
        outcomes = [
            gradients(function, *given[:3], {"reduce": reduce, "values_scale": given[3]}, given[4])
            for function, given in [
                (put, sharded),
                (pypto.index_put, (x, index, values, scale, weights)),
            ]
        ]
        torch.testing.assert_close(*outcomes)

    def step(table, index, values):
        pypto.index_put_(table, index, values * 2, True)

    table = spread(torch.zeros(100_000, 4), line, [Shard(0)])
    step = torch.compile(step, fullgraph=True)
    step(table, *sharded[1:3])
    with Traffic() as traffic:
        step(table, *sharded[1:3])
    assert traffic.peak < table.to_local().nbytes / 10
    expected = pypto.index_put(torch.zeros(9, 4), index.repeat(2), values.repeat(2, 1) * 2, True)
    assert_same(table.full_tensor()[:9], expected)


def check_traffic(line, square):
    torch.manual_seed(dist.get_rank())
    table = spread(torch.zeros(50_000, 32), line, [Shard(0)])
    index, values = torch.randint(50_000, (4096,)), torch.randn(4096, 32)
    batch = index.nbytes + values.nbytes

    def exchange(index):
        operands = [DTensor.from_local(each, line, [Shard(0)]) for each in (index, values)]
        with Traffic() as traffic:
            pypto.index_put_(table, *operands, True)
        # The counts, then the updates.
        assert traffic.collectives == ["c10d::alltoall_base_"] * 2
        return sum(traffic.received) / batch

    received = exchange(index)
    assert 0.9 < received < 1.1
    print(f"{received:.2f}")
    # The owner of a hot row receives all of its updates.
    assert round(exchange(index * 0), 1) == line.size() * (dist.get_rank() == 0)
    with Traffic() as traffic:
        pypto.index_put_(table, T([1, 49_999]), T(1.0))
    assert traffic.collectives == []


def check_masks(line, square):
    table = spread(torch.zeros(4000, 1000), line, [Shard(0)])
    shard = table.to_local().nbytes
    for share, fills, most in [(0.0001, False, 0.05), (0.0001, True, 0.05), (0.5, True, 0.05)]:
        torch.manual_seed(1)
        mask = torch.rand(table.shape) < share
        values = T(2.0) if fills else torch.randn(int(mask.sum()))
        expected = pypto.index_put(table.full_tensor(), mask, values)
        operands = [
            spread(mask, line, [Shard(0)]),
            values if fills else spread(values, line, [Shard(0)]),
        ]
        with Traffic() as traffic:
            pypto.index_put_(table, *operands)
        assert traffic.peak < most * shard, (share, fills, traffic.peak / shard)
        assert_same(table.full_tensor(), expected)


def check_errors(line, square):
    table = spread(torch.zeros(5, 2), line, [Shard(0)])
    # Only the last rank holds the bad index.
    last = line.size() - 1
    own = DTensor.from_local(T([5 if dist.get_rank() == last else 0]), line, [Shard(0)])
    with pytest.raises(IndexError, match=rf"index 5 .* size 5 \(indices, position {last}\)"):
        pypto.index_put_(table, own, 1)
    with pytest.raises(IndexError, match=r"index 3 .* size 3"):
        pypto.index_put_(table, [0], torch.ones(3, 2), values_index=[3])
    with pytest.raises(RuntimeError, match="shape mismatch"):
        pypto.index_put_(table, T([True, True, False, False, False]), torch.ones(3, 2))
    with pytest.raises(TypeError, match="expected a DTensor"):
        torch.ops.pypto.index_put(table, [T([0])], torch.ones(2, requires_grad=True))
    with pytest.raises(TypeError, match="input is a plain tensor"):
        pypto.index_put_(torch.zeros(9), own, 1)
    with pytest.raises(NotImplementedError, match="expected Shard or Replicate"):
        pypto.index_put_(DTensor.from_local(torch.zeros(2), line, [Partial()]), [0], 1)
    mask = T([0, 1, 1, 0, 0], dtype=torch.uint8)
    for each in (mask, spread(mask, line, [Shard(0)])):
        with pytest.raises(IndexError, match=r"\.bool\(\).*\.long\(\)"):
            pypto.index_put_(table, each, 1)
        positions = pypto.index_put(table, each, torch.arange(5.0)[:, None])
        assert positions.full_tensor()[:, 0].tolist() == [4, 2, 0, 0, 0]
    # A compiler that makes this work in place keeps its readers.
    assert _maybe_get_inplace_op(torch.ops.pypto._shard_update.default)._schema.returns
    assert not table.full_tensor().any()
    with torch.no_grad():
        pypto.index_put_(torch.nn.Parameter(table), [4], 1)
    assert table.full_tensor().sum() == 2
    leaf = table.detach().requires_grad_()
    loss = pypto.index_put(leaf, [1], 2, reduce="prod").square().sum()
    with pytest.raises((RuntimeError, NotImplementedError)):
        torch.autograd.grad(torch.autograd.grad(loss, leaf, create_graph=True)[0].sum(), leaf)


def main(rank, ranks, rendezvous, *checks):
    warnings.simplefilter("ignore")
    ranks = int(ranks)
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=int(rank), world_size=ranks)
    line, square = init_device_mesh("cpu", (ranks,)), init_device_mesh("cpu", (2, ranks // 2))
    for name in checks:
        torch.manual_seed(0)
        globals()[f"check_{name}"](line, square)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
