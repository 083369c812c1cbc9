"""Sending rows to the ranks that own them, and answers back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh


def _row_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape[1:]) * tensor.itemsize


def _as_bytes(tensor: Tensor) -> Tensor:
    """Rows of bytes on the memory of a new tensor."""
    return tensor.view(-1).view(torch.uint8).view(len(tensor), _row_bytes(tensor))


def _pack(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([_as_bytes(each.new_empty(each.shape).copy_(each)) for each in tensors], 1)


def _unpack(packed: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    tensors = [each.new_empty([len(packed), *each.shape[1:]]) for each in like]
    for tensor, part in zip(tensors, packed.split(list(map(_row_bytes, like)), 1), strict=True):
        _as_bytes(tensor).copy_(part)
    return tensors


class _Exchange:
    """Along one dimension of the mesh. Rows arrive in the order of their senders, then their own.

    Making one trades the counts, and with them whether any rank has found a fault.
    """

    def __init__(self, group: dist.ProcessGroup, owners: Tensor, fault: str | None) -> None:
        self.group, self.rows = group, len(owners)
        counts = torch.bincount(owners + 1, minlength=group.size() + 1)
        mine = torch.stack([counts[1:], torch.full_like(counts[1:], fault is not None)], 1)
        theirs = torch.empty_like(mine)
        dist.all_to_all_single(theirs, mine, group=group)
        nowhere, *self.sent = counts.tolist()
        self.received, faults = theirs.t().tolist()
        self.order = owners.argsort(stable=True)[nowhere:]
        self.fault = None
        if any(faults):
            messages = [None] * group.size()
            dist.all_gather_object(messages, fault, group=group)
            self.fault = messages[faults.index(1)]

    def _trade(self, packed: Tensor, sent: list[int], received: list[int]) -> Tensor:
        arrived = packed.new_empty([sum(received), packed.shape[1]])
        dist.all_to_all_single(arrived, packed, received, sent, group=self.group)
        return arrived

    def there(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        packed = _pack(tensors).index_select(0, self.order)
        return _unpack(self._trade(packed, self.sent, self.received), tensors)

    def back(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arrived = self._trade(_pack(tensors), self.received, self.sent)
        packed = arrived.new_zeros([self.rows, arrived.shape[1]])
        return _unpack(packed.index_copy_(0, self.order, arrived), tensors)


class Route:
    """One exchange for each mesh dimension, from the last, which keeps the batches in order."""

    def __init__(self) -> None:
        self._exchanges: list[_Exchange] = []

    def open(
        self,
        mesh: DeviceMesh,
        mesh_dims: Sequence[int],
        tensors: list[Tensor],
        owners: Callable[[int, list[Tensor]], Tensor],
        fault: str | None,
    ) -> list[Tensor]:
        """Delivers the rows of `tensors`. If any rank has a fault, all raise the first one."""
        for mesh_dim in reversed(mesh_dims):
            exchange = _Exchange(mesh.get_group(mesh_dim), owners(mesh_dim, tensors), fault)
            self._exchanges.append(exchange)
            fault = exchange.fault
            if fault is None:
                tensors = exchange.there(tensors)
        if fault is not None:
            raise IndexError(fault)
        return tensors

    def there(self, tensors: list[Tensor]) -> list[Tensor]:
        """Sends more rows the same way."""
        for exchange in self._exchanges if tensors else []:
            tensors = exchange.there(tensors)
        return tensors

    def back(self, tensors: list[Tensor]) -> list[Tensor]:
        """Answers each row that arrived. One that had no owner gets zeros."""
        for exchange in reversed(self._exchanges) if tensors else []:
            tensors = exchange.back(tensors)
        return tensors
