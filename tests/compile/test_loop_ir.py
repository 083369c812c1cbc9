"""The loop IR: its text for small programs, and what its verifier refuses."""

import dataclasses
import re

import pytest
import torch
from expecttest import assert_expected_inline

from pypto_ext.compile.loops import ir
from pypto_ext.compile.loops.operators import Op
from pypto_ext.compile.loops.verifier import Invalid, verify
from tests.graphs import logged, without_codegen

pytestmark = pytest.mark.filterwarnings("ignore")
F32, I64 = torch.float32, torch.int64


def text_of(function, *arguments):
    torch.compiler.reset()
    with logged("DEBUG") as said:
        found = torch.compile(function, backend=without_codegen([]))(*arguments)
    torch.testing.assert_close(found, function(*arguments))
    return "\n".join(each for each in said if each.startswith("kernel("))


@pytest.mark.slow
def test_a_sorted_sum():
    def function(x, w, s, d):
        return x.new_zeros(x.shape).index_add(0, d, x[s] * w)

    text = text_of(function, torch.randn(5, 8), torch.randn(9, 1), *torch.randint(5, [2, 9]))
    assert_expected_inline(
        text,
        """\
kernel(in0: int32[], in1: float32[], in2: float32[], size0, size1) -> out0: float32[]
  for segment0 in 0 .. size1, on threads:
    totals1: float32[8]
    for 8 lanes of float32, unrolled:
      v2: float32[lanes] = 0.0
      totals1[lane] = v2
    v3: int32 = in0[segment0]
    v4: int64 = cast(v3)
    v5: int32 = in0[segment0 + 1]
    v6: int64 = cast(v5)
    for i7 in v4 .. v6:
      v8: int32 = in0[size1 + size0 + i7 + 49]
      v9: int64 = cast(v8)
      request 32 bytes at in1[v9 * 8]
      v10: int32 = in0[size1 + i7 + 17]
      v11: int64 = cast(v10)
      request 4 bytes at in2[v11]
      v16: int32 = in0[size1 + size0 + i7 + 33]
      v17: int64 = cast(v16)
      v19: int32 = in0[size1 + i7 + 1]
      v20: int64 = cast(v19)
      v21: float32 = in2[v20]
      for 8 lanes of float32, unrolled:
        v13: float32[lanes] = totals1[lane]
        v15: float32[lanes] = in1[v17 * 8 + lane]
        v18: float32[lanes] = v21
        v14: float32[lanes] = mul(v15, v18)
        v12: float32[lanes] = add(v13, v14)
        totals1[lane] = v12
    for 8 lanes of float32, unrolled:
      v22: float32[lanes] = totals1[lane]
      out0[segment0 * 8 + lane] = v22""",
    )


@pytest.mark.slow
def test_a_narrow_sum_in_the_positions_order():
    def function(x, s, d):
        return x.index_add(0, d, x.index_select(0, s).exp(), alpha=3)

    assert_expected_inline(
        text_of(function, torch.randn(5), *torch.randint(5, [2, 9])),
        """\
kernel(in0: float32[], in1: int64[], in2: int64[], size0, size1) -> out0: float32[]
  for place0 in 0 .. size1, in order:
    v1: float32 = in0[place0]
    out0[place0] = v1
  for position2 in 0 .. size0, in order:
    v3: int64 = in1[position2]
    check 0 <= v3 < size1
    v4: int64 = in2[position2]
    check 0 <= v4 < size1
    v5: float32 = in0[v4]
    v6: float32 = exp(v5)
    v7: float32 = out0[v3]
    v8: float32 = fma(v6, 3.0, v7)
    out0[v3] = v8""",
    )


@pytest.mark.slow
@pytest.mark.long
def test_a_long_axis_is_a_loop_and_a_short_one_is_unrolled():
    def function(x, s, d):
        m = x[s]
        for _ in range(6):
            m = (m * m.mean(2, keepdim=True)).tanh()
        return torch.zeros_like(x).index_add(0, d, m)

    index = torch.randint(5, [2, 9])
    short, long, longer = (text_of(function, torch.randn(5, n, 8), *index) for n in (2, 100, 200))
    assert "for turn" not in short and "in 0 .. 100:" in long and "in 0 .. 200:" in longer
    assert long.count("\n") == longer.count("\n") < 3 * short.count("\n")


@pytest.mark.slow
def test_each_axis_of_a_long_row_is_one_loop():
    def function(x, w, s, d):
        m = (x[s][:, :, None, None] * w).exp().sum(1)
        return m.new_zeros(5, 9, 32).index_add(0, d, m)

    text = text_of(function, torch.rand(5, 7), torch.rand(32, 9, 7).T, *torch.randint(5, [2, 9]))
    assert re.findall(r"for turn\d+ in 0 \.\. (\d+)", text).count("7") == 1
    assert text.count("exp(") == 1


SOURCE, RESULT, HELD = ir.Buffer("source", F32), ir.Buffer("result", F32), ir.Buffer("held", F32, 4)
ROW, COUNT = ir.Value("row", I64), ir.Value("count", I64)
A, B = ir.Value("a", F32, is_vector=True), ir.Value("b", F32, is_vector=True)
ONE = ir.Value("one", F32)


def at(buffer, offset=0, step=1):
    return ir.Address(buffer, ((ROW, ir.Number(4)),), offset, step)


def lanes(*body):
    return ir.ForLanes(4, F32, True, body)


def kernel(*body):
    return ir.Kernel([SOURCE], [RESULT], [COUNT], [ir.Pass(ROW, COUNT, None, None, [], body)])


LOAD, SQUARE, STORE = ir.Load(A, at(SOURCE)), ir.Let(B, Op.MUL, (A, A)), ir.Store(at(RESULT), B)
WIDE = dataclasses.replace(B, dtype=torch.float64)
FAULTS = {
    "a is not defined here": [lanes(LOAD), lanes(SQUARE, STORE)],
    "a is defined twice": [lanes(LOAD, LOAD, SQUARE, STORE)],
    "has the wrong operands": [lanes(LOAD, ir.Let(B, Op.AND, (A, A)), STORE)],
    "has the wrong result": [lanes(LOAD, ir.Let(WIDE, Op.MUL, (A, A)))],
    "one has the wrong number of lanes": [
        ir.Load(ONE, at(SOURCE, step=0)),
        lanes(LOAD, ir.Let(B, Op.MUL, (A, ONE)), STORE),
    ],
    "a vector is outside a loop over lanes": [LOAD],
    "source does not hold torch.float64": [lanes(ir.Load(WIDE, at(SOURCE)))],
    "writes an input": [lanes(LOAD, ir.Store(at(SOURCE), A))],
    "held is not declared here": [lanes(LOAD, ir.Store(at(HELD), A))],
    "element 4 is outside held": [ir.Declare(HELD), lanes(LOAD, ir.Store(at(HELD, 1), A))],
    "inside a loop over lanes": [lanes(lanes(LOAD))],
    "an output is never written": [lanes(LOAD, SQUARE)],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_verifier_names_a_fault(fault):
    verify(kernel(lanes(LOAD, SQUARE, STORE)))
    with pytest.raises(Invalid, match=fault):
        verify(kernel(*FAULTS[fault]))
