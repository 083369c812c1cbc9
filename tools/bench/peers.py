"""What a user could write instead of index_put_, each in its best form.

Peers get their indices ready-made, as one flat index where that suits them, although a user who
holds several index tensors would have to compute it. All but JAX work on the same memory as we do.
"""

from __future__ import annotations

import functools
import importlib.util
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import pypto_ext

from .timing import Call
from .workloads import Case, Index


class Peer(NamedTuple):
    call: Call
    # For a peer with a table of its own: returns it, and sets it to zero.
    take_result: Callable[[], Tensor] | None = None


def _as_3d(case: Case) -> tuple[Tensor, Tensor]:
    """The table as [outer, places, row], and values to match."""
    workload = case.workload
    outer = math.prod(workload.shape[: workload.indexed[0]])
    return case.table.view(outer, workload.places, -1), case.values.view(outer, workload.n, -1)


def _squeezed(case: Case) -> tuple[Tensor, Tensor, int]:
    """The same with no dimension of size 1, and the dimension of the places."""
    table, values = _as_3d(case)
    return table.squeeze((0, 2)), values.squeeze((0, 2)), int(table.shape[0] > 1)


def _numpy(tensor: Tensor) -> Any:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def ours(case: Case, **options: Any) -> Peer:
    table, indices, values, add = case.table, case.indices, case.values, case.workload.accumulate
    put = pypto_ext.index_put_
    if options:
        return Peer(lambda i: put(table, indices[i], values, add, **options))
    return Peer(lambda i: put(table, indices[i], values, add))


def pytorch(case: Case) -> Peer:
    table, values, add = case.table, case.values, case.workload.accumulate
    indices: list[Any] = case.indices
    if case.workload.indexed[0] == 0:
        return Peer(lambda i: table.index_put_(indices[i], values, add))
    # The method takes no None.
    put = torch.ops.aten.index_put_.default
    return Peer(lambda i: put(table, indices[i], values, add))


def index_copy_or_add(case: Case) -> Peer:
    table, values, dim = _squeezed(case)
    method = table.index_add_ if case.workload.accumulate else table.index_copy_
    return Peer(lambda i: method(dim, case.places[i], values))


def scatter(case: Case) -> Peer:
    table, values, dim = _squeezed(case)
    shape = [-1 if number == dim else 1 for number in range(table.dim())]
    indices = [places.view(shape).expand_as(values) for places in case.places]
    method = table.scatter_add_ if case.workload.accumulate else table.scatter_
    return Peer(lambda i: method(dim, indices[i], values))


def inductor(case: Case) -> Peer:
    add = case.workload.accumulate

    def put(table: Tensor, index: Index, values: Tensor) -> None:
        torch.ops.aten.index_put_(table, index, values, add)

    torch.compiler.reset()
    compiled = torch.compile(put, fullgraph=True, dynamic=False)
    return Peer(lambda i: compiled(case.table, case.indices[i], case.values))


def numpy(case: Case) -> Peer | None:
    import numpy as np

    if case.workload.accumulate and case.table.dtype == torch.bfloat16:
        return None
    tensor, source, dim = _squeezed(case)
    table, values = _numpy(tensor), _numpy(source)
    keys: list[Any] = [(slice(None), p.numpy()) if dim else p.numpy() for p in case.places]
    if case.workload.accumulate:
        return Peer(lambda i: np.add.at(table, keys[i], values))
    return Peer(lambda i: table.__setitem__(keys[i], values))


def numba(case: Case) -> Peer:
    from . import numba_loops

    table, values = (_numpy(tensor) for tensor in _as_3d(case))
    bfloat16 = case.table.dtype == torch.bfloat16
    loop = numba_loops.choose(case.workload.accumulate, bfloat16, table.shape[2])
    # A loop can work out the place itself, so it takes the indices as a user holds them.
    indices = [[part.numpy() for part in index if part is not None] for index in case.indices]
    inner = case.workload.shape[case.workload.indexed[-1]]
    pairs = [(index[0], index[1] if len(index) > 1 else None) for index in indices]
    return Peer(lambda i: loop(table, pairs[i][0], pairs[i][1], inner, values))


def jax(case: Case) -> Peer:
    import jax
    import jax.numpy as jnp
    import numpy as np

    jax.config.update("jax_enable_x64", True)
    workload = case.workload
    tensor, source, dim = _squeezed(case)
    dtype = jnp.dtype(workload.dtype)
    values = jnp.array(_numpy(source).view(dtype))
    places = [jnp.array(each.numpy().astype(np.int32)) for each in case.places]
    state = [jnp.zeros(tensor.shape, dtype)]
    unique = workload.draw in ("unique", "run")

    @functools.partial(jax.jit, donate_argnums=0)
    def put(table: Any, index: Any, values: Any) -> Any:
        at = table.at[:, index] if dim else table.at[index]
        update = at.add if workload.accumulate else at.set
        return update(values, mode="promise_in_bounds", unique_indices=unique)

    def call(i: int) -> None:
        state[0] = put(state[0], places[i], values).block_until_ready()

    def take_result() -> Tensor:
        result = torch.from_numpy(np.array(state[0]).view(np.uint8)).view(tensor.dtype)
        state[0] = jnp.zeros(tensor.shape, dtype)
        return result.view(workload.shape)

    return Peer(call, take_result)


def dense(case: Case) -> Peer:
    """The limit: copy_ or add_ of as many bytes, onto a stretch of the table that moves on."""
    values, flat = case.values.view(-1), case.table.view(-1)
    if flat.numel() < values.numel():
        flat = torch.zeros_like(values)
    parts = [part for part in flat.split(values.numel()) if part.numel() == values.numel()]
    methods = [part.add_ if case.workload.accumulate else part.copy_ for part in parts[:1024]]
    return Peer(lambda i: methods[i % len(methods)](values))


PEERS: dict[str, Callable[[Case], Peer | None]] = {
    "index_copy_/add_": index_copy_or_add,
    "scatter_": scatter,
    "inductor": inductor,
    "numpy": numpy,
    "numba": numba,
    "jax": jax,
}


def missing() -> list[str]:
    return [name for name in ("numpy", "numba", "jax") if not importlib.util.find_spec(name)]
