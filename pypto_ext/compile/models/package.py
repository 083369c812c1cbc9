"""A traced model as an AOTInductor package, which takes and returns tensors by their names.

A package has no guards. So what the trace assumed of the values that Python read is checked inside
it, and a model whose code depends on a size that changes is refused.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..._runtime import unstable
from .arguments import Copy, parts_of
from .rewrites import rewritten
from .trace import Trace, refusal, trace

_ASSUMED = "the model read a value from a tensor into Python, and was packaged for another"


def _names(keys: Sequence[Any], otherwise: str) -> list[str]:
    """Names for the package's tensors.

    Each is its key itself, if that is a name which no other has.
    """
    return [
        key
        if isinstance(key, str)
        and key.isidentifier()
        and not iskeyword(key)
        and keys.count(key) == 1
        else f"{otherwise}{at}"
        for at, key in enumerate(keys)
    ]


def _at(thing: Any, path: Sequence[Any]) -> Any:
    for key in path:
        thing = (parts_of(thing) or {}).get(key)
    return thing


class _Packaged(torch.nn.Module):
    def __init__(self, traced: Trace) -> None:
        super().__init__()
        self._traced, self._graph = traced, rewritten(traced).forward
        self.arguments = [each for each in traced.inputs if each.path]
        self.names = _names([each.path[-1] for each in self.arguments if each.path], "input")
        self.results = [_names(traced.keys, "output")[at] for at in traced.made]
        for each in (each for each in traced.inputs if not each.path):
            self.register_buffer(each.node.name, each.tensor.detach().contiguous().clone())

        def forward(**tensors: Tensor) -> dict[str, Any]:
            return self._run(tensors)

        # torch.export matches dynamic sizes to parameters by their names.
        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self.names]
        forward.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        self.forward = forward

    def _run(self, tensors: dict[str, Tensor]) -> dict[str, Any]:
        traced, written = self._traced, self._traced.written_inputs()
        given: dict[Node, Any] = {e.node: getattr(self, e.node.name, None) for e in traced.inputs}
        for name, each in zip(self.names, self.arguments, strict=True):
            given[each.node] = tensors[name].clone() if each.node in written else tensors[name]
            sizes = zip(each.shape, tensors[name].shape, strict=True)
            given.update({node: size for node, size in sizes if isinstance(node, Node)})
        for part, expected in traced.reads:
            is_as_read = part(given) == (
                given[expected] if isinstance(expected, Node) else expected
            )
            unstable.assert_on_device(is_as_read.all(), _ASSUMED)
        results = self._graph(*map(given.__getitem__, traced.placeholders))
        return {n: e for n, e in zip(self.results, results, strict=True) if torch.is_tensor(e)}


def _require_any_sizes(traced: Trace) -> None:
    """A trace's guards may only say that two sizes are equal, and that none is 0 or 1."""
    sizes = [each.meta["val"] for each in traced.placeholders]
    sizes = [each for each in sizes if isinstance(each, torch.SymInt)]
    guards = traced.fake_mode.shape_env.produce_guards_expression(sizes) or ""
    names = [f"L['t{at}']" for at in range(len(sizes))]
    harmless = {"", *(f"2 <= {name}" for name in names)}
    harmless |= {f"{one} == {other}" for one, other in itertools.permutations(names, 2)}
    if others := [each for each in guards.split(" and ") if each not in harmless]:
        dims = ((each, dim, node) for each in traced.inputs for dim, node in enumerate(each.shape))
        described = (
            f"{e.path[-1]}.shape[{dim}]" for e, dim, n in dims if e.path and isinstance(n, Node)
        )
        for name, words in zip(names, described, strict=True):
            others = [each.replace(name, words) for each in others]
        raise refusal(f"would fit a package only where {' and '.join(others)}")


def _eager_results(model: torch.nn.Module, call: Any) -> dict[str, Any]:
    copy, keys, leaves = Copy(call), list[Any](), list[Any]()

    def note(leaf: Any, key: Any) -> Any:
        keys.append(key)
        leaves.append(leaf)

    result = unstable.call_uncompiled(model, *copy.arguments[0], **copy.arguments[1])
    copy.pattern()
    copy.maker(result, None, note)
    copy.changes(note)
    return dict(zip(_names(keys, "output"), leaves, strict=True))


def _compare(name: str, ours: Tensor, right: Tensor, epsilon: float) -> None:
    """Compares results with eager mode's, up to rounding.

    That is relative to the largest element, since a perfect crystal's forces are only rounding.
    """
    slack = 0.0
    if right.is_floating_point() and right.numel():
        slack = epsilon**0.5 * right.nan_to_num(0, 0, 0).abs().max().item() + 100 * epsilon
    try:
        torch.testing.assert_close(ours, right, rtol=0, atol=slack, equal_nan=True)
    except AssertionError as error:
        message = f"the package's {name} differs from eager mode's on `other`. {error}"
        raise RuntimeError(message) from None


def build(
    model: torch.nn.Module, example: Any, other: Any, path: str, options: dict[str, Any]
) -> None:
    """Each call is a pair of arguments and keywords."""

    def is_dynamic(path: tuple[Any, ...], dim: int, size: int) -> bool:
        tensor = _at(other, path)
        return torch.is_tensor(tensor) and tensor.dim() > dim and tensor.shape[dim] != size

    traced = trace(model, example[0], example[1], is_dynamic)
    traced.with_history.clear()
    _require_any_sizes(traced)
    if traced.written_inputs() & {each.node for each in traced.inputs if not each.path}:
        raise refusal("updates a tensor of its own, which a package would not; call model.eval()")
    module = _Packaged(traced)
    named = dict(zip(module.names, module.arguments, strict=True))
    if traced.pattern.match(other) is None:
        raise ValueError(
            "`other` differs from `example` in more than its tensors' sizes and values"
        )
    for name, each in named.items():
        pairs = zip(each.shape, _at(other, each.path or ()).shape, strict=True)
        if any(isinstance(size, int) and size != theirs for size, theirs in pairs):
            raise ValueError(f"a size of {name} is 0 or 1 in `example`, and so cannot change")
    dynamic = {
        name: {
            d: torch.export.Dim.DYNAMIC
            for d, size in enumerate(each.shape)
            if isinstance(size, Node)
        }
        for name, each in named.items()
    }
    if not any(dynamic.values()):
        raise ValueError(
            "`other` has the sizes of `example`; expected other numbers of atoms and edges"
        )
    tensors = {name: each.tensor.detach().contiguous() for name, each in named.items()}
    with torch.no_grad():
        program = torch.export.export(module, (), tensors, dynamic_shapes=dynamic, strict=False)
        unstable.build_package(program, package_path=path, inductor_configs=options)

    tensors = {
        name: _at(other, each.path or ()).detach().contiguous() for name, each in named.items()
    }
    results = unstable.load_package(path)(**tensors)
    right = _eager_results(model, other)
    # A float64 result may have been computed in float32.
    made = (node.meta.get("val") for node in traced.module.graph.nodes)
    dtypes = {each.dtype for each in made if torch.is_tensor(each) and each.is_floating_point()}
    epsilon = max((torch.finfo(each).eps for each in dtypes), default=0)
    for name in results.keys() & right.keys():
        _compare(name, results[name], right[name].detach(), epsilon)
