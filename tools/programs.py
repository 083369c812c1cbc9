"""Seeded small programs that mix our write with views, clones and other operators in place.

Each statement is tried in eager mode on every call's inputs, and kept only if it runs on all. The
numbers are small integers, so that any order of evaluation gives the same bits.
"""

from __future__ import annotations

import math
import random
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

import pypto_ext as pypto

PARAMETERS = ("x", "y", "w", "i", "j", "k")

VIEWS = {
    "select": ["{}[1]", "{}[-1]", "{}[:, 0]", "{}[k]", "{}[..., 1]"],
    "slice": ["{}[1:]", "{}[:2]", "{}[:, 1:]", "{}[::2]", "{}[..., :-1]", "{}[k:]", "{}[:]"],
    "transpose": ["{}.mT", "{}.transpose(0, -1)", "{}.movedim(0, -1)"],
    "reshape": ["{}.view(-1)", "{}.flatten(0, 1)", "{}.reshape(-1)", "{}[None]", "{}.unsqueeze(1)"],
    "diagonal": ["{}.diagonal()", "{}.diagonal(1, -2, -1)"],
    "split": ["{}.split(2)[0]", "{}.chunk(2, -1)[1]", "{}.unbind(0)[1]"],
    "other view": ["{}.detach()", "{}.view(torch.int32)", "{}.narrow(0, 1, 2)"],
    "unfold or expand": ["{}.unfold(0, 2, 2)", "{}.unfold(-1, 2, 1)", "{0}.expand(2, *{0}.shape)"],
    "as_strided": ["{}.as_strided((2, 2), (1, 2))"],
    "complex view": ["{}.real", "{}.imag", "{}.conj()", "torch.view_as_real({})"],
}
NEW_TENSORS = {
    "clone": ["{0}.clone()", "{0}.clone()", "{0}.contiguous()"],
    "computed": ["{0} * 2", "{0} + {1}", "{0}.sum(0)", "torch.zeros_like({0})", "{0}[j]"],
    "cat": ["torch.cat([{0}, {1}])"],
    "matmul": ["{0} @ torch.ones_like({0}).mT"],
}
OTHER_WRITES = [
    "{0}.add_(1)",
    "{0}.mul_(2)",
    "{0}.zero_()",
    "{0}.copy_({1}.clone())",
    "{0}.add_({1} * 2)",
    "{0}[0] = 3",
    "{0}[{0} < 0] = 0",
    "{0}.index_fill_(0, j % 2, 5)",
]
REDUCTIONS = ["sum", "prod", "amax", "amin", "mean"]
INDICES = [("i",), ("i",), ("i",), ("j",), (None, "i"), ("i", "j"), ("i", None, "j"), ("{0} > 2",)]
VALUES = [
    "7",
    "w[0]",
    "w[: i.shape[0]]",
    "w[: i.shape[0], None]",
    "w[: {0}.shape[-1]]",
    "{1}[j] * 2",
    "{1}[:, j]",
    "{1}[0]",
    "{1}[0].clone()",
    "{1}[: i.shape[0]].clone()",
    "{1}.sum()",
]


class Statement(NamedTuple):
    # One meaning, through our functions and through PyTorch's.
    ours: str
    theirs: str
    features: tuple[str, ...]
    result: str | None = None


@dataclass
class Call:
    """The sizes and offsets of one call. `seed` fixes its numbers."""

    shape: list[int]
    offset: int
    positions: int
    seed: int


@dataclass
class Program:
    dtype: torch.dtype
    layout: str
    sharing: str
    gradient: str
    dynamic: bool | None
    calls: list[Call]
    statements: list[Statement] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def source(self, ours: bool) -> str:
        lines = [statement.ours if ours else statement.theirs for statement in self.statements]
        lines.append(f"return [{', '.join(self.results)}]")
        return "\n    ".join([f"def program({', '.join(PARAMETERS)}):", *lines])

    def function(self, ours: bool) -> Any:
        scope: dict[str, Any] = {"torch": torch, "pypto": pypto, "__name__": __name__}
        exec(self.source(ours), scope)
        return scope["program"]

    def features(self) -> set[str]:
        found = {feature for statement in self.statements for feature in statement.features}
        found |= {f"{self.layout} input", f"{self.sharing} inputs", f"dynamic={self.dynamic}"}
        found |= {f"gradient of {self.gradient}", str(self.dtype)}
        if any(call.offset for call in self.calls):
            found.add("offset input")
        for name in ("shape", "offset"):
            if any(getattr(call, name) != getattr(self.calls[0], name) for call in self.calls):
                found.add(f"called again with another {name}")
        return found

    def inputs(self, call: Call) -> tuple[list[Any], list[Tensor], list[Tensor]]:
        """Fresh arguments, the whole storages behind x and y, and the leaves of their history."""
        generator = torch.Generator().manual_seed(call.seed)

        def numbers(count: int) -> Tensor:
            real, imaginary = torch.randint(-4, 9, (2, count), generator=generator).float()
            return (torch.complex(real, imaginary) if self.dtype.is_complex else real).to(
                self.dtype
            )

        def view(storage: Tensor, offset: int) -> Tensor:
            part = storage[offset : offset + span]
            if self.layout == "gapped":
                return part.view(*call.shape[:-1], -1)[..., :-1]
            if self.layout == "transposed":
                return part.view(call.shape[::-1]).permute(*reversed(range(len(call.shape))))
            return part.view(call.shape)

        span = math.prod(call.shape[:-1]) * (call.shape[-1] + (self.layout == "gapped"))
        storages, w = [numbers(call.offset + 2 * span + 4) for _ in range(2)], numbers(8)
        leaves = [w.requires_grad_()] if self.gradient != "nothing" else []
        if self.gradient == "input":
            leaves.append(storages[0].requires_grad_())
            storages[0] = storages[0] * 1
        shift = {"separate": 0, "adjacent": span, "overlapping": call.shape[-1]}[self.sharing]
        x, y = view(storages[0], call.offset), view(storages[not shift], call.offset + shift)
        i, j = torch.randint(-2, 2, (2, call.positions), generator=generator)
        return [x, y, w, i.clone(), j.clone(), call.seed % 2], storages, leaves


def _draw_reduction(rng: random.Random, target: str, values: str) -> Statement:
    how = f"reduce={rng.choice(REDUCTIONS)!r}, include_self={rng.random() < 0.5}"
    shape = f"(len(i), *{target}.shape[1:])"
    index = f"(i % len({target})).view(-1, *[1] * ({target}.dim() - 1)).expand({shape})"
    return Statement(
        f"pypto.index_put_({target}, [i], {values}, {how})",
        f"{target}.scatter_reduce_(0, {index}, ({values}).expand({shape}), {how})",
        ("write", "reduction"),
    )


def _draw_write(rng: random.Random, target: str, other: str, name: str) -> Statement:
    entries = [entry and entry.format(target) for entry in rng.choice(INDICES)]
    values = rng.choice(VALUES).format(target, other)
    listed = f"[{', '.join(map(str, entries))}]"
    tensor = f"{target}.new_tensor(7)" if values == "7" else values
    add = rng.random() < 0.3
    features = ("write", "sum" if add else "overwrite", *(["mask"] if ">" in listed else []))
    if listed == "[i]" and random.Random(f"{target}{values}{add}").random() < 0.3:
        return _draw_reduction(rng, target, tensor)
    if rng.random() < 0.2:
        return Statement(
            f"{name} = pypto.index_put({target}, {listed}, {values}, {add})",
            f"{name} = torch.ops.aten.index_put({target}, {listed}, {tensor}, {add})",
            (*features, "functional form"),
            name,
        )
    theirs = f"{target}[{', '.join(entry or ':' for entry in entries)}] = {values}"
    if add:
        theirs = f"torch.ops.aten.index_put_({target}, {listed}, {tensor}, True)"
    if rng.random() < 0.3:
        ours = f"torch.ops.pypto.index_put_({target}, {listed}, {tensor}, {add})"
        return Statement(ours, theirs, (*features, "raw operator"))
    return Statement(f"pypto.index_put_({target}, {listed}, {values}, {add})", theirs, features)


def _draw_statement(rng: random.Random, kind: str, names: list[str]) -> Statement:
    target = names[-1] if rng.random() < 0.5 else rng.choice(names)
    other = target if rng.random() < 0.4 else rng.choice(names)
    name = f"t{len(names)}"
    if kind == "write":
        return _draw_write(rng, target, other, name)
    if kind == "other write":
        line = rng.choice(OTHER_WRITES).format(target, other)
        return Statement(line, line, (kind,))
    table = VIEWS if kind == "view" else NEW_TENSORS
    feature, form = rng.choice([(key, form) for key, forms in table.items() for form in forms])
    line = f"{name} = {form.format(target, other)}"
    return Statement(line, line, (feature,), name)


def _runs(program: Program) -> bool:
    """Whether it runs in eager mode, in both spellings, and keeps to small whole numbers."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for ours in (True, False):
                function = program.function(ours)
                for call in program.calls:
                    outcome = observe(function, program, call)
                    if not all(t.numel() and _is_small(t) for t in outcome.values()):
                        return False
    except (RuntimeError, IndexError, ValueError, TypeError, UserWarning):
        return False
    return True


def _is_small(tensor: Tensor) -> bool:
    if tensor.dtype in (torch.int32, torch.bool):
        return True
    numbers = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return bool(((numbers.abs() < 2**20) & (numbers == numbers.round())).all())


def _draw_calls(rng: random.Random, dynamic: bool | None, moving: bool) -> Iterator[Call]:
    rank = rng.choice([1, 2, 2, 3, 3])
    for number in range(3):
        if number == 0 or (dynamic is not False and rng.random() < 0.8):
            shape, positions = [rng.randint(2, 5) for _ in range(rank)], rng.randint(1, 3)
        if number == 0 or moving:
            offset = rng.choice([0, 0, 1, 3, 16])
        yield Call(shape, offset, positions, rng.randrange(2**31))


def generate(seed: int) -> Program:
    rng = random.Random(seed)
    dtype = rng.choices([torch.float32, torch.int64, torch.complex64], [12, 2, 1])[0]
    dynamic = rng.choice([True, None, False])
    gradient = rng.choices(["nothing", "values", "input"], [4, 1, 1])[0]
    sharing = rng.choices(["separate", "adjacent", "overlapping"], [4, 1, 1])[0]
    # PyTorch compiles the offsets of overlapping inputs in, unguarded, whatever writes to them.
    moving = sharing != "overlapping"
    program = Program(
        dtype,
        layout=rng.choices(["contiguous", "transposed", "gapped"], [3, 1, 1])[0],
        sharing=sharing,
        gradient="nothing" if dtype == torch.int64 else gradient,
        dynamic=dynamic,
        calls=list(_draw_calls(rng, dynamic, moving)),
    )
    kinds = rng.choices(["view", "new", "write", "other write"], [4, 2, 2, 1], k=rng.randint(1, 7))
    kinds.insert(rng.randint(len(kinds) // 2, len(kinds)), "write")
    names = ["y", "x"]
    for kind in kinds:
        for _ in range(30):
            statement = _draw_statement(rng, kind, names)
            # It would reach into the gaps, which a compiled function does not get.
            if "as_strided" in statement.features and program.layout == "gapped":
                continue
            program.statements.append(statement)
            program.results = [*names, *filter(None, [statement.result])]
            if _runs(program):
                names = program.results
                break
            program.statements.pop()
    forms = ["{}", "{}", "{} + 1", "{}.clone()"]
    chosen = rng.sample(names, rng.randint(0, min(3, len(names))))
    program.results = [rng.choice(forms).format(name) for name in chosen]
    return program if _runs(program) else generate(seed + 2**32)


def observe(
    function: Any, program: Program, call: Call, aliasing: bool = True
) -> dict[str, Tensor]:
    """All that a caller can see of one call."""
    arguments, storages, leaves = program.inputs(call)
    results = function(*arguments)
    seen = {f"result {n}": result for n, result in enumerate(results)}
    seen |= {f"storage {n}": storage for n, storage in enumerate(storages)}
    tracked = [tensor for tensor in seen.values() if tensor.requires_grad]
    if tracked:
        weights = [(torch.arange(t.numel()) % 3 + 1).view(t.shape).to(t.dtype) for t in tracked]
        gradients = torch.autograd.grad(tracked, leaves, weights, materialize_grads=True)
        seen |= {f"gradient {n}": gradient for n, gradient in enumerate(gradients)}
    seen = {name: tensor.detach().clone() for name, tensor in seen.items()}
    for n, result in enumerate(results if aliasing else []):
        memory = result.untyped_storage().data_ptr()
        shared = [memory == storage.untyped_storage().data_ptr() for storage in storages]
        seen[f"inputs that result {n} is a view of"] = torch.tensor(shared)
    return seen
