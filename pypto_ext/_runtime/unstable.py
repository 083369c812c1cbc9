"""Every name of PyTorch's that the package uses and that is not meant for it.

Importing one from here imports only the module that has it, and raises MissingName if it has gone.
tests/compile/test_private_names.py checks that each still does what we assume.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

NAMES = {
    # Devices and tracers.
    "privateuse1_name": "torch._C:_get_privateuse1_backend_name",
    "register_device_module": "torch:_register_device_module",
    "torchscript_trace": "torch._C:_get_tracing_state",
    # Tensors that stand for others.
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "FakeTensorMode": "torch._subclasses.fake_tensor:FakeTensorMode",
    "FunctionalTensor": "torch._subclasses.functional_tensor:FunctionalTensor",
    "detect_fake_mode": "torch._guards:detect_fake_mode",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "is_alias_of": "torch._C:_is_alias_of",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
    "tree_map_only": "torch.utils._pytree:tree_map_only",
    "without_fake_mode": "torch._subclasses.fake_tensor:unset_fake_temporarily",
    "without_modes": "torch.utils._python_dispatch:_disable_current_modes",
    # Containers that torch.export looks into.
    "GetAttrKey": "torch.utils._pytree:GetAttrKey",
    "register_pytree_node": "torch.utils._pytree:register_pytree_node",
    # Graphs.
    "OutputType": "torch._functorch._aot_autograd.schemas:OutputType",
    "ProxyMode": "torch.fx.experimental.proxy_tensor:ProxyTorchDispatchMode",
    "TracingContext": "torch._guards:TracingContext",
    "unsafe_index_put": "torch:ops.aten._unsafe_index_put.default",
    "unsafe_view": "torch:ops.aten._unsafe_view.default",
    "compile_id": "torch._guards:CompileContext.current_compile_id",
    "ConstantVariable": "torch._dynamo.variables.constant:ConstantVariable",
    "dynamo_config": "torch._dynamo.config",
    "functorch_config": "torch._functorch.config",
    # Tracing a model without Dynamo.
    "ConstantSource": "torch._dynamo.source:ConstantSource",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "call_uncompiled": "torch.nn:Module._call_impl",
    "parse_schema": "torch._C:parse_schema",
    "assert_on_device": "torch:_assert_async",
    "build_package": "torch._inductor:aoti_compile_and_package",
    "dual_level": "torch.autograd.forward_ad:_current_level",
    "in_functorch": "torch._C:_are_functorch_transforms_active",
    "proxy_mode": "torch.fx.experimental.proxy_tensor:get_proxy_mode",
    "load_package": "torch._inductor:aoti_load_package",
    "read_element": "torch:ops.aten._local_scalar_dense.default",
    "tracing": "torch._guards:tracing",
    # Running Inductor.
    "CustomGraphPass": "torch._inductor.custom_graph_pass:CustomGraphPass",
    "InductorOptions": "torch:_TorchCompileInductorWrapper",
    "compile_fx": "torch._inductor.compile_fx:compile_fx",
    "compile_workers": "torch._inductor.async_compile:get_compile_threads",
    "inductor_config": "torch._inductor.config",
    "inductor_decompositions": "torch._inductor.decomposition:select_decomp_table",
    "on_compile_end": "torch._dynamo.callback:on_compile_end",
    "on_compile_start": "torch._dynamo.callback:on_compile_start",
    # Generated loops.
    "ExternKernel": "torch._inductor.ir:ExternKernel",
    "MutationOutput": "torch._inductor.ir:MutationOutput",
    "NoneLayout": "torch._inductor.ir:NoneLayout",
    "empty_box": "torch._inductor.lowering:empty_strided",
    "load_cpp_kernel": "torch._inductor.codecache:CppPythonBindingsCodeCache.load_pybinding",
    "stable_topological_sort": "torch._inductor.pattern_matcher:stable_topological_sort",
    # Lowering a write.
    "ConcatKernel": "torch._inductor.ir:ConcatKernel",
    "InplaceableOp": "torch._inductor.fx_passes.reinplace:InplaceableOp",
    "NonOwningLayout": "torch._inductor.ir:NonOwningLayout",
    "StarDep": "torch._inductor.dependencies:StarDep",
    "TensorBox": "torch._inductor.ir:TensorBox",
    "V": "torch._inductor.virtualized:V",
    "buffer_named": "torch._inductor.graph:GraphLowering.get_buffer",
    "copy_input": "torch._inductor.ir:ExternKernel.copy_input",
    "fallback_handler": "torch._inductor.lowering:fallback_handler",
    "inplaceable_ops": "torch._inductor.fx_passes.reinplace:inplaceable_ops",
    "mark_mutated": "torch._inductor.graph:GraphLowering.mark_buffer_mutated",
    "mutate_to": "torch._inductor.lowering:mutate_to",
    "name_of_box": "torch._inductor.ir:TensorBox.maybe_get_name",
    "realize_input": "torch._inductor.ir:ExternKernel.realize_input",
    "register_lowering": "torch._inductor.lowering:register_lowering",
    "with_strides": "torch._inductor.ir:ExternKernel.require_exact_strides",
}

# The functions that `wrap` may replace, for the rest of the process.
WRAPPED = {
    "describe_for_cache": "torch._inductor.codecache:FxGraphHashDetails.__init__",
    "read_program": "torch._export.serde.serialize:ExportedProgramDeserializer.deserialize",
    "run_compiled_graph": "torch._inductor.output_code:CompiledFxGraph.__call__",
    "onnx_table": "torch.onnx._internal.exporter._decomp:create_onnx_friendly_decomposition_table",
    "reinplace": "torch._inductor.fx_passes.post_grad:reinplace_inplaceable_ops",
    "reshape_loops": "torch._inductor.scheduler:SchedulerNode.recompute_size_and_body",
    "is_over_limit": "torch._dynamo.convert_frame:exceeds_recompile_limit",
    "traced_functions": "torch._dynamo.variables.torch:TorchInGraphFunctionVariable._get_handlers",
    "vector_load": "torch._inductor.codegen.cpp:CppVecKernel._get_vec_load_line",
    "vector_store": "torch._inductor.codegen.cpp:CppVecKernel._get_store_line",
    "write_header": "torch._inductor.codegen.wrapper:PythonWrapperCodegen.write_header",
    "write_package_call": (
        "torch._inductor.codegen.cpp_wrapper_cpu:"
        "CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_aot"
    ),
    # From torch 2.10, and before it.
    "node_is_unsafe": "torch._inductor.utils:_fx_node_is_input_dependent_cudagraph_unsafe",
    "first_unsafe_node": "torch._inductor.compile_fx:get_first_incompatible_cudagraph_node",
}

# What we read or call on their objects. The key is the object as we write it, and then its class.
MEMBERS = {
    ("V", "torch._inductor.virtualized:_V"): "aot_compilation fake_mode graph",
    ("V.graph", "torch._inductor.graph:GraphLowering"): (
        "constants cpp_wrapper current_node fake_mode graph_inputs operations register_buffer "
        "register_operation"
    ),
    ("box", "torch._inductor.ir:MutableBox"): "data realize",
    ("snode", "torch._inductor.scheduler:BaseSchedulerNode"): "add_fake_dep read_writes",
    ("wrapper", "torch._inductor.codegen.wrapper:PythonWrapperCodegen"): (
        "codegen_sizevar define_kernel generate_kernel_call header lines next_kernel_suffix"
    ),
    ("size.node", "torch.fx.experimental.sym_node:SymNode"): "expr hint shape_env",
    ("size.node.shape_env", "torch.fx.experimental.symbolic_shapes:ShapeEnv"): (
        "bound_sympy replace"
    ),
}

# The keys of a node's `meta` that we read or write, each with a module of PyTorch's that uses it
# too.
META_KEYS = {
    "ac_graph_id": "torch._functorch.partitioners",
    "custom": "torch.fx.traceback",
    "example_value": "torch._dynamo.utils",
    "original_aten": "torch.fx.experimental.proxy_tensor",
    "partitioner_tag": "torch._functorch.partitioners",
    "recompute": "torch._functorch.partitioners",
    "unbacked_bindings": "torch.fx.experimental.proxy_tensor",
    "user_visible_output_idxs": "torch._inductor.graph",
    "val": "torch.fx.experimental.proxy_tensor",
}

DYNAMO = "torch._dynamo"


class MissingName(ImportError):
    def __init__(self, name: str) -> None:
        super().__init__(f"pypto_ext needs {name}, which torch {torch.__version__} does not have")


def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise MissingName(path) from error


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(name)
    return _find(NAMES[name])


def module_of(name: str) -> str:
    return {**NAMES, **WRAPPED}[name].partition(":")[0]


def wrap(name: str, make: Callable[[Any], Any]) -> None:
    """Puts `make(PyTorch's function)` in its place."""
    theirs = _find(WRAPPED[name])
    owner, _, attribute = WRAPPED[name].partition(":")[2].rpartition(".")
    setattr(_find(f"{module_of(name)}:{owner}"), attribute, make(theirs))


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError as error:
        raise MissingName(f"{type(owner).__name__}.{name}") from error


def schema_of(op: Any) -> Any:
    return _attribute(op, "_schema")


def by_name(op: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that a call gives, under their names in the schema."""
    names = (each.name for each in schema_of(op).arguments)
    return dict(zip(names, args, strict=False), **keywords)


def shard_of(dtensor: Any) -> torch.Tensor:
    """Unlike `to_local`, this records no history."""
    return _attribute(dtensor, "_local_tensor")


def hide_what_it_wraps(wrapper: Callable[..., Any]) -> None:
    """Older releases of Dynamo would call the wrapped function, and skip the wrapper."""
    vars(wrapper).pop("_torchdynamo_orig_callable", None)


def earlier_compilations() -> int:
    """How often Dynamo has already compiled the frame that it is compiling now."""
    current = _find(NAMES["compile_id"])()
    return (current and _attribute(current, "frame_compile_id")) or 0


def current_frame() -> int | None:
    """Dynamo's number for the frame that it is compiling."""
    current = _find(NAMES["compile_id"])()
    return current and _attribute(current, "frame_id")


def attribute_of_unchanged_input(tracer: Any, variable: Any, name: str) -> Any:
    """Reads a tensor's attribute while Dynamo traces.

    It gives None unless the tensor is an input that the graph has not written to.
    """
    proxy = _attribute(variable, "as_proxy")()
    if proxy.node.op != "placeholder":
        return None
    fakes = {node: node.meta.get("example_value") for node in proxy.node.graph.nodes}
    tensors = {node: each for node, each in fakes.items() if isinstance(each, torch.Tensor)}
    inputs = [id(each) for node, each in tensors.items() if node.op == "placeholder"]
    # Some fake inputs start from 1. Where Dynamo does not note that, they count as written to.
    versions = dict(
        zip(inputs, getattr(proxy.tracer, "_input_versions_at_beginning", ()), strict=False)
    )
    for each in tensors.values():
        shares_a_version = id(each) not in inputs and _attribute(each, "_base") is not None
        if _find(NAMES["is_alias_of"])(each, tensors[proxy.node]) and not shares_a_version:
            if each.is_inference() or _attribute(each, "_version") != versions.get(id(each), 0):
                return None
    try:
        return _attribute(variable, "dynamic_getattr")(tracer, name)
    except NotImplementedError:
        return None


def marked_sizes() -> list[Any]:
    """The sizes that Dynamo's frame must keep dynamic, even those of a tensor outside its graph."""
    context = _find(NAMES["TracingContext"]).try_get()
    known = context and context.fake_mode.shape_env
    return [
        tracked.fake.shape[dim]
        for tracked in (known and _attribute(known, "tracked_fakes")) or ()
        for dim, rule in enumerate(getattr(tracked.symbolic_context, "constraint_sizes", ()))
        if rule and not _attribute(rule, "warn_only")
    ]


def as_known_now(size: torch.SymInt, other: Any) -> Any:
    """Simplifies an expression of the same graph by the equalities that guards have found."""
    return size.node.shape_env.replace(other)


def upper_bound(size: torch.SymInt, symbol: Any) -> Any:
    """The upper bound of a symbol of the same graph."""
    return size.node.shape_env.bound_sympy(symbol).upper


def make_default_backend(backend: Callable[..., Any]) -> None:
    """Sets the backend of each call of torch.compile that names none."""
    _attribute(torch.compile, "__kwdefaults__")["backend"] = backend


def lets_dynamo_trace_gradients() -> bool:
    """Turns trace_autograd_ops on for every thread, and says whether this torch has it."""
    entry = _attribute(_find(NAMES["dynamo_config"]), "_config").get("trace_autograd_ops")
    if entry is not None:
        entry.default = True
    return entry is not None


def is_transformed() -> bool:
    """Whether a tracer, vmap, grad or forward-mode AD is watching the operators."""
    return bool(
        _find(NAMES["detect_fake_mode"])()
        or _find(NAMES["torchscript_trace"])()
        or _find(NAMES["in_functorch"])()
        or _find(NAMES["dual_level"]) >= 0
        or _find(NAMES["proxy_mode"])()
    )


def replace_call(model: torch.nn.Module, call: Callable[..., Any]) -> None:
    """Replaces a model's call, as Module.compile does.

    A copy or a pickle of the model has its usual call.
    """
    _attribute(model, "_compiled_call_impl")
    model._compiled_call_impl = call


def decomposed_from(node: torch.fx.Node) -> Any:
    """The program's own operator, with all of its overloads, of which the node is a part."""
    return getattr(node.meta.get("original_aten"), "overloadpacket", None)


def starts_backward(node: torch.fx.Node) -> bool:
    """In a graph of both passes: whether it is a gradient that comes in, or is marked as late."""
    is_tangent = node.op == "placeholder" and "tangents" in node.name
    return is_tangent or "backward" in node.meta.get("partitioner_tag", "")


def aliasing_results(graph: torch.fx.Graph) -> set[int]:
    """The results of a graph in Inductor that AOTAutograd knows to be inputs, or views of them."""
    (output,) = graph.find_nodes(op="output")
    # A subgraph has no such entry, and like a graph for AOTInductor no such results.
    if "user_visible_output_idxs" not in output.meta or _find(NAMES["V"]).aot_compilation:
        return set()
    known = _attribute(_find(NAMES["TracingContext"]).try_get(), "fw_metadata")
    kinds = [_attribute(info, "output_type") for info in _attribute(known, "output_info")]
    updated = _attribute(known, "num_mutated_inp_runtime_indices")
    first = min(updated, len(output.args[0]) - len(kinds))
    aliasing = [
        _attribute(_find(NAMES["OutputType"]), name) for name in ("alias_of_input", "is_input")
    ]
    return {first + position for position, kind in enumerate(kinds) if kind in aliasing}
