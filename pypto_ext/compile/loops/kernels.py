"""The operator that stands for a generated loop in a graph, and how its C++ is called.

Inductor takes the source as one of its own kernels, so that its caches, its C++ wrapper and
AOTInductor hold it. A graph that is run as it is compiles the same source when it first meets it.
"""

from __future__ import annotations

import functools
import json
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..._runtime import unstable
from ..._runtime.builder.recipe import source_dir
from ..sizes import Size, expression
from .statements import TYPES
from .widths import linear_form

# As in csrc/core/segments/segments.h.
LIST_PADDING = 32
SEGMENTS = torch.ops.pypto._segments.default

_library = torch.library.Library("pypto", "FRAGMENT")
_library.define("_loop(str program, Tensor[] inputs, SymInt[] sizes) -> Tensor[]")
LOOP = torch.ops.pypto._loop.default


class Signature:
    """Names a loop's tensors and sizes as its code asks for them."""

    def __init__(self, width: Size | None) -> None:
        self._width = width
        self.sizes: dict[Any, Size] = {}
        self.inputs: dict[Any, dict[str, Any]] = {}
        self.outputs: dict[Any, dict[str, Any]] = {}

    def size(self, size: Size) -> str:
        self.sizes.setdefault(expression(size), size)
        return f"size{list(self.sizes).index(expression(size))}"

    def _form(self, size: Size, unit: Size | None = None) -> Any:
        """A number, or a, a size's name and b. No node of the graph need hold such a multiple."""
        for symbol in (unit, self._width):
            if form := linear_form(size, symbol):
                return (
                    [form[0], self.size(symbol), form[1]]
                    if form[0] and symbol is not None
                    else form[1]
                )
        return [1, self.size(size), 0]

    def contiguous(self, key: Any, dtype: torch.dtype, strides: Any = None) -> str:
        self.inputs.setdefault(key, {"type": TYPES[dtype], "strides": strides})
        return f"in{list(self.inputs).index(key)}"

    def strided(self, node: Node, dims: Sequence[int]) -> tuple[str, list[str]]:
        """Its name, and those of its strides along `dims`. The others are in the code."""
        tensor = node.meta["val"]
        strides = [
            None if dim in dims else self._form(stride) if expression(size) != 1 else 1
            for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True))
        ]
        name = self.contiguous(("strided", node, tuple(dims)), tensor.dtype, strides)
        return name, [f"{name}_pitch{dim}" for dim in dims]

    def output(
        self, key: Any, dtype: torch.dtype, shape: Sequence[Size], unit: Size | None = None
    ) -> str:
        sizes = [self._form(size, unit) for size in shape]
        self.outputs.setdefault(key, {"dtype": str(dtype).removeprefix("torch."), "shape": sizes})
        return f"out{list(self.outputs).index(key)}"

    def program(self, parts: list[tuple[list[str], bool]], work: str) -> str:
        """Each part is some lines, and whether threads may share them."""
        lines, calls = ["namespace pypto_lanes {", "namespace ${name}_parts {", "$constants"], []
        for number, (body, threads) in enumerate(parts):
            head = f"void part{number}($parameters, Share share, Fault& fault) {{"
            lines += [f"static __attribute__((noinline)) {head}", *body, "}"]
            call = f"${{name}}_parts::part{number}($arguments, share, fault);"
            calls.append(
                f"on_threads({str(threads).lower()}, {work}, [&](Share share) {{ {call} }});"
            )
        lines += ["}", "}", "$declaration {", "using namespace pypto_lanes;", "Fault fault;"]
        source = _indented([*lines, *calls, "fault.raise();", "}"])
        tensors = {"inputs": [*self.inputs.values()], "outputs": [*self.outputs.values()]}
        return json.dumps({"source": source, **tensors})


def _indented(lines: list[str]) -> str:
    depth, text = 0, []
    for line in lines:
        depth -= line.startswith("}")
        text.append("  " * depth + line)
        depth += line.endswith("{")
    return "\n".join(text)


@functools.cache
def _header() -> str:
    paths = [source_dir() / "core" / "bad_index.h", Path(__file__).with_name("lanes.h")]
    return "".join(path.read_text() for path in paths)


def _evaluated(form: Any, sizes: Sequence[Any]) -> Any:
    if not isinstance(form, list):
        return form
    return form[0] * sizes[int(form[1].removeprefix("size"))] + form[2]


class Program:
    def __init__(self, text: str) -> None:
        given = json.loads(text)
        self._source, self._inputs, self._outputs = (
            given[k] for k in ("source", "inputs", "outputs")
        )

    def outputs(self, sizes: Sequence[Any]) -> list[tuple[list[Any], torch.dtype]]:
        return [
            ([_evaluated(size, sizes) for size in each["shape"]], getattr(torch, each["dtype"]))
            for each in self._outputs
        ]

    def strides(
        self, number: int, shape: Sequence[Any], own: Sequence[Any], sizes: Sequence[Any]
    ) -> list[Any]:
        """Those that an input must have: its own, if the code can take them."""
        wanted = [
            _evaluated(each, sizes)
            for each in self._inputs[number]["strides"] or [None] * len(shape)
        ]
        fixed = [dim for dim, stride in enumerate(wanted) if stride is not None]
        if self._inputs[number]["strides"] and all(
            shape[d] == 1 or own[d] == wanted[d] for d in fixed
        ):
            return list(own)
        strides, span = list(wanted), 1 + sum((shape[dim] - 1) * wanted[dim] for dim in fixed)
        for dim in reversed(range(len(shape))):
            if dim not in fixed:
                strides[dim], span = span, span * shape[dim]
        return strides

    def bind(
        self, name: str, sizes: Sequence[Any], strides: Sequence[Sequence[Any]], constants: bool
    ) -> tuple[str, str, list[str], list[Any]]:
        """The source, its declaration, its arguments' types, and the integers among those."""
        numbers, fixed = {f"size{k}": size for k, size in enumerate(sizes)}, []
        for k, each in enumerate(self._inputs):
            for dim in (dim for dim, stride in enumerate(each["strides"] or ()) if stride is None):
                if constants and not getattr(strides[k][dim], "free_symbols", None):
                    fixed.append(f"constexpr int64_t in{k}_pitch{dim} = {strides[k][dim]};")
                else:
                    numbers[f"in{k}_pitch{dim}"] = strides[k][dim]
        types = {
            **{f"in{k}": f"const {each['type']}*" for k, each in enumerate(self._inputs)},
            **{
                f"out{k}": f"{TYPES[getattr(torch, e['dtype'])]}*"
                for k, e in enumerate(self._outputs)
            },
            **dict.fromkeys(numbers, "int64_t"),
        }
        parameters = ", ".join(f"{kind} {each}" for each, kind in types.items())
        declaration = f'extern "C" void {name}({parameters})'
        source = string.Template(self._source).substitute(
            name=name,
            constants=" ".join(fixed),
            parameters=parameters.replace("*", "* __restrict"),
            arguments=", ".join(types),
            declaration=declaration,
        )
        return (
            f"{_header()}\n{source}\n",
            declaration,
            [*types.values()],
            [*numbers.values()],
        )


def _results(program: str, inputs: list[Tensor], sizes: list[Any]) -> list[Tensor]:
    return [
        torch.empty(shape, dtype=dtype, device="cpu")
        for shape, dtype in Program(program).outputs(sizes)
    ]


def _run(program: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    code, laid_out = Program(program), []
    for number, tensor in enumerate(inputs):
        strides = code.strides(number, tensor.shape, tensor.stride(), sizes)
        if strides != list(tensor.stride()):
            room = tensor.new_empty_strided(tensor.shape, strides)
            tensor = room.as_strided_scatter(tensor, tensor.shape, strides)
        laid_out.append(tensor)
    source, _, types, numbers = code.bind("kernel", sizes, [t.stride() for t in laid_out], False)
    results = _results(program, inputs, sizes)
    unstable.load_cpp_kernel(types, source)(*laid_out, *results, *numbers)
    return results


_library.impl("_loop", _run, "CompositeExplicitAutograd")
torch.library.register_fake("pypto::_loop", _results, lib=_library)
