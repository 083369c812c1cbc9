"""compile_model's traces: what they assume, and what they refuse. Most run without Inductor."""

import collections
import copy
import dataclasses
import io
import pickle

import numpy as np
import pytest
import torch

import pypto_ext as pypto
from tests.generators import models
from tests.graphs import calls_in, traced_only
from tests.support import message, needs_torchscript

pytestmark = pytest.mark.filterwarnings("ignore")
T = torch.tensor
SPARSE = torch.eye(5).to_sparse()


class Of(torch.nn.Module):
    """A module whose forward pass is `function(module, *arguments)`."""

    def __init__(self, function):
        super().__init__()
        self.function, self.factor, self.table = function, 2.0, {"shift": [1]}
        self.weight = torch.nn.Parameter(T([1.0, 2, 3]))
        self.register_buffer("count", T(0.0))

    def forward(self, *args, **keywords):
        return self.function(self, *args, **keywords)


def compilations(function, *calls):
    """Counts compilations. Each call is a tuple of arguments, or a change to the model."""
    graphs, eager = [], Of(function)
    ours = traced_only(Of(function), graphs)
    for call in calls:
        if callable(call):
            call(ours), call(eager)
            continue
        own, theirs = copy.deepcopy(call), copy.deepcopy(call)
        torch.testing.assert_close(ours(*own), eager(*theirs))
        if all(isinstance(each, (torch.Tensor, list)) for each in own):
            torch.testing.assert_close(own, theirs)
        torch.testing.assert_close(ours.count, eager.count)
    return len(graphs)


def rows(*counts):
    return [(torch.randn(count, 3),) for count in counts]


def run_seeds(seeds, with_inductor=False):
    reached = collections.Counter()
    for seed in seeds:
        models.run_seed(seed, with_inductor, reached)
    return reached


def test_generated_models():
    assert len(run_seeds(range(12))) == len({*models.STEPS}) + 2 + 3


@pytest.mark.slow
@pytest.mark.long
def test_generated_models_under_inductor():
    assert len(run_seeds(range(1000, 1004), with_inductor=True)) >= 7


def test_the_generator_notices_a_lost_second_derivative(monkeypatch):
    monkeypatch.setattr(
        "pypto_ext.compile.models.history.History.call",
        lambda self, op, args, keywords: op(*args, **keywords),
    )
    monkeypatch.setattr("pypto_ext.compile.models.history.History.reaches", lambda *_: True)
    with pytest.raises(AssertionError, match="not close"):
        run_seeds(range(12))


def test_len_does_not_fix_a_size():
    def function(model, x):
        return torch.ones(len(x), 1) * x / len(x)

    assert compilations(function, *rows(5, 9, 40)) == 1
    assert "len" not in globals()


def test_a_size_that_python_fixes_is_guarded():
    assert compilations(lambda model, x: x * int(x.shape[0]), *rows(5, 9, 5)) == 2
    assert compilations(lambda model, x: x * (2 if len(x) > 7 else 3), *rows(5, 6, 8, 9)) == 2


def test_small_sizes_are_fixed_until_they_change():
    assert compilations(lambda model, x: x.sum(0), *rows(2, 3, 7, 2, 1, 0, 1)) == 4


def test_a_value_that_python_reads_is_checked_at_each_call():
    def function(model, x, volume):
        volume[volume < 0] = 9
        return x if volume.sum() < 1 else x / volume.item()

    calls = [(torch.ones(5), T([each])) for each in (0.5, 0.25, 4.0, -1.0, 9.0, 0.0)]
    assert compilations(function, *calls) == 3
    same = [(torch.ones(5), torch.full([5], each)) for each in (1.0, 2.0, 3.0)]
    assert compilations(lambda model, x, y: x * torch.equal(x, y), *same) == 2
    assert compilations(lambda model, x, y: x * sum(y[:2].tolist()), *same) == 3


def test_a_count_that_is_a_size_stays_dynamic():
    def function(model, x, count):
        return x.sum() + torch.zeros(count.sum(), 3)

    calls = [(torch.ones(size), T([2, count - 2])) for size, count in [(5, 5), (8, 8), (8, 6)]]
    assert compilations(function, *calls[:2]) == 1 and compilations(function, *calls) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "factor", 3.0),
        lambda model: model.table["shift"].__setitem__(0, 5),
        lambda model: model.eval(),
        lambda model: model.double(),
        lambda model: setattr(model, "weight", torch.nn.Parameter(torch.ones(3))),
        lambda model: model.register_forward_hook(lambda _, given, result: result + 1),
    ],
)
def test_a_change_of_the_model_is_noticed(change):
    def function(model, x):
        return x * model.factor * model.weight + model.table["shift"][0] + model.training

    assert compilations(function, *rows(5), change, *rows(5, 6)) == 2


def test_weights_and_buffers_may_change_in_place():
    def function(model, x):
        model.count += 1
        return x * model.weight * model.factor + model.count

    def change(model):
        model.weight.data.mul_(2)
        model.factor = float("2")

    assert compilations(function, *rows(5), change, *rows(5, 6)) == 1


def test_only_the_entries_that_are_read_count():
    def function(model, data):
        return data["x"] * data.get("scale", 1) * ("flag" in data) + T(data["shift"])

    def call(**more):
        return ({"x": torch.ones(5), "shift": np.ones(1), **more},)

    assert compilations(function, call(name="a"), call(name="b", labels=[1, 2])) == 1
    others = [call(scale=2), call(scale=2.0), call(flag=None), call(shift=np.zeros(1))]
    assert compilations(function, call(), *others) == 5
    assert compilations(lambda model, data: len(data) * data["x"], call(), call(name="b")) == 2


@needs_torchscript
def test_a_batch_is_changed_as_in_eager_mode():
    from torch_geometric.data import Batch, Data

    def function(model, data):
        data.y = data.x[data.edge_index[0]] * data.num_graphs
        del data["x"]
        return data

    def batch(*sizes):
        graphs = [Data(torch.randn(n, 3), torch.randint(n, [2, 2 * n]), name=f"{n}") for n in sizes]
        return Batch.from_data_list(graphs)

    model = traced_only(Of(function), graphs := [])
    for given in (batch(4, 5), batch(7, 3), batch(2, 2, 2)):
        right = function(None, given.clone())
        assert model(given) is given and "x" not in given and torch.equal(given.y, right.y)
    assert len(graphs) == 2


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    given: list
    count: int


def test_results_keep_their_containers():
    def function(model, entries):
        entries.append(entries[0] + 1)
        return Result(entries[0].sum(), entries, len(entries[0])), entries[0].max(0), None

    model = traced_only(Of(function), [])
    for count in (5, 7):
        result, largest, nothing = model(entries := [torch.ones(count)])
        assert (result.total, result.count, largest.values, nothing) == (count, count, 1, None)
        assert result.given is entries and entries[1].tolist() == [2] * count


def test_arguments_are_updated_whatever_their_strides():
    model, x = traced_only(Of(lambda model, x, y: x.add_(y).sum()), []), torch.zeros(6, 2)
    assert model(x[:, 0], torch.ones(6)) == 6 and x.tolist() == [[1, 0]] * 6
    assert "shares memory" in message(ValueError, model, x[:, 0], x[:, 1])
    assert x.tolist() == [[1, 0]] * 6


class Scripted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", T(2.0))
        self.turns = 2

    def forward(self, x, shift: float = 1.0):
        parts = []
        for turn in range(self.turns):
            parts.append(x.reshape(x.shape[:-1] + (1, -1)) * self.scale + turn * shift)  # noqa: RUF005
        if x.dim() != 2:
            raise ValueError("expected a matrix")
        return {"joined": torch.cat(parts, 1).view(len(x) * self.turns, x.numel() // x.size(0))}


@needs_torchscript
def test_torchscript_keeps_sizes_dynamic():
    def attach(model):
        torch.jit.save(torch.jit.script(Scripted()), file := io.BytesIO())
        model.scripted = torch.jit.load(io.BytesIO(file.getvalue()))

    def function(model, x):
        return model.scripted(x), model.scripted(x, shift=3.0)

    assert compilations(function, attach, *rows(5, 8)) == 1
    changes = [
        lambda m: setattr(m.scripted, "turns", 3),
        lambda m: setattr(m.scripted, "scale", T(5.0)),
    ]
    assert compilations(function, attach, *rows(5), changes[0], *rows(5), changes[1], *rows(5)) == 3
    attach(model := traced_only(Of(function), []))
    assert "expected a matrix" in message(torch.jit.Error, model, torch.ones(5))


def test_the_contents_of_a_sparse_buffer_are_checked():
    def attach(model):
        model.register_buffer("matrix", torch.eye(3))

    def function(model, x):
        return x @ (2 * model.matrix.T)

    def change(model):
        model.matrix.data[0, 1] = 5

    assert compilations(function, attach, *rows(5, 6), change, *rows(5)) == 2


@pytest.mark.parametrize(("wrap", "count"), [(torch.nn.Buffer, 1), (torch.nn.Parameter, 0)])
def test_a_weight_that_starts_as_zeros_is_not_sparse(wrap, count):
    model = traced_only(Of(lambda model, x: x @ model.matrix), graphs := [])
    model.matrix = wrap(torch.eye(3))
    model.requires_grad_(False)(torch.ones(5, 3))
    assert calls_in(graphs)["_sparse_product"] == count


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, grad):
        return -grad


def forces_without_a_graph(model, x):
    energy = (x.requires_grad_() * model.weight).sum()
    return energy + torch.autograd.grad(energy, x)[0].sum()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (forces_without_a_graph, "without create_graph=True"),
        (lambda model, x: (Reversed.apply(x * model.weight) * model.weight).sum(), "custom"),
        (lambda model, x: Reversed.apply(x * model.weight).sum(), "custom"),
        (lambda model, x: (x * model.weight).detach().add_(model.weight).sum(), "in place"),
        (lambda model, x: (x * model.weight).detach().add_(x.requires_grad_()).sum(), "in place"),
    ],
)
def test_a_gradient_that_would_be_wrong_raises(function, words):
    result = traced_only(Of(function), [])(torch.ones(5, 3))
    assert result == Of(function)(torch.ones(5, 3))
    assert words in message(RuntimeError, result.backward)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda model, x: setattr(model, "factor", x * 2), "own attribute 'factor'"),
        (lambda model, x: model.table["shift"].append(2), "own attribute"),
        (lambda model, x: (x * model.weight).sum().backward(), "backward()"),
        (lambda model, x: x.numpy(), "NumPy"),
        (lambda model, x: x if torch.rand([]) < 0.5 else -x, "random"),
        (lambda model, x: SPARSE @ x, "sparse"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, words):
    model = traced_only(Of(function), [])
    assert words in message(NotImplementedError, model, torch.ones(5, 3))
    assert (model.factor, model.table, model.weight.grad) == (2.0, {"shift": [1]}, None)


def test_a_weight_that_is_first_read_without_gradients_still_gets_its_own():
    def function(model, x):
        with torch.no_grad():
            scale = model.weight.square()
        return (x * model.weight * scale).sum()

    model = traced_only(Of(function), [])
    assert torch.autograd.grad(model(torch.ones(5, 3)), model.weight)[0].tolist() == [5, 20, 45]


def test_a_nan_that_python_reads_matches_itself():
    model = traced_only(Of(lambda model, x, y: x * y.item()), graphs := [])
    assert all(model(torch.ones(5), T(torch.nan)).isnan().all() for _ in range(2))
    assert len(graphs) == 1


def test_a_detached_weight_stays_detached():
    model = traced_only(Of(lambda model, x: (model.weight.detach(), model.weight.data[1:])), [])
    assert not any(each.requires_grad for each in model(torch.ones(5)))


def test_modes_are_part_of_what_is_assumed():
    model, x = traced_only(Of(lambda model, x: x @ model.weight[:, None]), []), torch.ones(5, 3)
    assert model(x).requires_grad
    with torch.inference_mode():
        assert not model(x.clone()).requires_grad
    with torch.autocast("cpu"):
        assert model(x).dtype == torch.bfloat16
    assert model(x).dtype == torch.float32


def test_under_a_transform_the_model_runs_as_it_is():
    model = traced_only(Of(lambda model, x: (x * model.weight).sum()), graphs := [])
    assert torch.func.grad(model)(torch.ones(3)).tolist() == [1, 2, 3]
    outer = traced_only(Of(lambda _, x: model(x)), [])
    assert outer(torch.ones(3)) == 6 and not graphs


def test_past_the_limit_it_warns_and_runs_in_eager_mode():
    model = traced_only(Of(lambda model, x, k: x * k), graphs := [])
    with torch._dynamo.config.patch(recompile_limit=2), pytest.warns(match="recompile_limit"):
        assert [model(T(1.0), k) for k in range(4)] == [0, 1, 2, 3]
    assert len(graphs) == 2


def test_a_copy_is_a_plain_model():
    model = pypto.compile_model(torch.nn.Linear(3, 1))
    assert [*model.state_dict()] == ["weight", "bias"]
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.nn.init.zeros_(other.weight)
        assert other(torch.ones(3)) == model.bias
    assert "torch.nn.Module" in message(TypeError, pypto.compile_model, torch.relu)


@pytest.mark.parametrize(
    ("function", "other", "kind", "words"),
    [
        (lambda model, x: x * int(x.shape[0]), torch.ones(9), NotImplementedError, "[0] == 5"),
        (lambda model, x: x * (2 if len(x) > 3 else 1), torch.ones(9), NotImplementedError, "4 <="),
        (lambda model, x: x * model.count.add_(1), torch.ones(9), NotImplementedError, "its own"),
        (lambda model, x: x * 2, torch.ones(5), ValueError, "has the sizes of"),
        (lambda model, x: x * 2, torch.ones(9).double(), ValueError, "more than"),
    ],
)
def test_a_package_that_would_be_wrong_is_refused(tmp_path, function, other, kind, words):
    (path := tmp_path / "model.pt2").write_text("an earlier one")
    arguments = (Of(function), path, (torch.ones(5),), (other,))
    assert words in message(kind, pypto.package_model, *arguments)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["an earlier one"]
