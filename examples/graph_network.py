"""A graph network's training step, in plain PyTorch. Try it with and without the drop-in:

python examples/graph_network.py
python -m pypto_ext run --report examples/graph_network.py
"""

from __future__ import annotations

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn


def make_step(nodes: int = 20_000, edges: int = 100_000) -> Callable[[], Tensor]:
    torch.manual_seed(0)
    layers = nn.ModuleList([nn.Linear(64, 64), nn.Linear(64, 64)])
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.01)
    features, labels = torch.randn(nodes, 64), torch.randint(64, (nodes,))
    source, destination = torch.randint(nodes, (2, edges))

    def step() -> Tensor:
        x = features
        for layer in layers:
            x = layer(x).relu()
            x = x.index_put((destination,), x[source], accumulate=True)
        loss = nn.functional.cross_entropy(x, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


if __name__ == "__main__":
    train = make_step()
    train()
    start = time.perf_counter()
    losses = [train() for _ in range(5)]
    print(f"{(time.perf_counter() - start) * 200:.0f} ms a step; loss {losses[-1]:.6f}")
