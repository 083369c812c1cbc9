"""Which calls wait for their device, and so cannot be captured in its graphs.

The rule follows csrc/torch/composite, and test_waits.py holds it against what generated calls do.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._runtime.unstable import by_name, privateuse1_name, tree_leaves
from ..npu import devices
from .selection import may_mean_masks

_ops = torch.ops.pypto
_CHECKS = (_ops._checked_copy.default, _ops._index_of_pointers.default)


def _has_our_kernel(device: torch.device) -> bool:
    return device.type == privateuse1_name() and bool(devices.current())


def _sharded_call_waits(layout: str, dtypes: list[torch.dtype]) -> bool:
    from .sharded.layout import Layout

    given = Layout.read(layout)
    reads = torch.bool in dtypes or torch.uint8 in dtypes
    return reads or bool(given.routed) or not given.options["skip_out_of_bounds"]


def waits(op: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether a call of one of our operators would, on a device other than the CPU."""
    given = by_name(op, args, keywords)
    if op in _CHECKS:
        return True
    if "indices" not in given or op is _ops._winners.default:
        return False
    table, *others = (each for each in tree_leaves(given) if isinstance(each, Tensor))
    # Where it is not copied, the host reads it, and a graph would keep what it held at the capture.
    if any(each.device != table.device for each in others):
        return True
    dtypes = [index.dtype for index in given["indices"] if index is not None]
    if "layout" in given:
        return _sharded_call_waits(given["layout"], dtypes)
    if "values_shape" in given:
        is_one = statically_known_true(math.prod(given["values_shape"]) == 1)
        return torch.bool in dtypes and not (is_one and len(dtypes) == 1)
    table, values = table if given.get("view") is None else given["view"], given["values"]
    if torch.bool in dtypes:
        # "wanted" is the backward pass's, and "dtype" that of a view that overlaps itself.
        says_more = any(given.get(name) for name in ("accumulate", "reduce", "wanted", "dtype"))
        derives = any(given.get(name) is not None for name in ("values_index", "values_scale"))
        overwrites = not says_more and not derives
        is_one = statically_known_true(values.numel() == 1) and values.dtype == table.dtype
        return not (overwrites and is_one and len(dtypes) == 1)
    if given.get("skip_out_of_bounds"):
        return False
    if _has_our_kernel(table.device):
        return True
    if "wanted" in given:
        return False
    is_checked = given.get("strict", False) or torch.uint64 in dtypes
    return is_checked or ("values" in given and may_mean_masks(table, given["indices"]))
