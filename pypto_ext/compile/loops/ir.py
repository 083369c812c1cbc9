"""The loop IR: all that a kernel does, as typed statements that define each value once.

A value is a scalar, or inside a ForLanes a vector. How many lanes that has is the target's affair.
`str(kernel)` is for people to read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from .operators import Op


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


@dataclass(frozen=True)
class Value:
    name: str
    dtype: torch.dtype
    is_vector: bool = False

    def __str__(self) -> str:
        return self.name

    def declared(self) -> str:
        return f"{self.name}: {_name(self.dtype)}{'[lanes]' * self.is_vector}"


@dataclass(frozen=True)
class Number:
    number: float
    dtype: torch.dtype = torch.int64
    is_vector = False

    def __str__(self) -> str:
        return str(self.number)


Operand = Value | Number


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: torch.dtype
    # Known only for one that the kernel itself declares.
    length: int | None = None

    def __str__(self) -> str:
        return f"{self.name}: {_name(self.dtype)}[{self.length or ''}]"


@dataclass(frozen=True)
class Address:
    """Lane k is at `offset + k * step`, beyond the sum of the products in `terms`."""

    buffer: Buffer
    terms: tuple[tuple[Operand, Operand], ...] = ()
    offset: int = 0
    # 0 for a scalar.
    step: int = 0

    def __str__(self) -> str:
        parts = [str(at) if by == Number(1) else f"{at} * {by}" for at, by in self.terms]
        parts += [str(self.offset)] * (self.offset != 0 or not (parts or self.step))
        parts += ["lane" if self.step == 1 else f"lane * {self.step}"] * (self.step != 0)
        return f"{self.buffer.name}[{' + '.join(parts)}]"


@dataclass(frozen=True)
class Let:
    result: Value
    op: Op
    args: tuple[Operand, ...]

    def __str__(self) -> str:
        return f"{self.result.declared()} = {self.op.name.lower()}({_listed(self.args)})"


@dataclass(frozen=True)
class Splat:
    result: Value
    scalar: Operand

    def __str__(self) -> str:
        return f"{self.result.declared()} = {self.scalar}"


@dataclass(frozen=True)
class Load:
    result: Value
    address: Address
    # Its lanes have just been stored one by one, and a whole vector would have to wait for them.
    by_lane: bool = False

    def __str__(self) -> str:
        return f"{self.result.declared()} = {self.address}"


@dataclass(frozen=True)
class Store:
    address: Address
    value: Operand

    def __str__(self) -> str:
        return f"{self.address} = {self.value}"


@dataclass(frozen=True)
class Declare:
    buffer: Buffer

    def __str__(self) -> str:
        return str(self.buffer)


@dataclass(frozen=True)
class Request:
    """Asks for memory that a later position needs."""

    address: Address
    bytes: int

    def __str__(self) -> str:
        return f"request {self.bytes} bytes at {self.address}"


@dataclass(frozen=True)
class Check:
    """Ends the pass unless 0 <= entry < size. The rest is for the error."""

    entry: Operand
    size: Operand
    index: Operand
    position: Operand
    dim: int

    def __str__(self) -> str:
        return f"check 0 <= {self.entry} < {self.size}"


@dataclass(frozen=True)
class Total:
    """Its result is defined after its ForLanes."""

    result: Value
    factors: tuple[Value, Value]

    def __str__(self) -> str:
        return f"{self.result.declared()} = sum of {self.factors[0]} * {self.factors[1]}"


@dataclass(frozen=True)
class ForLanes:
    count: int
    # A vector has as many lanes as a register holds of this.
    dtype: torch.dtype
    is_unrolled: bool
    body: Sequence[Statement]

    def __str__(self) -> str:
        return f"for {self.count} lanes of {_name(self.dtype)}{', unrolled' * self.is_unrolled}:"


@dataclass(frozen=True)
class For:
    counter: Value
    begin: Operand
    end: Operand
    body: Sequence[Statement]

    def __str__(self) -> str:
        return f"for {self.counter} in {self.begin} .. {self.end}:"


@dataclass(frozen=True)
class If:
    condition: Operand
    body: Sequence[Statement]

    def __str__(self) -> str:
        return f"if {self.condition}:"


Statement = Let | Splat | Load | Store | Declare | Request | Check | Total | ForLanes | For | If


@dataclass(frozen=True)
class Pass:
    """Runs its body for each number below `count`. It ends before the next pass starts."""

    counter: Value
    count: Value
    # If the pass goes over segments: their starts, by which the threads take equal work.
    starts: Buffer | None
    # The number of rows and the elements computed for each, which decide the number of threads.
    # None means one thread.
    work: tuple[Value, int] | None
    # Buffers that are too large for a thread's stack.
    scratch: Sequence[Buffer]
    body: Sequence[Statement]

    def __str__(self) -> str:
        threads = "on threads" if self.work else "in order"
        return f"for {self.counter} in 0 .. {self.count}, {threads}:"


@dataclass(frozen=True)
class Kernel:
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    numbers: Sequence[Value]
    passes: Sequence[Pass]

    def __str__(self) -> str:
        head = f"kernel({_listed([*self.inputs, *self.numbers])}) -> {_listed(self.outputs)}"
        return "\n".join([head, *("  " * depth + str(each) for depth, each in walk(self.passes))])


def walk(body: Sequence[Statement | Pass], depth: int = 1) -> Iterator[tuple[int, object]]:
    """Each statement with its depth, and then those in it."""
    for each in body:
        yield depth, each
        yield from ((depth + 1, buffer) for buffer in getattr(each, "scratch", ()))
        yield from walk(getattr(each, "body", ()), depth + 1)
