"""Draws a program from the phrases, and notes each kind of hazard that it has."""

import dataclasses
import math

import torch

from tests.generators.messages import phrases
from tests.generators.messages.programs import FLOATS, LARGE, LAYOUTS, Program, Sizes

MANY = 20_000
_DYNAMIC = [None] * 7 + ["all", "positions", "positions", "sources", "targets", "width"]
_DYNAMIC += ["marked width"]
_DTYPES = [*[torch.float32] * 7, *[torch.float64] * 2, *[torch.bfloat16] * 2, torch.float16]
_OUTER_AXES = [(), (), (), (2,), (4,), (4,), (2, 3), (5, 2), (2, 3, 2), (3, 2, 4)]


class _Messages:
    def __init__(self, rng, kinds):
        self.rng, self.kinds = rng, kinds
        self.sources, self.targets, self.carried = ["x", "x", "y"], ["z", "z", "out"], []

    def gather(self, side=None):
        rng = self.rng
        if (side or rng.choice(["source", "source", "target"])) == "source":
            table, index = rng.choice(self.sources), rng.choice("s" if side else "ssst")
        else:
            table, index = rng.choice(self.targets), "d"
        if rng.random() < 0.1:
            table = rng.choice(phrases.TABLES).format(table)
        if rng.random() < 0.04:
            index = rng.choice(phrases.CONSTANT_INDICES).format(index)
            self.kinds.add("gather by a constant index")
        return rng.choice(phrases.READS).format(table, index)

    def message(self, depth):
        if depth == 0:
            return self.rng.choice([self.gather(), *self.carried])
        kind = self.rng.choice(["scale", "scale", "arithmetic", *phrases.STEPS])
        self.kinds.add(kind)
        text = self.rng.choice(phrases.STEPS[kind])
        fill = {
            "{g}": self.gather,
            "{source}": lambda: self.gather("source"),
            "{target}": lambda: self.gather("target"),
            "{m}": lambda: self.message(depth - 1),
        }
        for blank, make in fill.items():
            while blank in text:
                text = text.replace(blank, make(), 1)
        return text

    def layers(self):
        """Each has a value for every position, and a table, from the one before."""
        self.sources, self.carried = ["nodes"], ["m", "m"]
        layer = [
            f" m = m + ({self.message(self.rng.choice([1, 2]))} + nodes[t]).tanh().to(dtype) / 8",
            f" nodes = nodes + total(m, {self.rng.choice('st')}, x).to(dtype).tanh()",
        ]
        return ["m, nodes = e, x", f"for _ in range({self.rng.choice([2, 3, 4, 6])}):", *layer]


def _draw_calls(rng, dynamic, unit):
    def rows(positions):
        near = max(positions, 1)
        return rng.choice([1, 2, 7, 7, 7, 7, 7, 23, near, near + 1, 3 * near, LARGE, LARGE])

    positions = rng.choice([0, 1, 2, 5, 8, 8, *[53] * 5, *[211] * 5, 3001, MANY, MANY])
    last = rng.choice([1, 2, 3, 4, 5, 8, 8, 16, 17, 32, 33][: 11 if unit < 6 else 7])
    first = Sizes(rows(positions), rows(positions), positions, unit * last * (rng.random() > 0.03))
    if positions == MANY:
        first = Sizes(rng.randint(1, 3), rng.randint(1, 3), MANY, unit * min(last, 48 // unit))
    elif dynamic == "positions" and 1 < positions < 53 and rng.random() < 0.7:
        first = dataclasses.replace(first, targets=positions)
    other = {
        "positions": rng.choice([2, 5, 8] if positions < 53 else [3, 53, 307]),
        "sources": rng.choice([3, 29, LARGE]),
        "targets": rng.choice([8, 29, LARGE]),
        "width": first.width + unit * rng.choice([1, 3, 8]),
    }
    field = dynamic and dynamic.removeprefix("marked ")
    changes = {name: size for name, size in other.items() if field in (name, "all")}
    calls = [first, dataclasses.replace(first, **changes)][:: rng.choice([1, 1, -1])]
    if dynamic == "width":
        calls.append(dataclasses.replace(first, width=other["width"] + unit))
    return calls if dynamic else calls[:1]


def _draw_lines(rng, calls, dynamic, kinds):
    """Also returns the inputs that they update."""
    first, messages = calls[0], _Messages(rng, kinds)
    fits = all(0 < each.positions <= min(first.targets, each.targets, 53) for each in calls)
    starts = ["out", "out.clone()", *["torch.full([z.shape[0], W], {}, dtype=dtype)"] * 2]
    lines, results, updated = [], [], []
    if rng.random() < 0.12:
        lines += messages.layers()
        kinds.add("depth")
    for number in range(rng.choice([1, 1, 1, 2, 2, 3])):
        if number == 0 or rng.random() < 0.6:
            lines.append(f"m = {messages.message(rng.choice([0, 1, 1, 2, 2, 3]))}.to(dtype)")
            messages.carried = ["m"]
        kind = rng.choice([*["sum"] * 5, "extreme", *phrases.WRITES][: None if fits else -1])
        kind = "prefix" if fits and dynamic == "positions" and rng.random() < 0.4 else kind
        start = rng.choice(starts).format(rng.choice([0, 0, 1.1]))
        write = rng.choice(phrases.WRITES[kind]).format(own=rng.random() < 0.5, **vars(first))
        lines += [f"h = h{number} = {start}", write]
        kinds.update([kind, *["several writes"][:number]])
        messages.targets += [f"h{number}"] * 2
        updated += ["out"] * (start == "out")
        results.append(f"h{number}[d]" if start == "out" else f"h{number}")
        if rng.random() < 0.15:
            updated.append(rng.choice(["x", "x", *phrases.UPDATES]))
            lines.append(rng.choice(phrases.UPDATES[updated[-1]]))
            kinds.add("updated in the graph")
    if rng.random() < 0.3:
        dots = f"({messages.gather()} * {messages.gather()}).sum(-1)"
        results.append(rng.choice([*phrases.ALSO_RETURNED, dots]))
        kinds.add("also returned")
    return [*lines, f"return {', '.join(results)},"], updated


def draw(rng, seed):
    dynamic, outer_axes, kinds = rng.choice(_DYNAMIC), rng.choice(_OUTER_AXES), set()
    calls = _draw_calls(rng, dynamic, math.prod(outer_axes))
    lines, updated = _draw_lines(rng, calls, dynamic, kinds)
    share = rng.choice([0, 0.3, 0.3, 0.7])
    tracked = [name for name in FLOATS if rng.random() < share * (2 if name == "w" else 1)]
    idle = [name for name in ("x", "y", "z") if name not in updated]
    changed = idle if tracked and rng.random() < 0.2 else []
    kinds.update(kind for kind in ("NaN", "autocast") if rng.random() < 0.12)
    gaps = rng.choice([0, 0, 0.5])
    layouts = {name: rng.choice([*LAYOUTS]) for name in FLOATS if rng.random() < gaps}
    dtype = torch.float32 if "autocast" in kinds else rng.choice(_DTYPES)
    sizes = [size for each in calls for size in vars(each).values()]
    facts = {
        "few numbers": "ties" in kinds or rng.random() < 0.3,
        "gradients": tracked,
        "updated before backward": changed,
        "in place": "out" in updated,
        "gaps": {"columns", "steps"} & {layouts.get("x"), layouts.get("out")},
        "16 bits": dtype.itemsize == 2,
        "float64": dtype == torch.float64,
        "size 0": 0 in sizes,
        "size 1": 1 in sizes,
        "large table": LARGE in sizes,
        "few rows under many positions": MANY in sizes,
        "rows of four axes": len(outer_axes) == 3 and "axes(" in "".join(lines),
        f"dynamic {dynamic}": dynamic,
        "dynamic equals fixed": dynamic == "positions"
        and any(each.positions == each.targets > 1 for each in calls),
    }
    kinds.update(name for name, holds in facts.items() if holds)
    details = (outer_axes, dtype, layouts, dynamic, rng.choice([1, 2]), kinds, seed)
    return Program(lines, calls, tracked, updated, changed, *details)
