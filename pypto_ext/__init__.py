"""A fast, reproducible index_put_ for PyTorch, on CPUs and Ascend NPUs."""

from . import _native, _vmap, compile, npu, sim  # noqa: F401  (each registers its kernels)
from .drop_in import disable, drop_in_counts, enable, enabled
from .dtypes import (
    DT_BF16,
    DT_FP16,
    DT_FP32,
    DT_INT8,
    DT_INT16,
    DT_INT32,
    DT_INT64,
    DT_UINT8,
    DT_UINT16,
    DT_UINT32,
    DT_UINT64,
    tensor,
)
from .ops import index_put, index_put_
from .planning import Plan, plan
from .tiling import get_vec_tile_shapes, set_vec_tile_shapes, vec_tile_shapes

__version__ = "0.1.0"

__all__ = [
    "DT_BF16",
    "DT_FP16",
    "DT_FP32",
    "DT_INT8",
    "DT_INT16",
    "DT_INT32",
    "DT_INT64",
    "DT_UINT8",
    "DT_UINT16",
    "DT_UINT32",
    "DT_UINT64",
    "Plan",
    "disable",
    "drop_in_counts",
    "enable",
    "enabled",
    "get_vec_tile_shapes",
    "index_put",
    "index_put_",
    "plan",
    "set_vec_tile_shapes",
    "sim",
    "tensor",
    "vec_tile_shapes",
]
