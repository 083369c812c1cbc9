"""PyTorch's private names: where they may be used, and that each still does what we assume."""

import ast
import inspect
import re

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import pypto_ext as pypto
from pypto_ext._runtime import unstable as names
from pypto_ext.compile import builder, cache_key, tracing
from pypto_ext.compile.loops import row_sizes
from pypto_ext.compile.loops.legality import PARTITIONING
from pypto_ext.compile.models import compiled
from pypto_ext.torch_scatter._counting import count_groups
from tests.graphs import without_codegen
from tests.support import ROOT, allocated, message, python

T, aten = torch.tensor, torch.ops.aten
CHECKED = set()


def checks(*covered):
    CHECKED.update(covered)
    return lambda test: test


@pytest.fixture(autouse=True)
def _nothing_cached():
    torch.compiler.reset()
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield


def test_python_uses_them_in_one_module():
    def private_names(node):
        if isinstance(node, ast.ImportFrom) and node.level == 0:
            return [f"{node.module}.{each.name}" for each in node.names]
        if isinstance(node, ast.Import):
            return [each.name for each in node.names]
        is_ours = r"(self|drop_in|interpreter|block|inner|.*\bpypto|_ops)\._\w+(\.[a-z]\w*)*"
        if isinstance(node, ast.Attribute) and re.match("_(?!_|replace$)", node.attr):
            return [] if re.fullmatch(is_ours, text := ast.unparse(node)) else [f"torch:{text}"]
        return [node.value] if isinstance(node, ast.Constant) else []

    found = {
        path.name
        for path in (ROOT / "pypto_ext").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        for name in private_names(node)
        if isinstance(name, str) and re.fullmatch(r"torch([.:]\S*)?\._[^_]\S*", name)
    }
    assert found == {"unstable.py"}


def test_cpp_uses_them_in_one_header():
    private = (
        r"::(impl|detail|_ops)::|functorch::|(\.|->|::)_[a-z]\w*\(|unsafeGet|isTensorSubclassLike"
    )
    paths = (ROOT / "csrc/torch").rglob("*.*")
    assert [path.name for path in paths if re.search(private, path.read_text())] == [
        "private_names.h"
    ]


def sources():
    return "\n".join(path.read_text() for path in (ROOT / "pypto_ext").rglob("*.py"))


@pytest.mark.parametrize(("written", "path"), names.MEMBERS)
def test_the_members_that_we_use_are_listed_and_still_there(written, path):
    used = re.findall(rf"(?<![\w.]){re.escape(written)}\.([a-z]\w*)", sources())
    listed = names.MEMBERS[written, path].split()
    theirs = "".join(map(inspect.getsource, names._find(path).__mro__[:-1]))
    assert {*used} == {*listed}
    assert [each for each in listed if not re.search(rf"(def |self\.| ){each}\b", theirs)] == []


def test_the_keys_of_nodes_that_we_use_are_listed_and_still_there():
    used = re.findall(r'meta(?:\[|\.get\(|\.setdefault\()"(\w+)"', sources())
    used += re.findall(r'"(\w+)" not in \w+\.meta', sources())
    assert {*used, *builder._INHERITED} == {*names.META_KEYS}
    for key, module in names.META_KEYS.items():
        assert f'"{key}"' in inspect.getsource(names._find(module)) or torch.__version__ < "2.10"


def test_every_name_has_a_check():
    assert CHECKED == {*names.NAMES, *names.WRAPPED}


@pytest.mark.slow
@checks("ExternKernel", "MutationOutput", "NoneLayout", "empty_box")
@checks("load_cpp_kernel", "stable_topological_sort")
def test_a_loop_runs_in_inductor_and_by_itself():
    def function(x, i):
        # The loop comes after the tanh, and so must the reader of its first result.
        first = x.new_zeros(3, 4).index_add(0, i, x[i] * 2).cumsum(0)
        return first, x.new_zeros(3, 4).index_add(0, i, x.tanh()[i])

    x, i = torch.randn(3, 4), T([2, 0, 2])
    for backend in ("pypto", without_codegen([])):
        torch.testing.assert_close(torch.compile(function, backend=backend)(x, i), function(x, i))


@pytest.mark.slow
@checks("StarDep", "reshape_loops")
@pytest.mark.long
def test_a_reader_whose_loops_are_reshaped_still_follows_the_write():
    def layers(x, s, d):
        one = x.new_zeros(11, 16).index_add(0, d, x[s].sin()).tanh()
        y = x + one
        two = x.new_zeros(11, 16).index_add(0, d, y[s].sin()).tanh()
        return y + two, 1 - two * two, 1 - one * one

    # Inductor flattens the loops over `two`, but not those that also read the transposed `x`.
    arguments = torch.randn(16, 11).T, *torch.randint(11, [2, 50])
    results = torch.compile(layers, backend="pypto")(*arguments)
    torch.testing.assert_close(results, layers(*arguments), rtol=1e-4, atol=1e-4)


@checks("ConstantSource", "TorchDispatchMode", "call_uncompiled", "parse_schema", "read_element")
@checks("tracing", "dual_level", "in_functorch", "proxy_mode")
def test_a_model_is_traced_in_the_place_of_its_call():
    @getattr(torch.jit, "script", lambda function: function)
    def scripted(x):
        return x.sum(0, keepdim=True).expand(x.shape)

    class Model(torch.nn.Module):
        def forward(self, x):
            return scripted(x) * int(x[0] > 0)

    def compiler(traced, inputs):
        contexts.append(names.TracingContext.try_get())
        return traced.module

    model, contexts = Model(), []
    names.replace_call(model, compiled.CompiledCall(model, compiler).run)
    assert [model(torch.ones(size))[0] for size in (5, 6)] == [5, 6] and all(contexts)
    with forward_ad.dual_level():
        assert names.is_transformed()
    assert make_fx(lambda: T(names.is_transformed()))()() and not names.is_transformed()
    assert torch.func.grad(lambda x: x * names.is_transformed())(T(0.0)) == len(contexts) == 1


@checks("assert_on_device", "build_package", "load_package")
def test_what_a_package_is_built_with():
    assert "wrong" in message(RuntimeError, names.assert_on_device, T(False), "wrong")
    assert {"package_path", "inductor_configs"} <= {
        *inspect.signature(names.build_package).parameters
    }
    assert "path" in inspect.signature(names.load_package).parameters


@checks("is_over_limit")
def test_dynamo_asks_whether_a_frame_is_over_its_limit():
    frames = []

    def backend(module, inputs):
        frames.append(names.current_frame())
        row_sizes._fixed[frames[-1]].add(frozenset([1]))
        return module

    compiled = torch.compile(lambda x, name: x + len(name), backend=backend)
    for length in range(3 * names.dynamo_config.recompile_limit):
        compiled(torch.ones(1), "a" * length)
    assert frames == [frames[0]] * 2 * names.dynamo_config.recompile_limit


@checks("ConstantVariable", "traced_functions")
def test_dynamo_reads_an_attribute_of_an_input_in_each_call():
    def function(index):
        return torch.zeros(count_groups(index)), torch.zeros(count_groups(index + 1))

    compiled = torch.compile(function, backend="eager")
    for top in (3, 4, 9):
        assert [*map(len, compiled(T([1, top])))] == [top + 1, top + 2]


@pytest.mark.slow
@checks("vector_load", "vector_store")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.long
def test_masks_are_moved_as_whole_vectors_in_our_graphs_alone(dtype):
    from torch._inductor.utils import run_and_get_code

    def function(x, mask):
        gaps = torch.zeros(37, 2 * 53, dtype=torch.bool)
        gaps[:, ::2] = x.long() > 0
        turned = (x.T < 0.5).contiguous() & mask.T
        return x <= 0, torch.where(mask, x, 2), gaps, turned, ~mask[:, ::2], (mask & (x > 1)).any(0)

    arguments = torch.randn(37, 53).to(dtype) * 2, torch.rand(37, 53) < 0.5
    for backend in ("pypto", "inductor"):
        results, code = run_and_get_code(torch.compile(function, backend=backend), *arguments)
        for ours, eager in zip(results, function(*arguments), strict=True):
            assert torch.equal(
                ours.contiguous().view(torch.uint8), eager.contiguous().view(torch.uint8)
            )
        assert [each in code[0] for each in ("from, count);", "flags")] == [backend == "pypto"] * 2


@pytest.mark.slow
@checks("compile_workers", "write_header")
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.long
def test_a_graphs_kernels_share_a_file_for_each_worker(workers, tmp_path, monkeypatch):
    def function(x, w):
        for step in (torch.sin, torch.cos, torch.tanh, torch.sin, lambda x: x - x.mean(0) + w[0]):
            x = step(x @ w)
        return x

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    compiled = torch.compile(function, backend="pypto", options={"compile_threads": workers})
    x, w = torch.randn(5 + workers, 7), torch.randn(7, 7)
    torch._dynamo.mark_dynamic(x, 0)
    torch.testing.assert_close(compiled(x, w), function(x, w))
    kernels = [each.read_text().count("void kernel_") for each in tmp_path.rglob("*.cpp")]
    assert len([*tmp_path.rglob("*.so")]) == workers and sum(kernels) >= 3


@checks("compile_id", "dynamo_config")
def test_dynamo_counts_a_functions_compilations_and_notes_marked_sizes():
    seen = []

    def backend(module, inputs):
        seen.append((names.earlier_compilations(), len(names.marked_sizes())))
        return module

    compiled, marked = torch.compile(lambda x: x + 1, backend=backend), torch.ones(2, 3)
    torch._dynamo.mark_dynamic(marked, 1)
    for x in (torch.ones(2), marked):
        compiled(x)
    assert seen == [(0, 0), (1, 1)] and names.dynamo_config.recompile_limit > 2


@checks("functorch_config")
@pytest.mark.slow
def test_the_partitioner_can_save_an_input_in_the_place_of_its_views():
    def function(x, w):
        rows = x.T[1:].unsqueeze(0).expand(2, 2, 3)[0].view(2, 1, 3).squeeze(1)
        return torch.mm(rows.as_strided([2, 3], [1, 3]), w)

    x, saved = torch.ones(3, 3), []
    with (
        names.functorch_config.patch(PARTITIONING),
        torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None),
    ):
        torch.compile(function)(x, torch.ones(3, 3, requires_grad=True))
    assert len(saved) == 1 and saved[0] is x


@checks("on_compile_start", "on_compile_end")
def test_a_compilation_calls_back():
    seen = []
    names.on_compile_start(lambda *_: seen.append("start"))
    names.on_compile_end(lambda *_: seen.append("end"))
    torch.compile(lambda x: x + 1, backend="eager")(T(1))
    assert seen == ["start", "end"]


@checks("GetAttrKey", "register_pytree_node")
def test_containers():
    paths = torch.utils._pytree.tree_flatten_with_path(pypto.prepare([0], [1]))[0]
    assert (names.GetAttrKey("_places"),) in [path for path, _ in paths]


@checks("privateuse1_name", "register_device_module")
def test_devices():
    assert torch.device(names.privateuse1_name()).type == names.privateuse1_name()
    assert "already been registered" in message(
        RuntimeError, names.register_device_module, "cpu", object()
    )


@checks("torchscript_trace")
@pytest.mark.filterwarnings("ignore")
def test_tracing():
    assert not names.torchscript_trace()
    if hasattr(torch.jit, "trace"):
        seen = []
        torch.jit.trace(lambda x: seen.append(names.torchscript_trace()) or x + 1, T(1))
        assert seen[0]


@checks("FakeTensor", "FakeTensorMode", "detect_fake_mode", "without_fake_mode", "is_alias_of")
def test_fake_tensors():
    with names.FakeTensorMode() as mode:
        x = torch.zeros(2)
        with names.without_fake_mode():
            assert T(3).item() == 3 and type(T(3)) is torch.Tensor
        assert names.is_alias_of(x, x[1:]) and not names.is_alias_of(x, x + 1)
    assert type(x) is names.FakeTensor and names.detect_fake_mode([None, x]) is mode


@checks("without_modes", "enable_python_dispatcher")
def test_modes():
    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, *args):
            raise AssertionError

    with Refusing(), names.without_modes():
        assert torch.ones(1).item() == 1
    with names.enable_python_dispatcher():
        assert torch._C._dispatch_tls_is_dispatch_key_included("PythonDispatcher")


@checks("tree_leaves", "tree_map_only", "unsafe_index_put", "unsafe_view")
def test_trees_and_operators():
    assert names.tree_leaves({"a": [1, (2,)], "b": 3}) == [1, 2, 3]
    assert names.tree_map_only(int, str, {"a": [1, 2.0]}) == {"a": ["1", 2.0]}
    x = torch.zeros(2)
    assert names.unsafe_view(x, [1, 2]).data_ptr() == x.data_ptr()
    assert names.unsafe_index_put(x, [T([1])], T(7.0)).tolist() == [0, 7] and not x.any()
    assert names.schema_of(aten.add_.Tensor).is_mutable


@checks("FunctionalTensor")
def test_a_graph_of_both_passes():
    from torch._functorch.aot_autograd import aot_function, default_partition

    kinds, late = [], []

    def function(x):
        kinds.append(type(x))
        return x.sin()

    def partition(module, *args, **keywords):
        late.extend(map(names.starts_backward, module.graph.find_nodes(op="placeholder")))
        return default_partition(module, *args, **keywords)

    aot_function(function, lambda module, _: module, partition_fn=partition)(
        T(1.0, requires_grad=True)
    )
    assert set(kinds) == {names.FunctionalTensor} and late == [False, True]


def returns_views(x, other, index):
    pypto.index_put_(x, index, 7)
    return x.clone(), x[1:], other + 1, other


@checks("OutputType", "TracingContext", "V", "reinplace")
@pytest.mark.slow
def test_inductor_says_which_results_are_views_of_inputs(monkeypatch):
    torch.compile(lambda x: pypto.index_put(x, T([0]), 1))(torch.zeros(1))
    from pypto_ext.compile.in_place import inductor

    found = []
    monkeypatch.setattr(
        inductor, "aliasing_results", lambda g: found.append(names.aliasing_results(g)) or found[-1]
    )
    torch.compile(returns_views)(torch.zeros(3), torch.zeros(2), T([1]))
    assert found[-1] - {3} == {1}


@pytest.mark.slow
def test_without_that_record_an_update_of_an_input_is_refused(monkeypatch):
    monkeypatch.setitem(names.NAMES, "TracingContext", f"{__name__}:Forgetful")
    x = torch.zeros(3)
    assert torch.compile(lambda x: pypto.index_put(x, T([1]), 7))(x).tolist() == [0, 7, 0]
    with pytest.raises(Exception, match=r"pypto_ext needs .*fw_metadata"):
        torch.compile(returns_views)(x, torch.zeros(2), T([1]))
    assert not x.any()


class Forgetful:
    try_get = object


@checks("CustomGraphPass", "InductorOptions", "compile_fx", "inductor_config")
@checks("inductor_decompositions")
@pytest.mark.slow
def test_running_inductor():
    seen = []

    class Pass(names.CustomGraphPass):
        def __call__(self, graph):
            seen.extend(node.target for node in graph.nodes)

        def uuid(self):
            return None

    patches = names.InductorOptions(None, {"cpp.threads": 1}, None).config
    assert patches == {"cpp.threads": 1} and hasattr(names.inductor_config.cpp, "dynamic_threads")
    patches["joint_custom_post_pass"] = Pass()
    table = {**names.inductor_decompositions(), aten.index_add.default: lambda x, *rest: x.cos()}
    module, inputs = make_fx(lambda x: x.index_add(0, x.long(), x))(T([0.0])), [T([0.0])]
    result = names.compile_fx(module, inputs, config_patches=patches, decompositions=table)(*inputs)
    assert result.item() == 1 and aten.cos.default in seen


def test_inductors_wrapper_looks_compile_fx_up_at_each_call(monkeypatch):
    monkeypatch.setattr(f"{names.module_of('compile_fx')}.compile_fx", lambda *args, **_: args)
    assert names.InductorOptions(None, None, None)("module", "inputs") == ("module", "inputs")


LOWERING = ["buffer_named", "copy_input", "fallback_handler", "mark_mutated", "name_of_box"]
LOWERING += ["realize_input", "with_strides"]


@checks(*LOWERING, "ConcatKernel", "NonOwningLayout", "TensorBox", "register_lowering", "mutate_to")
@pytest.mark.slow
def test_lowering_a_write(monkeypatch):
    def function(x, a, index):
        part = a.sin()
        whole = torch.cat([part, a.sum(0, keepdim=True)])
        return pypto.index_put_(x[1], index, 7).sum(), pypto.index_put(whole, index, 3), part

    torch.compile(lambda x: pypto.index_put(x, T([0]), 1))(torch.zeros(1))
    from pypto_ext.compile.in_place import inductor

    called = set()

    def spy(name):
        return lambda *args, **more: called.add(name) or getattr(names, name)(*args, **more)

    for name in LOWERING:
        monkeypatch.setattr(inductor, name, spy(name))
    ours, eager, a = torch.zeros(2, 2**16), torch.zeros(2, 2**16), torch.randn(4, 200)
    compiled = torch.compile(function, options={"force_pointwise_cat": False})
    torch.testing.assert_close(
        (compiled(ours, a, T([1])), ours), (function(eager, a, T([1])), eager)
    )
    assert called == set(LOWERING) and allocated(lambda: compiled(ours, a, T([1]))) < 2**16
    assert list(inspect.signature(names.mutate_to).parameters)[:2] == ["changed", "val"]


@checks("InplaceableOp", "inplaceable_ops")
def test_inductors_own_table_of_writes():
    entry = names.inplaceable_ops[aten.index_put.default]
    assert entry == names.InplaceableOp(aten.index_put_.default, 0, entry.extra_check)


@checks("node_is_unsafe", "first_unsafe_node")
def test_inductor_asks_which_nodes_a_cuda_graph_cannot_hold():
    module = make_fx(lambda x, mask: x.index_put((mask,), x[0]))(torch.zeros(1), T([True]))
    (put,) = module.graph.find_nodes(op="call_function", target=aten.index_put.default)
    if torch.__version__ >= "2.10":
        assert names._find(names.WRAPPED["node_is_unsafe"])(put)
    else:
        put.target = aten._local_scalar_dense
        assert names._find(names.WRAPPED["first_unsafe_node"])(module) is put


UNTOUCHED = """
import sys, torch, pypto_ext
assert not {"torch._inductor.ir", "torch.distributed.tensor", "sympy"} & set(sys.modules)
program = torch.export.load("tests/released/format1/torch2.7/input-decomposed.pt2")
assert "pypto.index_put.default" in program.graph_module.code
"""


@checks("read_program")
@pytest.mark.slow
@pytest.mark.long
def test_importing_replaces_nothing_until_a_program_is_loaded():
    python("-c", UNTOUCHED)


@checks("ProxyMode")
def test_only_a_compilers_trace_gets_our_private_operator():
    graphs, call = [], (torch.zeros(2), T([1]))

    def function(x, index):
        return pypto.index_put(x, index, 7)

    keep = aot_autograd(fw_compiler=lambda module, _: graphs.append(module) or module)
    assert torch.compile(function, backend=keep)(*call).tolist() == [0, 7]
    found = [re.findall(r"pypto\.(\w+)", each.code) for each in (*graphs, make_fx(function)(*call))]
    assert found == [["_put_in_view"], ["index_put"]]


@checks("describe_for_cache")
def test_our_digest_is_in_inductors_cache_key(monkeypatch):
    from torch._inductor.codecache import compiled_fx_graph_hash

    tracing.join_compiler()
    module, keys = make_fx(lambda x: x + 1)(T(1)), []
    for release in ("old", "new", "old"):
        monkeypatch.setattr(cache_key, "digest", lambda release=release: release)
        keys.append(compiled_fx_graph_hash(module, [T(1)], {}, [])[0])
    assert keys[0] == keys[2] != keys[1]


@checks("write_package_call")
def test_a_packages_calls_are_written_by_one_method():
    """test_a_package_from_aotinductor shows that a package then raises."""
    source = inspect.getsource(names._find(names.WRAPPED["write_package_call"]))
    assert "aoti_torch_proxy_executor_call_function(" in source
    assert ("AOTI_TORCH_ERROR_CODE_CHECK" in source) == (torch.__version__ >= "2.13")


@checks("run_compiled_graph")
@pytest.mark.slow
def test_every_compiled_graph_is_run_through_one_method():
    with pytest.raises(RuntimeError, match="out of bounds") as caught:
        torch.compile(lambda x, i: x[i], backend="pypto")(torch.zeros(2), T([2]))
    assert isinstance(caught.value, IndexError)


def test_a_decomposed_node_names_the_programs_operator():
    table = {aten.index_select.default: lambda x, dim, index: x[index]}
    with torch.fx.traceback.preserve_node_meta():
        module = make_fx(lambda x, i: x.index_select(0, i), table)(torch.zeros(2), T([1]))
    (node,) = module.graph.find_nodes(op="call_function", target=aten.index.Tensor)
    assert names.decomposed_from(node) is aten.index_select


@checks("onnx_table")
def test_the_onnx_exporter_asks_for_our_decompositions():
    table = names._find(names.WRAPPED["onnx_table"])
    assert torch.ops.pypto.index_put.default in table(set())


WITHOUT_A_NAME = """
import torch, torch.distributed as dist, pypto_ext
pypto_ext._runtime.unstable.NAMES["without_modes"] += "_renamed"
from torch.distributed.tensor import Replicate, distribute_tensor, init_device_mesh
dist.init_process_group("gloo", rank=0, world_size=1, store=dist.HashStore())
table = distribute_tensor(torch.zeros(2), init_device_mesh("cpu", (1,)), [Replicate()])
try:
    pypto_ext.index_put_(table, torch.tensor([0]), 1)
except NotImplementedError as error:
    print(error)
dist.destroy_process_group()
"""


@pytest.mark.slow
@pytest.mark.long
def test_a_missing_name_does_not_break_the_programs_own_import():
    printed = python("-c", WITHOUT_A_NAME, env={"GLOO_SOCKET_IFNAME": "lo"}).stdout
    assert "DTensor, but pypto_ext needs" in printed and "_disable_current_modes_renamed" in printed


# The names in csrc/torch/private_names.h, by what goes wrong if they change their meaning.


@pytest.mark.parametrize(
    ("view", "operator"),
    [
        (lambda x: x.view(2, 3).T[1:].unsqueeze(0)[0].split(1)[0].squeeze(0), "index_put"),
        (lambda x: x.as_strided([3], [2]), "index_put"),
        (lambda x: x.unfold(0, 1, 2), "_put_in_view"),
        (lambda x: x.as_strided([2, 2], [1, 1]), "_put_in_view"),
    ],
)
def test_the_watch_sees_the_steps_of_a_view(view, operator):
    def function(x):
        pypto.index_put_(view(x), T([1]), T(7.0))
        return x + 0

    traced = make_fx(torch.func.functionalize(function))(torch.ones(6))
    assert re.findall(r"pypto\.(\w+)", traced.code) == [operator]
    assert torch.equal(traced(torch.ones(6)), function(torch.ones(6)))


def test_an_unfolded_input_is_refused_where_views_are_removed():
    def function(x):
        return pypto.index_put_(x.unfold(0, 1, 2), T([1]), T(7.0))

    traced = torch.func.functionalize(function, remove="mutations_and_views")
    assert "made by unfold" in message(NotImplementedError, traced, torch.ones(6))


def test_what_a_tensor_is():
    x, index = torch.zeros(2, dtype=torch.cfloat), T([0])
    nothing = torch._efficientzerotensor(2)
    assert "ZeroTensor" in message(RuntimeError, pypto.index_put_, nothing, index, 1)
    # A fake index has no memory to sample.
    with names.FakeTensorMode():
        fake = torch.zeros(2**20, dtype=torch.long)
        assert pypto.plan(torch.zeros(2**20), fake, torch.zeros(2**20), target="cpu").cores > 0
    functional = torch.func.functionalize(lambda x: pypto.index_put_(x.conj(), index, T(1j)))
    functional(x)
    assert x.tolist() == [-1j, 0]


def test_tangents_transforms_and_modes():
    x, index = torch.zeros(2), T([0])
    with forward_ad.dual_level():
        result = pypto.index_put(x, index, forward_ad.make_dual(T(2.0), T(3.0)))
        assert [each.tolist() for each in forward_ad.unpack_dual(result)] == [[2, 0], [3, 0]]
    captures = torch.func.grad(lambda v: pypto.index_put_(x, index, v).sum())
    assert "captured" in message(RuntimeError, captures, T(1.0))
    extreme = torch.func.grad(lambda v: pypto.index_put(x, T([0, 0]), v, reduce="amax").sum())
    assert extreme(T([1.0, 2])).tolist() == [0, 1]
    result = pypto.index_put(x, index, T(1.0, requires_grad=True))
    assert type(result.grad_fn).__name__ == "PyptoIndexPutBackward"

    class Seeing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), keywords=None):
            seen.append(str(function))
            return function(*args, **keywords or {})

    seen = []
    with Seeing():
        pypto.index_put_(x, index, x[1:].clone())
    assert "pypto.index_put_.default" in seen
