"""The operator that stands for a generated loop in a graph, and how its C++ is called.

Inductor takes the source as one of its own kernels, so that its caches, its C++ wrapper and
AOTInductor hold it. A graph that is run as it is compiles the same source when it first meets it.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...._runtime import unstable
from .. import ir
from . import render
from .units import Source, Unit

# `sizes` are the kernel's own, and then the shapes of its outputs.
_library = torch.library.Library("pypto", "FRAGMENT")
_library.define("_loop(str program, Tensor[] inputs, SymInt[] sizes) -> Tensor[]")
LOOP = torch.ops.pypto._loop.default


@dataclasses.dataclass
class Program:
    """It is in the graph as JSON."""

    source: str
    types: list[str]
    # The strides that each input must have, with None for a stride that is passed as an argument.
    # None for a whole input means that it is contiguous.
    strides: list[list[int | None] | None]
    # The dtype and the rank of each output.
    outputs: list[tuple[str, int]]

    @staticmethod
    def of(kernel: ir.Kernel, strides: Sequence[Any], ranks: Sequence[int]) -> Program:
        dtypes = [str(each.dtype).removeprefix("torch.") for each in kernel.outputs]
        return Program(
            render.render(kernel),
            [*render.parameters(kernel).values()],
            [each and [by if isinstance(by, int) else None for by in each] for each in strides],
            [*zip(dtypes, ranks, strict=True)],
        )

    @staticmethod
    def read(text: str) -> Program:
        return Program(**json.loads(text))

    def text(self) -> str:
        return json.dumps(vars(self))

    @property
    def loop(self) -> Source:
        return Source(self.source, tuple(self.types), render.ENTRY, render.header())

    def _own_sizes(self, sizes: Sequence[Any]) -> int:
        return len(sizes) - sum(rank for _, rank in self.outputs)

    def shapes(self, sizes: Sequence[Any]) -> list[tuple[list[Any], torch.dtype]]:
        rest = iter(sizes[self._own_sizes(sizes) :])
        return [([*itertools.islice(rest, n)], getattr(torch, dtype)) for dtype, n in self.outputs]

    def layout(self, number: int, shape: Sequence[Any], own: Sequence[Any]) -> list[Any]:
        """The strides that an input must have: its own, if the code can take them."""
        wanted = self.strides[number]
        strides: list[Any] = [*(wanted or [None] * len(shape))]
        fixed = [dim for dim, stride in enumerate(strides) if stride is not None]
        if wanted and all(shape[dim] == 1 or own[dim] == wanted[dim] for dim in fixed):
            return list(own)
        span = 1 + sum((shape[dim] - 1) * strides[dim] for dim in fixed)
        for dim in reversed(range(len(shape))):
            if strides[dim] is None:
                strides[dim], span = span, span * shape[dim]
        return strides

    def numbers(self, sizes: Sequence[Any], strides: Sequence[Sequence[Any]]) -> list[Any]:
        """The kernel's last arguments, given the strides that its inputs have."""
        pitches = [
            strides[k][dim]
            for k, wanted in enumerate(self.strides)
            for dim, stride in enumerate(wanted or ())
            if stride is None
        ]
        return [*sizes[: self._own_sizes(sizes)], *pitches]


def _results(program: str, inputs: list[Tensor], sizes: list[Any]) -> list[Tensor]:
    shapes = Program.read(program).shapes(sizes)
    return [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in shapes]


def _run(program: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    code, laid_out = Program.read(program), []
    for number, tensor in enumerate(inputs):
        strides = code.layout(number, tensor.shape, tensor.stride())
        if strides != list(tensor.stride()):
            room = tensor.new_empty_strided(tensor.shape, strides)
            tensor = room.as_strided_scatter(tensor, tensor.shape, strides)
        laid_out.append(tensor)
    numbers = code.numbers(sizes, [each.stride() for each in laid_out])
    results, unit = _results(program, inputs, sizes), Unit([code.loop])
    function = unstable.load_cpp_kernel(unit.types, unit.text("kernel"))
    unit.bound(function, code.loop)(*laid_out, *results, *numbers)
    return results


_library.impl("_loop", _run, "CompositeExplicitAutograd")
torch.library.register_fake("pypto::_loop", _results, lib=_library)
