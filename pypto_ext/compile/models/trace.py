"""Runs a model on tensors that have only sizes, and records its operators with what it assumed.

Each real tensor that the model touches becomes an input of the graph. A value that Python reads
from a tensor, as in `if volume < 1e-3`, is computed from the real inputs, and again for each call.
"""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx, track_tensor_tree
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.overrides import TorchFunctionMode

from ..._runtime import unstable
from ..._runtime.unstable import FakeTensor, read_element, tree_map_only, without_modes
from ..sizes import usual
from ..views import aten
from . import script
from .arguments import SYMBOLIC, Copy, Maker, Pattern
from .history import History
from .slices import Slice, is_random, memory_of, written_in
from .state import State

# Whether a size is dynamic, from its argument's path, its dimension and the size itself.
IsDynamic = Callable[[tuple[Any, ...], int, int], bool]

_REFUSED = {
    Tensor.backward: "calls backward()",
    torch.autograd.backward: "calls backward()",
    Tensor.register_hook: "registers a hook on a tensor",
    Tensor.numpy: "reads a tensor with NumPy",
    Tensor.__array__: "reads a tensor with NumPy",
    Tensor.data_ptr: "takes a tensor's address",
}


def refusal(reason: str) -> Exception:
    return NotImplementedError(f"pypto_ext cannot trace this model, since it {reason}")


def plain(given: Any) -> Any:
    """A real input as the trace takes it to be."""
    return given.resolve_conj().resolve_neg().contiguous() if torch.is_tensor(given) else given


def _equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool((input == other).all())


def _allclose(*args: Any, **keywords: Any) -> bool:
    return bool(torch.isclose(*args, **keywords).all())


# These read many elements at once.
_RESPELT: dict[Any, Any] = {
    **dict.fromkeys([torch.equal, Tensor.equal], _equal),
    **dict.fromkeys([torch.allclose, Tensor.allclose], _allclose),
}


class Input(NamedTuple):
    node: Node
    # The real tensor. If it is an argument, then that of the traced call.
    tensor: Tensor
    # The keys that lead to it from the arguments, unless it is the model's own.
    path: tuple[Any, ...] | None
    # For each dimension its number, or the input that has its size.
    shape: list[int | Node]


class Read(NamedTuple):
    """A value that Python has read from a tensor.

    The trace took it as a fixed number, or as equal to a dynamic size.
    """

    slice: Slice
    expected: Any


@dataclasses.dataclass
class Trace:
    module: GraphModule
    fake_mode: Any
    inputs: list[Input]
    # For each input, where a match of the pattern has it. None if it is the model's own.
    steps: list[int | None]
    reads: list[Read]
    pattern: Pattern
    state: State
    # The key of each leaf of the model's results, and which of those the graph's results are.
    keys: list[Any]
    made: list[int]
    make_result: Maker
    changes: list[Maker]
    # Why the results that have a history cannot be differentiated, and which those are.
    flaw: str | None
    with_history: list[int]
    # The inputs whose contents a rewrite of the graph has assumed.
    contents: dict[Node, Tensor] = dataclasses.field(default_factory=dict)

    @property
    def placeholders(self) -> list[Node]:
        return [*self.module.graph.find_nodes(op="placeholder")]

    @property
    def trains(self) -> bool:
        return bool(self.with_history) and not self.flaw

    def written_inputs(self) -> set[Node]:
        written = written_in(self.module.graph)
        return {each.node for each in self.inputs if memory_of(each.node) & written}


class _Recorder:
    def __init__(self, copy: Copy, is_dynamic: IsDynamic) -> None:
        self.fake_mode = unstable.FakeTensorMode(shape_env=ShapeEnv(duck_shape=False))
        self.history = History()
        self.inputs: list[Input] = []
        self.reads: list[Read] = []
        self._copy, self._is_dynamic = copy, is_dynamic
        self._fakes: dict[int, Tensor] = {}
        self._real: dict[Node, Any] = {}
        self._sizes: dict[Node, torch.SymInt] = {}

    def start(self) -> None:
        mode = get_proxy_mode()
        assert mode is not None
        self._tracer: Any = mode.tracer

    def _placeholder(self, fake: Any, real: Any) -> Node:
        graph = self._tracer.graph
        with graph.inserting_after(next(reversed(self._real), None)):
            proxy = self._tracer.create_proxy("placeholder", f"input{len(self._real)}", (), {})
        if not self._real:
            next(iter(graph.nodes)).prepend(proxy.node)
        track_tensor_tree(fake, proxy, constant=None, tracer=self._tracer)
        self._real[proxy.node] = real
        return proxy.node

    def _size(self, number: int) -> Node:
        known, source = self.fake_mode.shape_env, unstable.ConstantSource(f"s{len(self._real)}")
        symbol = known.create_symbol(number, source, DimDynamic.DYNAMIC)
        size = known.create_symintnode(symbol, hint=number, source=source)
        node = self._placeholder(size, number)
        self._sizes[node] = size
        return node

    def lift(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self._fakes:
            is_wrapper = hasattr(tensor, "__tensor_flatten__") or tensor.is_quantized
            if is_wrapper or tensor.layout != torch.strided:
                raise refusal(f"reads a {type(tensor).__name__} of {tensor.dtype}, {tensor.layout}")
            path = self._copy.paths.get(id(tensor))
            shape: list[int | Node] = [
                self._size(size)
                if path and size > 1 and self._is_dynamic(path, dim, size)
                else size
                for dim, size in enumerate(tensor.shape)
            ]
            sizes = [self._sizes[each] if isinstance(each, Node) else each for each in shape]
            with without_modes(), self.fake_mode:
                fake = torch.empty(sizes, dtype=tensor.dtype, device=tensor.device)
            self._fakes[id(tensor)] = fake.requires_grad_(tensor.requires_grad)
            with without_modes():
                real = plain(tensor.detach())
            self.inputs.append(Input(self._placeholder(fake, real), tensor, path, shape))
            self.history.add_input(fake)
        return self._fakes[id(tensor)]

    def read(self, tensor: Tensor) -> Any:
        """The value of a tensor's one element, computed from the real inputs."""
        now = self._tracer.unwrap_proxy(aten.alias.default(tensor)).node
        part = Slice(self._tracer.root, now)
        if any(map(is_random, part.nodes)):
            raise refusal("reads a random tensor's value into Python")
        with without_modes():
            value = part(self._real).item()
        # A count that is also a size, such as the number of atoms, is likely to stay that size.
        alike = (at for at, size in self._sizes.items() if usual(size) == value)
        size = next(alike, None) if type(value) is int else None
        self.reads.append(Read(part, size or value))
        return self._sizes[size] if size else value


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        if function in _REFUSED:
            raise refusal(_REFUSED[function])
        first = args[0] if args else None
        args, keywords = tree_map_only(Tensor, self._recorder.lift, (args, keywords or {}))
        if function is torch.autograd.grad:
            retains = keywords.get("retain_graph")
            if not (keywords.get("create_graph") if retains is None else retains):
                self._recorder.history.flaw = "it calls autograd.grad without create_graph=True"
        result = _RESPELT.get(function, function)(*args, **keywords)
        # As in `self.count += 1`, which must leave the model its own tensor.
        return first if torch.is_tensor(first) and result is args[0] else result


class _Operators(unstable.TorchDispatchMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        if op is read_element:
            return self._recorder.read(*args)
        return self._recorder.history.call(op, args, keywords or {})


def _len(thing: Any) -> Any:
    return thing.shape[0] if isinstance(thing, Tensor) and thing.dim() else builtins.len(thing)


def _tolist(tensor: Tensor) -> Any:
    """A fake tensor's own, in torch 2.16, gives symbols and not the values that we have read."""
    return [_tolist(tensor[at]) for at in range(tensor.shape[0])] if tensor.dim() else tensor.item()


@contextlib.contextmanager
def _with_symbolic_len(model: torch.nn.Module) -> Iterator[None]:
    """Python's `len` gives a plain number, which fixes the size. The model's code gets ours."""
    packages = {type(each).__module__.split(".")[0] for each in model.modules()} - {"torch"}
    with contextlib.ExitStack() as stack:
        for name, module in [*sys.modules.items()]:
            if name.split(".")[0] in packages and "len" not in getattr(module, "__dict__", ["len"]):
                stack.enter_context(mock.patch.object(module, "len", _len, create=True))
        yield


def trace(model: torch.nn.Module, args: Any, keywords: Any, is_dynamic: IsDynamic) -> Trace:
    """The model and its arguments are left as they were."""
    copy = Copy((args, keywords))
    state = State([model, *copy.modules])
    recorder, outputs, parts = _Recorder(copy, is_dynamic), list[Any](), dict[str, Any]()
    keys, made = list[Any](), list[int]()

    def of_leaf(leaf: Any, key: Any) -> Maker:
        keys.append(key)
        if isinstance(leaf, (FakeTensor, *SYMBOLIC)):
            outputs.append(leaf)
            made.append(len(keys) - 1)
            at = len(outputs) - 1
            return lambda found, results: results[at]
        return lambda found, results: leaf

    def run() -> list[Any]:
        recorder.start()
        with _Operators(recorder), _Functions(recorder), script.as_python(state.note_in_script):
            result = unstable.call_uncompiled(model, *copy.arguments[0], **copy.arguments[1])
        parts.update(pattern=copy.pattern())
        parts.update(make_result=copy.maker(result, None, of_leaf), changes=copy.changes(of_leaf))
        tensors = {at: each for at, each in enumerate(outputs) if isinstance(each, Tensor)}
        history = recorder.history
        history.check(tensors.values())
        parts.update(flaw=history.flaw)
        parts.update(with_history=[at for at, each in tensors.items() if history.has_history(each)])
        return [history.cut(each) if at in tensors else each for at, each in enumerate(outputs)]

    try:
        with (
            recorder.fake_mode,
            unstable.enable_python_dispatcher(),
            _with_symbolic_len(model),
            mock.patch.object(FakeTensor, "tolist", _tolist),
        ):
            # Without a table of its own, make_fx in torch 2.16 drops each detach.
            module = make_fx(run, decomposition_table={})()
    finally:
        changed = state.restore()
    if changed:
        raise refusal(
            f"changes its own attribute {changed[0]!r} as it runs. If it does so only once, call "
            "it before you compile it"
        )
    # This would be `run`'s annotation, a string that the compiler's cache cannot pickle.
    module.graph.find_nodes(op="output")[0].type = None
    module.recompile()
    steps = [copy.step_to(each.tensor) for each in recorder.inputs]
    return Trace(
        module,
        recorder.fake_mode,
        recorder.inputs,
        steps,
        recorder.reads,
        state=state,
        keys=keys,
        made=made,
        **parts,
    )
