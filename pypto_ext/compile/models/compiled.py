"""Stands in for a model's call: runs a compilation whose assumptions hold, or makes one."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..._runtime import unstable
from .arguments import describe, kind_of
from .trace import Trace, plain, trace

# Sizes up to this, such as the 3 of a vector, are fixed until they are seen to change.
_SMALL = 3
# Takes a trace, and its graph's inputs as fake tensors and symbolic sizes.
Compiler = Callable[[Trace, list[Any]], Callable[..., Any]]

_AUTOCAST_DEVICES = ("cpu", "cuda")
_memcmp = ctypes.CDLL(None).memcmp
_compiling = threading.RLock()


def _settings() -> tuple[Any, ...]:
    return (
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        *(torch.is_autocast_enabled(e) and torch.get_autocast_dtype(e) for e in _AUTOCAST_DEVICES),
    )


class _NoGradient(torch.autograd.Function):
    """Stands for a history that the graph lacks.

    Its backward raises, so that no gradient is lost in silence.
    """

    @staticmethod
    def forward(context: Any, reason: str, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        context.reason = reason
        return tuple(each.detach() for each in tensors[:count])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        raise RuntimeError(f"the compiled model's results have no gradient, since {context.reason}")


class _Compilation:
    def __init__(self, traced: Trace, compiler: Compiler) -> None:
        self._traced, self._settings = traced, _settings()
        self._placeholders, self._written = traced.placeholders, traced.written_inputs()
        self._kinds = [kind_of(each.tensor) for each in traced.inputs]
        self._trains = traced.trains
        fakes = {node: node.meta["val"] for node in self._placeholders}
        for each in traced.inputs:
            fakes[each.node].requires_grad_(self._trains and each.tensor.requires_grad)
        with (
            unstable.tracing(unstable.TracingContext(traced.fake_mode)),
            self._as_traced(),
        ):
            self._compiled = compiler(traced, [*fakes.values()])
        # Compiling adds guards of its own.
        self._sizes = [node for node, each in fakes.items() if isinstance(each, torch.SymInt)]
        known = traced.fake_mode.shape_env
        guards = known.produce_guards_expression([fakes[node] for node in self._sizes])
        self._guards, self._known = compile(guards or "True", "<guards>", "eval"), known

    @contextlib.contextmanager
    def _as_traced(self) -> Iterator[None]:
        """The graph holds autocast's casts already."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self._trains))
            for device in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES):
                stack.enter_context(torch.autocast(device, enabled=False))
            yield

    def _inputs(self, found: list[Any]) -> dict[Node, Any] | None:
        given: dict[Node, Any] = {}
        traced = self._traced
        for (node, own, _, shape), at, kind in zip(
            traced.inputs, traced.steps, self._kinds, strict=True
        ):
            tensor = given[node] = own if at is None else found[at]
            if at is None:
                if kind_of(tensor) != kind or [*tensor.shape] != shape:
                    return None
                continue
            for size, expected in zip(tensor.shape, shape, strict=True):
                if isinstance(expected, Node):
                    given[expected] = size
                elif size != expected:
                    return None
        return given

    def match(self, arguments: Any) -> Callable[[], Any] | None:
        """What runs the call, if all that the trace has assumed holds for it."""
        traced = self._traced
        if self._settings != _settings() or not traced.state.holds():
            return None
        if (found := traced.pattern.match(arguments)) is None:
            return None
        if (given := self._inputs(found)) is None:
            return None
        if not self._known.evaluate_guards_expression(self._guards, [*map(given.get, self._sizes)]):
            return None
        dense = {node: plain(each) for node, each in given.items()}
        if not all(_has_bytes(dense[node], each) for node, each in traced.contents.items()):
            return None
        for part, expected in traced.reads:
            value = given[expected] if isinstance(expected, Node) else expected
            if describe(part(dense).item()) != describe(value):
                return None
        return lambda: self._run(found, given, dense)

    def _run(self, found: list[Any], given: dict[Node, Any], dense: dict[Node, Any]) -> Any:
        traced = self._traced
        for node in self._written:
            others = (given[each.node] for each in traced.inputs if each.node is not node)
            if any(unstable.is_alias_of(given[node], each) for each in others):
                raise ValueError(
                    "the compiled model updates a tensor that shares memory with another of its "
                    "inputs; pass a clone"
                )
        with self._as_traced():
            results = [*self._compiled(*map(dense.__getitem__, self._placeholders))]
        if not self._trains:
            # A result may be an input itself, since such a graph has lost its detaches.
            results = [each.detach() if torch.is_tensor(each) else each for each in results]
        for node in (each for each in self._written if dense[each] is not given[each]):
            given[node].copy_(dense[node])
        if traced.flaw and traced.with_history:
            own = [results[at] for at in traced.with_history]
            leaves = (each for each in given.values() if getattr(each, "requires_grad", False))
            marked = _NoGradient.apply(traced.flaw, len(own), *own, next(leaves))
            for at, each in zip(traced.with_history, marked, strict=True):
                results[at] = each
        for change in traced.changes:
            change(found, results)
        return traced.make_result(found, results)


def _has_bytes(tensor: Tensor, expected: Tensor) -> bool:
    """Whether two tensors on the CPU hold the same bytes.

    torch.equal takes several times as long.
    """
    return not _memcmp(
        *(ctypes.c_void_p(e.data_ptr()) for e in (tensor, expected)),
        ctypes.c_size_t(expected.nbytes),
    )


class CompiledCall:
    def __init__(self, model: torch.nn.Module, compiler: Compiler) -> None:
        self._model, self._compiler = model, compiler
        self._compilations: list[_Compilation] = []
        self._first_sizes: dict[Any, int | None] = {}

    def _is_dynamic(self, path: tuple[Any, ...], dim: int, size: int) -> bool:
        if self._first_sizes.setdefault((path, dim), size) != size or size > _SMALL:
            self._first_sizes[path, dim] = None
        return self._first_sizes[path, dim] is None

    @torch.compiler.disable
    def run(self, *args: Any, **keywords: Any) -> Any:
        if unstable.is_transformed():
            return unstable.call_uncompiled(self._model, *args, **keywords)
        for each in self._compilations:
            if run := each.match((args, keywords)):
                return run()
        if len(self._compilations) >= (limit := unstable.dynamo_config.recompile_limit):
            warnings.warn(
                f"{type(self._model).__name__} has been compiled {limit} times, which is Dynamo's "
                "recompile_limit, and runs in eager mode for a call that fits none of those",
                stacklevel=1,
            )
            return unstable.call_uncompiled(self._model, *args, **keywords)
        has_gradients = torch.is_grad_enabled()
        with _compiling, torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            traced = trace(self._model, args, keywords, self._is_dynamic)
            self._compilations.insert(0, _Compilation(traced, self._compiler))
        run = self._compilations[0].match((args, keywords))
        assert run, "a compilation does not fit the call that it was made for"
        return run()
