"""Runs TorchScript as Python while a model is traced.

TorchScript's own interpreter takes each size as a plain number, which would fix it. e3nn scripts
its layers, and a pickled model holds them only in that form.
"""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from ..._runtime import unstable


def _size(tensor: torch.Tensor, dim: int | None = None) -> Any:
    return [*tensor.shape] if dim is None else tensor.shape[dim]


def _append(entries: list[Any], entry: Any) -> list[Any]:
    entries.append(entry)
    return entries


def _grad(outputs: Any, inputs: Any, given: Any, retains: Any, creates: bool, unused: bool) -> Any:
    return [*torch.autograd.grad(outputs, inputs, given, retains, creates, allow_unused=unused)]


def _raise(message: str, kind: str | None = None) -> None:
    raise torch.jit.Error(f"{kind}: {message}")


def _same(value: Any) -> Any:
    return value


# These ask a tensor for a number, or take TorchScript's containers apart.
_ALWAYS: dict[str, Callable[..., Any]] = {
    "aten::size": _size,
    "aten::numel": torch.numel,
    "aten::len": lambda each: each.shape[0] if torch.is_tensor(each) else len(each),
    "aten::grad": _grad,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__getitem__": operator.getitem,
    "aten::append": _append,
    "aten::_set_item": operator.setitem,
    "aten::format": str.format,
    "prim::ListConstruct": lambda *entries: [*entries],
    "prim::TupleConstruct": lambda *entries: entries,
    "prim::DictConstruct": lambda *each: dict(zip(each[::2], each[1::2], strict=True)),
    "prim::TupleIndex": operator.getitem,
    "prim::unchecked_cast": _same,
    "prim::Uninitialized": lambda: None,
    "prim::RaiseException": _raise,
}
# On numbers and lists. Any other operator is right too, but fixes the sizes that it is given.
_WITHOUT_TENSORS: dict[str, Callable[..., Any]] = {
    **{
        f"aten::{name}": getattr(operator, name)
        for name in "add sub mul floordiv neg eq ne lt le gt ge".split()
    },
    "aten::list": list,
    "aten::slice": lambda entries, *ends: entries[slice(*ends)],
}
_UNPACKING = ("prim::ListUnpack", "prim::TupleUnpack")


def _call_operator(node: Any, args: Sequence[Any]) -> Any:
    if node.schema() == "(no schema)":
        raise NotImplementedError(f"TorchScript's {node.kind()} cannot be traced")
    schema = unstable.parse_schema(node.schema())
    given = [*zip(schema.arguments, args, strict=True)]
    if any(each.is_write and isinstance(arg, (list, dict)) for each, arg in given):
        raise NotImplementedError(f"TorchScript's {node.kind()} cannot be traced")
    namespace, name = schema.name.split("::")
    op = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    return op(
        *(arg for each, arg in given if not each.kwarg_only),
        **{each.name: arg for each, arg in given if each.kwarg_only},
    )


class _Interpreter:
    def __init__(self, note: Callable[[Any, str, Any], None]) -> None:
        self._note = note
        self._values: dict[int, Any] = {}

    def run(self, block: Any, args: Sequence[Any]) -> list[Any]:
        self._bind(block.inputs(), args)
        for node in block.nodes():
            self._bind(node.outputs(), self._results(node, self._read(node.inputs())))
        return self._read(block.outputs())

    def _bind(self, names: Any, values: Sequence[Any]) -> None:
        self._values.update(zip((each.unique() for each in names), values, strict=True))

    def _read(self, names: Any) -> list[Any]:
        return [self._values[each.unique()] for each in names]

    def _results(self, node: Any, args: list[Any]) -> Sequence[Any]:
        kind = node.kind()
        if kind == "prim::Constant":
            return [node.output().toIValue()]
        if kind == "prim::GetAttr":
            value = args[0].getattr(node.s("name"))
            self._note(args[0], node.s("name"), value)
            return [value]
        if kind == "prim::If":
            return self.run([*node.blocks()][0 if args[0] else 1], [])
        if kind == "prim::Loop":
            return self._loop(next(node.blocks()), *args)
        if kind in _UNPACKING:
            return args[0]
        if kind in _ALWAYS:
            result = _ALWAYS[kind](*args)
        elif kind in _WITHOUT_TENSORS and not any(map(torch.is_tensor, args)):
            result = _WITHOUT_TENSORS[kind](*args)
        else:
            result = _call_operator(node, args)
        return [result] if node.outputsSize() == 1 else result or []

    def _loop(self, body: Any, most: int, goes_on: Any, *carried: Any) -> Sequence[Any]:
        state = [*carried]
        for count in range(most):
            if not goes_on:
                break
            goes_on, *state = self.run(body, [count, *state])
        return state


def _arguments(schema: Any, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    rest = schema.arguments[len(args) :]
    return [*args, *(keywords.get(each.name, each.default_value) for each in rest)]


@contextlib.contextmanager
def as_python(note: Callable[[Any, str, Any], None]) -> Iterator[None]:
    """Runs TorchScript as Python on this thread.

    `note` gets the module, name and value of each attribute that is read.
    """
    thread = threading.get_ident()

    def patched(kind: Any) -> Any:
        theirs = kind.__call__

        def call(function: Any, *args: Any, **keywords: Any) -> Any:
            if threading.get_ident() != thread:
                return theirs(function, *args, **keywords)
            own = [function.owner] if kind is torch.ScriptMethod else []
            given = _arguments(function.schema, [*own, *args], keywords)
            return _Interpreter(note).run(function.inlined_graph, given)[0]

        return mock.patch.object(kind, "__call__", call)

    with patched(torch.ScriptMethod), patched(torch.ScriptFunction):
        yield
