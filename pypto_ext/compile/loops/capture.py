"""Interprets a graph for one position.

A tensor has a Row if some of its dimensions count the positions of a write, and each position's
part of it depends only on that position's parts of its operands and on tables. A node that is not
captured still has one, which loads it from memory.

Running that in a loop is legal because every rule here keeps the positions apart, and computes what
the operator does up to rounding. legality.py says which operands may be read, and when.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from ..._runtime.unstable import by_name, without_modes
from .. import views, writes
from ..builder import CAST
from ..siblings import is_plain
from ..sizes import Size, all_same, same, usual
from ..views import aten, operand, value
from . import costs
from .expressions import Access, Expr, Expressions, Kind, NotCaptured, Outside, cone
from .legality import PUT_BACKWARD, READS, Rules, is_size, may_read_table
from .operators import COMPUTED, NARROW, Op, computed_in
from .pointwise import FORMULAS, LOGIC, TESTS
from .positions import (
    INDEX_DTYPES,
    WITH_POSITIONS,
    Domains,
    Shape,
    common_shape,
    coordinate,
    dims_of,
    indices_of,
    is_indexed_write,
    share_of,
    table_shape,
    trimmed,
)
from .row_sizes import RowSizes
from .rows import Rows
from .sparse import SPARSE_PRODUCT, Matrix

FLOATS = (torch.float32, torch.float64, *NARROW)
_LONGEST_ROW = 1 << 16
# A larger matrix is multiplied faster by BLAS than one position at a time.
MOST_COEFFICIENTS = 400
_RESHAPES = {*views.RESHAPES, aten.clone.default, aten.detach.default}
_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
_NUMBER_AT: dict[Any, int] = {aten.full.default: 1, aten.scalar_tensor.default: 0}
# The name of the argument that says which dimensions each works along.
_ALONG: dict[Any, str] = {
    aten.cat.default: "dim",
    torch.ops.prims.rev.default: "dims",
    aten.select.int: "dim",
    aten.select_scatter.default: "dim",
    aten.slice.Tensor: "dim",
    aten.slice_scatter.default: "dim",
    aten.split.Tensor: "dim",
    aten.split_with_sizes.default: "dim",
}


@dataclasses.dataclass(frozen=True)
class Row:
    # They have the tensor's rank. From `dim` on they are one position's share, which is mostly 1.
    codes: Any
    dim: int
    domain: Size


@dataclasses.dataclass(frozen=True)
class Selection:
    """What some index tensors of one `shape` select: `entries` in `dims` of a table."""

    entries: tuple[Expr, ...]
    dims: tuple[int, ...]
    shape: Shape
    domain: Size

    @property
    def dim(self) -> int:
        """The first that counts the positions, in a tensor of the selection's shape."""
        return self.dims[0] + trimmed(self.shape)[0]

    def row_shape(self, table_row: Sequence[int]) -> list[int]:
        return [*table_row[: self.dims[0]], *[1] * len(self.shape), *table_row[self.dims[-1] + 1 :]]


def name_of(node: Node) -> str:
    """Another library's operator may share a name with PyTorch's, and mean something else."""
    is_pytorchs = getattr(node.target, "namespace", "") in ("aten", "prims")
    return str(node.target).split(".")[1] if is_pytorchs else str(node.target)


def _is_tensor(given: Any) -> bool:
    return isinstance(given, Node) and isinstance(given.meta.get("val"), Tensor)


def _is_pointwise(node: Node) -> bool:
    name = name_of(node)
    return name in FORMULAS or name in TESTS or name in LOGIC or node.target is CAST


def _is_large_product(node: Node) -> bool:
    if node.target is SPARSE_PRODUCT:
        return usual(value(operand(node)).shape[1] * value(node).shape[1]) > MOST_COEFFICIENTS
    is_product = node.target in (aten.mm.default, aten.addmm.default)
    return is_product and usual(value(operand(node, -1)).numel()) > MOST_COEFFICIENTS


def _are_joined(tensor: Tensor, dims: range) -> bool:
    """Whether one stride counts through all of them."""
    inner = tensor.stride(dims[-1])
    return all(
        same(tensor.stride(dim), inner * math.prod(tensor.shape[dim + 1 : dims.stop]))
        for dim in dims[:-1]
    )


def _require_plain(tensor: Tensor) -> None:
    if not is_plain(tensor) or tensor.dtype not in (*COMPUTED, *NARROW) or tensor.is_neg():
        raise NotCaptured(
            f"it is on a {tensor.dtype} tensor of {tensor.device}, or a negative view"
        )


class Capture:
    def __init__(self, graph: Graph, rules: Rules, row_sizes: RowSizes) -> None:
        self.made = Expressions()
        self.rows = Rows(self.made)
        self.row_sizes = row_sizes
        self._rules, self.domains = rules, Domains(graph)
        self.captured: dict[Node, Row] = {}
        # The captured nodes that their readers load from memory all the same.
        self.loaded: set[Node] = set()
        # Why each other node that has a captured operand is not captured.
        self.stopped: dict[Node, str] = {}
        # For each integer: a node that holds it for every position, and nothing else.
        self.vectors: dict[Expr, Node] = {}
        self._first_forms: dict[Any, Node] = {}
        for node in graph.nodes:
            if node.op == "call_function" and not is_indexed_write(node):
                self._try(node)

    def _try(self, node: Node) -> None:
        if not isinstance(node.meta.get("val"), (Tensor, list, tuple)):
            return
        first = self._leader(node)
        if first is None and node.target not in READS:
            return
        try:
            if not self._rules.may_look_behind(node):
                raise NotCaptured("the backward pass needs it, and its operand may change before")
            if _is_tensor(node):
                _require_plain(value(node))
            if node.target is aten.add.Tensor:
                self._store_shares(node.all_input_nodes)
            row = self.captured[node] = self._interpret(node, first or node)
        except NotCaptured as reason:
            self.stopped[node] = str(reason)
            return
        if not views.is_view(node) and self._is_in_memory_anyway(node):
            if costs.is_dearer_than_memory(self.rows.sources(row.codes), row.codes.numel()):
                self.loaded.add(node)

    def _store_shares(self, terms: list[Node]) -> None:
        """Where layers add up the gradient of a narrow input, each stores its own share.

        One loop would otherwise go over the wide rows of all those layers again.
        """
        rows = {each: self.captured[each].codes for each in terms if each in self.captured}
        if len(rows) < 2 or any(each.numel() > costs.NARROW_ROW for each in rows.values()):
            return
        sources = {e: self.rows.sources(codes) for e, codes in rows.items() if e not in self.loaded}
        if dear := [each for each in sources if costs.is_a_layer(sources[each])]:
            tables = [
                {e.data.tensor for e in cone(own) if e.is_gathered} for own in sources.values()
            ]
            if len(tables) < 2 or not set.intersection(*tables):
                self.loaded.update(dear)

    def has_linear_layer(self) -> bool:
        """Whether a large matrix multiplies rows that are gathered, or computed from those."""
        products = filter(_is_large_product, (e for e in self.stopped if e.target in _PRODUCTS))
        rows = filter(None, (self.captured.get(operand(each, -2)) for each in products))
        with without_modes():
            return any(e.is_gathered for row in rows for e in cone(self.rows.sources(row.codes)))

    def _leader(self, node: Node) -> Node | None:
        """The operand whose positions it takes, or the node itself if a broadcast makes more."""
        inputs = node.all_input_nodes
        # A loop gives the positions of extremes in that dtype.
        if node.target is CAST and any(
            e.target in WITH_POSITIONS for e in inputs[0].all_input_nodes
        ):
            return None
        domains = {each: self.captured[each].domain for each in inputs if each in self.captured}
        if not domains:
            seeds = ((each, self._domain_of(each)) for each in inputs)
            domains = dict([(each, domain) for each, domain in seeds if domain is not None][:1])
        may_spread = node.target is aten.expand.default or _is_pointwise(node)
        if may_spread and (own := self._domain_of(node)) is not None:
            domains[node] = own
        return max(domains, key=lambda each: usual(domains[each]), default=None)

    def _is_in_memory_anyway(self, node: Node) -> bool:
        """Whether the program returns it, or an operator that no loop computes reads it."""

        def is_ours(user: Node) -> bool:
            has_rule = user.target in (*self._RULES, *_ALONG, *_PRODUCTS) or _is_pointwise(user)
            is_indexed = user.target in READS or is_indexed_write(user)
            is_indexed |= user in self.domains.reductions
            return (has_rule and not _is_large_product(user)) or is_size(user) or is_indexed

        readers = (user for each in views.with_views([node]) for user in each.users)
        return not all(views.is_view(user) or is_ours(user) for user in readers)

    def _domain_of(self, node: Node) -> Size | None:
        if not _is_tensor(node) or value(node).is_nested:
            return None
        return self.domains.leading(value(node).shape)

    def first_form(self, node: Node) -> Node:
        """The first of the nodes that are the same views of one."""
        if not views.is_view(node) or node.meta.get("unbacked_bindings"):
            return node
        key = (self.first_form(operand(node)), node.target, str(node.args[1:]), str(node.kwargs))
        return self._first_forms.setdefault(key, node)

    def _shape(self, tensor: Tensor, dim: int, domain: Size) -> list[int]:
        if not (dims := dims_of(tensor.shape, dim, domain)):
            raise NotCaptured("it parts or mixes positions")
        return self.row_shape(tensor, dims, share_of(tensor.shape[dim], domain) or 1)

    def row_shape(self, tensor: Tensor, dims: Sequence[int], share: int = 1) -> list[int]:
        """With `share` in the place of each dimension that is indexed."""
        _require_plain(tensor)
        number = self.row_sizes.number
        shape = [share if dim in dims else number(size) for dim, size in enumerate(tensor.shape)]
        if not 0 < math.prod(shape) <= _LONGEST_ROW:
            raise NotCaptured(f"its rows are empty, or have more than {_LONGEST_ROW} elements")
        return shape

    def filling(self, node: Node) -> Expr | None:
        """What every element of the tensor is, if the graph shows that they are all the same."""
        source, dtype = views.origin(node), value(node).dtype
        at = _NUMBER_AT.get(source.target)
        if (
            at is None
            or value(source).dtype != dtype
            or not isinstance(source.args[at], (int, float))
        ):
            return None
        return self._number(source.args[at], dtype)

    def load(
        self, node: Node, dims: Sequence[int], where: Sequence[Expr], share: int = 1
    ) -> Tensor:
        tensor = value(node)
        shape = self.row_shape(tensor, dims, share)
        # A gather has to check its index, whatever it reads.
        is_gathered = any(each.op is Kind.ENTRY for each in cone(where))
        if not is_gathered and (filling := self.filling(node)):
            return self.rows.splat(filling).expand(shape)
        if share > 1:
            raise NotCaptured("an operand's positions are joined with another dimension")
        strides = [
            self.row_sizes.number(stride) if size > 1 else 0
            for size, stride in zip(shape, tensor.stride(), strict=True)
        ]
        access = Access(self.first_form(node), tensor.dtype, tuple(dims))
        return self.rows.load(access, where, shape, strides)

    def _number(self, number: Any, dtype: torch.dtype) -> Expr:
        if dtype in NARROW:
            number = torch.tensor(number, dtype=torch.float64).to(dtype).item()
        return self.made.constant(number, computed_in(dtype))

    def _filled(self, number: Any, dtype: torch.dtype) -> Tensor:
        return self.rows.splat(self._number(number, dtype))

    def along(self, node: Node, dim: int, domain: Size, sizes: Shape = ()) -> Tensor:
        """The codes of an operand whose dimensions from `dim` count the positions.

        It may be broadcast along them. If they are several, `sizes` are those of the result.
        """
        tensor, made = value(node), self.made
        own = [tensor.shape[k] if k >= 0 else 1 for k in range(dim, dim + max(len(sizes), 1))]
        varying = [k for k, size in enumerate(own) if not same(size, 1)]
        if not varying or (len(sizes) > 1 and not all_same(own, sizes)):
            return self._by_coordinates(node, dim, sizes, varying)
        row = self.captured.get(node)
        if row and node not in self.loaded and row.dim == dim and same(row.domain, domain):
            return row.codes
        if not (dims := dims_of(tensor.shape, dim, domain)):
            raise NotCaptured("it mixes positions")
        if _are_joined(tensor, dims):
            return self.load(node, dims, [made.position], share_of(own[0], domain) or 1)
        return self._by_coordinates(node, dim, tensor.shape[dim : dims.stop], range(len(dims)))

    def _by_coordinates(self, node: Node, dim: int, sizes: Shape, varying: Sequence[int]) -> Tensor:
        """Of a tensor that has those of the `sizes`, from `dim` on."""
        dims, runs = [dim + k for k in varying], [range(k, k + 1) for k in varying]
        if len(dims) > 1 and dims[-1] - dims[0] < len(dims):
            if _are_joined(value(node), range(dims[0], dims[-1] + 1)):
                runs = [range(varying[0], varying[-1] + 1)]
        return self.load(node, dims, [coordinate(self.made, sizes, each) for each in runs])

    def _interpret(self, node: Node, first: Node) -> Row:
        if node.target in READS:
            return self._gather(node)
        known = self.captured.get(first)
        dim, domain = (known.dim, known.domain) if known else (0, self._domain_of(first))
        assert domain is not None
        if node.target is operator.getitem:
            if known is None:
                raise NotCaptured("it is part of a result that is not captured")
            return Row(known.codes[node.args[1]], dim, domain)
        if not _is_tensor(first):
            raise NotCaptured("loops have no rule for it")
        dims = dims_of(value(first).shape, dim, domain)
        if node.target in _ALONG:
            return self._rearrange(node, first, dims, domain)
        if _is_tensor(node) and _is_pointwise(node):
            return self._pointwise(node, self._broadcast(node, first, dims), domain)
        if node.target in _PRODUCTS:
            return self._multiply(node, dims, domain)
        if first is node:
            codes = self._operand(operand(node), node, dims, domain)
            return Row(codes.expand(self._shape(value(node), 0, domain)), 0, domain)
        rule = self._RULES.get(node.target)
        if rule is None or first is not node.args[0]:
            raise NotCaptured("loops have no rule for it")
        return rule(self, node, Row(self.along(first, dim, domain), dim, domain), dims)

    def _broadcast(self, node: Node, source: Node, dims: range) -> range:
        """Where those dimensions of an operand stand in the result."""
        shape, own = value(node).shape, value(source).shape
        moved = range(dims.start + len(shape) - len(own), dims.stop + len(shape) - len(own))
        if not all_same(shape[moved.start : moved.stop], own[dims.start : dims.stop]):
            raise NotCaptured("it parts or mixes positions")
        return moved

    def _reshape(self, node: Node, row: Row, dims: range) -> Row:
        shape, outer = value(node).shape, math.prod(value(operand(node)).shape[: row.dim])
        for dim in range(len(shape)):
            if same(math.prod(shape[:dim]), outer) and dims_of(shape, dim, row.domain):
                own = self._shape(value(node), dim, row.domain)
                return Row(row.codes.reshape(own), dim, row.domain)
        raise NotCaptured("it parts or mixes positions")

    def _permute(self, node: Node, row: Row, dims: range) -> Row:
        given: Any = node.args[1]
        order = [each % row.codes.dim() for each in given]
        dim = order.index(row.dim)
        if order[dim : dim + len(dims)] != [*dims]:
            raise NotCaptured("it reorders the positions")
        return Row(row.codes.permute(order), dim, row.domain)

    def _expand(self, node: Node, row: Row, dims: range) -> Row:
        dim = self._broadcast(node, operand(node), dims).start
        return Row(row.codes.expand(self._shape(value(node), dim, row.domain)), dim, row.domain)

    def _pad(self, node: Node, row: Row, dims: range) -> Row:
        given, rank = by_name(node.target, node.args, node.kwargs), row.codes.dim()
        pad, number = map_arg(given["pad"], self._fixed), given.get("value", 0)
        if any(pad[2 * (rank - dims.stop) : 2 * (rank - dims.start)]) or isinstance(number, Node):
            raise NotCaptured("it pads the positions, or with a dynamic number")
        filling = int(self._filled(number, value(node).dtype))
        self._shape(value(node), row.dim, row.domain)
        return Row(aten.constant_pad_nd(row.codes, pad, filling), row.dim, row.domain)

    def _fixed(self, size: Node) -> int:
        return self.row_sizes.number(size.meta["val"])

    def _sum(self, node: Node, row: Row, dims: range) -> Row:
        given = by_name(node.target, node.args, node.kwargs)
        axes = sorted({axis % row.codes.dim() for axis in given.get("dim") or ()})
        dtype = value(node).dtype
        if not axes or {*dims} & {*axes} or dtype not in FLOATS:
            raise NotCaptured("it sums over the positions, or integers")
        wide, made = computed_in(dtype), self.made
        terms = self.rows.map(lambda x: made.cast(x, wide), row.codes)
        sums = self.rows.sum([terms], axes, wide)
        # PyTorch's sum starts from 0.0, so it is never -0.0.
        sums = self.rows.map(lambda x: made.apply(Op.ADD, x, 0), sums)
        if node.target is aten.mean.dim:
            count = row.codes.numel() // sums.numel()
            sums = self.rows.map(lambda x: made.apply(Op.DIV, x, count), sums)
        dim = row.dim - (0 if given.get("keepdim") else sum(axis < row.dim for axis in axes))
        sums = self.rows.map(lambda x: made.cast(x, dtype), sums)
        return Row(sums.reshape(self._shape(value(node), dim, row.domain)), dim, row.domain)

    def _times_sparse(self, node: Node, row: Row, dims: range) -> Row:
        if dims != range(1) or _is_large_product(node):
            raise NotCaptured("it sums over the positions, or is a large matrix product")
        codes = self.rows.times_sparse(row.codes, Matrix.read(str(node.args[1])), value(node).dtype)
        return Row(codes, 0, row.domain)

    _RULES: Any = {  # noqa: RUF012
        SPARSE_PRODUCT: _times_sparse,
        **dict.fromkeys(_RESHAPES, _reshape),
        aten.permute.default: _permute,
        aten.expand.default: _expand,
        aten.constant_pad_nd.default: _pad,
        aten.sum.dim_IntList: _sum,
        aten.mean.dim: _sum,
    }

    def _rearrange(self, node: Node, first: Node, dims: range, domain: Size) -> Row:
        given = by_name(node.target, node.args, node.kwargs)
        tensors = [each for each in node.all_input_nodes if _is_tensor(each)]
        rank = max(value(each).dim() for each in tensors)
        along = given.get(_ALONG[node.target], 0)
        axes = [axis % rank for axis in (along if isinstance(along, (list, tuple)) else [along])]
        dim = dims.start + (value(first).dim() < rank and axes[0] <= dims.start)
        if any(dim <= axis < dim + len(dims) for axis in axes):
            raise NotCaptured("it cuts the positions")
        if len({value(each).dtype for each in tensors}) > 1:
            raise NotCaptured("its operands differ in dtype")
        lowered = dim - (axes[0] < dim)

        def argument(each: Node) -> Any:
            if not _is_tensor(each):
                return self._fixed(each)
            own = dim if value(each).dim() == rank else lowered
            if not dims_of(value(each).shape, own, domain):
                raise NotCaptured("an operand has other positions")
            return self.along(each, own, domain)

        last, results = lowered if node.target is aten.select.int else dim, node.meta["val"]
        for each in [results] if _is_tensor(node) else results:
            self._shape(each, last, domain)
        args, keywords = map_arg((node.args, node.kwargs), argument)
        target: Any = node.target
        return Row(target(*args, **keywords), last, domain)

    def _operand(self, given: Any, node: Node, dims: range, domain: Size) -> Tensor:
        if _is_tensor(given):
            shape = value(node).shape
            dim = dims.start - len(shape) + value(given).dim()
            return self.along(given, dim, domain, shape[dims.start : dims.stop])
        if isinstance(given, Node) and is_size(given):
            return self.rows.splat(self.made.size(given.meta["val"]))
        if not isinstance(given, (int, float)):
            raise NotCaptured("an operand is no tensor or fixed number")
        dtype = self._working_dtype(node)
        if not dtype.is_floating_point and not -(2**31) <= given < 2**31 and dtype != torch.int64:
            raise NotCaptured("a number is beyond its dtype")
        return self._filled(given, dtype)

    def _pointwise(self, node: Node, dims: range, domain: Size) -> Row:
        shape = self._shape(value(node), dims.start, domain)
        present = [
            each for each in node.args[: 1 if node.target is CAST else None] if each is not None
        ]
        dtype = self._working_dtype(node)
        operands = [self._operand(each, node, dims, domain) for each in present]
        codes = self.rows.map(functools.partial(self._formula, node, dtype), *operands)
        return Row(codes.expand(shape), dims.start, domain)

    def _working_dtype(self, node: Node) -> torch.dtype:
        """A number beside a 16-bit float is not rounded to it, unless they are compared."""
        name, dtype = name_of(node), value(node).dtype
        if name in TESTS:
            sides: Any = map_arg(node.args, lambda each: each.meta["val"])
            sides = [0 if isinstance(each, torch.SymInt) else each for each in sides]
            return torch.result_type(sides[0], sides[-1])
        if dtype == torch.bool and name not in (*LOGIC, "where") and node.target is not CAST:
            raise NotCaptured("it is arithmetic on bools")
        if {*node.kwargs} - {"alpha", "rounding_mode"}:
            raise NotCaptured("it has an option that no rule knows")
        return computed_in(dtype)

    def _formula(self, node: Node, dtype: torch.dtype, *operands: Expr) -> Expr:
        name, result = name_of(node), value(node).dtype
        if node.target is CAST:
            return self.made.cast(operands[0], result)
        rest = iter(operands)
        args = [None if each is None else next(rest) for each in node.args]
        for k, each in enumerate(args):
            if each and (name, k) != ("where", 0) and each.op is not Kind.CONSTANT:
                args[k] = self.made.cast(each, dtype if name in TESTS else computed_in(dtype))
            elif each and (name, k) != ("where", 0):
                args[k] = self.made.constant(each.data, computed_in(dtype))
        formula = FORMULAS.get(name) or TESTS.get(name) or LOGIC[name]
        return self.made.cast(formula(self.made, *args, **node.kwargs), result)

    def _multiply(self, node: Node, dims: range, domain: Size) -> Row:
        left, right, dtype = operand(node, -2), operand(node, -1), value(node).dtype
        is_batched = node.target is aten.bmm.default
        if dims != range(1) or dtype not in FLOATS or not share_of(value(node).shape[0], domain):
            raise NotCaptured("it sums over the positions, or integers")
        if _is_large_product(node):
            raise NotCaptured("it is a large matrix product")
        if node.kwargs:
            raise NotCaptured("it has an option that no rule knows")
        self._shape(value(node), 0, domain)
        rows = self.along(left, 0, domain)
        columns = self.along(right, 0, domain) if is_batched else self.load(right, (), ())
        if rows.numel() * columns.shape[-1] > _LONGEST_ROW // 4:
            raise NotCaptured("it is a large matrix product")
        factors = [rows.unsqueeze(-1), columns.unsqueeze(-3)]
        sums = self.rows.sum(factors, [rows.dim() - 1], computed_in(dtype)).squeeze(-2)
        if node.target is aten.addmm.default:
            bias = self._operand(operand(node), node, dims, domain)
            sums = self.rows.map(functools.partial(self.made.apply, Op.ADD), sums, bias)
        return Row(self.rows.map(lambda x: self.made.cast(x, dtype), sums), 0, domain)

    def _integer(self, index: Node, dim: int, domain: Size, sizes: Shape) -> Expr:
        if value(index).dtype not in INDEX_DTYPES:
            raise NotCaptured(f"its index is of {value(index).dtype}")
        integer = self.rows.scalar(self.along(index, dim, domain, sizes))
        if integer is None:
            raise NotCaptured("its index differs within a row")
        holders = (each for each in views.path_to(index) if self._holds(each, integer, domain))
        # An integer that is the same for all positions may be that of vectors of any length.
        if (vector := next(holders, None)) and self.made.position in cone([integer]):
            self.vectors.setdefault(integer, vector)
        return integer

    def _holds(self, node: Node, integer: Expr, domain: Size) -> bool:
        if not _is_tensor(node) or value(node).dtype != integer.dtype:
            return False
        dim, sizes = trimmed(value(node).shape)
        is_whole = same(math.prod(sizes), domain)
        return is_whole and self.rows.scalar(self.along(node, dim, domain, sizes)) is integer

    def select(self, node: Node, outside: Outside, indices: Sequence[Any] = ()) -> Selection:
        """For a read or a write, by its own indices unless others are given."""
        given = {dim: index for dim, index in enumerate(indices or indices_of(node)) if index}
        dims, shape = tuple(given), common_shape([*given.values()])
        if dims[-1] - dims[0] >= len(dims):
            raise NotCaptured("its indices are not for neighbouring dimensions")
        rank, (first, sizes) = len(shape), trimmed(shape)
        if node.target is aten.gather.default:
            first, sizes = dims[0], shape[dims[0] : dims[0] + 1]
            shape = sizes
        if (domain := self.domains.of_size(math.prod(sizes))) is None:
            raise NotCaptured("it has fewer than two positions, or not as many as any write")
        entries = []
        for dim, index in given.items():
            integer = self._integer(index, first - rank + value(index).dim(), domain, sizes)
            entries.append(self.made.entry(integer, table_shape(node)[dim], dim, outside))
        return Selection(tuple(entries), dims, shape, domain)

    def _gather(self, node: Node) -> Row:
        table, result, outside = operand(node), value(node), Outside.WRAP
        if node.target is PUT_BACKWARD:
            adds, skips = node.args[3:5]
            if not adds:
                raise NotCaptured("it leaves out the positions that were overwritten")
            outside = Outside.SKIP if skips else outside
        elif node.target is not aten.index.Tensor:
            outside = Outside.REFUSE
        if value(table).dim() == 0:
            raise NotCaptured("its table has no dimension")
        found = self.select(node, outside)
        if not may_read_table(table, found.dims, found.domain):
            raise NotCaptured("its table would be computed, and is larger than its selection")
        codes = (self._or_zeros if outside is Outside.SKIP else self._look_up)(table, found)
        shape = found.row_shape(codes.shape)
        own = result.shape[found.dims[0] :][: len(found.shape)]
        if not all_same(own, found.shape) or shape != self._shape(result, found.dim, found.domain):
            raise NotCaptured("it takes part of a row, or is summed to another shape")
        return Row(codes.reshape(shape), found.dim, found.domain)

    def _or_zeros(self, table: Node, found: Selection) -> Tensor:
        """The selected rows, with zeros for a position that is skipped."""
        made, size = self.made, value(table).shape[found.dims[0]]
        if len(found.dims) > 1 or not statically_known_true(size > 0):
            raise NotCaptured("it skips by several indices, or in a table that may be empty")
        inside = made.apply(Op.LT, *found.entries, made.size(size))
        rows = self.load(table, found.dims, [made.apply(Op.WHERE, inside, *found.entries, 0)])
        return self.rows.map(lambda x: made.apply(Op.WHERE, inside, x, 0), rows)

    def _look_up(self, table: Node, found: Selection) -> Tensor:
        """A few cheap steps between a write and its gather move into the loop, to join the two."""
        steps, source = list[Node](), table
        while len(steps) < 3 and self._is_cheap(source, found):
            steps.append(source)
            source = source.all_input_nodes[0]
        if not writes.is_write(source):
            steps, source = [], table
        codes = self.load(source, found.dims, found.entries)
        for step in reversed(steps):
            if step.target in _RESHAPES:
                codes = codes.reshape(self.row_shape(value(step), [0]))
                continue
            dtype = self._working_dtype(step)
            given = [each for each in step.args if each is not None]
            operands = [codes if isinstance(e, Node) else self._filled(e, dtype) for e in given]
            codes = self.rows.map(functools.partial(self._formula, step, dtype), *operands)
        return codes

    def _is_cheap(self, node: Node, found: Selection) -> bool:
        if len(node.all_input_nodes) != 1 or not self._rules.may_look_behind(node):
            return False
        source = node.all_input_nodes[0]
        if found.dims != (0,) or not _is_tensor(source) or value(source).dim() == 0:
            return False
        is_cheap = node.target in _RESHAPES or name_of(node) in ("add", "mul", "clamp_min")
        return is_cheap and same(value(source).shape[0], value(node).shape[0])
