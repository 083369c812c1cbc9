"""Puts several loops into one file of C++, behind one function.

g++ takes half a second for Inductor's headers in each file, and a twentieth for a common loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from . import render

# These take about a second. Longer loops have files of their own, which compile in parallel.
_MOST_LINES = 2000


class Source(NamedTuple):
    text: str
    # Those of its parameters: pointers, and then integers.
    types: tuple[str, ...]

    @property
    def pointers(self) -> int:
        return sum("*" in each for each in self.types)


class Unit:
    """Its function takes a loop's number, and as many pointers and integers as any loop does."""

    def __init__(self, loops: Sequence[Source]) -> None:
        self.loops = loops
        self._pointers = max(each.pointers for each in loops)
        self._integers = max(len(each.types) - each.pointers for each in loops)
        self.types = ["int64_t", *["void*"] * self._pointers, *["int64_t"] * self._integers]

    def text(self, name: str) -> str:
        names = [f"p{k}" for k in range(self._pointers)] + [f"n{k}" for k in range(self._integers)]
        parameters = [
            f"{kind} {each}" for kind, each in zip(self.types, ["loop", *names], strict=True)
        ]
        parts, calls = [render.header()], []
        for number, loop in enumerate(self.loops):
            given = zip(loop.types, names[: loop.pointers] + names[self._pointers :], strict=False)
            arguments = ", ".join(f"({kind}){each}" for kind, each in given)
            parts.append(loop.text.replace(render.NAME, f"{name}_{number}"))
            calls.append(f"  if (loop == {number}) pypto_lanes::{name}_{number}::run({arguments});")
        return "\n".join(
            [*parts, f'extern "C" void {name}({", ".join(parameters)}) {{', *calls, "}\n"]
        )

    def arguments(self, loop: Source, tensors: Sequence[Any], integers: Sequence[Any]) -> list[Any]:
        spare_tensors = [tensors[0]] * (self._pointers - len(tensors))
        spare_integers = [0] * (self._integers - len(integers))
        return [self.loops.index(loop), *tensors, *spare_tensors, *integers, *spare_integers]


def units_of(loops: Iterable[Source]) -> Iterator[Unit]:
    """Equal loops are one."""
    taken: list[Source] = []
    for loop in dict.fromkeys(loops):
        if taken and sum(each.text.count("\n") for each in (*taken, loop)) > _MOST_LINES:
            yield Unit(taken)
            taken = []
        taken.append(loop)
    yield Unit(taken)
