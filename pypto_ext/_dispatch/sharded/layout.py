"""How one call lies over a device mesh."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from ..._runtime.unstable import without_modes

# By rank and name. Ranks may be threads of one process, and each has a mesh of its own.
_meshes: dict[tuple[int, str], DeviceMesh] = {}


@functools.cache
def _description(mesh: DeviceMesh) -> tuple[str, list[bool]]:
    with without_modes():
        ranks = mesh.mesh
        name = f"{mesh.device_type} {mesh.mesh_dim_names} {ranks.tolist()}"
        return name, [bool((ranks.diff(dim=dim) > 0).all()) for dim in range(mesh.ndim)]


def describe(mesh: DeviceMesh) -> tuple[str, list[bool]]:
    """A name that means this mesh in any process, and whether ranks rise along each dimension."""
    name, rising = _description(mesh)
    # An equal mesh may be left from a process group that is gone.
    _meshes[torch.distributed.get_rank(), name] = mesh
    return name, rising


class Layout(NamedTuple):
    """It reaches the local operators as text, so that a compiled graph can hold it."""

    mesh_name: str
    # For each dimension of the mesh, the one of the table that it shards, or None.
    shards: list[int | None]
    # The dimensions of the mesh that split the positions into batches, one for each rank.
    routed: list[int]
    # Whether values, values_index and values_scale differ from position to position.
    varies: list[bool]
    # The positions that one step along the split dimension passes is the product of later sizes.
    batch_dim: int
    options: dict[str, Any]

    def text(self) -> str:
        precise = self.options.get("accumulate_dtype")
        options = {**self.options, "accumulate_dtype": precise and str(precise).split(".")[1]}
        return json.dumps(self._replace(options=options))

    @staticmethod
    def read(text: str) -> Layout:
        layout = Layout(*json.loads(text))
        if precise := layout.options["accumulate_dtype"]:
            layout.options["accumulate_dtype"] = getattr(torch, precise)
        return layout

    @property
    def mesh(self) -> DeviceMesh:
        return _meshes[torch.distributed.get_rank(), self.mesh_name]

    def sharding(self, dim: int) -> list[int]:
        """The dimensions of the mesh that shard this one of the table."""
        return [mesh_dim for mesh_dim, own in enumerate(self.shards) if own == dim]


def own_chunk(mesh: DeviceMesh, mesh_dims: Sequence[int], size: int) -> tuple[int, int]:
    """Where this rank's part starts, and its size. Each mesh dimension cuts as torch.chunk does."""
    coordinate, start = mesh.get_coordinate(), 0
    assert coordinate is not None
    for mesh_dim in mesh_dims:
        chunk = (size + mesh.size(mesh_dim) - 1) // mesh.size(mesh_dim)
        before = torch.sym_min(chunk * coordinate[mesh_dim], size)
        start, size = start + before, torch.sym_min(chunk, size - before)
    return start, size


def owners(mesh: DeviceMesh, mesh_dims: Sequence[int], size: int, entries: Tensor) -> Tensor:
    """The coordinate, along the last of those mesh dimensions, of the part that holds each entry.

    It is -1 for an entry that is outside.
    """
    outside = (entries < 0) | (entries >= size)
    sizes = entries.new_tensor(size)
    for mesh_dim in mesh_dims:
        chunk = ((sizes + mesh.size(mesh_dim) - 1) // mesh.size(mesh_dim)).clamp_min(1)
        owner = entries // chunk
        if mesh_dim != mesh_dims[-1]:
            entries, sizes = entries - owner * chunk, torch.minimum(chunk, sizes - owner * chunk)
    return owner.masked_fill_(outside, -1)
