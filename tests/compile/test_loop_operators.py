"""Walks the table of the loops' operators: each with each dtype, against eager mode."""

import itertools

import pytest
import torch

from pypto_ext.compile.loops import ir
from pypto_ext.compile.loops.cpp.program import LOOP, Program
from pypto_ext.compile.loops.operators import COMPUTED, NARROW, Op, computed_in
from pypto_ext.compile.loops.pointwise import FORMULAS, LOGIC, TESTS
from pypto_ext.compile.loops.verifier import verify
from tests.graphs import logged, without_codegen

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
# Whole vectors of every size, and then single lanes.
LANES = 16 + 8 + 4 + 3
MEANINGS = {
    Op.FMA: lambda a, b, c: a * b + c,
    Op.AND: torch.bitwise_and,
    Op.OR: torch.bitwise_or,
    Op.NOT: torch.bitwise_not,
    Op.MAXIMUM: lambda a, b: torch.where(a == b, a, torch.maximum(a, b)),
    Op.MINIMUM: lambda a, b: torch.where(a == b, a, torch.minimum(a, b)),
    Op.CAST: lambda a: a,
    Op.ROUND_TO_FLOAT16: torch.Tensor.half,
    Op.ROUND_TO_BFLOAT16: torch.Tensor.bfloat16,
}
# Every other operator must give the same bits as in eager mode.
APPROXIMATE = {Op.EXP, Op.TANH, Op.EXPM1, Op.LOG, Op.LOG1P, Op.SIN, Op.COS, Op.ERF, Op.POW}


def special(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if not dtype.is_floating_point:
        ends = torch.iinfo(dtype)
        return torch.tensor([0, 1, -1, 2, 7, -7, 8, -8, ends.min, ends.max], dtype=dtype)
    ends = torch.finfo(dtype)
    sizes = [0, ends.tiny / 4, ends.tiny, 1e-4, 0.3, 0.5, 1, 1 + 2**-8, 1 + 2**-11, 2, 2.5, 9.5]
    sizes = torch.tensor([*sizes, 100, 65519, ends.max, torch.inf], dtype=torch.float64)
    return torch.cat([sizes, -sizes, torch.tensor([torch.nan])]).to(dtype)


def every_choice(columns):
    """Rows in which each lane meets each choice of one entry from every column."""
    picks = torch.meshgrid(*(torch.arange(len(each)) for each in columns), indexing="ij")
    grids = [column[pick.flatten()] for column, pick in zip(columns, picks, strict=True)]
    order = (torch.arange(len(grids[0]))[:, None] + torch.arange(LANES)) % len(grids[0])
    return [each[order] for each in grids]


def operands_of(op, dtype, result):
    columns = [special(dtype)] * op.value.operands
    if op is Op.WHERE:
        columns[0] = special(torch.bool)
    elif op is Op.FMA:
        # Eager mode rounds the product, so each is exact.
        columns[1] = torch.tensor([0, -0.0, 1, -1, 0.5, torch.inf, torch.nan], dtype=dtype)
    elif op in (Op.FLOOR_DIVIDE, Op.REMAINDER):
        columns[1] = columns[1][columns[1] > 0]
    elif op is Op.CAST and dtype.is_floating_point and not result.is_floating_point:
        # Casting a float that the integer cannot hold is undefined, in PyTorch too.
        columns = [columns[0][columns[0].abs() < 2**31]]
    return every_choice(columns)


def kernel_of(cases):
    """One pass for each case, which applies its operator to rows of LANES."""
    inputs, outputs, counts, passes = [], [], [], []
    names = (f"v{number}" for number in itertools.count())
    for op, result, operands in cases:
        row, count = (ir.Value(next(names), torch.int64) for _ in range(2))
        *read, written = (
            ir.Address(ir.Buffer(next(names), dtype), ((row, ir.Number(LANES)),), step=1)
            for dtype in (*(each.dtype for each in operands), result)
        )
        *args, made = (ir.Value(next(names), e.buffer.dtype, True) for e in (*read, written))
        body = [*map(ir.Load, args, read), ir.Let(made, op, tuple(args)), ir.Store(written, made)]
        over = torch.float64 if result.itemsize == 8 else torch.float32
        passes.append(ir.Pass(row, count, None, None, [], [ir.ForLanes(LANES, over, True, body)]))
        inputs += [each.buffer for each in read]
        outputs.append(written.buffer)
        counts.append(count)
    return ir.Kernel(inputs, outputs, counts, passes)


def assert_right(actual, expected, units, what):
    """Allows an error of `units` in the last place. If that is 0, the signs of zeros must match."""
    epsilon = units * torch.finfo(expected.dtype).eps if expected.is_floating_point() else 0
    # The error of ATen's erf does not shrink with its value.
    least = epsilon and epsilon * (1 if what == "erf" else torch.finfo(expected.dtype).tiny)
    torch.testing.assert_close(
        actual, expected, rtol=epsilon, atol=least, equal_nan=True, msg=lambda m: f"{what}: {m}"
    )
    if expected.is_floating_point() and not units:
        assert (actual.signbit() == expected.signbit())[~expected.isnan()].all(), what


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
@pytest.mark.sweep(3)
def test_each_operator_of_the_table(dtype):
    ops = [op for op in Op if dtype in op.value.dtypes]
    cases = [(op, to, operands_of(op, dtype, to)) for op in ops for to in op.gives(dtype)]
    verify(kernel := kernel_of(cases))
    program = Program.of(kernel, [None] * len(kernel.inputs), [2] * len(cases))
    counts = [len(operands[0]) for *_, operands in cases]
    sizes = [*counts, *(size for count in counts for size in (count, LANES))]
    results = LOOP(program.text(), [each for *_, operands in cases for each in operands], sizes)
    for (op, to, operands), actual in zip(cases, results, strict=True):
        meaning = MEANINGS.get(op) or getattr(torch, op.name.lower())
        assert_right(actual, meaning(*operands).to(to), 4 * (op in APPROXIMATE), op.name.lower())
        # Both passes must agree, whichever lane has a value.
        shifted = torch.stack([actual[:, k].roll(k) for k in range(LANES)], 1)
        assert_right(shifted, actual[:, :1].expand_as(actual), 0, op)


# What a program writes for a formula, where that is not a call of its name.
SPELLINGS = {
    "fma": "torch._inductor.inductor_prims.fma(a, b.sign(), b)",
    "where": "torch.where(a == b, a, b)",
    "clamp": "a.clamp(-1, 2)",
    "remainder": "a % 7 + a % 8",
    "div": "a / b if a.is_floating_point() else a.div(7, rounding_mode='floor')",
    "pow": "torch.stack([a**2, a**3, a**-1, a**0.5, a**-0.5, a**0.3, a**b], 1)",
}
UNARY = {
    *["neg", "abs", "floor", "ceil", "trunc", "sqrt", "exp", "expm1", "log", "log1p", "tanh"],
    *["sin", "cos", "erf", "reciprocal", "rsqrt", "sigmoid", "sign", "relu", "isnan"],
    *["logical_not", "bitwise_not"],
}


@pytest.mark.parametrize("dtype", [*COMPUTED, *NARROW], ids=str)
@pytest.mark.long
def test_each_formula_that_eager_mode_takes(dtype):
    """Each is a message, which an overwrite passes on as it is."""
    a, b = (each[:, :5].contiguous() for each in every_choice([special(dtype)] * 2))
    order, functions = torch.arange(len(a)), {}
    for name in (*FORMULAS, *TESTS, *LOGIC):
        text = SPELLINGS.get(name, f"torch.{name}({'a' if name in UNARY else 'a, b'})")
        try:
            (function := eval(f"lambda a, b: {text}"))(a, b)
        except (RuntimeError, TypeError, AttributeError):
            continue
        functions[name] = function

    def messages(a, b, order):
        found = [function(a[order], b[order]) for function in functions.values()]
        found = [m if m.is_floating_point() else m.double() for m in found]
        return [torch.zeros_like(m).index_copy(0, order, m) for m in found]

    torch.compiler.reset()
    with logged() as said:
        results = torch.compile(messages, backend=without_codegen([]), fullgraph=True)(a, b, order)
    # Eager mode rounds even the exponent of a 16-bit power, and no compiler does.
    right = messages(a.to(computed_in(dtype)), b.to(computed_in(dtype)), order)
    for name, actual, expected in zip(functions, results, right, strict=True):
        assert_right(actual, expected.to(actual.dtype), 4, name)
    assert sum("is fused with" in each for each in said) > len(functions) // 2 > 8
