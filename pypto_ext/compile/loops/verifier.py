"""Checks a kernel's IR, so that a fault of the compiler's is found before any C++ is printed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import torch

from . import ir
from .operators import COMPUTED, computed_in


class Invalid(Exception):
    pass


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise Invalid(problem)


@dataclasses.dataclass
class _Scope:
    # Every name in the kernel so far, and what can be seen from here.
    names: set[str]
    visible: set[ir.Value | ir.Buffer]
    inputs: Sequence[ir.Buffer]
    # The lanes of the ForLanes that this is in, or 0.
    lanes: int = 0

    def inner(self, lanes: int = 0) -> _Scope:
        _require(not self.lanes, "it is inside a loop over lanes")
        return _Scope(self.names, {*self.visible}, self.inputs, lanes)

    def define(self, *defined: ir.Value | ir.Buffer) -> None:
        for new in defined:
            _require(new.name not in self.names, f"{new.name} is defined twice")
            if isinstance(new, ir.Value):
                _require(new.dtype in COMPUTED, f"no value can be of {new.dtype}")
                _require(self.lanes or not new.is_vector, "a vector is outside a loop over lanes")
            self.names.add(new.name)
            self.visible.add(new)

    def use(self, operand: ir.Operand, dtype: torch.dtype, is_vector: bool = False) -> None:
        is_defined = isinstance(operand, ir.Number) or operand in self.visible
        _require(is_defined, f"{operand} is not defined here")
        _require(operand.dtype == dtype, f"{operand} is of {operand.dtype}; expected {dtype}")
        _require(operand.is_vector == is_vector, f"{operand} has the wrong number of lanes")

    def use_integers(self, *operands: ir.Operand) -> None:
        for each in operands:
            self.use(each, torch.int64)

    def reach(self, address: ir.Address, dtype: torch.dtype, is_vector: bool) -> None:
        buffer = address.buffer
        _require(buffer in self.visible, f"{buffer.name} is not declared here")
        _require(computed_in(buffer.dtype) == dtype, f"{buffer.name} does not hold {dtype}")
        _require(is_vector == (address.step != 0), "only a vector has a step, and needs one")
        self.use_integers(*(each for term in address.terms for each in term))
        last = address.offset + address.step * (self.lanes - 1)
        for at in (address.offset, last) if buffer.length else ():
            _require(0 <= at < (buffer.length or 0), f"element {at} is outside {buffer}")

    def run(self, body: Sequence[ir.Statement]) -> None:
        for statement in body:
            try:
                self._check(statement)
            except Invalid as error:
                raise Invalid(f"{statement} {error}") from None

    def _check(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Let(result, op, args):
                _require(op.takes([each.dtype for each in args]), "has the wrong operands")
                _require(result.dtype in op.gives(args[-1].dtype), "has the wrong result")
                for each in args:
                    self.use(each, each.dtype, result.is_vector)
                self.define(result)
            case ir.Splat(result, scalar):
                _require(result.is_vector, "is no vector")
                self.use(scalar, result.dtype)
                self.define(result)
            case ir.Load(result, address):
                self.reach(address, result.dtype, result.is_vector)
                self.define(result)
            case ir.Store(address, value):
                _require(address.buffer not in self.inputs, "writes an input")
                self.use(value, value.dtype, self.lanes > 0)
                self.reach(address, value.dtype, value.is_vector)
            case ir.Declare(buffer):
                _require(buffer.length and not self.lanes, "has no length, or is among lanes")
                self.define(buffer)
            case ir.Request(address):
                self.reach(address, computed_in(address.buffer.dtype), is_vector=bool(self.lanes))
            case ir.Check(entry, size, index, position):
                self.inner().use_integers(entry, size, index, position)
            case ir.Total(result, factors):
                _require(result.dtype.is_floating_point and not result.is_vector, "is no float")
                for each in factors:
                    self.use(each, result.dtype, is_vector=True)
            case ir.ForLanes(count, dtype, _, body):
                _require(count > 1, "has too few lanes")
                self.inner(count).run(body)
                for total in (each for each in body if isinstance(each, ir.Total)):
                    _require(total.result.dtype == dtype, "would sum in another order")
                    self.define(total.result)
            case ir.For(counter, begin, end, body):
                self.use_integers(begin, end)
                (inner := self.inner()).define(counter)
                inner.run(body)
                # Like loops share a counter.
                self.names.remove(counter.name)
            case ir.If(condition, body):
                self.use(condition, torch.bool)
                self.inner().run(body)


def verify(kernel: ir.Kernel) -> None:
    """Raises Invalid, whose message has the statements that lead to the fault."""
    scope = _Scope(set(), set(), kernel.inputs)
    scope.define(*kernel.inputs, *kernel.outputs, *kernel.numbers)
    for each in kernel.passes:
        scope.use_integers(each.count, *(each.work or ())[:1])
        _require(each.starts in (None, *kernel.inputs), "a pass's segments are no input")
        inner = scope.inner()
        inner.define(each.counter, *each.scratch)
        inner.run(each.body)
    stores = (each for _, each in ir.walk(kernel.passes) if isinstance(each, ir.Store))
    unwritten = {*kernel.outputs} - {each.address.buffer for each in stores}
    _require(not unwritten, "an output is never written")
