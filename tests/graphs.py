"""Looking at the graphs that backend="pypto" makes, and at what it logs."""

import collections
import contextlib
import logging

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.fx_passes.joint_graph import joint_graph_passes

from pypto_ext._runtime import unstable
from pypto_ext.compile import backend, pipeline, views
from pypto_ext.compile.loops import fusion
from pypto_ext.compile.loops.cpp.program import LOOP, Program
from pypto_ext.compile.loops.legality import PARTITIONING
from pypto_ext.compile.loops.row_sizes import noting_guards, pinned_sizes
from pypto_ext.compile.models import compiled, rewrites
from pypto_ext.compile.sizes import usual


def without_codegen(graphs, serial=False):
    """The backend up to where Inductor would write code. It adds each graph to the list."""

    def keep(module, inputs):
        graphs.append(module.graph)
        return torch._functorch.aot_autograd.make_boxed_func(module)

    def compile_graph(module, inputs):
        settings = fusion.Settings(not serial, pinned=pinned_sizes())

        def fused(module):
            with torch._inductor.config.patch(pipeline.passes(settings)):
                return joint_graph_passes(module)

        def partition(joint, inputs, **options):
            return min_cut_rematerialization_partition(
                fused(joint), inputs, **options, compiler="inductor"
            )

        backend.rewrite(module)
        options = {"partition_fn": partition, "decompositions": pipeline.Decompositions()}
        options["inference_compiler"] = lambda module, inputs: keep(fused(module), inputs)
        options["keep_inference_input_mutations"] = True
        with torch._functorch.config.patch(PARTITIONING), noting_guards(inputs):
            return aot_autograd(fw_compiler=keep, **options)(module, inputs)

    return compile_graph


def traced_only(model, graphs):
    """compile_model, but each graph runs as it is. It is added to the list."""

    def keep(traced, inputs):
        graphs.append(rewrites.rewritten(traced).graph)
        return traced.module

    unstable.replace_call(model, compiled.CompiledCall(model, keep).run)
    return model


def calls_in(graphs):
    calls = (node for graph in graphs for node in graph.nodes if node.op == "call_function")
    return collections.Counter(getattr(n.target, "__name__", "").split(".")[0] for n in calls)


def sources_in(graphs):
    """The C++ of each loop."""
    loops = (node for graph in graphs for node in graph.nodes if node.target is LOOP)
    return [Program.read(node.args[0]).source for node in loops]


def largest_operand(graphs):
    """In elements, of the floats that one of our kernels reads and that the graph has computed."""
    kernels = ("_put_in_view", "index_put", "_loop")
    sizes = [0]
    for node in (node for graph in graphs for node in graph.nodes):
        if getattr(node.target, "__name__", "").split(".")[0] in kernels:
            owners = [views.path_to(each)[0] for each in node.all_input_nodes]
            tensors = [each.meta["val"] for each in owners if each.op != "placeholder"]
            floats = (t for t in tensors if torch.is_tensor(t) and t.is_floating_point())
            sizes += [usual(each.numel()) for each in floats]
    return max(sizes)


@contextlib.contextmanager
def logged(level="INFO"):
    """A list that gets the backend's messages."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("pypto_ext.compile")
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        logger.setLevel("NOTSET")


def made_in(graphs):
    """The fake tensors that the graphs compute, views aside."""
    nodes = (node for graph in graphs for node in graph.nodes if node.op == "call_function")
    found = (node.meta.get("val") for node in nodes if not views.is_view(node))
    return [each for each in found if torch.is_tensor(each)]


def products_in(graphs):
    """The multiplications of their matrix products, of which one in float64 counts twice."""
    products = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)
    nodes = (node for graph in graphs for node in graph.nodes if node.target in products)
    pairs = ([each.meta["val"] for each in node.args[-2:]] for node in nodes)
    return sum(usual(a.numel() * b.shape[1]) * a.itemsize // 4 for a, b in pairs)


def trained(function, *arguments):
    """Its result, and the gradient of each float argument."""
    arguments = [a.detach().requires_grad_(a.is_floating_point()) for a in arguments]
    result, leaves = function(*arguments), [a for a in arguments if a.requires_grad]
    weights = (torch.arange(result.numel()) % 7 - 2.5).view(result.shape).to(result.dtype)
    return result.detach(), *torch.autograd.grad(result, leaves, weights, materialize_grads=True)
