"""The writes of a graph: the public operators' nodes, and those of the one for compiled code."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from .._runtime.unstable import by_name, schema_of

_ops = torch.ops.pypto
WRITE, WRITE_ = _ops._put_in_view.default, _ops._put_in_view_.default
# The sizes, strides, offset and dtype that a compiled write is given, if it writes into all of its
# base.
WHOLE: tuple[Any, ...] = ([], [], 0, "")

_NAMES = [each.name for each in schema_of(WRITE).arguments]
_USUAL = {each.name: each.default_value for each in schema_of(_ops.index_update.default).arguments}
_USUAL.update(wraps=True, values_wrap=True, alpha=1)
_OPTIONS = _NAMES[_NAMES.index("values") + 1 :]


def as_text(name_or_dtype: Any) -> str:
    return str(name_or_dtype or "").removeprefix("torch.")


def rest(indices: Any, values: Any, **options: Any) -> list[Any]:
    """A compiled write's arguments from `indices` on, given by name as index_update takes them."""
    given = {**_USUAL, **options}
    given.update({name: as_text(given[name]) for name in ("reduce", "accumulate_dtype")})
    return [list(indices), values, *(given[name] for name in _OPTIONS)]


def arguments(input: Any, indices: Any, values: Any, **options: Any) -> list[Any]:
    """The arguments of WRITE, for a write into all of `input`."""
    return [input, [], *WHOLE, *rest(indices, values, **options)]


def is_write(node: Node) -> bool:
    """Whether it gives its first operand, updated, as the public functional operators do."""
    if node.target is WRITE:
        return not node.args[_NAMES.index("dtype")]
    return node.target in (_ops.index_put.default, _ops.index_update.default)


def position(node: Node, name: str) -> int:
    return [each.name for each in schema_of(node.target).arguments].index(name)


def options_of(node: Node) -> dict[str, Any]:
    """`indices`, `values` and the options that are not as usual, as `rest` takes them."""
    return as_options(by_name(node.target, node.args, node.kwargs))


def as_options(given: dict[str, Any]) -> dict[str, Any]:
    """As `options_of`, from the arguments of any of the writes, by name."""
    given["reduce"] = "sum" if given.get("accumulate") else given.get("reduce") or None
    if isinstance(dtype := given.get("accumulate_dtype"), str):
        given["accumulate_dtype"] = getattr(torch, dtype) if dtype else None
    wanted = ("indices", "values", *_OPTIONS)
    return {name: given[name] for name in wanted if given.get(name, _USUAL[name]) != _USUAL[name]}
