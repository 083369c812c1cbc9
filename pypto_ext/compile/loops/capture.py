"""Interprets a graph for one position.

A *domain* is the number of positions of some write. A tensor has a Row if one of its dimensions
counts those, and each position's part of it depends only on that position's parts of its operands
and on tables. A node that is not captured still has one, which loads it from memory.

Running that in a loop is legal because every rule here keeps the positions apart, and computes what
the operator does up to rounding. ../legality.py says which operands may be read, and when.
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
from torch.fx.node import map_arg

from ..._runtime.unstable import by_name, tree_leaves
from .. import views, writes
from ..builder import CAST
from ..siblings import is_plain
from ..sizes import Size, all_same, expression, same, usual
from ..views import aten, operand, value
from .expressions import NARROW, Access, Expr, Expressions, computed_in, cone
from .legality import PUT_BACKWARD, READS, Rules, may_read_table
from .pointwise import FORMULAS, LOGIC, TESTS
from .rows import Rows
from .widths import NotCaptured, Widths

FLOATS = (torch.float32, torch.float64, *NARROW)
_DTYPES = (*FLOATS, torch.int64, torch.int32, torch.bool)
_LONGEST_ROW = 1 << 16
# A larger matrix is multiplied faster by BLAS than one position at a time.
_MOST_COEFFICIENTS = 400
_RESHAPES = {*views.RESHAPES, aten.clone.default, aten.detach.default}
_NUMBER_AT: dict[Any, int] = {aten.full.default: 1, aten.scalar_tensor.default: 0}
# The name of the argument that says which dimensions each works along.
_ALONG: dict[Any, str] = {
    aten.cat.default: "dim",
    aten.flip.default: "dims",
    aten.select.int: "dim",
    aten.select_scatter.default: "dim",
    aten.slice.Tensor: "dim",
    aten.slice_scatter.default: "dim",
    aten.split.Tensor: "dim",
    aten.split_with_sizes.default: "dim",
}
# The names of their arguments that say where.
_CUTS = ("index", "start", "end", "split_size", "split_sizes")


@dataclasses.dataclass(frozen=True)
class Row:
    # They have the tensor's rank. Along `dim` they are one position's share, which is mostly 1.
    codes: Any
    dim: int
    domain: Size


@dataclasses.dataclass(frozen=True)
class Selection:
    """What some index tensors select: `entries` in `dims` of a table, for positions along `dim`."""

    entries: tuple[Expr, ...]
    dims: tuple[int, ...]
    domain: Size

    @property
    def dim(self) -> int:
        return self.dims[0]


def name_of(node: Node) -> str:
    """Another library's operator may share a name with PyTorch's, and mean something else."""
    is_pytorchs = getattr(node.target, "namespace", "") in ("aten", "prims")
    return str(node.target).split(".")[1] if is_pytorchs else str(node.target)


def _is_tensor(given: Any) -> bool:
    return isinstance(given, Node) and isinstance(given.meta.get("val"), Tensor)


def _share(size: Size, domain: Size) -> int | None:
    """The size over the domain, if that is a fixed whole number."""
    if same(size, domain):
        return 1
    if isinstance(size, int) and isinstance(domain, int):
        return size // domain if size % domain == 0 else None
    ratio = expression(size) / expression(domain)
    return int(ratio) if ratio.is_Integer else None


def _require_plain(tensor: Tensor) -> None:
    if not is_plain(tensor) or tensor.dtype not in _DTYPES or tensor.is_neg():
        raise NotCaptured(
            f"it is on a {tensor.dtype} tensor of {tensor.device}, or a negative view"
        )


class Capture:
    def __init__(self, graph: Graph, rules: Rules, domains: list[Size]) -> None:
        self.made = Expressions(Widths(_dynamic_width(graph)))
        self.rows = Rows(self.made)
        self._rules, self._domains = rules, domains
        self.captured: dict[Node, Row] = {}
        # Why each other node that has a captured operand is not captured.
        self.stopped: dict[Node, str] = {}
        # For each integer: a node that holds it for every position.
        self.vectors: dict[Expr, Node] = {}
        self._first_forms: dict[Any, Node] = {}
        for node in graph.nodes:
            if node.op == "call_function" and not writes.is_write(node):
                self._try(node)

    def _try(self, node: Node) -> None:
        operands = [each for each in node.all_input_nodes if each in self.captured]
        seeds = [each for each in node.all_input_nodes if self._domain_of(each) is not None]
        if not (operands or seeds or node.target in READS) or not isinstance(
            node.meta.get("val"), (Tensor, list, tuple)
        ):
            return
        try:
            if not self._rules.may_look_behind(node):
                raise NotCaptured("the backward pass needs it, and its operand may change before")
            if _is_tensor(node):
                _require_plain(value(node))
            self.captured[node] = self._interpret(node, (operands or seeds or [node])[0])
        except NotCaptured as reason:
            self.stopped[node] = str(reason)

    def _domain_of(self, node: Node, dim: int = 0) -> Size | None:
        if not _is_tensor(node) or value(node).dim() <= dim or value(node).is_nested:
            return None
        return next((each for each in self._domains if same(value(node).shape[dim], each)), None)

    def first_form(self, node: Node) -> Node:
        """The first of the nodes that are the same views of one."""
        if not views.is_view(node) or node.meta.get("unbacked_bindings"):
            return node
        key = (self.first_form(operand(node)), node.target, str(node.args[1:]), str(node.kwargs))
        return self._first_forms.setdefault(key, node)

    def _shape(self, tensor: Tensor, dim: int, domain: Size) -> list[int]:
        share = _share(tensor.shape[dim], domain) or 0
        return self._checked([*tensor.shape[:dim], share, *tensor.shape[dim + 1 :]])

    def _checked(self, sizes: Sequence[Size]) -> list[int]:
        shape = self.made.widths.shape(sizes)
        if not 0 < math.prod(shape) <= _LONGEST_ROW:
            raise NotCaptured("a row is empty or too long")
        return shape

    def row_shape(self, node: Node, dims: Sequence[int], share: int = 1) -> list[int]:
        """With one dimension of size `share` in the place of those that are indexed."""
        _require_plain(tensor := value(node))
        first, end = (dims[0], dims[-1] + 1) if dims else (0, 0)
        return self._checked([*tensor.shape[:first], *[share] * bool(dims), *tensor.shape[end:]])

    def filling(self, node: Node) -> Expr | None:
        """What every element is, if the graph says so."""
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
        shape = self.row_shape(node, dims, share)
        # A gather has to check its index, whatever it reads.
        if all(each.op != "entry" for each in where) and (filling := self.filling(node)):
            return self.rows.splat(filling).expand(shape)
        if share > 1:
            raise NotCaptured("an operand's positions are joined with another dimension")
        strides = [
            0 if d in dims else s for d, s in enumerate(value(node).stride()) if d not in dims[1:]
        ]
        strides = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
        access = Access(self.first_form(node), tuple(dims), 0, 1)
        return self.rows.load(access, where, shape, [*map(self.made.widths.number, strides)])

    def _number(self, number: Any, dtype: torch.dtype) -> Expr:
        if dtype in NARROW:
            number = torch.tensor(number, dtype=torch.float64).to(dtype).item()
        return self.made.constant(number, computed_in(dtype))

    def _filled(self, number: Any, dtype: torch.dtype) -> Tensor:
        return self.rows.splat(self._number(number, dtype))

    def along(self, node: Node, dim: int, domain: Size) -> Tensor:
        """The codes of an operand whose dimension `dim` counts the positions, or is broadcast."""
        tensor = value(node)
        if dim < 0 or same(tensor.shape[dim], 1):
            return self.load(node, (), ())
        if row := self.captured.get(node):
            if row.dim != dim or not same(row.domain, domain):
                raise NotCaptured("it mixes positions")
            return row.codes
        share = _share(tensor.shape[dim], domain)
        if not share:
            raise NotCaptured("it mixes positions")
        return self.load(node, (dim,), (self.made.position,), share)

    def _interpret(self, node: Node, first: Node) -> Row:
        if node.target in READS:
            return self._gather(node)
        known = self.captured.get(first)
        dim, domain = (known.dim, known.domain) if known else (0, self._domain_of(first))
        assert domain is not None
        if node.target is operator.getitem:
            source = self.captured.get(operand(node))
            if source is None:
                raise NotCaptured("it is part of a result that is not captured")
            return Row(source.codes[node.args[1]], dim, domain)
        if node.target in _ALONG:
            return self._rearrange(node, first, dim, domain)
        if _is_tensor(node) and (
            name_of(node) in (*FORMULAS, *TESTS, *LOGIC) or node.target is CAST
        ):
            return self._pointwise(node, dim + value(node).dim() - value(first).dim(), domain)
        if node.target in (aten.mm.default, aten.bmm.default):
            return self._multiply(node, dim, domain)
        rule = self._RULES.get(node.target)
        if rule is None or first is not node.args[0]:
            raise NotCaptured("there is no rule for it")
        codes = self.along(first, dim, domain)
        return rule(self, node, Row(codes, dim, domain))

    def _reshape(self, node: Node, row: Row) -> Row:
        shape, outer = value(node).shape, math.prod(row.codes.shape[: row.dim])
        for dim, size in enumerate(shape):
            if _share(size, row.domain) and same(math.prod(shape[:dim]), outer):
                own = self._shape(value(node), dim, row.domain)
                return Row(row.codes.reshape(own), dim, row.domain)
        raise NotCaptured("it parts or mixes positions")

    def _permute(self, node: Node, row: Row) -> Row:
        given: Any = node.args[1]
        order = [each % row.codes.dim() for each in given]
        self._shape(value(node), order.index(row.dim), row.domain)
        return Row(row.codes.permute(order), order.index(row.dim), row.domain)

    def _expand(self, node: Node, row: Row) -> Row:
        dim = row.dim + value(node).dim() - row.codes.dim()
        return Row(row.codes.expand(self._shape(value(node), dim, row.domain)), dim, row.domain)

    def _pad(self, node: Node, row: Row) -> Row:
        given = by_name(node.target, node.args, node.kwargs)
        own = 2 * (row.codes.dim() - 1 - row.dim)
        if len(node.all_input_nodes) > 1 or any(given["pad"][own : own + 2]):
            raise NotCaptured("it pads the positions, or by a dynamic size")
        pairs = zip(given["pad"][::2], given["pad"][1::2], reversed(row.codes.shape), strict=False)
        for before, after, length in pairs:
            self.made.widths.check_cuts(length, [before, after])
        filling = int(self._filled(given.get("value", 0), value(node).dtype))
        self._shape(value(node), row.dim, row.domain)
        return Row(aten.constant_pad_nd(row.codes, given["pad"], filling), row.dim, row.domain)

    def _sum(self, node: Node, row: Row) -> Row:
        given = by_name(node.target, node.args, node.kwargs)
        axes = sorted({axis % row.codes.dim() for axis in given.get("dim") or ()})
        dtype = value(node).dtype
        if not axes or row.dim in axes or dtype not in FLOATS:
            raise NotCaptured("it sums over the positions, or integers")
        wide, made = computed_in(dtype), self.made
        terms = self.rows.map(lambda x: made.cast(x, wide), row.codes)
        sums = self.rows.sum([terms], axes, wide)
        # PyTorch's sum starts from 0.0, so it is never -0.0.
        sums = self.rows.map(lambda x: made.apply("add", wide, x, made.constant(0, wide)), sums)
        if node.target is aten.mean.dim:
            count = made.count(row.codes.numel() // sums.numel(), wide)
            sums = self.rows.map(lambda x: made.apply("div", wide, x, count), sums)
        dim = row.dim - (0 if given.get("keepdim") else sum(axis < row.dim for axis in axes))
        sums = self.rows.map(lambda x: made.cast(x, dtype), sums)
        return Row(sums.reshape(self._shape(value(node), dim, row.domain)), dim, row.domain)

    _RULES: Any = {  # noqa: RUF012
        **dict.fromkeys(_RESHAPES, _reshape),
        aten.permute.default: _permute,
        aten.expand.default: _expand,
        aten.constant_pad_nd.default: _pad,
        aten.sum.dim_IntList: _sum,
        aten.mean.dim: _sum,
    }

    def _rearrange(self, node: Node, first: Node, dim: int, domain: Size) -> Row:
        given = by_name(node.target, node.args, node.kwargs)
        tensors = [each for each in node.all_input_nodes if _is_tensor(each)]
        rank = max(value(each).dim() for each in tensors)
        along = given.get(_ALONG[node.target], 0)
        axes = [axis % rank for axis in (along if isinstance(along, (list, tuple)) else [along])]
        dim += value(first).dim() < rank and axes[0] <= dim
        if dim in axes:
            raise NotCaptured("it cuts the positions")
        if len({value(each).dtype for each in tensors}) > 1:
            raise NotCaptured("its operands differ in dtype")
        lowered = dim - (axes[0] < dim)

        def argument(each: Node) -> Any:
            if not _is_tensor(each):
                return self.made.widths.number(each.meta["val"])
            own = dim if value(each).dim() == rank else lowered
            if own >= value(each).dim() or not _share(value(each).shape[own], domain):
                raise NotCaptured("an operand has other positions")
            return self.along(each, own, domain)

        last, results = lowered if node.target is aten.select.int else dim, node.meta["val"]
        shapes = [
            self._shape(t, last, domain) for t in ([results] if _is_tensor(node) else results)
        ]
        args, keywords = map_arg((node.args, node.kwargs), argument)
        target: Any = node.target
        self._check_cuts(node, by_name(target, args, keywords), axes[0])
        codes = target(*args, **keywords)
        if [list(each.shape) for each in ([codes] if _is_tensor(node) else codes)] != shapes:
            raise NotCaptured("it cuts a dynamic width unevenly")
        return Row(codes, last, domain)

    def _check_cuts(self, node: Node, numbers: dict[str, Any], axis: int) -> None:
        """`numbers` are the node's arguments as the operator will get them."""
        if node.target in (aten.cat.default, aten.flip.default):
            return
        widths, given = self.made.widths, by_name(node.target, node.args, node.kwargs)
        length = numbers["self"].shape[axis]
        step = given.get("step", 1)
        if isinstance(step, Node) or (
            widths.is_dynamic(length) and ("index" in given or step != 1)
        ):
            raise NotCaptured("it takes single columns, which a dynamic width would move")
        cuts = tree_leaves([given.get(name) for name in _CUTS])
        sizes: Any = [value(each) if isinstance(each, Node) else each for each in cuts]
        widths.check_cuts(length, [each for each in sizes if each is not None])

    def _operand(self, given: Any, dim: int, rank: int, domain: Size, dtype: torch.dtype) -> Tensor:
        if _is_tensor(given):
            return self.along(given, dim - rank + value(given).dim(), domain)
        if isinstance(given, Node) and isinstance(given.meta.get("val"), torch.SymInt):
            return self.rows.splat(self.made.size(given.meta["val"]))
        if not isinstance(given, (int, float)):
            raise NotCaptured("an operand is no tensor or fixed number")
        if not dtype.is_floating_point and not -(2**31) <= given < 2**31 and dtype != torch.int64:
            raise NotCaptured("a number is beyond its dtype")
        return self._filled(given, dtype)

    def _pointwise(self, node: Node, dim: int, domain: Size) -> Row:
        self._shape(value(node), dim, domain)
        present = [
            each for each in node.args[: 1 if node.target is CAST else None] if each is not None
        ]
        dtype, rank = self._working_dtype(node), value(node).dim()
        operands = [self._operand(each, dim, rank, domain, dtype) for each in present]
        codes = self.rows.map(functools.partial(self._formula, node, dtype), *operands)
        return Row(codes.expand(self._shape(value(node), dim, domain)), dim, domain)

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
            if each and (name, k) != ("where", 0) and each.op != "constant":
                args[k] = self.made.cast(each, dtype if name in TESTS else computed_in(dtype))
            elif each and (name, k) != ("where", 0):
                args[k] = self.made.constant(each.data, computed_in(dtype))
        formula = FORMULAS.get(name) or TESTS.get(name) or LOGIC[name]
        return self.made.cast(formula(self.made, *args, **node.kwargs), result)

    def _multiply(self, node: Node, dim: int, domain: Size) -> Row:
        left, right, dtype = operand(node), operand(node, 1), value(node).dtype
        is_batched = node.target is aten.bmm.default
        if dim != 0 or dtype not in FLOATS or not _share(value(node).shape[0], domain):
            raise NotCaptured("it sums over the positions, or integers")
        if not is_batched and usual(value(right).numel()) > _MOST_COEFFICIENTS:
            raise NotCaptured("it is a large matrix product")
        self._shape(value(node), 0, domain)
        rows = self.along(left, 0, domain)
        columns = self.along(right, 0, domain) if is_batched else self.load(right, (), ())
        if rows.numel() * columns.shape[-1] > _LONGEST_ROW // 4:
            raise NotCaptured("it is a large matrix product")
        factors = [rows.unsqueeze(-1), columns.unsqueeze(-3)]
        sums = self.rows.sum(factors, [rows.dim() - 1], computed_in(dtype)).squeeze(-2)
        return Row(self.rows.map(lambda x: self.made.cast(x, dtype), sums), 0, domain)

    def _entry(self, index: Node, dim: int, table: Node, own: int, wraps: bool) -> Expr:
        domain = self._domain_of(index, dim)
        if domain is None or value(index).dtype not in (torch.int64, torch.int32):
            raise NotCaptured("no write has as many positions as its index")
        integer = self.rows.scalar(self.along(index, dim, domain))
        if integer is None:
            raise NotCaptured("its index differs within a row")
        vector = next((each for each in views.path_to(index) if self._holds(each, integer)), None)
        # An integer that is the same for all positions may be that of vectors of any length.
        if vector and self.made.position in cone([integer]):
            self.vectors.setdefault(integer, vector)
        return self.made.entry(integer, table, own, wraps)

    def _holds(self, node: Node, integer: Expr) -> bool:
        domain = self._domain_of(node)
        if domain is None or value(node).dim() != 1 or value(node).dtype != integer.dtype:
            return False
        return self.rows.scalar(self.along(node, 0, domain)) is integer

    def select(self, table: Node, indices: Sequence[Node | None], wraps: bool) -> Selection:
        given = {dim: index for dim, index in enumerate(indices) if index is not None}
        dims, tensors = tuple(given), [value(index) for index in given.values()]
        if dims[-1] - dims[0] >= len(dims) or not all(
            each.dim() == 1 and all_same(each.shape, tensors[0].shape) for each in tensors
        ):
            raise NotCaptured("its indices are not neighbouring vectors of one length")
        entries = [self._entry(index, 0, table, dim, wraps) for dim, index in given.items()]
        return Selection(tuple(entries), dims, tensors[0].shape[0])

    def _gather(self, node: Node) -> Row:
        table, args = operand(node), node.args
        if node.target is aten.gather.default and value(table).dim() > 0:
            index, along = operand(node, 2), args[1]
            assert isinstance(along, int)
            dim = along % value(table).dim()
            entry = self._entry(index, dim, table, dim, wraps=False)
            found = Selection((entry,), (dim,), value(index).shape[dim])
        elif node.target is aten.gather.default or (
            node.target is PUT_BACKWARD and (not args[3] or args[4])
        ):
            raise NotCaptured("it leaves some positions out")
        else:
            is_embedding = node.target is aten.embedding.default
            indices: Any = [args[1]] if is_embedding else args[1]
            found = self.select(table, indices, not is_embedding)
        if not may_read_table(table, found.dims, found.domain):
            raise NotCaptured("its table would be computed, and is larger than its selection")
        codes = self._look_up(table, found)
        if value(node).dim() != codes.dim() or not same(value(node).shape[found.dim], found.domain):
            raise NotCaptured("it is summed to another shape")
        if list(codes.shape) != self._shape(value(node), found.dim, found.domain):
            raise NotCaptured("it takes part of a row")
        return Row(codes, found.dim, found.domain)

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
                codes = codes.reshape(self._checked([1, *value(step).shape[1:]]))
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


def _dynamic_width(graph: Graph) -> Size | None:
    """The first size that is dynamic and the last of a written or gathered row."""
    for node in graph.nodes:
        if writes.is_write(node) or node.target in READS:
            shape = value(operand(node)).shape
            if len(shape) > 1 and getattr(expression(shape[-1]), "is_Symbol", False):
                return shape[-1]
    return None


def domains_of(graph: Graph) -> list[Size]:
    """The lengths of the writes' indices."""
    found: list[Size] = []
    for node in filter(writes.is_write, graph.nodes):
        index = value(next(each for each in writes.options_of(node)["indices"] if each))
        if index.dim() != 1 or not is_plain(index) or usual(index.shape[0]) >= 2**31:
            continue
        if not any(same(index.shape[0], each) for each in (0, 1, *found)):
            found.append(index.shape[0])
    return found
