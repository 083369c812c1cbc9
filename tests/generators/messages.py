"""Draws programs that try to break the folds of backend="pypto". See check_messages.py.

Sources are the tables x and y, with the indices s and t. Targets are out and z, with the index d.
w and e have a row for each position, c is one row, and the matrix `linear` is for autocast.
"""

import dataclasses

import torch

import pypto_ext

LARGE = 30_000
FLOATS = ["x", "y", "out", "z", "w", "e", "c", "linear"]
NAMES = [*FLOATS, "s", "t", "d"]

READS = [
    "{0}[{1}]",
    "{0}[{1}]",
    "{0}.index_select(0, {1})",
    "{0}.gather(0, {1}[:, None].expand(-1, {0}.shape[1]))",
    "torch.nn.functional.embedding({1}, {0})",
    "{0}.T[:, {1}].T",
]
TABLES = ["({} * 1.3)", "{}.tanh()", "{}.flip(1)", "{}.clone()", "({} + c)", "{}.relu()"]
# In each, {m} is a message and {g} a gather.
STEPS = {
    "scale": ["({m} * w)", "(w * {m})", "({g} * w)", "({g} * w)", "({m} * e)", "({m} * c)"],
    "number": ["({m} * 1.3)", "({m} * 2)", "({g} * w[:, 0].sum().detach().clamp(1, 2))"],
    "pointwise": ["{m}.relu()", "{m}.tanh()", "{m}.abs()", "(-{m})", "{g}.exp()", "({m} + c)"],
    "several gathers": ["({m} + {g})", "({g} - {m})", "({g} * {m})", "({g} * {g})"],
    "ties": [
        "(({g} == {g}) * {g})",
        "(({target} == {source}) * {source})",
        "(({target} == {source}).to(dtype) * {source}.long())",
        "({target} == {source}).to(dtype)",
    ],
    "dots": ["(({g} * {g}).sum(-1, keepdim=True) * {m})", "(({g} * {g}).sum(1)[:, None] + e)"],
    "cast": ["{m}.to(half)", "{m}.double()", "{g}.long().to(dtype)", "({g} * w.to(half))"],
    "view": [
        "({m}[:, None] * w[:, None])[:, 0]",
        "({m}.T * w.T).T",
        "{m}.T.contiguous().T",
        "torch.cat([{m}[:, :1], {g}[:, 1:]], 1)",
        "({g}[:, :1] * {m})",
    ],
    "matrix product": ["({m}.to(dtype) @ linear)"],
}
# Each is in place on h. Where h is no input, the graph is that of the functional form.
WRITES = {
    "sum": [
        "h.index_add_(0, d, m)",
        "h.index_add_(0, d, m)",
        "h.index_add_(0, d, m, alpha=0.5)",
        "h.T.index_add_(1, d, m.T)",
        "h.index_put_((d,), m, True)",
        "h.scatter_add_(0, spread(d, m), m)",
        "ours(h, d, m, 'sum', True)",
    ],
    "mean": ["h.scatter_reduce_(0, spread(d, m), m, 'mean', include_self={own})"],
    "extreme": [
        "h.scatter_reduce_(0, spread(d, m), m, 'amax', include_self={own})",
        "h.index_reduce_(0, d, m, 'amin', include_self={own})",
        "ours(h, d, m, 'amax', {own})",
    ],
    "overwrite": ["h.index_copy_(0, d, m)", "assign(h, d, m)", "h.index_fill_(0, d, 3)"],
    # These relate a size that may be dynamic to a fixed one. They need few enough positions.
    "prefix": [
        "assign(h[: d.shape[0]].T, columns(h), m.T[columns(h)])",
        "ours(h[: d.shape[0]], d % d.shape[0], m, 'sum', True)",
        "h[: d.shape[0]].index_add_(0, d % d.shape[0], m)",
        "h.scatter_add_(0, spread(d, m), torch.ones({targets}, {width}, dtype=dtype))",
    ],
}
UPDATES = {
    "x": ["x.mul_(0.5)", "x.index_add_(0, t, e.detach())", "x[:, :1].zero_()"],
    "y": ["y.add_(1)"],
    "z": ["z.neg_()"],
    "c": ["c.add_(1)"],
    "t": ["t.zero_()"],
}
LAYOUTS = {
    "dense": lambda rows, width: (torch.empty(rows, width), lambda base: base),
    "columns": lambda rows, width: (torch.empty(rows, width + 3), lambda base: base[:, 2:-1]),
    "steps": lambda rows, width: (torch.empty(2 * rows, width), lambda base: base[::2]),
    "transposed": lambda rows, width: (torch.empty(width, rows), lambda base: base.T),
}
# No 16-bit float holds the first four, and the products of the rest are exact.
NUMBERS = torch.tensor([1.1, -1.3, 0.7, 1.3, 0, 1, -2, 0.5, 1.5])


def spread(index, like):
    return index[:, None].expand_as(like)


def columns(table):
    return torch.arange(table.shape[1]).flip(0)


def assign(table, index, values):
    table[index] = values


def ours(table, index, values, reduce, own):
    pypto_ext.index_put_(table, index, values, reduce=reduce, include_self=own)


def theirs(table, index, values, reduce, own):
    table.scatter_reduce_(0, spread(index, values), values, reduce, include_self=own)


# The program as the backend gets it, as eager mode must run it to give our gradient of an
# assignment, and without this package.
SPELLINGS = {
    "compiled": {"ours": ours, "assign": assign},
    "eager": {"ours": ours, "assign": pypto_ext.index_put_},
    "stock": {"ours": theirs, "assign": assign},
}


@dataclasses.dataclass(frozen=True)
class Sizes:
    sources: int
    targets: int
    positions: int
    width: int

    def of(self, name):
        rows = {"x": self.sources, "y": self.sources, "out": self.targets, "z": self.targets}
        if name == "linear":
            return self.width, self.width
        return rows.get(
            name, 1 if name == "c" else self.positions
        ), 1 if name == "w" else self.width


@dataclasses.dataclass
class Program:
    seed: int
    lines: list
    calls: list[Sizes]
    dtype: torch.dtype
    layouts: dict
    # Names of inputs: with a gradient, updated by the graph, and updated before the backward pass.
    tracked: list
    updated: list
    changed: list
    # None, "all", or the field of Sizes that is marked.
    dynamic: str | None
    threads: int
    kinds: set

    def function(self, spelling, exact=False):
        """`exact` leaves out all rounding that a compiler may leave out."""
        scope = {"torch": torch, "spread": spread, "columns": columns, **SPELLINGS[spelling]}
        scope["dtype"] = torch.float64 if exact else self.dtype
        scope["half"] = torch.float64 if exact else torch.bfloat16
        head = f"def program({', '.join(NAMES)}):"
        cast = f"with torch.autocast('cpu', enabled={'autocast' in self.kinds}):"
        exec("\n  ".join([f"{head}\n {cast}", *self.lines]), scope)
        return scope["program"]

    def arguments(self, call, exact=False):
        """The inputs by name, the tensors that own their memory, and the leaves of autograd."""
        sizes, random = self.calls[call], torch.Generator().manual_seed(2 * self.seed + call)
        inputs, bases, leaves = {}, {}, {}
        for name in FLOATS:
            base, view = LAYOUTS[self.layouts[name]](*sizes.of(name))
            base = NUMBERS[torch.randint(len(NUMBERS), base.shape, generator=random)]
            bases[name] = base.to(self.dtype).to(torch.float64 if exact else self.dtype)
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
        names = {"positions": "westd", "sources": "xy", "targets": ["out", "z"]}
        for name in names.get(self.dynamic, ()):
            if len(inputs[name]) > 1:
                torch._dynamo.mark_dynamic(inputs[name], 0)


class _Messages:
    def __init__(self, rng, kinds):
        self.rng, self.kinds = rng, kinds
        self.targets = ["z", "z", "out"]

    def gather(self, side=None):
        rng = self.rng
        if (side or rng.choice(["source", "source", "target"])) == "source":
            table, index = rng.choice("xxy"), rng.choice("s" if side else "ssst")
        else:
            table, index = rng.choice(self.targets), "d"
        if rng.random() < 0.15:
            table = rng.choice(TABLES).format(table)
        return rng.choice(READS).format(table, index)

    def message(self, depth):
        if depth == 0:
            return self.gather()
        kind = self.rng.choice(["scale", "scale", *STEPS])
        self.kinds.add(kind)
        text = self.rng.choice(STEPS[kind])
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


def _draw_calls(rng, dynamic):
    def rows(positions):
        near = max(positions, 1)
        return rng.choice([1, 2, 7, 7, 7, near, near + 1, 3 * near, LARGE, LARGE])

    positions = rng.choice([0, 1, 2, 5, 8, 8, 53, 53, 53, 53, 200])
    width = rng.choice([1, 1, 3, 8, 8, 8, 17, 17, 32, 32, 32, 0])
    first = Sizes(rows(positions), rows(positions), positions, width)
    if dynamic == "positions" and 1 < positions < 53 and rng.random() < 0.7:
        first = dataclasses.replace(first, targets=positions)
    other = {
        "positions": rng.choice([2, 5, 8] if positions < 53 else [3, 53, 77]),
        "sources": rng.choice([3, LARGE, LARGE]),
        "targets": rng.choice([8, LARGE]),
    }
    changes = {name: size for name, size in other.items() if dynamic in (name, "all")}
    calls = [first, dataclasses.replace(first, **changes)]
    return calls[:: rng.choice([1, 1, -1])]


def draw(rng, seed):
    dynamic = rng.choice([None, None, None, "all", "positions", "positions", "sources", "targets"])
    calls, kinds = _draw_calls(rng, dynamic), set()
    first, messages = calls[0], _Messages(rng, kinds)
    fits = all(0 < each.positions <= min(first.targets, each.targets, 53) for each in calls)
    rows = "z.shape[0]" if dynamic in ("all", "targets") else first.targets
    starts = ["out", "out.clone()", f"torch.full([{rows}, {first.width}], {{}}, dtype=dtype)"]
    lines, results, updated = [], [], []
    for number in range(rng.choice([1, 1, 2, 2, 3])):
        if number == 0 or rng.random() < 0.7:
            lines.append(f"m = {messages.message(rng.choice([0, 1, 1, 1, 2, 3]))}.to(dtype)")
        kind = rng.choice(["sum", "sum", "sum", "extreme", *WRITES][: None if fits else -1])
        kind = "prefix" if fits and dynamic == "positions" and rng.random() < 0.4 else kind
        start = rng.choice([*starts, starts[-1]]).format(rng.choice([0, 0, 1.1]))
        write = rng.choice(WRITES[kind]).format(own=rng.random() < 0.5, **vars(first))
        lines += [f"h = h{number} = {start}", write]
        kinds.update([kind, *["several writes"][:number]])
        messages.targets += [f"h{number}"] * 2
        updated += ["out"] * (start == "out")
        results.append(f"h{number}[d]" if start == "out" else f"h{number}")
        if rng.random() < 0.2:
            updated.append(rng.choice(["x", "x", *UPDATES]))
            lines.append(rng.choice(UPDATES[updated[-1]]))
            kinds.add("updated in the graph")
    if rng.random() < 0.15:
        results.append(f"({messages.gather()} * {messages.gather()}).sum(-1)")
        kinds.add("dots")
    lines.append(f"return {', '.join(results)},")

    share = rng.choice([0, 0.3, 0.3, 0.7])
    tracked = [name for name in FLOATS if rng.random() < share * (2 if name == "w" else 1)]
    idle = [name for name in ("x", "y", "z") if name not in updated]
    changed = idle if tracked and rng.random() < 0.25 else []
    kinds.update(kind for kind in ("NaN", "autocast") if rng.random() < 0.2)
    gaps = rng.choice([0, 0.5])
    layouts = {name: rng.choice([*LAYOUTS]) if rng.random() < gaps else "dense" for name in FLOATS}
    dtypes = [torch.float32] * 4 + [torch.float64, torch.bfloat16, torch.bfloat16, torch.float16]
    dtype = torch.float32 if "autocast" in kinds else rng.choice(dtypes)
    facts = {
        "gradients": tracked,
        "updated before backward": changed,
        "in place": "out" in updated,
        "gaps": {"columns", "steps"} & {layouts["x"], layouts["out"]},
        "16 bits": dtype.itemsize == 2,
        "size 0": 0 in vars(first).values(),
        "size 1": 1 in vars(first).values(),
        "large table": any(LARGE in vars(each).values() for each in calls),
        "small table": any(each.sources * 7 < each.positions for each in calls),
        "dynamic": dynamic,
        "dynamic equals fixed": dynamic == "positions"
        and any(each.positions == each.targets > 1 for each in calls),
    }
    kinds.update(name for name, holds in facts.items() if holds)
    threads = rng.choice([1, 2])
    return Program(
        seed, lines, calls, dtype, layouts, tracked, updated, changed, dynamic, threads, kinds
    )
