"""The C++ statements for one position of one turn.

Scalars are named once. Vectors are computed in loops over their lanes, one loop for each number of
lanes. A sum along a row, or a lane of a vector, is ready only after such a loop, so the loops come
in *stages*.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch

from .expressions import Expr, cone

if TYPE_CHECKING:
    from .memory import Memory

TYPES = {
    torch.float16: "c10::Half",
    torch.bfloat16: "c10::BFloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.bool: "bool",
}
# Unrolling keeps a short row's totals in registers. This many statements still compile quickly.
_MOST_UNROLLED = 1600
# Each call that has to be inlined adds to the time of compiling.
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


class Task(NamedTuple):
    """`statement(name)` takes the value's lanes from `k`, of which there are `n`."""

    value: Expr
    lanes: int
    statement: Callable[..., str]


def type_of(value: Expr) -> str:
    return "int32_t" if value.dtype == torch.bool else TYPES[value.dtype]


def literal(value: Expr) -> str:
    number, kind = value.data, type_of(value)
    if not value.dtype.is_floating_point:
        return f"{kind}({(-number if value.dtype == torch.bool else number) % 2**64}u)"
    if math.isfinite(number):
        return f"{kind}({number!r})"
    return f"{kind}({'NAN' if math.isnan(number) else 'INFINITY' if number > 0 else '-INFINITY'})"


def over_lanes(lanes: str, widest: str, body: list[str], unrolls: bool = True) -> list[str]:
    if lanes == "1":
        return ["{", "[[maybe_unused]] constexpr Count<1> n;", "constexpr int k = 0;", *body, "}"]
    head = f"for_lanes<{widest}>({lanes}, "
    if lanes.isdigit():
        unrolled = unrolls and int(lanes) <= 128 and int(lanes) * len(body) <= _MOST_UNROLLED
        head = f"for_lanes<{lanes}, {widest}, {str(unrolled).lower()}>("
    return [f"{head}[&](auto n, int64_t k) PYPTO_ALWAYS {{", *body, "});"]


def _call(value: Expr, args: list[str]) -> str:
    if value.op in _SIGNS and value.dtype.is_floating_point:
        return f" {_SIGNS[value.op]} ".join(args)
    kind = {"cast": type_of(value), "round": TYPES.get(value.data)}.get(value.op)
    return f"pypto_lanes::{value.op}{f'<{kind}>' if kind else ''}({', '.join(args)})"


class Statements:
    def __init__(self, memory: Memory) -> None:
        self.lines: list[str] = []
        self._memory = memory
        self._names: dict[Expr, str] = {}
        self._rows: dict[str, str] = {}
        self._count = 0

    def _new_name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _named(self, text: str) -> str:
        self.lines.append(f"const auto {(name := self._new_name())} = {text};")
        return name

    def _is_given(self, value: Expr) -> bool:
        return self._memory.given(value) is not None

    def _place(self, load: Expr) -> tuple[str, str, int]:
        row, offset, step = self._memory.address(load, [*map(self.scalar, load.args)])
        if row not in self._rows:
            self._rows[row] = self._named(row)
        return self._rows[row], self._memory.number(offset), step

    def _element(self, load: Expr) -> str:
        row, offset, _ = self._place(load)
        is_plain = load.data.tensor.meta["val"].dtype in (torch.float32, torch.float64)
        return f"{row}[{offset}]" if is_plain else f"load<1>(Count<1>(), {row} + {offset})"

    def scalar(self, value: Expr) -> str:
        if value in self._names:
            return self._names[value]
        if value.op == "constant":
            return literal(value)
        if given := self._memory.given(value):
            name = self._named(given)
        elif value.op == "load":
            name = self._named(self._element(value))
        elif value.op == "entry":
            index, name = self.scalar(value.args[0]), self._new_name()
            self.lines += self._memory.check(value, index, name)
        else:
            name = self._named(_call(value, [*map(self.scalar, value.args)]))
        self._names[value] = name
        return name

    def _vector(self, value: Expr, body: list[str], names: dict[Expr, str]) -> str:
        if value in names:
            return names[value]
        if value.lanes == 1 and value.op == "load" and not value.args:
            # A coefficient is read where it is used, since there may be far more than registers.
            text = f"splat(n, {self._element(value)})"
        elif value.lanes == 1:
            text = f"splat(n, {self.scalar(value)})"
        elif value in self._names:
            text = f"load<1>(n, {self._names[value]} + k)"
        elif value.op == "load":
            row, offset, step = self._place(value)
            text = f"load<{step}>(n, {row} + {offset} + k * {step})"
        elif value.op == "pack":
            members, array = ", ".join(map(self.scalar, value.args)), self._new_name()
            self.lines.append(f"const {type_of(value)} {array}[] = {{{members}}};")
            text = f"made<decltype(n)::value>([&](int j) PYPTO_ALWAYS {{ return {array}[k + j]; }})"
        else:
            args = []
            for each in value.args:
                args.append(self._vector(each, body, names))
            text = _call(value, args)
        names[value] = self._new_name()
        body.append(f"const auto {names[value]} = {text};")
        return names[value]

    def _widest(self, value: Expr) -> str:
        """It sets the lanes of a vector, and so the order of a sum: nothing else may."""
        vectors = cone([value], lambda each: each.lanes == 1)
        is_wide = any(e.dtype.itemsize == 8 and (e.lanes > 1 or e is value) for e in vectors)
        return "double" if is_wide else "float"

    def add(self, tasks: list[Task]) -> None:
        values = list(cone((task.value for task in tasks), self._is_given))
        stage: dict[Expr, int] = {}
        waiting = collections.defaultdict(list)
        for each in values:
            args = () if self._is_given(each) else each.args
            stage[each] = max((stage[arg] for arg in args), default=0)
            if args and each.op in ("total", "lane"):
                waiting[stage[each]].append(each)
                stage[each] += 1
        for number in range(max(stage.values(), default=-1) + 1):
            self._add_stage(
                [task for task in tasks if stage[task.value] == number], waiting[number]
            )

    def _add_stage(self, tasks: list[Task], parts: list[Expr]) -> None:
        loops: dict[tuple[int, str], tuple[list[str], dict[Expr, str]]] = {}

        def into(value: Expr, lanes: int, statement: Callable[..., str], *operands: Expr) -> None:
            body, names = loops.setdefault((lanes, self._widest(value)), ([], {}))
            body.append(
                statement(*[self._vector(each, body, names) for each in operands or [value]])
            )

        held, totals = {}, {}
        for part in parts:
            (whole,) = part.args
            if part.op == "total":
                name = totals[part] = self._new_name()
                self.lines.append(
                    f"Total<{whole.lanes}, {self._widest(whole)}, {type_of(part)}> {name};"
                )
                factors = whole.args if whole.op == "mul" else ()
                text = (
                    f"{name}.add({{0}}, {'{1}' if factors else f'splat(n, {type_of(part)}(1))'});"
                )
                into(whole, whole.lanes, text.format, *factors)
            elif whole not in held and whole not in self._names:
                name = held[whole] = self._new_name()
                self.lines.append(f"{type_of(whole)} {name}[{whole.lanes}];")
                into(whole, whole.lanes, f"store<1>({name} + k, {{}});".format)
        for task in tasks:
            into(*task)
        for (lanes, widest), (body, _) in loops.items():
            self.lines += over_lanes(self._memory.number(lanes), widest, body)
        self._names.update(held)
        for part in parts:
            text = (
                f"{totals[part]}.get()"
                if part in totals
                else f"{self._names[part.args[0]]}[{part.data}]"
            )
            self._names[part] = self._named(text)
