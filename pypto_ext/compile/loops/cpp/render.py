"""Prints a kernel of the IR as C++, into kernel.cpp.jinja. It decides nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import torch

from ...._runtime.builder.recipe import source_dir
from .. import ir
from .units import NAME

# The function of the template that runs a kernel.
ENTRY = f"pypto_lanes::{NAME}::run"
_TYPES = {
    torch.float16: "c10::Half",
    torch.bfloat16: "c10::BFloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.bool: "bool",
}


@functools.cache
def header() -> str:
    """What goes ahead of each kernel, so that a package needs no other file."""
    paths = [source_dir() / "core" / "bad_index.h", Path(__file__).with_name("lanes.h")]
    return "".join(path.read_text() for path in paths)


@functools.cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("kernel.cpp.jinja").read_text()
    return jinja2.Template(text, trim_blocks=True, lstrip_blocks=True)


def _operand(operand: ir.Operand) -> str:
    if isinstance(operand, ir.Value):
        return operand.name
    number, kind = operand.number, _TYPES[operand.dtype]
    if operand.dtype == torch.bool:
        return "kTrue" if number else "kFalse"
    if not operand.dtype.is_floating_point:
        return f"{kind}({number if abs(number) < 2**63 else 'INT64_MIN'})"
    if math.isfinite(number):
        return f"{kind}({number!r})"
    return f"{kind}({'NAN' if math.isnan(number) else 'INFINITY' if number > 0 else '-INFINITY'})"


def _pointer(address: ir.Address) -> str:
    terms = [*address.terms, *[("k", ir.Number(address.step))] * bool(address.step)]
    parts = [str(at) if by == ir.Number(1) else f"{at} * {by}" for at, by in terms]
    return " + ".join([address.buffer.name, *parts, *[str(address.offset)] * bool(address.offset)])


def _call(let: ir.Let) -> str:
    entry, args = let.op.value, [*map(_operand, let.args)]
    if entry.sign and let.result.dtype.is_floating_point:
        return f" {entry.sign} ".join(args)
    return f"{entry.function.format(result=_TYPES[let.result.dtype])}({', '.join(args)})"


def _load(load: ir.Load) -> str:
    pointer, step = _pointer(load.address), load.address.step
    if not load.result.is_vector:
        return f"load<1>(Count<1>(), {pointer})"
    return f"load<{step}{', /*ByLane=*/true' * load.by_lane}>(n, {pointer})"


def _nested(head: str, body: Sequence[ir.Statement], tail: str = "}") -> list[str]:
    return [head, *(f"  {line}" for line in _lines(body)), tail]


def _over_lanes(loop: ir.ForLanes) -> Iterator[str]:
    kind = _TYPES[loop.dtype]
    totals = [each.result for each in loop.body if isinstance(each, ir.Total)]
    yield from (f"Total<{loop.count}, {kind}> {each}_parts;" for each in totals)
    head = f"for_lanes<{loop.count}, {kind}, /*Unrolled=*/{str(loop.is_unrolled).lower()}>"
    yield from _nested(f"{head}([&](auto n, int64_t k) PYPTO_ALWAYS {{", loop.body, "});")
    yield from (f"const auto {each} = {each}_parts.get();" for each in totals)


def _lines(body: Sequence[ir.Statement]) -> Iterator[str]:
    for statement in body:
        match statement:
            case ir.Let(result):
                yield f"const auto {result} = {_call(statement)};"
            case ir.Splat(result, scalar):
                yield f"const auto {result} = splat(n, {_operand(scalar)});"
            case ir.Load(result):
                yield f"const auto {result} = {_load(statement)};"
            case ir.Store(address, value):
                yield f"store<{address.step or 1}>({_pointer(address)}, {_operand(value)});"
            case ir.Declare(ir.Buffer(name, dtype, length)):
                yield f"alignas(kVectorBytes) {_TYPES[dtype]} {name}[{length}];"
            case ir.Request(address, count):
                yield f"request<{count}>({_pointer(address)});"
            case ir.Check(entry, size, index, position, dim):
                yield f"if (uint64_t({_operand(entry)}) >= uint64_t({size}))"
                yield f"  return fault.note({position}, {_operand(index)}, {dim}, {size});"
            case ir.Total(result, (one, other)):
                yield f"{result}_parts.add({one}, {other});"
            case ir.ForLanes():
                yield from _over_lanes(statement)
            case ir.For(i, begin, end, inner):
                yield from _nested(f"for (int64_t {i} = {begin}; {i} < {end}; ++{i}) {{", inner)
            case ir.If(condition, inner):
                yield from _nested(f"if ({_operand(condition)}) {{", inner)


def parameters(kernel: ir.Kernel) -> dict[str, str]:
    """The type of each of the kernel's parameters, by its name."""
    return {
        **{each.name: f"const {_TYPES[each.dtype]}*" for each in kernel.inputs},
        **{each.name: f"{_TYPES[each.dtype]}*" for each in kernel.outputs},
        **{each.name: _TYPES[each.dtype] for each in kernel.numbers},
    }


def render(kernel: ir.Kernel) -> str:
    passes = [
        {
            **vars(each),
            "starts": each.starts and each.starts.name,
            "scratch": [(_TYPES[own.dtype], own.name, own.length) for own in each.scratch],
            "body": [*_lines(each.body)],
        }
        for each in kernel.passes
    ]
    types = parameters(kernel)
    declared = [f"{kind} {name}" for name, kind in types.items()]
    return _template().render(name=NAME, passes=passes, parameters=declared, arguments=[*types])
