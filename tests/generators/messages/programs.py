"""A program of messages, and its arguments."""

import dataclasses

import torch

from tests.generators.messages import phrases

LARGE = 30_000
FLOATS = ["x", "y", "out", "z", "w", "e", "c", "small", "linear"]
NAMES = [*FLOATS, "s", "t", "d"]
LAYOUTS = {
    "dense": lambda rows, width: (torch.empty(rows, width), lambda base: base),
    "columns": lambda rows, width: (torch.empty(rows, width + 3), lambda base: base[:, 2:-1]),
    "steps": lambda rows, width: (torch.empty(2 * rows, width), lambda base: base[::2]),
    "transposed": lambda rows, width: (torch.empty(width, rows), lambda base: base.T),
}
# No 16-bit float holds the first four, and the products of the rest are exact.
NUMBERS = torch.tensor([1.1, -1.3, 0.7, 1.3, 0, 1, -2, 0.5, 1.5])
_MARKED = {
    "positions": [(name, 0) for name in "westd"],
    "sources": [("x", 0), ("y", 0)],
    "targets": [("out", 0), ("z", 0)],
    "marked width": [("linear", 0), *((name, 1) for name in [*"xyzec", "out", "linear"])],
}


@dataclasses.dataclass(frozen=True)
class Sizes:
    sources: int
    targets: int
    positions: int
    width: int

    def of(self, name):
        rows = {"x": self.sources, "y": self.sources, "out": self.targets, "z": self.targets}
        others = {
            "w": (self.positions, 1),
            "c": (1, self.width),
            "small": (3, 3),
            "linear": (self.width, 3 * self.width),
        }
        return others.get(name, (rows.get(name, self.positions), self.width))


@dataclasses.dataclass
class Program:
    lines: list
    calls: list[Sizes]
    # Names of inputs: with a gradient, updated by the graph, and updated before the backward pass.
    tracked: list
    updated: tuple = ()
    changed: tuple = ()
    outer_axes: tuple = ()
    dtype: torch.dtype = torch.float32
    layouts: dict = dataclasses.field(default_factory=dict)
    # None, "all", "width" where Dynamo finds that it changes, or a key of _MARKED.
    dynamic: str | None = None
    threads: int = 2
    kinds: frozenset = frozenset()
    seed: int = 0

    def function(self, spelling, dtype=None):
        """In another dtype it leaves out all rounding that a compiler may leave out."""
        scope = {**phrases.scope(self.outer_axes), **phrases.SPELLINGS[spelling]}
        scope.update(dtype=dtype or self.dtype, half=dtype or torch.bfloat16)
        head = f"def program({', '.join(NAMES)}):\n E, W = e.shape"
        cast = f"with torch.autocast('cpu', enabled={'autocast' in self.kinds and not dtype}):"
        exec("\n  ".join([f"{head}\n {cast}", *self.lines]), scope)
        return scope["program"]

    def arguments(self, call, dtype=None):
        """The inputs by name, the tensors that own their memory, and the leaves of autograd."""
        sizes, random = self.calls[call], torch.Generator().manual_seed(4 * self.seed + call)
        inputs, bases, leaves = {}, {}, {}
        for name in FLOATS:
            base, view = LAYOUTS[self.layouts.get(name, "dense")](*sizes.of(name))
            if "few numbers" in self.kinds:
                base = NUMBERS[torch.randint(len(NUMBERS), base.shape, generator=random)]
            else:
                base = torch.randn(base.shape, generator=random)
            base /= 2 ** sizes.width.bit_length() if name == "linear" else 1
            bases[name] = base.to(self.dtype).to(dtype or self.dtype)
            inputs[name] = view(bases[name]).detach()
            if "NaN" in self.kinds and name in ("x", "y", "z") and len(inputs[name]) > 1:
                inputs[name][-1] = torch.nan
            if name in self.tracked:
                leaves[name] = inputs[name].requires_grad_()
                inputs[name] = leaves[name].clone() if name in self.updated else leaves[name]
        for name, rows in (("s", sizes.sources), ("t", sizes.sources), ("d", sizes.targets)):
            top = max(rows - ("NaN" in self.kinds), 1)
            # Even in a large table, some entries repeat.
            pool = torch.randint(top, [sizes.positions + 1], generator=random)
            inputs[name] = pool[torch.randint(len(pool), [sizes.positions], generator=random)]
        return inputs, bases, leaves

    def mark(self, inputs):
        for name, dim in _MARKED.get(self.dynamic, ()):
            if inputs[name].shape[dim] > 1:
                torch._dynamo.mark_dynamic(inputs[name], dim)
