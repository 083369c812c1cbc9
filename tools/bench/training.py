"""Seven programs as people train them: on mini-batches, and with code that breaks the graph.

Each is a model that returns its loss. `batches` gives its arguments for a run of steps.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torch_geometric.nn as G
from torch import Tensor, nn

from pypto_ext import torch_scatter

Batches = Iterator[tuple[Any, ...]]


def _zipf(size: int, count: int, power: float) -> Tensor:
    return torch.multinomial(torch.arange(10.0, size + 10) ** -power, count, True)


def _molecules(count: int) -> tuple[Tensor, Tensor]:
    """A batch of trees with a few rings: the edges, and each atom's molecule."""
    sizes, parts = torch.randint(10, 42, [count]), []
    for atoms, first in zip(sizes.tolist(), (sizes.cumsum(0) - sizes).tolist(), strict=True):
        child = torch.arange(1, atoms)
        tree = torch.stack([child, (child - torch.randint(1, 4, [atoms - 1])).clamp(min=0)])
        bonds = torch.cat([tree, torch.randint(atoms, [2, atoms // 9])], 1) + first
        parts += [bonds, bonds.flip(0)]
    return torch.cat(parts, 1), torch.arange(count).repeat_interleave(sizes)


def _sampled(nodes: int = 200_000, seeds: int = 256) -> Batches:
    """What a neighbour sampler yields from a power-law graph. The seeds come first."""
    rng = np.random.default_rng(0)
    degree = np.clip((rng.pareto(1.8, nodes) + 1) * 9, 1, 5000).astype(int)
    start, stubs = np.cumsum(degree) - degree, rng.permutation(np.repeat(np.arange(nodes), degree))
    for _ in range(8):
        local, frontier = np.full(nodes, -1), rng.choice(nodes, seeds, replace=False)
        local[frontier], known, edges = np.arange(seeds), seeds, []
        for fanout in (15, 10):
            target = np.repeat(frontier, np.minimum(degree[frontier], fanout))
            source = stubs[start[target] + rng.integers(0, degree[target])]
            frontier = source[np.sort(np.unique(source, return_index=True)[1])]
            frontier = frontier[local[frontier] < 0]
            local[frontier], known = known + np.arange(len(frontier)), known + len(frontier)
            edges.append(np.stack([local[source], local[target]]))
        graph = torch.from_numpy(np.concatenate(edges, 1))
        yield torch.randn(known, 100), graph, torch.randint(47, [seeds])


class Molecules(nn.Module):
    """Four GINE layers and mean pooling, on 64 new molecules in each step."""

    def __init__(self, width: int = 128, layers: int = 4) -> None:
        super().__init__()
        self.atom, self.head = nn.Embedding(119, width), nn.Linear(width, 1)
        self.bonds = nn.ModuleList(nn.Embedding(5, width) for _ in range(layers))
        self.convs = nn.ModuleList(G.GINEConv(G.MLP([width] * 3, norm=None)) for _ in range(layers))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(layers))

    def forward(self, z: Tensor, edges: Tensor, bond: Tensor, batch: Tensor, y: Tensor) -> Tensor:
        h = self.atom(z)
        for conv, norm, bonds in zip(self.convs, self.norms, self.bonds, strict=False):
            h = h + norm(conv(h, edges, bonds(bond))).relu()
        return F.mse_loss(self.head(G.global_mean_pool(h, batch, len(y))), y)

    def batches(self) -> Batches:
        for edges, batch in (_molecules(64) for _ in range(12)):
            atoms, bonds = torch.randint(10, batch.shape), torch.randint(5, edges.shape[1:])
            yield atoms, edges, bonds, batch, torch.randn(64, 1)


class SampledSage(nn.Module):
    """Two GraphSAGE layers, on the neighbourhoods of 256 new seeds in each step."""

    def __init__(self) -> None:
        super().__init__()
        self.net = G.GraphSAGE(100, 128, num_layers=2, out_channels=47)

    def forward(self, x: Tensor, edges: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.net(x, edges)[: len(y)], y)

    def batches(self) -> Batches:
        return _sampled()


class SampledAttention(nn.Module):
    """Two GAT layers of different shapes. Adding self loops breaks the graph inside each."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = G.GATConv(100, 32, heads=4), G.GATConv(128, 47)

    def forward(self, x: Tensor, edges: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.second(F.elu(self.first(x, edges)), edges)[: len(y)], y)

    def batches(self) -> Batches:
        return _sampled()


class Links(nn.Module):
    """GraphSAGE on a fixed graph of users and films, and a dot product for each new pair."""

    RATES, RATED = ("user", "rates", "film"), ("film", "rated", "user")

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.user, self.film = nn.Embedding(3000, width), nn.Embedding(9000, width)
        kinds = ["user", "film"], [self.RATES, self.RATED]
        self.net = G.to_hetero(G.GraphSAGE(width, width, num_layers=2), kinds)

    def forward(self, graph: dict[Any, Tensor], pairs: Tensor, y: Tensor) -> Tensor:
        h = self.net({"user": self.user.weight, "film": self.film.weight}, graph)
        scores = (h["user"][pairs[0]] * h["film"][pairs[1]]).sum(-1)
        return F.binary_cross_entropy_with_logits(scores, y)

    def batches(self) -> Batches:
        edges = torch.stack([_zipf(3000, 100_000, 0.7), _zipf(9000, 100_000, 1.0)])
        graph = {self.RATES: edges, self.RATED: edges.flip(0)}
        for _ in range(8):
            wrong = torch.stack([torch.randint(3000, [20_000]), torch.randint(9000, [20_000])])
            pairs = torch.cat([edges[:, torch.randint(100_000, [10_000])], wrong], 1)
            yield graph, pairs, (torch.arange(30_000) < 10_000).float()


class Mesh(nn.Module):
    """Two MeshGraphNet blocks, on a new mesh in each step."""

    def __init__(self, width: int = 128, blocks: int = 2) -> None:
        super().__init__()

        def mlp(inputs: int) -> nn.Module:
            first, second = nn.Linear(inputs, width), nn.Linear(width, width)
            return nn.Sequential(first, nn.ReLU(), second, nn.LayerNorm(width))

        self.of_node, self.of_edge, self.decode = mlp(11), mlp(3), nn.Linear(width, 2)
        self.edge = nn.ModuleList(mlp(3 * width) for _ in range(blocks))
        self.node = nn.ModuleList(mlp(2 * width) for _ in range(blocks))

    def forward(self, x: Tensor, edges: Tensor, e: Tensor, y: Tensor) -> Tensor:
        (source, target), x, e = edges, self.of_node(x), self.of_edge(e)
        for edge, node in zip(self.edge, self.node, strict=False):
            e = e + edge(torch.cat([x[target], x[source], e], -1))
            x = x + node(torch.cat([x, torch.zeros_like(x).index_add_(0, target, e)], -1))
        return F.mse_loss(self.decode(x), y)

    def batches(self) -> Batches:
        for rows in range(60, 66):
            grid = torch.arange(rows * 30).view(-1, 30)
            pairs = grid[1:], grid[:-1], grid[:, 1:], grid[:, :-1], grid[1:, 1:], grid[:-1, :-1]
            edges = torch.stack([torch.cat([e.flatten() for e in pairs[k::2]]) for k in (0, 1)])
            edges = torch.cat([edges, edges.flip(0)], 1)
            nodes, e = torch.randn(rows * 30, 11), torch.randn(edges.shape[1], 3)
            yield nodes, edges, e, torch.randn(rows * 30, 2)


class PointClouds(nn.Module):
    """Two edge convolutions over each point's 20 neighbours in a dense batch, and voxel pooling."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList([nn.Linear(6, 64), nn.Linear(128, 64)])
        self.head = nn.Linear(64, 40)

    def forward(self, pos: Tensor, near: Tensor, y: Tensor) -> Tensor:
        (b, n, k), x = near.shape, pos
        rows = (near + torch.arange(b).view(-1, 1, 1) * n).view(-1)
        for conv in self.convs:
            other = x.reshape(b * n, -1)[rows].view(b, n, k, -1)
            centre = x.unsqueeze(2).expand(-1, -1, k, -1)
            x = F.leaky_relu(conv(torch.cat([other - centre, centre], -1)), 0.2).max(2).values
        cell = (pos * 8).long().clamp(0, 7)
        voxel = (cell[..., 0] * 64 + cell[..., 1] * 8 + cell[..., 2]).unsqueeze(-1).expand_as(x)
        grid = x.new_zeros(b, 512, 64).scatter_reduce(1, voxel, x, "mean", include_self=False)
        return F.cross_entropy(self.head((x + grid.gather(1, voxel)).mean(1)), y)

    def batches(self) -> Batches:
        for pos in torch.rand(5, 4, 1024, 3):
            yield pos, torch.cdist(pos, pos).topk(20, largest=False).indices, torch.randint(40, [4])


class Pillars(nn.Module):
    """A lidar sweep's pillar encoder, with torch_scatter's functions and no `dim_size`."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.head = nn.Linear(7, 32), nn.Linear(64, 64), nn.Linear(64, 1)

    def forward(self, points: Tensor) -> Tensor:
        cell = (points[:, :2] / 0.32).floor().long().clamp(-200, 199) + 200
        pillar = torch.unique(cell[:, 0] * 400 + cell[:, 1], return_inverse=True)[1]
        centre = torch_scatter.scatter_mean(points[:, :3], pillar, dim=0)
        x = self.first(torch.cat([points, points[:, :3] - centre[pillar]], 1)).relu()
        x = torch.cat([x, torch_scatter.scatter_max(x, pillar, dim=0)[0][pillar]], 1)
        tops = torch_scatter.scatter_max(self.second(x).relu(), pillar, dim=0)[0]
        return (self.head(tops) - 1).square().mean()

    def batches(self) -> Batches:
        for n in torch.randint(50_000, 60_000, [6]).tolist():
            radius, angle = 2 + torch.empty(n).exponential_(1 / 8), torch.rand(n) * 6.283
            columns = [radius * angle.cos(), radius * angle.sin(), torch.randn(n), torch.rand(n)]
            yield (torch.stack(columns, 1),)


PROGRAMS: list[Any] = [Molecules, SampledSage, SampledAttention, Links, Mesh, PointClouds, Pillars]
