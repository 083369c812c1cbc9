"""Trains an embedding table that is sharded by rows, and compares it with one process.

torchrun --nproc-per-node 2 examples/sharded_embedding.py
"""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import pypto_ext as pypto

ITEMS, WIDTH, BATCH, STEPS = 1001, 16, 512, 30


def train(place: Callable[[Tensor], Tensor]) -> tuple[Tensor, list[float]]:
    """Fits each item's row to the mean of its noisy sightings."""
    torch.manual_seed(0)
    truth = torch.randn(ITEMS, WIDTH)
    table = place(torch.zeros(ITEMS, WIDTH)).requires_grad_()
    optimizer, losses = torch.optim.SGD([table], lr=0.25), []
    for _ in range(STEPS):
        items = torch.randint(ITEMS, (BATCH,))
        sightings = place(truth[items] + 0.1 * torch.randn(BATCH, WIDTH))
        # Rows that were not sighted keep their value, and so have no error.
        target = pypto.index_put(table, place(items), sightings, reduce="mean", include_self=False)
        loss = (target - table).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(float(loss.full_tensor() if isinstance(loss, DTensor) else loss))
    return table.detach(), losses


def main() -> None:
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    # Each rank keeps its rows of the table, and its part of every batch.
    table, losses = train(lambda whole: distribute_tensor(whole, mesh, [Shard(0)]))
    assert isinstance(table, DTensor)
    same = torch.equal(table.full_tensor(), train(lambda whole: whole)[0])
    if dist.get_rank() == 0:
        print(f"rank 0 holds {len(table.to_local())} of {ITEMS} rows")
        print(f"the loss fell {losses[0] / losses[-1]:.0f}-fold")
        print(f"the same bits as one process: {same}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
