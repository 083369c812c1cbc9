"""Draws message-passing programs in PyTorch's spellings, and checks backend="pypto" on them.

`python -m tests.generators.folds FIRST_SEED COUNT` checks them with Inductor's code. The tests
mostly stop short of that, and run the rewritten graphs as they are.
"""

import collections
import dataclasses
import random
import sys
import warnings

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.fx_passes.joint_graph import joint_graph_passes

from pypto_ext.compile import backend, pipeline, views, writes
from pypto_ext.compile.loops import fusion
from pypto_ext.compile.sizes import usual_bytes
from tests.generators import calls

# No other size in a program is a multiple of the number of edges.
NODES, EDGES, HEADS, WIDTH = 7, 53, 2, 3

READS = {
    "x[i]": "{x}[(*[slice(None)] * d, src)]",
    "index_select": "{x}.index_select(d, src)",
    "gather": "{x}.gather(d, spread(src, {x}, d))",
}
WRITES = {
    "index_add": "out.index_add(d, dst, m)",
    "index_add_": "out.clone().index_add_(d, dst, m, alpha=1)",
    "index_put": "out.movedim(d, 0).index_put((dst,), m.movedim(d, 0), True)",
    "scatter_add": "out.scatter_add(d, spread(dst, out, d), m)",
    "mean": "out.scatter_reduce(d, spread(dst, out, d), m, 'mean', include_self=own)",
    "amax": "out.scatter_reduce(d, spread(dst, out, d), m, 'amax', include_self=own)",
    "amin": "out.index_reduce(d, dst, m, 'amin', include_self=own)",
    "index_copy": "out.index_copy(d, dst, m)",
}
# Each keeps the edges apart, and says where they then stand.
VIEWS = {
    "transpose": lambda t, d: (t.transpose(0, -1), {0: t.dim() - 1, t.dim() - 1: 0}.get(d, d)),
    "flatten": lambda t, d: (t.movedim(d, 0).flatten(1), 0),
    "unsqueeze": lambda t, d: (t.unsqueeze(0), d + 1),
    "contiguous": lambda t, d: (t.contiguous(), d),
    "slice": lambda t, d: (t.narrow(d - 1, 0, 1), d),
}


def spread(index, like, d):
    shape = [*like.shape[:d], index.shape[0], *like.shape[d + 1 :]]
    return index.view([-1 if each == d else 1 for each in range(like.dim())]).expand(shape)


@dataclasses.dataclass
class Program:
    read: str
    write: str
    dim: int
    before: list
    after: list
    scale: str | None
    scale_first: bool
    own: bool
    dtype: torch.dtype
    dynamic: bool

    def function(self):
        product = {None: "m", "number": "m * 2"}.get(self.scale, "m * w")
        product = " * ".join(product.split(" * ")[:: -1 if self.scale_first else 1])
        lines = [
            "def program(x, out, w, edges):",
            f"src, dst, d, own = edges[0], edges[1], {self.dim}, {self.own}",
            f"m = {READS[self.read].format(x='x')}",
            *(f"m, d = VIEWS['{view}'](m, d)" for view in self.before),
            f"m = {product}",
            *(f"m, d = VIEWS['{view}'](m, d)" for view in self.after),
            f"return {WRITES[self.write]}",
        ]
        scope = {"VIEWS": VIEWS, "spread": spread}
        exec("\n ".join(lines), scope)
        return scope["program"]

    def arguments(self, edges):
        shape = [HEADS, WIDTH]
        shape.insert(self.dim, NODES)

        def viewed(names):
            tensor, d = torch.empty(shape), self.dim
            for name in names:
                tensor, d = VIEWS[name](tensor, d)
            return list(tensor.shape), d

        row, d = viewed(self.before)
        kept = {"heads": d + 2, "all": len(row)}.get(self.scale, 0)
        scale = [edges if i == d else n if i < kept else 1 for i, n in enumerate(row)]
        # Whole numbers make ties, and every order of adding exact.
        tensors = [
            torch.randint(-2, 3, sizes).to(self.dtype).requires_grad_()
            for sizes in (shape, viewed(self.before + self.after)[0], scale)
        ]
        return *tensors, torch.randint(NODES, [2, edges])


def draw(rng):
    return Program(
        read=rng.choice(list(READS)),
        write=rng.choice(list(WRITES)),
        dim=rng.choice([0, 0, 0, 1, 2]),
        before=rng.choices(list(VIEWS), k=rng.choice([0, 0, 1, 2])),
        after=rng.choices(list(VIEWS)[:-1], k=rng.choice([0, 0, 1, 2])),
        scale=rng.choice([None, "number", "row", "row", "heads", "all"]),
        scale_first=rng.random() < 0.5,
        own=rng.random() < 0.5,
        dtype=rng.choice([torch.float32, torch.float32, torch.float64, torch.bfloat16]),
        dynamic=rng.random() < 0.3,
    )


def without_codegen(graphs, serial=False):
    """The backend up to where Inductor would write code. It adds each graph to the list."""

    def fused(module):
        with torch._inductor.config.patch(pipeline.passes(fusion.Settings(not serial))):
            return joint_graph_passes(module)

    def partition(joint, inputs, **options):
        return min_cut_rematerialization_partition(
            fused(joint), inputs, **options, compiler="inductor"
        )

    def keep(module, inputs):
        graphs.append(module.graph)
        return torch._functorch.aot_autograd.make_boxed_func(module)

    def compile_graph(module, inputs):
        backend.rewrite(module)
        options = {"partition_fn": partition, "decompositions": pipeline.Decompositions()}
        options["inference_compiler"] = lambda module, inputs: keep(fused(module), inputs)
        options["keep_inference_input_mutations"] = True
        return aot_autograd(fw_compiler=keep, **options)(module, inputs)

    return compile_graph


def calls_in(graphs):
    names = collections.Counter()
    for node in (node for graph in graphs for node in graph.nodes if node.op == "call_function"):
        names[getattr(node.target, "__name__", "").split(".")[0]] += 1
        options = writes.options_of(node) if writes.is_write(node) else {}
        names["gathered"] += "values_index" in options
        names["scaled"] += "values_scale" in options
    return names


def largest_operand(graphs):
    """In elements, of the floats that one of our kernels reads and that the graph has computed."""
    kernels = ("_put_in_view", "index_put", "_loop")
    sizes = [0]
    for node in (node for graph in graphs for node in graph.nodes):
        if getattr(node.target, "__name__", "").split(".")[0] in kernels:
            owners = [views.path_to(each)[0] for each in node.all_input_nodes]
            tensors = [each.meta["val"] for each in owners if each.op != "placeholder"]
            sizes += [usual_bytes(t) // t.itemsize for t in tensors if t.is_floating_point()]
    return max(sizes)


def check(program, compiler):
    """Returns the largest tensor of floats that was saved for the backward pass, in elements."""
    torch.compiler.reset()
    function, saved = program.function(), [0]
    compiled = torch.compile(function, backend=compiler, fullgraph=True, dynamic=program.dynamic)

    def note(tensor):
        if tensor.is_floating_point() and all(tensor is not each for each in arguments):
            saved.append(tensor.untyped_storage().nbytes() // tensor.itemsize)
        return tensor

    for edges in (EDGES, EDGES + 6)[: 1 + program.dynamic]:
        arguments = program.arguments(edges)
        with torch.compiler.set_stance("default" if edges == EDGES else "fail_on_recompile"):
            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                result = compiled(*arguments)
        with calls.threads(1):
            expected = function(*arguments)
        grad = torch.randint_like(expected, -2, 3)
        ours, theirs = (
            (y, torch.autograd.grad(y, arguments[:3], grad, materialize_grads=True))
            for y in (result, expected)
        )
        error = 0.1 if program.dtype == torch.bfloat16 else 1e-5
        torch.testing.assert_close(ours, theirs, rtol=error, atol=error)
        assert result.stride() == expected.stride() or 1 in result.shape
    return max(saved)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        torch.manual_seed(seed)
        try:
            check(draw(random.Random(seed)), "pypto")
        except Exception as error:
            raise AssertionError(f"seed {seed}: {draw(random.Random(seed))}") from error
    print(f"{count} generated programs agree with eager PyTorch")
