"""PyPTO's names for dtypes, and its way of making a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import torch

DT_INT8 = torch.int8
DT_UINT8 = torch.uint8
DT_INT16 = torch.int16
DT_UINT16 = torch.uint16
DT_INT32 = torch.int32
DT_UINT32 = torch.uint32
DT_INT64 = torch.int64
DT_UINT64 = torch.uint64
DT_BF16 = torch.bfloat16
DT_FP16 = torch.float16
DT_FP32 = torch.float32

INDEX_DTYPES = (DT_INT8, DT_UINT8, DT_INT16, DT_UINT16, DT_INT32, DT_UINT32, DT_INT64, DT_UINT64)
VALUE_DTYPES = (*INDEX_DTYPES, DT_BF16, DT_FP16, DT_FP32)


def tensor(
    shape: Sequence[int],
    dtype: torch.dtype = DT_FP32,
    *,
    device: torch.device | str | None = None,
) -> torch.Tensor:
    """Returns zeros of this *shape*, as in PyPTO. `torch.tensor` would take the list as data.

    Args:
        shape: the tensor's sizes.
        dtype: a torch dtype. PyPTO's names for them are `DT_INT8`, `DT_UINT8` and so on up to 64
            bits, `DT_BF16`, `DT_FP16` and `DT_FP32`.
        device: where to make it.

    Example:
        >>> pypto.tensor([3], pypto.DT_INT32)
        tensor([0, 0, 0], dtype=torch.int32)

    In plain PyTorch:
        >>> torch.zeros([3], dtype=torch.int32)
        tensor([0, 0, 0], dtype=torch.int32)
    """
    return torch.zeros(shape, dtype=dtype, device=device)
