"""Data-parallel updates to an embedding table that is sharded by rows.

torchrun --nproc-per-node 2 examples/sharded_table.py
"""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, zeros

import pypto_ext as pypto


def main() -> None:
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    table = zeros(100_003, 64, device_mesh=mesh, placements=[Shard(0)])

    # Each rank has the tokens and gradients of its own batch.
    torch.manual_seed(dist.get_rank())
    tokens = DTensor.from_local(torch.randint(100_003, (512,)), mesh, [Shard(0)])
    gradients = DTensor.from_local(torch.ones(512, 64), mesh, [Shard(0)])
    pypto.index_put_(table, tokens, gradients, accumulate=True)

    updates = int(table.sum().full_tensor()) // 64  # type: ignore[attr-defined]
    if dist.get_rank() == 0:
        print(f"{updates} updates landed; rank 0 holds {len(table.to_local())} of 100003 rows")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
