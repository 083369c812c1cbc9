"""Checks backend="pypto" against eager mode on the programs of messages.py.

`python -m tests.generators.check_messages FIRST_SEED COUNT` runs them with Inductor's code. With
`--graphs` it runs the rewritten graphs as they are, which is several times as fast.
"""

import collections
import random

import torch

from tests.generators import calls, command, messages
from tests.generators.folds import calls_in, without_codegen
from tests.support import allocated

VERSION_ERROR = "modified by an inplace operation"


class Fault(AssertionError):
    """Two runs fail in the same way if the first arguments of their faults are equal."""


def step(program, function, arguments):
    """Runs both passes. Returns all that the caller can see afterwards, by name."""
    inputs, bases, leaves = arguments
    results = function(*inputs.values())
    seen = {f"result {k}": result.detach() for k, result in enumerate(results)}
    for name in program.changed:
        inputs[name].detach().add_(1)
    if tracked := [result for result in results if result.requires_grad]:
        rows = [(torch.arange(r.shape[-1]) % 3 - 1.5).to(r.dtype).expand_as(r) for r in tracked]
        rows = [each.contiguous() for each in rows]
        gradients = torch.autograd.grad(tracked, [*leaves.values()], rows, allow_unused=True)
        seen.update(zip((f"gradient of {name}" for name in leaves), gradients, strict=True))
    return {**seen, **{f"memory of {name}": base for name, base in bases.items()}, **inputs}


def compare(name, actual, rounded, exact, epsilon):
    """Within a few times the distance between eager mode's answer and one that is not rounded."""
    actual, rounded, exact = (
        (torch.zeros(()) if each is None else each).detach().double()
        for each in (actual, rounded, exact)
    )
    if actual.dim() and rounded.dim() and actual.shape != rounded.shape:
        raise Fault(f"shape of {name}", actual.shape, rounded.shape)

    def largest(tensor):
        return tensor.nan_to_num(0, 0, 0).abs().max().item() if tensor.numel() else 0

    slack = 4 * largest(rounded - exact) + 4 * epsilon * max(largest(rounded), 1)
    near = [torch.isclose(actual, each, 0, slack, equal_nan=True) for each in (rounded, exact)]
    if not (near[0] | near[1]).all():
        raise Fault(name, f"off by {largest(actual - rounded)} or NaN, where {slack} is allowed")


def spare_bytes(program, call, eager_bytes, has_code):
    """What a call may allocate. None if it has no table that is large enough to notice."""
    sizes = program.calls[call]
    large = {name for name in ("x", "y", "z", "out") if sizes.of(name)[0] == messages.LARGE}
    # Without Inductor's code each update of an input is a copy.
    if not large or sizes.width < 8 or (program.updated and not has_code):
        return None
    starts = [line for line in program.lines if line.startswith("h = ")]
    makes_one = large & {*program.tracked} or "index_add_(0, t" in "".join(program.lines)
    if "out" in large:
        makes_one = makes_one or program.tracked or not all(s.endswith("out") for s in starts)
    half = messages.LARGE * sizes.width * program.dtype.itemsize // 2
    selections = 16 * sizes.positions * sizes.width * 8
    # Where the program itself makes large tensors, their number is the compiler's choice.
    return half + selections + (2 * eager_bytes if makes_one else 0 if has_code else eager_bytes)


def may_be_read_again(program, call):
    sizes = program.calls[call]
    return any(sizes.of(name)[0] <= sizes.positions for name in program.changed)


def check(program, backend, reached):
    """Calls it twice, and raises a Fault where it is not eager mode."""
    torch.compiler.reset()
    is_stock = backend == "inductor"
    function = program.function("stock" if is_stock else "compiled")
    eager, exact = (program.function("stock" if is_stock else "eager", e) for e in (False, True))
    dynamic = True if program.dynamic == "all" else None
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
    is_narrow = program.kinds & {"16 bits", "autocast", "cast"}
    epsilon = torch.finfo(torch.bfloat16).eps if is_narrow else 4 * torch.finfo(program.dtype).eps

    def run(function, arguments):
        with calls.threads(program.threads if function is compiled and not is_stock else 1):
            return step(program, function, arguments)

    def marked(call):
        arguments = program.arguments(call)
        program.mark(arguments[0])
        return arguments

    for call in (0, 1):
        expected = run(eager, program.arguments(call))
        unrounded = run(exact, program.arguments(call, exact=True))
        try:
            actual = run(compiled, marked(call))
        except Exception as error:
            if VERSION_ERROR in str(error) and may_be_read_again(program, call):
                reached["version error"] += 1
                continue
            cause = getattr(error, "inner_exception", error)
            raise Fault(f"{type(cause).__name__}: {str(cause)[:24]}", str(error)[:600]) from error
        for name, each in expected.items():
            compare(name, actual.get(name), each, unrounded[name], epsilon)
        if spare_bytes(program, call, 0, isinstance(backend, str)) is None:
            continue
        ours, theirs = (
            allocated(lambda f=f, a=a: run(f, a))
            for f, a in ((compiled, marked(call)), (eager, program.arguments(call)))
        )
        reached["bytes counted"] += 1
        if ours > (spare := spare_bytes(program, call, theirs, isinstance(backend, str))):
            raise Fault("allocation", f"{ours} bytes, where {spare} are allowed")


def fault_of(program, backend, reached):
    try:
        check(program, backend, reached)
    except Fault as fault:
        return fault
    return None


def valid_program(seed):
    """The first that eager mode can differentiate, in spite of its updates."""
    rng = random.Random(seed)
    while True:
        program = messages.draw(rng, seed)
        try:
            for spelling in ("eager", "stock"):
                for call in (0, 1):
                    step(program, program.function(spelling), program.arguments(call))
        except RuntimeError as error:
            if VERSION_ERROR not in str(error):
                raise
        else:
            return program


def run_seed(seed, with_code, reached):
    """Raises unless the program is right, or stock Inductor fails on it in the same way."""
    program, graphs = valid_program(seed), []
    backend = "pypto" if with_code else without_codegen(graphs, serial=program.threads == 1)
    fault = fault_of(program, backend, reached)
    if fault and not with_code and fault.args[0] == "allocation":
        fault = fault_of(program, "pypto", reached)
    folds, kinds = calls_in(graphs), ["gathered", "scaled", "_loop", "_segments"]
    reached.update([*program.kinds, *(f"fold: {kind}" for kind in kinds if folds[kind])])
    if fault is None:
        return
    theirs = fault_of(program, "inductor", collections.Counter())
    if theirs is None or theirs.args[0] != fault.args[0]:
        raise AssertionError(f"seed {seed}: {fault.args}\nstock: {theirs}\n{program}") from fault
    reached.update(["excused", f"excused: seed {seed}, {fault.args[0]}"])


if __name__ == "__main__":
    command.run_seeds(
        __doc__, "--graphs", lambda seed, graphs, reached: run_seed(seed, not graphs, reached)
    )
