"""What `pypto-ext run` changes of torch.compile, in each of the program's processes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from wrapt import when_imported

from .._runtime import unstable
from ..compile import backend

_begin, _note = torch.ops.pypto._begin_for_report, torch.ops.pypto._note_for_report
_WRITES = ("index_add", "index_copy", "index_put", "index_reduce", "scatter", "setitem")
_compiling: set[fx.GraphModule] = set()


def make_ours_the_default() -> None:
    unstable.make_default_backend(backend.compile_graph)

    @when_imported(unstable.DYNAMO)
    def trace_gradients(_: object) -> None:
        if not unstable.lets_dynamo_trace_gradients():
            print(
                f"pypto_ext: torch {torch.__version__} breaks the graph at autograd.grad, as in a "
                "force field. torch 2.11 and later can trace it, and so can "
                "pypto_ext.compile_model.",
                file=sys.stderr,
            )


def _timed(what: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def timed(*args: Any, **keywords: Any) -> Any:
        start = _begin()
        try:
            return function(*args, **keywords)
        finally:
            _note(what, start)

    unstable.hide_what_it_wraps(timed)
    return timed


def _watching(what: str, compile: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compile)
    def watching(*args: Any, **keywords: Any) -> Any:
        module = next(each for each in args if isinstance(each, fx.GraphModule))
        calls = [str(node.target) for node in module.graph.nodes if node.op.startswith("call")]
        # Our backend starts Inductor as torch.compile does, and is counted once.
        if module in _compiling:
            return compile(*args, **keywords)
        _compiling.add(module)
        try:
            compiled = compile(*args, **keywords)
        finally:
            _compiling.remove(module)
        writes = any(name in call for call in calls for name in _WRITES)
        return _timed(what, compiled) if writes else compiled

    return watching


def time_compiled_graphs() -> None:
    """Times each compiled graph that writes by index, and all compiling."""

    @when_imported(unstable.DYNAMO)
    def time_compiling(_: object) -> None:
        starts: list[int] = []
        unstable.on_compile_start(lambda *_: starts.append(_begin()))
        unstable.on_compile_end(lambda *_: _note("compiling", starts.pop()))

    stock = unstable.InductorOptions
    stock.__call__ = _watching("inductor", stock.__call__)
    backend.compile_graph = _watching("backend", backend.compile_graph)
