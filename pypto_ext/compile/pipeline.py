"""Inductor as backend="pypto" runs it: with our decompositions, fusion and cache key."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import fx

from .._runtime import unstable
from .._runtime.unstable import (
    CustomGraphPass,
    InductorOptions,
    detect_fake_mode,
    enable_python_dispatcher,
    functorch_config,
    hide_what_it_wraps,
    inductor_decompositions,
    module_of,
)
from .._runtime.unstable import inductor_config as config
from . import kernel_files, masks, packages, siblings, tables, tracing
from .checks import check_indices
from .loops import fusion, sparse_kernel
from .loops.legality import PARTITIONING, note_clones
from .loops.row_sizes import noting_guards, pinned_sizes


class _Pass(CustomGraphPass):
    """Runs the program's own passes first, since ours takes their place in the config."""

    def __init__(self, name: str, ours: Callable[[fx.Graph], None], theirs: Any) -> None:
        self._name, self._ours = name, ours
        self._theirs = (
            list(theirs) if isinstance(theirs, (list, tuple)) else [theirs] * bool(theirs)
        )

    def __call__(self, graph: fx.Graph) -> None:
        for each in self._theirs:
            each(graph)
        self._ours(graph)

    def uuid(self) -> Any:
        """None keeps Inductor from caching, as a pass with no such name does by itself."""
        names = [
            each.uuid() if isinstance(each, CustomGraphPass) else None for each in self._theirs
        ]
        return None if None in names else ("pypto", self._name, *names)


def _is_our_graph() -> bool:
    return isinstance(config.post_grad_custom_post_pass, _Pass)


# This is done once for the process. Graphs of other backends keep Inductor's own code.
masks.install(_is_our_graph)
kernel_files.install(_is_our_graph)


def _on_fakes(change: Callable[[fx.Graph], None], graph: fx.Graph) -> None:
    if mode := detect_fake_mode([node.meta.get("val") for node in graph.nodes]):
        with mode, enable_python_dispatcher():
            change(graph)


def passes(settings: fusion.Settings, takes_over: bool = False) -> dict[str, Any]:
    """Patches for Inductor's config. `takes_over` is for graphs without our decompositions."""
    fuse = functools.partial(_fuse, settings, takes_over)
    ours: dict[str, tuple[str, Callable[[fx.Graph], None]]] = {
        "joint_custom_pre_pass": ("clones", note_clones),
        "joint_custom_post_pass": (f"{settings} {takes_over}", functools.partial(_on_fakes, fuse)),
        "post_grad_custom_post_pass": ("checks", functools.partial(_on_fakes, check_indices)),
    }
    return {hook: _Pass(*each, getattr(config, hook)) for hook, each in ours.items()}


def _fuse(settings: fusion.Settings, takes_over: bool, graph: fx.Graph) -> None:
    if takes_over:
        packages.take_over(graph)
    fusion.fuse(graph, settings)
    sparse_kernel.replace_products(graph, settings.threads)
    tables.store_small_tables(graph)


class Decompositions(dict[Any, siblings.Decomposition]):
    def __init__(self) -> None:
        super().__init__(siblings.added_to(inductor_decompositions()))

    def __reduce__(self) -> Any:
        """Inductor's cache key holds the table, whose functions cannot be pickled."""
        return Decompositions, ()


def _owning_the_sorts(compiled: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compiled)
    def run(*args: Any) -> Any:
        return compiled(*args)

    weakref.finalize(run, torch.ops.pypto._forget).atexit = False
    hide_what_it_wraps(run)
    return run


def compile_graph(
    module: fx.GraphModule, inputs: list[Any], mode: str | None, options: dict[str, Any] | None
) -> Any:
    """Starts as torch.compile starts Inductor, and takes over where that would compile.

    torch_npu wraps that start, to register its device with Inductor. It also sets passes and
    decompositions there, which ours must build on.
    """
    # This imports Inductor, which has to be there to be joined.
    theirs = unstable.compile_fx
    tracing.join_compiler()
    options = dict(options or {})
    linear_first = bool(options.pop("pypto.linear_first", True))
    inductor = InductorOptions(mode, options, None)

    def take_over(given: fx.GraphModule, *args: Any, **keywords: Any) -> Any:
        if given is not module:
            return theirs(given, *args, **keywords)
        restore.close()
        return _compile(module, inputs, dict(inductor.config), linear_first)

    with contextlib.ExitStack() as restore:
        restore.enter_context(mock.patch(f"{module_of('compile_fx')}.compile_fx", take_over))
        return inductor(module, inputs)


def _compile(
    module: fx.GraphModule, inputs: list[Any], patches: dict[str, Any], linear_first: bool
) -> Any:
    with config.patch(patches):
        # Dynamo compiles again if the number of threads changes.
        threads = config.cpp.threads if config.cpp.threads > 0 else torch.get_num_threads()
        serial = threads == 1 and not config.cpp.dynamic_threads
        settings = fusion.Settings(not serial, linear_first, True, pinned_sizes())
        patches.update(passes(settings))
        decompositions = Decompositions()
    if serial:
        # The backward graph is compiled later, when there may be more.
        patches["cpp.threads"] = 1
    tag = f"{torch.compiler.config.cache_key_tag}+backend-{threads}"
    with (
        torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
        functorch_config.patch(PARTITIONING),
        noting_guards(inputs),
    ):
        compiled: Any = unstable.compile_fx(
            module, inputs, config_patches=patches, decompositions=decompositions
        )
    return _owning_the_sorts(compiled)
