"""A kernel for each sparse product that no loop has taken. Its lanes are neighbouring rows.

    for each block of rows:
        hold the block's columns as vectors, and sum zero times each
        for each column of the result: start from that sum, and add the column's terms in order

Those zeros spread a NaN or an infinity over its row, as the matrix's own would.
"""

from __future__ import annotations

import itertools
import math
import operator

import torch
from torch.fx import Graph, Node

from ..._runtime.unstable import without_modes
from ..builder import Builder, SizeNodes
from ..sizes import expression
from ..views import aten, operand, value
from . import ir
from .cpp.program import LOOP, Program
from .expressions import Access, Expr, Expressions
from .operators import Op
from .rolling import Task
from .sparse import SPARSE_PRODUCT, Matrix
from .statements import Block
from .verifier import verify

# More rows at once would take a wide block out of the L1 cache.
_MOST_LANES = 16


def _kernel(matrix: Matrix, dtype: torch.dtype, lanes: int, threads: bool) -> ir.Kernel:
    """Its inputs are the rows, and for the terms each column's start, their rows and entries."""
    made, height, width = Expressions(), matrix.height, len(matrix.columns)
    dtypes = (dtype, torch.int64, torch.int64, dtype)
    rows, starts, sources, entries = inputs = [ir.Buffer(f"in{k}", e) for k, e in enumerate(dtypes)]
    result, count = ir.Buffer("out0", dtype), ir.Value("size0", torch.int64)
    block = Block(made, rolls=False)
    number, zero = block.counter("block"), made.constant(0, dtype)

    def entry(of: ir.Buffer, at: Expr, offset: int = 0) -> Expr:
        return made.load(Access(of, of.dtype, (1,), offset), [at], 1)

    def column(of: ir.Buffer, length: int, at: Expr) -> Expr:
        return made.load(Access(of, dtype, (lanes * length, 1), 0, length), [number, at], lanes)

    def loop(outer: Block, begin: ir.Operand, end: ir.Operand) -> tuple[Block, Expr]:
        inner, counter = outer.inner(), outer.counter()
        outer.body.append(ir.For(counter.data, begin, end, inner.body))
        return inner, counter

    held = block.array(dtype, height * lanes)._replace(dims=(lanes,))
    nans = made.load(block.array(dtype, lanes, "nans"), (), lanes)
    block.add([Task(nans, zero)])
    inner, k = loop(block, ir.Number(0), ir.Number(height))
    given = column(rows, height, k)
    noted = made.apply(Op.FMA, given, zero, nans)
    inner.add([Task(made.load(held, [k], lanes), given), Task(nans, noted)])

    outer, n = loop(block, ir.Number(0), ir.Number(width))
    total = made.load(outer.array(dtype, lanes, "totals"), (), lanes)
    outer.add([Task(total, nans)])
    inner, term = loop(outer, *(outer.scalar(entry(starts, n, offset)) for offset in (0, 1)))
    factors = made.load(held, [entry(sources, term)], lanes), entry(entries, term)
    inner.add([Task(total, made.apply(Op.FMA, *factors, total))])
    outer.add([Task(column(result, width, n), total)])

    work = (count, lanes * (height + width)) if threads else None
    only = ir.Pass(number.data, count, None, work, block.scratch, block.body)
    return ir.Kernel(inputs, [result], [count], [only])


def _constant(build: Builder, numbers: list[int] | list[float], dtype: torch.dtype) -> Node:
    graph, module = build.anchor.graph, build.anchor.graph.owning_module
    assert module is not None
    name = next(n for k in itertools.count() if not hasattr(module, n := f"_sparse_terms{k}"))
    with without_modes():
        module.register_buffer(name, torch.tensor(numbers, dtype=dtype, device="cpu"))
    with graph.inserting_before(build.anchor):
        held = graph.get_attr(name)
        node = graph.call_function(aten.lift_fresh_copy.default, (held,))
    for each in (held, node):
        each.meta["val"] = torch.empty(len(numbers), dtype=dtype, device="cpu")
    return node


def replace_products(graph: Graph, threads: bool) -> None:
    """Needs the fake mode."""
    for node in graph.find_nodes(op="call_function", target=SPARSE_PRODUCT):
        build, rows = Builder(node, SizeNodes(graph.nodes)), operand(node)
        matrix, dtype = Matrix.read(str(node.args[1])), value(node).dtype
        count = expression(value(node).shape[0])
        factor = count if isinstance(count, int) else count.as_content_primitive()[0]
        lanes = math.gcd(int(factor) if factor == int(factor) else 1, _MOST_LANES)
        verify(kernel := _kernel(matrix, dtype, lanes, threads))
        terms = [*itertools.chain(*matrix.columns)]
        tables = [
            _constant(build, [0, *itertools.accumulate(map(len, matrix.columns))], torch.int64),
            _constant(build, [row for row, _ in terms], torch.int64),
            _constant(build, [entry for _, entry in terms], dtype),
        ]
        size = build.size(rows, 0)
        blocks = size // lanes if isinstance(size, int) else build(operator.floordiv, size, lanes)
        program = Program.of(kernel, [None] * 4, [2]).text()
        results = build(LOOP, program, [rows, *tables], [blocks, size, len(matrix.columns)])
        node.replace_all_uses_with(build(operator.getitem, results, 0))
        graph.erase_node(node)
