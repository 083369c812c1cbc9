"""Checks what a compiled program computes, allocates and generates."""

import collections
import random
import re

import torch

from tests.generators import calls
from tests.generators.messages.draw import draw
from tests.generators.messages.programs import LARGE
from tests.graphs import logged, sources_in, without_codegen
from tests.support import allocated

VERSION_ERROR = "modified by an inplace operation"
# Lines of C++: in one kernel, and in all of a graph's for each operator of the program.
MOST_LINES, MOST_LINES_FOR_AN_OPERATOR = 3000, 150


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
        gradients = torch.autograd.grad(tracked, [*leaves.values()], rows, materialize_grads=True)
        seen.update(zip((f"gradient of {name}" for name in leaves), gradients, strict=True))
    return {**seen, **{f"memory of {name}": base for name, base in bases.items()}, **inputs}


def largest(tensor):
    return tensor.nan_to_num(0, 0, 0).abs().max().item() if tensor.numel() else 0


def distance(one, other):
    return largest(one.detach().double() - other.detach().double())


class Reference:
    """Eager mode's answers to one call, and how far from float64's the backend's may be."""

    def __init__(self, program, call, spelling):
        def answers(dtype):
            with calls.threads(1):
                function = program.function(spelling, dtype)
                return step(program, function, program.arguments(call, dtype))

        self.eager, self.exact = answers(None), answers(torch.float64)
        self.errors = {name: distance(each, self.exact[name]) for name, each in self.eager.items()}
        is_narrow = "autocast" in program.kinds or "to(half)" in "".join(program.lines)
        self.epsilon = torch.finfo(torch.bfloat16 if is_narrow else program.dtype).eps
        if program.dtype == torch.float64:
            # Eager mode is then its own reference, and BLAS may sum all positions in one chain.
            self.epsilon = max(self.epsilon, 2**-52 * program.calls[call].positions / 20)
            # How much the program magnifies rounding shows in float32.
            for name, each in answers(torch.float32).items():
                self.errors[name] += distance(each, self.exact[name]) * 2**-29

    def require(self, name, actual, error_of_inductor):
        eager, exact = self.eager[name], self.exact[name]
        if (actual.shape, actual.dtype) != (eager.shape, eager.dtype):
            raise Fault(f"shape or dtype of {name}", actual.shape, actual.dtype)
        # Eager mode's 16-bit sum may stall below an overflow that is the right answer.
        is_nearest = actual == exact.to(actual.dtype)
        actual, eager, exact = (each.detach().double() for each in (actual, eager, exact))
        # The reference may be exact by luck, so always allow one rounding of the largest element.
        least = self.epsilon * max(largest(eager), 1) / 2
        slack = 10 * max(self.errors[name], error_of_inductor, least)
        is_right = is_nearest | torch.isclose(actual, exact, 0, slack, equal_nan=True)
        # Where eager mode overflows, so may we.
        if not (is_right | ~(actual.isfinite() | eager.isfinite())).all():
            raise Fault(name, f"off by {distance(actual, exact)} or NaN, where {slack} is allowed")


def spare_bytes(program, call, eager_bytes, has_code):
    """What a call may allocate. None if it has no table that is large enough to notice."""
    sizes = program.calls[call]
    large = {name for name in ("x", "y", "z", "out") if sizes.of(name)[0] == LARGE}
    # Without Inductor's code each update of an input is a copy.
    if not large or sizes.width < 8 or sizes.positions > 211 or (program.updated and not has_code):
        return None
    starts, text = [e for e in program.lines if e.startswith("h = ")], "".join(program.lines)
    makes_one = large & {*program.tracked} or re.search(r"\(0, t|(total|softmax|middle)\(", text)
    if "out" in large:
        makes_one = makes_one or program.tracked or not all(s.endswith("out") for s in starts)
    half = LARGE * sizes.width * program.dtype.itemsize // 2
    selections = 16 * sizes.positions * sizes.width * 8
    # Where the program itself makes large tensors, their number is the compiler's choice.
    return half + selections + (2 * eager_bytes if makes_one else 0 if has_code else eager_bytes)


def _may_be_read_again(program, call):
    sizes = program.calls[call]
    return any(sizes.of(name)[0] <= sizes.positions for name in program.changed)


def _compiled(program, backend):
    """A function of the call's number, which makes the arguments and returns the step."""
    torch.compiler.reset()
    is_stock, dynamic = backend == "inductor", True if program.dynamic == "all" else None
    function = program.function("stock" if is_stock else "compiled")
    function = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)

    def ready(call):
        arguments = program.arguments(call)
        program.mark(arguments[0])

        def run():
            with calls.threads(1 if is_stock else program.threads):
                return step(program, function, arguments)

        return run

    return ready


def _errors_of_inductor(program):
    ready, errors = _compiled(program, "inductor"), []
    for call in range(len(program.calls)):
        exact = Reference(program, call, "stock").exact
        errors.append({name: distance(each, exact[name]) for name, each in ready(call)().items()})
    return errors


def check(program, backend, reached, errors_of_inductor=None):
    """Makes each call twice, and raises a Fault where it is not eager mode."""
    ready, is_stock = _compiled(program, backend), backend == "inductor"
    for call in range(len(program.calls)):
        reference = Reference(program, call, "stock" if is_stock else "eager")
        try:
            actual, again = ready(call)(), ready(call)()
        except Exception as error:
            if VERSION_ERROR in str(error) and _may_be_read_again(program, call):
                reached["version error"] += 1
                continue
            cause = getattr(error, "inner_exception", error)
            raise Fault(f"{type(cause).__name__}: {str(cause)[:24]}", str(error)[:600]) from error
        for name, each in actual.items():
            reference.require(
                name, each, errors_of_inductor[call][name] if errors_of_inductor else 0
            )
            if not torch.equal(each.nan_to_num(), again[name].nan_to_num()):
                raise Fault(f"other bits of {name} in a second run")
        if spare_bytes(program, call, 0, isinstance(backend, str)) is not None:
            eager, arguments = program.function("eager"), program.arguments(call)
            theirs = allocated(lambda f=eager, a=arguments: step(program, f, a))
            ours, spare = (
                allocated(ready(call)),
                spare_bytes(program, call, theirs, isinstance(backend, str)),
            )
            reached["bytes counted"] += 1
            if ours > spare:
                raise Fault("allocation", f"{ours} bytes, where {spare} are allowed")


def _fault_of(*arguments):
    try:
        check(*arguments)
    except Fault as fault:
        return fault
    return None


def valid_program(seed):
    """Draws programs until there is one that eager mode can run and differentiate."""
    rng = random.Random(seed)
    while True:
        program = draw(rng, seed)
        try:
            for spelling in ("eager", "stock"):
                for call in range(len(program.calls)):
                    step(program, program.function(spelling), program.arguments(call))
        except (RuntimeError, IndexError) as error:
            if VERSION_ERROR not in str(error) and "size 0" not in program.kinds:
                raise AssertionError(f"seed {seed} is no program: {error}\n{program}") from error
        else:
            return program


class _Counting(torch.overrides.TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), keywords=None):
        result = function(*args, **keywords or {})
        self.count += torch.is_tensor(result)
        return result


def _check_code(program, graphs, reached):
    arguments, *_ = program.arguments(0)
    sizes = [source.count("\n") for source in sources_in(graphs)]
    with _Counting() as counting:
        program.function("stock")(*arguments.values())
    operators = len(program.calls) * counting.count
    reached.update({"loops": len(sizes), "lines of loops": sum(sizes)})
    if max(sizes, default=0) > MOST_LINES or sum(sizes) > MOST_LINES_FOR_AN_OPERATOR * operators:
        raise AssertionError(f"seed {program.seed}: {sizes} lines for {operators}\n{program}")


def _count(program, said, reached):
    reached.update([*program.kinds, "programs"])
    for message in said:
        if steps := re.search("is fused with (.*)", message):
            reached.update(["fused writes", *(f"fused: {each}" for each in steps[1].split(", "))])
        elif reason := re.search("is not fused, since (.*)", message):
            reached[f"unfused: {reason[1]}"] += 1
        elif "linear layer" in message:
            reached["products moved before a gather"] += 1
    if any(re.search("is fused with|gets a loop", each) for each in said):
        reached.update(["programs with a loop", *(f"with a loop: {e}" for e in program.kinds)])


def run_seed(seed, with_inductor, reached):
    """Raises unless the program is right, or stock Inductor fails on it in the same way."""
    program, graphs = valid_program(seed), []
    backend = "pypto" if with_inductor else without_codegen(graphs, program.threads == 1)
    with logged() as said, torch._inductor.config.patch(fx_graph_cache=False):
        fault = _fault_of(program, backend, reached)
    _count(program, said, reached)
    _check_code(program, graphs, reached)
    if fault and not with_inductor and fault.args[0] == "allocation":
        fault = _fault_of(program, backend := "pypto", reached)
    if fault is None:
        return
    theirs = _fault_of(program, "inductor", collections.Counter())
    if theirs and theirs.args[0] == fault.args[0]:
        reached.update(["excused", f"excused: seed {seed}, {fault.args!s:.200}"])
    elif not theirs and not _fault_of(program, backend, reached, _errors_of_inductor(program)):
        reached["within the bound only by Inductor's error"] += 1
    else:
        raise AssertionError(f"seed {seed}: {fault.args}\nstock: {theirs}\n{program}") from fault
