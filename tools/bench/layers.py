"""Programs that the backend is measured on: unchanged PyTorch Geometric layers, and particles."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

NODES, LINKS, CLASSES = 20_000, 5, 16


@dataclasses.dataclass
class Program:
    network: nn.Module
    # The arguments of each step in turn. The last is the labels, or None for no backward pass.
    batches: list[tuple[Any, ...]]


def power_law_edges(nodes: int = NODES) -> Tensor:
    """Each node links to ends of earlier edges, and so to a node as often as that is linked."""
    ends, draws = list(range(LINKS)), torch.rand(nodes, LINKS).tolist()
    for node in range(LINKS, nodes):
        others = [ends[int(draw * len(ends))] for draw in draws[node]]
        ends += [end for other in others for end in (node, other)]
    pairs = torch.tensor(ends[LINKS:]).view(-1, 2)
    pairs = torch.cat([pairs, pairs.flip(1)]).unique(dim=0)
    return pairs[torch.randperm(len(pairs))].T.contiguous()


class Stack(nn.Module):
    def __init__(self, layers: list[nn.Module], width: int, first: nn.Module | None = None) -> None:
        super().__init__()
        self.first, self.layers = first or nn.Identity(), nn.ModuleList(layers)
        self.last = nn.Identity() if first else nn.Linear(width, CLASSES)

    def forward(self, x: Tensor, *graph: Tensor) -> Tensor:
        x = self.first(x)
        for number, layer in enumerate(self.layers):
            x = layer(x.relu() if number else x, *graph)
        return self.last(x)


def _gine(width: int) -> nn.Module:
    from torch_geometric.nn import GINEConv

    return GINEConv(nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)))


def on_a_graph(kind: str, width: int = 64, heads: int = 0, **options: Any) -> Program:
    from torch_geometric import nn as layers

    edges = power_law_edges()
    graph, first = [edges], None
    if kind == "APPNP":
        stack, first = [layers.APPNP(10, 0.1)], nn.Linear(width, CLASSES)
    elif kind == "GINEConv":
        stack = [_gine(width) for _ in range(2)]
        graph.append(torch.randn(edges.shape[1], width))
    elif kind == "PNAConv":
        degrees, reductions = edges[1].bincount().bincount(), ["mean", "min", "max", "std"]
        stack = [layers.PNAConv(width, width, reductions, ["identity"], degrees)]
    elif kind == "EdgeConv":
        stack = [layers.EdgeConv(nn.Linear(2 * width, width)) for _ in range(2)]
    else:
        shape = (width, width // heads, heads) if heads else (width, width)
        stack = [getattr(layers, kind)(*shape, **options) for _ in range(2)]
    batch = (torch.randn(NODES, width), *graph, torch.randint(CLASSES, [NODES]))
    return Program(Stack(stack, width, first), [batch])


def molecules(width: int = 64) -> Program:
    """Batches of 128 rings of 10 to 40 atoms."""
    batches = []
    for _ in range(8):
        sizes = torch.randint(10, 41, [128])
        atoms, starts = torch.arange(int(sizes.sum())), sizes.cumsum(0) - sizes
        first, size = starts.repeat_interleave(sizes), sizes.repeat_interleave(sizes)
        bonds = torch.stack([atoms, first + (atoms - first + 1) % size])
        edges = torch.stack([bonds, bonds.flip(0)], 2).flatten(1)
        features = [torch.randn(count, width) for count in (len(atoms), edges.shape[1])]
        batches.append((features[0], edges, features[1], torch.randint(CLASSES, [len(atoms)])))
    return Program(Stack([_gine(width) for _ in range(2)], width), batches)


class CloudInCell(nn.Module):
    """Spreads each particle's mass over the corners of its cell, and reads the density back."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, positions: Tensor, mass: Tensor) -> Tensor:
        cell = positions.floor()
        within, low = positions - cell, cell.long()
        grid, corners = mass.new_zeros([self.side] * 3), []
        for corner in itertools.product((0, 1), repeat=3):
            index = tuple((low[:, d] + up) % self.side for d, up in enumerate(corner))
            x, y, z = (within[:, d] if up else 1 - within[:, d] for d, up in enumerate(corner))
            corners.append((index, x * y * z))
            grid.index_put_(index, mass * corners[-1][1], accumulate=True)
        return sum((grid[index] * weight for index, weight in corners), torch.zeros_like(mass))


def particles(count: int = 500_000, side: int = 64) -> Program:
    return Program(CloudInCell(side), [(torch.rand(count, 3) * side, torch.rand(count), None)])


class CarriedEdges(nn.Module):
    """Each layer's value for an edge is made from the last layer's."""

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        self.depth, self.first = depth, nn.Linear(width, width)

    def forward(self, x: Tensor, e: Tensor, source: Tensor, target: Tensor) -> Tensor:
        x = self.first(x)
        for _ in range(self.depth):
            e = e + (x[source] * x[target] + e).tanh() * 0.1
            x = x.index_add(0, target, e)
        return x


def carried_edges(depth: int = 8, nodes: int = 2000, edges: int = 30_000) -> Program:
    x, e = torch.randn(nodes, CLASSES), torch.randn(edges, CLASSES) / 10
    batch = (x, e, *torch.randint(nodes, [2, edges]), torch.randint(CLASSES, [nodes]))
    return Program(CarriedEdges(depth, CLASSES), [batch])


def gaussians(edges: int = 4) -> Program:
    """Its rows have four axes, and 19,200 elements."""
    from torch_geometric.nn import GMMConv

    layer = GMMConv(8, 32, dim=3, kernel_size=25, separate_gaussians=True)
    graph = torch.randint(edges, [2, edges]), torch.rand(edges, 3)
    return Program(layer, [(torch.randn(edges, 8), *graph, torch.randint(32, [edges]))])


HEADLINE: dict[str, Callable[[], Program]] = {
    "GCNConv": lambda: on_a_graph("GCNConv"),
    "SAGEConv": lambda: on_a_graph("SAGEConv"),
    "APPNP": lambda: on_a_graph("APPNP"),
    "GATConv": lambda: on_a_graph("GATConv", heads=4),
    "TransformerConv": lambda: on_a_graph("TransformerConv", heads=4),
    "ResGatedGraphConv": lambda: on_a_graph("ResGatedGraphConv"),
    "GINEConv": lambda: on_a_graph("GINEConv"),
    "PNAConv": lambda: on_a_graph("PNAConv"),
    "cloud in cell": particles,
}
OTHERS: dict[str, Callable[[], Program]] = {
    "molecules": molecules,
    "8 layers that carry their edges": carried_edges,
    "GMMConv, 4 edges": gaussians,
    "GCNConv, width 20": lambda: on_a_graph("GCNConv", 20),
    "SAGEConv, max": lambda: on_a_graph("SAGEConv", aggr="max"),
    "SAGEConv, std, width 128": lambda: on_a_graph("SAGEConv", 128, aggr="std"),
    "SAGEConv, softmax, width 32": lambda: on_a_graph("SAGEConv", 32, aggr="softmax"),
    "GATConv, 8 heads": lambda: on_a_graph("GATConv", heads=8),
    "GATv2Conv": lambda: on_a_graph("GATv2Conv", heads=4),
    "EdgeConv, width 32": lambda: on_a_graph("EdgeConv", 32),
    "GENConv, width 48": lambda: on_a_graph("GENConv", 48),
}
