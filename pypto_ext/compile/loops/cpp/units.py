"""Puts several loops into one file of C++, behind one function.

g++ takes half a second for Inductor's headers in each file, and a twentieth for a common loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

# It stands in a source for the kernel's name, which its file gives it.
NAME = "PYPTO_KERNEL"
# These take about a second. Longer loops have files of their own, which compile in parallel.
_MOST_LINES = 2000


class Source(NamedTuple):
    text: str
    # The C++ types of its parameters: pointers, and then integers.
    types: tuple[str, ...]
    # The function to call.
    entry: str
    # It goes ahead of the text, once in each file.
    header: str = ""

    @property
    def lines(self) -> int:
        return self.text.count("\n")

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
        parts, calls = [*dict.fromkeys(each.header for each in self.loops)], []
        for number, loop in enumerate(self.loops):
            given = zip(loop.types, names[: loop.pointers] + names[self._pointers :], strict=False)
            arguments = ", ".join(f"({kind}){each}" for kind, each in given)
            text, entry = (
                each.replace(NAME, f"{name}_{number}") for each in (loop.text, loop.entry)
            )
            parts.append(text)
            calls.append(f"  if (loop == {number}) {entry}({arguments});")
        return "\n".join(
            [*parts, f'extern "C" void {name}({", ".join(parameters)}) {{', *calls, "}\n"]
        )

    def arguments(self, loop: Source, tensors: Sequence[Any], integers: Sequence[Any]) -> list[Any]:
        spare_tensors = [tensors[0]] * (self._pointers - len(tensors))
        spare_integers = [0] * (self._integers - len(integers))
        return [self.loops.index(loop), *tensors, *spare_tensors, *integers, *spare_integers]

    def bound(self, compiled: Callable[..., None], loop: Source) -> Callable[..., None]:
        """The loop as a function of its own arguments, given the unit's."""
        number, count = self.loops.index(loop), loop.pointers
        spare, zeros = self._pointers - count, [0] * (self._integers - len(loop.types) + count)
        return lambda *args: compiled(
            number, *args[:count], *args[:1] * spare, *args[count:], *zeros
        )


def units_of(loops: Iterable[Source]) -> Iterator[Unit]:
    """Shares the loops out between files. Equal loops are compiled once."""
    taken: list[Source] = []
    for loop in dict.fromkeys(loops):
        if taken and sum(each.lines for each in (*taken, loop)) > _MOST_LINES:
            yield Unit(taken)
            taken = []
        taken.append(loop)
    yield Unit(taken)
