"""Under backend="pypto" a bad index is an IndexError, wherever it is met."""

import pytest
import torch
import torch.nn.functional as F

import pypto_ext as pypto
from tests.generators import calls

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
ROWS, COUNT = 50, 20_000


@pytest.fixture(autouse=True)
def _two_threads():
    torch.compiler.reset()
    with calls.threads(2):
        yield


def by_element(index):
    return (index[:, None] + torch.zeros(32).long()).contiguous()


# Reads that are left to Inductor's code, and whether each allows a negative index.
UNFUSED = {
    "x[i].tanh()": True,
    "x.t()[:, (i + 1) - 1].tanh()": True,
    "x[i[:, None], torch.arange(32)].tanh()": True,
    "x[i.view(100, -1).t().int()].sum(-1)": True,
    "x.new_ones(99, ROWS)[i, i].cos() * x[0, 0]": True,
    "x.index_select(0, i).tanh()": False,
    "x.gather(0, by_element(i)).tanh()": False,
    "F.embedding(i, x).tanh()": False,
    "x.scatter(0, by_element(i), 2.0)": False,
    "F.nll_loss(x[:, 0].expand(COUNT, -1), i, reduction='none')": False,
}


@pytest.mark.parametrize("statement", UNFUSED)
@pytest.mark.sweep(12)
def test_in_inductors_own_code(statement):
    function = eval(f"lambda x, i: {statement}")
    compiled = torch.compile(function, backend="pypto")
    x, index = torch.randn(ROWS, 32), torch.randint(ROWS, [COUNT])
    for bad in (ROWS, -ROWS - 1, *([] if UNFUSED[statement] else [-1])):
        index[-7] = bad
        with pytest.raises(IndexError, match=f"index {bad} .* size {ROWS}"):
            compiled(x, index)
    index[-7] = -1 if UNFUSED[statement] else 0
    torch.testing.assert_close(compiled(x, index), function(x, index))


def test_an_input_is_not_updated_from_a_bad_read():
    compiled = torch.compile(lambda out, x, i: out.add_(x[i]), backend="pypto")
    out, index = torch.zeros(COUNT, 32), torch.arange(COUNT) // (COUNT - 1) * ROWS
    with pytest.raises(IndexError, match=f"position {COUNT - 1}"):
        compiled(out, torch.ones(ROWS, 32), index)
    assert not out.any()


def test_an_operators_own_indices_are_not_checked():
    def function(x, grid):
        return F.grid_sample(x.roll(2, 2), grid, align_corners=False)

    arguments = torch.randn(1, 2, 5, 5), torch.randn(1, 4, 4, 2)
    compiled = torch.compile(function, backend="pypto")
    torch.testing.assert_close(compiled(*arguments), function(*arguments))
    with torch.profiler.profile() as profile:
        compiled(*arguments)
    assert not [event.name for event in profile.events() if "pypto::" in event.name]


def messages(x, s, d):
    # A computed index is checked by the loop itself, and not by its sort.
    return torch.zeros_like(x).index_add(0, d, (x[s] * x.detach()[d - s // ROWS * 99]).tanh())


def reads(x, s, d):
    return (x[s] * x[d]).tanh()


@pytest.mark.parametrize("wrapper", [False, True])
@pytest.mark.parametrize("function", [reads, messages])
@pytest.mark.long
def test_on_the_first_call_and_in_the_backward_pass(function, wrapper):
    compiled = torch.compile(function, backend="pypto", options={"cpp_wrapper": wrapper})
    x, (s, d) = torch.randn(ROWS, 32, requires_grad=True), torch.randint(ROWS, [2, COUNT])
    for _ in range(2):
        s.numpy()[-7] = ROWS
        with pytest.raises(IndexError, match="is out of bounds"):
            compiled(x, s, d)
        s.numpy()[-7] = 0
        result = compiled(x, s, d).sum()
        # A write through NumPy does not change the tensor's version counter.
        s.numpy()[-7] = ROWS
        with pytest.raises(IndexError, match="is out of bounds"):
            result.backward()


class Siblings(torch.nn.Module):
    def forward(self, x, fused, read, added, copied, wrapped):
        sums = torch.zeros_like(x).index_add(0, added, x.index_select(0, fused) * x[wrapped])
        return sums.index_copy(0, copied, x[wrapped]), x.index_select(0, read).tanh()


@pytest.mark.parametrize("route", ["options", pytest.param("package", marks=pytest.mark.long)])
@pytest.mark.long
def test_with_our_options_the_siblings_refuse_negative_indices(route, tmp_path):
    x, indices = torch.randn(ROWS, 32), [torch.randint(ROWS, [COUNT]) for _ in range(5)]
    indices[-1] -= ROWS
    run = torch.compile(Siblings(), options=pypto.inductor_options())
    if route == "package":
        run = torch._inductor.aoti_load_package(
            torch._inductor.aoti_compile_and_package(
                torch.export.export(Siblings(), (x, *indices)),
                package_path=str(tmp_path / "siblings.pt2"),
                inductor_configs=pypto.inductor_options(),
            )
        )
    for index in indices[:-1]:
        index[-7] = -1
        with pytest.raises(RuntimeError):
            run(x, *indices)
        index[-7] = 0
    with calls.threads(1):
        expected = Siblings()(x, *indices)
    torch.testing.assert_close(run(x, *indices), expected)
