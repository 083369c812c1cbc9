"""Our place in Inductor: the pass in rewrite.py, and the code for a write that it finds.

Inductor's names are looked up before anything is changed. If one is missing, compiling raises: left
to itself, Inductor can misplace a returned view of an input that was updated.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._runtime.unstable import (
    ConcatKernel,
    InplaceableOp,
    MissingName,
    NonOwningLayout,
    TensorBox,
    V,
    aliasing_results,
    buffer_named,
    copy_input,
    enable_python_dispatcher,
    fallback_handler,
    inductor_config,
    inplaceable_ops,
    is_alias_of,
    mark_mutated,
    mutate_to,
    name_of_box,
    realize_input,
    register_lowering,
    tree_leaves,
    with_strides,
    wrap,
)
from .. import views, writes
from ..loops.cpp import inductor as loops
from ..loops.legality import STORED
from ..sizes import expression
from . import readers, rewrite


def _laid_out(box: TensorBox, like: Tensor) -> TensorBox:
    """The box's own memory, or a copy if that has other strides or is shared."""
    stored = realize_input(box)
    buffer = buffer_named(V.graph, stored.get_name())
    # A concatenation has its parts computed straight into its own memory.
    layout = getattr(buffer, "layout", None)
    if isinstance(buffer, ConcatKernel) or isinstance(layout, NonOwningLayout):
        stored = copy_input(stored)
    stored = with_strides(stored, [expression(stride) for stride in like.stride()])
    return stored if isinstance(stored, TensorBox) else TensorBox(stored)


def _lower_write(box: TensorBox, *args: Any, **keywords: Any) -> None:
    """Passes the owner of the memory, since Inductor may answer a view with a copy."""
    call = fallback_handler(writes.WRITE_, add_to_fallback_set=False)
    current, last = V.graph.current_node, writes.position(V.graph.current_node, "view")
    if len(current.args) <= last:
        # The program has called the operator itself.
        return call(box, *args, **keywords)
    owner, node = views.operand(current), views.operand(current, last)
    with V.graph.fake_mode, enable_python_dispatcher():
        whole, part = owner.meta["val"], views.region(node, owner)
    if part is None:
        raise RuntimeError(f"pypto_ext has lost track of the view {node.format_node()}")
    base = box if views.is_input(owner) else _laid_out(box, whole)
    # What reads the old value is computed lazily, and the call below would ask for it too late.
    mark_mutated(V.graph, base.get_name())
    start = part.storage_offset() * part.itemsize - whole.storage_offset() * whole.itemsize
    call(
        base,
        [expression(size) for size in part.shape],
        [expression(stride) for stride in part.stride()],
        expression(start),
        writes.as_text(part.dtype),
        *args[len(writes.WHOLE) : -1],
    )
    name = name_of_box(box)
    if name == base.get_name():
        return
    if name in V.graph.graph_inputs or name in V.graph.constants:
        # Inductor has done an earlier write in place, so the box is the input's own.
        mutate_to(box, base)
    else:
        box.data = base.data


def _lower_stored(box: TensorBox) -> TensorBox:
    if views.is_input(views.path_to(views.operand(V.graph.current_node))[0]):
        return copy_input(box)
    box.realize()
    return box


def _aliasing_outputs(graph: Graph) -> set[int]:
    try:
        return aliasing_results(graph)
    except MissingName:
        # Only then could a result be mistaken for an input's view, or for a tensor of its own.
        if rewrite.updates_an_input(graph):
            raise
        return set()


def _lower_shard_write(shard: TensorBox, *args: Any) -> TensorBox:
    mark_mutated(V.graph, shard.get_name())
    fallback_handler(torch.ops.pypto._shard_write_.default, add_to_fallback_set=False)(shard, *args)
    return shard


@functools.cache
def _allow_shards_in_place() -> None:
    """Inductor's own pass is enough for a DTensor's shard, which is a whole input of the graph."""
    functional = torch.ops.pypto._shard_update.default
    write = torch.ops.pypto._shard_update_.default
    register_lowering(write, type_promotion_kind=None)(_lower_shard_write)

    def is_alone(node: Node) -> bool:
        shard, *others = (each.meta.get("val") for each in node.all_input_nodes)
        apart = not any(isinstance(each, Tensor) and is_alias_of(each, shard) for each in others)
        return (
            apart
            and views.is_input(node.all_input_nodes[0])
            and node.args[0] not in tree_leaves(node.args[1:])
        )

    inplaceable_ops[functional] = InplaceableOp(write, 0, is_alone)


def _can_call_a_write() -> bool:
    """Torch 2.7's C++ wrapper fails on an operator that returns nothing, except ahead of time."""
    return torch.__version__ >= "2.8" or not inductor_config.cpp_wrapper or V.aot_compilation


def _refuse_dtypes(graph: Graph) -> None:
    """Before torch 2.12, a package passes an operator another dtype than the one that it names."""
    for node in graph.nodes if V.aot_compilation and torch.__version__ < "2.12" else ():
        names_one = any(isinstance(a, torch.dtype) for a in (*node.args, *node.kwargs.values()))
        if names_one and _is_ours(node):
            raise NotImplementedError(
                f"a package built with torch {torch.__version__} would misread accumulate_dtype "
                f"in {node.target}; expected torch 2.12 or newer, or accumulate_dtype=None"
            )


def _with_errors_checked(theirs: Any) -> Any:
    """Before torch 2.13, a package prints an operator's exception and carries on."""

    @functools.wraps(theirs)
    def write_call(wrapper: Any, *args: Any, **keywords: Any) -> None:
        theirs(wrapper, *args, **keywords)
        if (call := str(wrapper.lines[-1])).startswith("aoti_torch_proxy_executor_call_function("):
            wrapper.lines[-1] = f"AOTI_TORCH_ERROR_CODE_CHECK({call.removesuffix(';')});"

    return write_call


def _is_ours(node: Node) -> bool:
    return getattr(node.target, "namespace", "") == "pypto"


def _with_our_pass(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def ours(*args: Any, **keywords: Any) -> Any:
        (graph,) = (value for value in (*args, *keywords.values()) if isinstance(value, Graph))
        if not any(map(_is_ours, graph.nodes)):
            return theirs(*args, **keywords)
        if hasattr(torch.ops.pypto, "_shard_update"):
            _allow_shards_in_place()
        aliasing_outputs = _aliasing_outputs(graph)
        with V.fake_mode, enable_python_dispatcher():
            if _can_call_a_write():
                rewrite.plan(graph, aliasing_outputs)
        result = theirs(*args, **keywords)
        with V.fake_mode, enable_python_dispatcher():
            rewrite.carry_out(graph, aliasing_outputs)
        _refuse_dtypes(graph)
        return result

    return ours


def install() -> None:
    loops.install()
    readers.install()
    register_lowering(writes.WRITE_, type_promotion_kind=None)(_lower_write)
    register_lowering(STORED, type_promotion_kind=None)(_lower_stored)
    # Users set the pass hooks in Inductor's config for themselves, and none runs late enough.
    wrap("reinplace", _with_our_pass)
    if torch.__version__ < "2.13":
        wrap("write_package_call", _with_errors_checked)
