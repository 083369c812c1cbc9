"""A fast, reproducible index_put_ for PyTorch, on CPUs and Ascend NPUs."""

from wrapt import when_imported

from ._runtime import native, unstable  # noqa: F401  (defines the operators)

# isort: split
from . import compile, npu, shipping, sim, torch_scatter  # noqa: F401  (for their kernels)
from ._dispatch import sharded, vmap  # noqa: F401  (for their kernels)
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
from .models import compile_model, package_model
from .npu.captured import check_captured
from .ops import index_put, index_put_
from .planning import Plan, plan
from .prepared import Prepared, prepare
from .shipping import decompositions, inductor_options, library_path
from .tiling import get_vec_tile_shapes, set_vec_tile_shapes, vec_tile_shapes

__version__ = "0.1.0"

# Each waits for the program to import what it is for. docs/install.md lists what they change.
when_imported(unstable.module_of("read_program"))(lambda _: compile.format1.join_reader())
when_imported(unstable.module_of("onnx_table"))(lambda _: shipping.join_onnx())
when_imported("torch.distributed.tensor")(lambda _: sharded.join())
when_imported("torch.distributed.tensor")(lambda _: compile.tracing.watch_shards())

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
    "Prepared",
    "check_captured",
    "compile_model",
    "decompositions",
    "disable",
    "drop_in_counts",
    "enable",
    "enabled",
    "get_vec_tile_shapes",
    "index_put",
    "index_put_",
    "inductor_options",
    "library_path",
    "package_model",
    "plan",
    "prepare",
    "set_vec_tile_shapes",
    "sim",
    "tensor",
    "torch_scatter",
    "vec_tile_shapes",
]
