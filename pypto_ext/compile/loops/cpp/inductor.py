"""Hands a generated loop to Inductor as a kernel that fills tensors which Inductor allocates."""

from __future__ import annotations

from typing import Any

import torch

from ...._runtime.unstable import (
    ExternKernel,
    MutationOutput,
    NoneLayout,
    V,
    empty_box,
    realize_input,
    register_lowering,
    with_strides,
)
from ...sizes import expression
from .program import LOOP, Program
from .units import Unit, units_of

_CPU = torch.device("cpu")


class _Kernel(ExternKernel):
    def __init__(self, program: Program, inputs: list[Any], outputs: list[Any], sizes: Any) -> None:
        tensors = self.unwrap_storage([*inputs, *outputs])
        super().__init__(None, NoneLayout(device=_CPU), tensors, tuple(sizes))
        self.program = program
        self.mutation_outputs = [
            MutationOutput(NoneLayout(device=_CPU), each, self) for each in tensors[len(inputs) :]
        ]
        self.name = V.graph.register_buffer(self)
        V.graph.register_operation(self)

    def should_allocate(self) -> bool:
        return False

    def get_unbacked_symbol_defs(self) -> Any:
        return type(super().get_unbacked_symbol_defs())()

    def codegen(self, wrapper: Any) -> None:
        # Torch 2.7's packages take every kernel in the wrapper's own table for a GPU's.
        defined, loop = vars(wrapper).setdefault("pypto_loops", {}), self.program.loop
        if loop not in defined:
            loops = [each.program.loop for each in V.graph.operations if isinstance(each, _Kernel)]
            for unit in units_of(each for each in loops if each not in defined):
                defined.update(dict.fromkeys(unit.loops, (_define(wrapper, unit), unit)))
        name, unit = defined[loop]
        numbers = self.program.numbers(self.constant_args, [e.get_stride() for e in self.inputs])
        tensors = [each.codegen_reference() for each in self.inputs]
        args = unit.arguments(loop, tensors, [*map(wrapper.codegen_sizevar, numbers)])
        wrapper.generate_kernel_call(name, [*map(str, args)], triton=False, arg_types=unit.types)


def _define(wrapper: Any, unit: Unit) -> str:
    name = f"cpp_pypto_loops_{wrapper.next_kernel_suffix()}"
    in_python = f"async_compile.cpp_pybinding({unit.types!r}, r'''\n{unit.text('kernel')}''')"
    body = unit.text(name) if V.graph.cpp_wrapper else in_python
    declaration = f'extern "C" void {name}({", ".join(unit.types)});\n'
    wrapper.define_kernel(name, body, gpu=False, cpp_definition=declaration)
    return name


def _lower(text: str, inputs: list[Any], sizes: list[Any]) -> list[Any]:
    import sympy

    sizes = [sympy.sympify(each) for each in sizes]
    program, laid_out = Program.read(text), []
    for number, (box, node) in enumerate(zip(inputs, V.graph.current_node.args[1], strict=True)):
        shape, own = (
            [*map(expression, each)] for each in (node.meta["val"].shape, node.meta["val"].stride())
        )
        laid_out.append(realize_input(with_strides(box, program.layout(number, shape, own))))
    outputs = [
        empty_box(shape, None, dtype=dtype, device=_CPU) for shape, dtype in program.shapes(sizes)
    ]
    _Kernel(program, laid_out, [*map(realize_input, outputs)], sizes)
    return outputs


def install() -> None:
    register_lowering(LOOP, type_promotion_kind=None)(_lower)
