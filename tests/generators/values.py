"""Draws whatever the backend's loops can compute for a position, and checks it against eager mode.

`python -m tests.generators.values FIRST_SEED COUNT` compiles and runs each program's loops, and
counts what was fused. With `--inductor` the rest of the graph is Inductor's code too. messages.py
attacks the rules on when a loop is legal, and this the loops themselves.
"""

import dataclasses
import logging
import random
import re

import torch

from pypto_ext.compile.loops import fusion
from tests.generators import calls, command
from tests.generators.folds import calls_in, without_codegen

# x and y are gathered by s, and z by d, which is also the index of the writes. e and w have a row
# for each position, and the rest are the same for all. {a} and {b} are messages [E, W].
NAMES = ["x", "y", "z", "e", "w", "c", "small", "linear", "s", "d"]
LEAVES = [
    *["x[s]", "y.index_select(0, s)", "z[d]", "z.index_select(0, d)", "e", "x[t]"],
    *["y.gather(0, s[:, None].expand(-1, W))", "F.embedding(d, z)", "x.T[:, s].T"],
]
STEPS = {
    "arithmetic": [
        *["({a} + {b})", "({a} * {b})", "({a} - 2 * {b})", "({a} / (1 + {b} ** 2))", "({a} * w)"],
        *["({a} + c)", "(1.5 - {a})", "torch.add({a}, {b}, alpha=0.3)", "({a} / W)"],
    ],
    "selection": [
        *["{a}.relu()", "F.leaky_relu({a}, 0.2)", "{a}.clamp(-0.7, 0.9)", "{a}.abs()"],
        *["torch.where((w > 0) | (e < -1), {a}, {b})", "torch.maximum({a}, e)", "({a} * e.sign())"],
    ],
    "functions": [
        *["{a}.sigmoid()", "{a}.tanh()", "F.silu({a})", "F.gelu({a})", "(-{a} ** 2).exp()"],
        *["({a} ** 2 + 1).log()", "({a} ** 2 + 1).rsqrt()", "{a}.sin()", "({a} ** 2 + 1).pow(0.3)"],
        *["F.softplus({a})", "({a} * (e * 3).floor())"],
    ],
    "cast": ["{a}.double().to(T)", "({a} * (e > 0))", "({a} + (e * 3).long() % 3).to(T)"],
    "cat": [
        "torch.cat([{a}[:, 1:], {b}[:, :1]], 1)",
        "torch.cat([{a}, {b}], 1).view(-1, 2, W).sum(1)",
        "F.pad({a}[:, 1:], (1, 0), value=0.5)",
        "torch.stack([{a}, {b}], 2).flatten(1)[:, W:]",
    ],
    "view": ["{a}.flip(1)", "({a}.T * c[:, None]).T", "({a}[:, -1:] * {b})", "{a}.roll(1, 1)"],
    "row sum": [
        "(({a} * {b}).sum(1, keepdim=True).tanh() * e)",
        "({a} - {b}.mean(-1, keepdim=True))",
        "({a} / ({b}.square().sum(1, keepdim=True) + 1).sqrt())",
    ],
    "heads": [
        "(heads({a}) * (heads({b}) * heads(e)).sum(2, keepdim=True).sigmoid()).flatten(1)",
        "heads({a}).transpose(1, 2).flatten(1)",
    ],
    "softmax": ["(softmax(({a} * e).sum(1, keepdim=True), d) * {b})", "(softmax({a}, d) * {b})"],
    "gathered back": ["({a} - total({b}, d)[d] / 9)", "({a} * total({b}, s)[s].tanh())"],
    "small product": [
        "({a}[:, :, None] * (e[:, :1] * w * small[0] @ small)[:, None]).flatten(1)[:, :W]",
        "torch.bmm(heads({a}) @ heads({b}).mT / W, heads(e)).flatten(1)",
    ],
    "linear": [
        "F.linear(torch.cat([x[s], z[d]], 1), linear[:, : 2 * W], c)",
        "F.linear(torch.cat([z.index_select(0, d), y[s], e], 1), linear)",
        "({a} @ linear[:, :W])",
    ],
    "uncaptured": ["{a}.cumsum(1).tanh()", "torch.atan2({a}, c.abs() + 1)"],
}
WRITES = {
    "sum": ["total(m, d)", "z.index_add(0, d, m)", "z.T.index_add(1, d, m.T)", "total(m, s)"],
    "mean": ["reduced(z, d, m, 'mean', {own})"],
    "extreme": ["reduced(z, d, m, 'amax', {own})", "reduced(z * 0, d, m, 'amin', False)"],
    "product": ["reduced(z, d, 1 + m.tanh() / 9, 'prod', {own}).detach()"],
    "overwrite": ["z.index_copy(0, d, m).detach()"],
    "narrow": ["z[:, 0].index_add(0, d, m.sum(1)).index_add(0, s, m[:, 0])"],
    "several indices": ["z.new_zeros(3, N).index_put_((s % 3, d), m[:, -1], accumulate=True)"],
    "in place": ["out.index_add_(0, d, m.detach())"],
}
EXTRAS = ["m", "m.sum(0)", "m.sum(1)", "(m > 9)"]
HELPERS = """
t = (s + 1) % N
def heads(m): return m.reshape(m.shape[0], H, -1)
def total(m, i): return m.new_zeros(N, m.shape[1]).index_add(0, i, m)
def reduced(z, i, m, how, own):
  return z.scatter_reduce(0, i[:, None].expand_as(m), m, how, include_self=own)
def softmax(m, i):
  top = reduced(m.new_zeros(N, m.shape[1]), i, m.detach(), 'amax', False)
  m = (m - top.index_select(0, i)).exp()
  return m / (total(m, i) + 1e-16).index_select(0, i)
"""


@dataclasses.dataclass
class Program:
    lines: list
    width: int
    heads: int
    dtype: torch.dtype
    # Nodes, positions and width of each call.
    calls: list
    dynamic: str | None
    tracked: list
    gaps: bool
    kinds: set

    def function(self):
        head = [f"def program({', '.join(NAMES)}, out):", "N, W, T = *x.shape, x.dtype"]
        scope = {"torch": torch, "F": torch.nn.functional, "H": self.heads}
        exec("\n ".join([*head, *HELPERS.strip().split("\n"), *self.lines]), scope)
        return scope["program"]

    def arguments(self, call, dtype):
        nodes, count, width = self.calls[call]
        torch.manual_seed(call)
        shapes = [*[(nodes, width)] * 3, (count, width), (count, 1), (width,), (3, 3)]
        floats = [torch.randn(shape) for shape in (*shapes, (width, 3 * width), (nodes, width))]
        floats[-2] /= width
        floats = [each.to(self.dtype).to(dtype) for each in floats]
        if self.gaps:
            floats[0], floats[3] = floats[0].T.contiguous().T, floats[3].repeat(1, 2)[:, ::2]
        for name, each in zip(NAMES, floats[:-1], strict=False):
            each.requires_grad_(name in self.tracked)
        s, d = ((nodes - 1) ** torch.rand(2, count)).long()
        arguments = [*floats[:-1], s, d, floats[-1]]
        for name, each in zip([*NAMES, "out"], arguments, strict=True):
            if self.dynamic == "rows" and name not in ("c", "small", "linear"):
                torch._dynamo.mark_dynamic(each, 0)
        return arguments


def draw(rng):
    heads, kinds = rng.choice([1, 1, 2, 4, 4]), set()
    width = heads * rng.choice([2, 3, 4, 5, 8, 16, 17, 33][: 8 if heads < 4 else 6])
    dynamic = rng.choice([None, None, None, "rows", "all"])

    def message(depth):
        if depth == 0:
            return rng.choice(LEAVES + ["m"] * 4 * bool(lines))
        kinds.add(kind := rng.choice(["arithmetic", "selection", *STEPS]))
        operands = {"a": message(depth - 1), "b": message(rng.randrange(depth))}
        return rng.choice(STEPS[kind]).format(**operands)

    lines, results = [], []
    for number in range(rng.choice([1, 1, 2, 3])):
        if number == 0 or rng.random() < 0.5:
            lines.append(f"m = {message(rng.choice([1, 2, 2, 3]))}")
        kinds.add(kind := rng.choice(["sum", "sum", "extreme", *WRITES]))
        lines.append(f"r{number} = {rng.choice(WRITES[kind]).format(own=rng.random() < 0.5)}")
        results.append(f"r{number}")
    if rng.random() < 0.3:
        results.append(rng.choice(EXTRAS))
        kinds.add("also returned")
    lines.append(f"return {', '.join(results)},")
    dtype = rng.choice([torch.float32] * 5 + [torch.float64] * 3 + [torch.bfloat16, torch.float16])
    tracked = [name for name in NAMES[:-2] if rng.random() < 0.6] if rng.random() < 0.7 else []
    first = (rng.choice([7, 23]), rng.choice([211, 211, 3001]), width)
    later = {None: first, "rows": (29, 307, width), "all": (29, 307, width + 3 * heads)}[dynamic]
    gaps = rng.random() < 0.2
    facts = {f"dynamic {dynamic}": dynamic, "gradients": tracked, "gaps": gaps, str(dtype): True}
    kinds.update(name for name, holds in facts.items() if holds)
    return Program(lines, width, heads, dtype, [first, later], dynamic, tracked, gaps, kinds)


def step(function, arguments):
    results = function(*arguments)
    leaves = [each for each in arguments if each.requires_grad]
    if not (tracked := [each for each in results if each.requires_grad]):
        return [*results, arguments[-1]]
    torch.manual_seed(0)
    grads = [torch.randint(-2, 3, each.shape).to(each.dtype) for each in tracked]
    gradients = torch.autograd.grad(tracked, leaves, grads, materialize_grads=True)
    return [*results, arguments[-1], *gradients]


def distance(one, other):
    return (one.detach().double() - other.detach().double()).norm().item()


class Messages(logging.Handler, list):
    __hash__ = object.__hash__

    def emit(self, record):
        self.append(record.getMessage())


def check(program, inductor, reached):
    """The error may be a few times eager mode's own. Threads must change no bit of a write."""
    torch.compiler.reset()
    graphs, function, messages = [], program.function(), Messages()
    backend = "pypto" if inductor else without_codegen(graphs)
    dynamic = True if program.dynamic == "all" else None
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
    fusion.log.addHandler(messages)
    fusion.log.setLevel("INFO")
    try:
        for call in range(1 + bool(program.dynamic)):
            with calls.threads(2):
                ours, again = (step(compiled, program.arguments(call, program.dtype)) for _ in "12")
            with calls.threads(1):
                eager = step(function, program.arguments(call, program.dtype))
                exact = step(function, program.arguments(call, torch.float64))
            assert all(map(torch.equal, ours, again)) or any(e.isnan().any() for e in eager)
            for k, (one, near, right) in enumerate(zip(ours, eager, exact, strict=True)):
                assert (one.shape, one.dtype) == (near.shape, near.dtype)
                epsilon = torch.finfo(program.dtype).eps * (right.double().norm().item() + 1)
                slack = (
                    4 * distance(near, right) + (4 if program.dtype.itemsize == 2 else 60) * epsilon
                )
                error = distance(one, right)
                assert error <= slack or not near.isfinite().all(), (call, k, error, slack)
    finally:
        fusion.log.removeHandler(messages)
        fusion.log.setLevel("NOTSET")
    reached.update([*program.kinds, "programs"])
    reached["loops"] += calls_in(graphs)["_loop"]
    for message in messages:
        if steps := re.search("is fused with: (.*)", message):
            reached.update(["fused writes", *(f"fused: {each}" for each in steps[1].split(", "))])
            reached["fused at a dynamic width"] += program.dynamic == "all"
        elif reason := re.search("has no generated loop: (.*)", message):
            reached[f"unfused: {reason[1]}"] += 1
        elif "it takes single columns" in message:
            reached["stopped at a column of a dynamic width"] += program.dynamic == "all"


def run_seed(seed, inductor, reached):
    program = draw(random.Random(seed))
    try:
        check(program, inductor, reached)
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error!r:.600}\n{program}") from error


if __name__ == "__main__":
    command.run_seeds(__doc__, "--inductor", run_seed)
