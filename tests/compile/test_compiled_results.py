"""Compiled is eager: programs that a compiler gets wrong easily, each with its right value."""

import check_compiled
import pytest
import torch

import pypto_ext as pypto
from tests.support import allocated

T, Z = torch.tensor, torch.zeros
FIRST = T([0])


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def assign(x, index, values):
    x[tuple(slice(None) if entry is None else entry for entry in index)] = values


def raw(x, index, values):
    torch.ops.pypto.index_put_(x, index, torch.as_tensor(values, dtype=x.dtype))


@pytest.fixture(
    params=[
        (assign, "pypto"),
        (pypto.index_put_, "inductor"),
        (raw, "inductor"),
        (pypto.index_put_, "aot_eager"),
    ],
    ids=["backend", "wrapper", "raw", "aot_eager"],
)
def way(request):
    return request.param


@pytest.fixture
def put(way):
    return way[0]


@pytest.fixture
def compiled(way):
    return lambda function, **options: torch.compile(
        function, backend=way[1], fullgraph=True, **options
    )


def test_a_layer_of_a_cache_that_grows(put, compiled):
    write = compiled(lambda cache, slots, keys: put(cache[1], [slots], keys))
    for length in (4, 6, 5):
        cache = Z(2, length, 2)
        write(cache, FIRST, torch.ones(1, 2))
        assert cache.nonzero().tolist() == [[1, 0, 0], [1, 0, 1]]


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_at_other_offsets(put, compiled, dynamic):
    write = compiled(lambda x, i, v: put(x[1], [i], v), dynamic=dynamic)
    for layer in (1, 2, 0):
        a = Z(3, 2, 2)
        write(a[layer], FIRST, T([7.0]))
        assert a.nonzero().tolist() == [[layer, 1, 0]]


def test_a_slice_of_an_offset_input(put, compiled):
    a = Z(4)
    compiled(lambda x, i: put(x[:2], [i], 7))(a[1:], FIRST)
    assert a.tolist() == [0, 7, 0, 0]


def test_a_slice_behind_the_index(put, compiled):
    a = Z(2, 1, 3)
    compiled(lambda x, i: put(x[:, :2], [i], 7))(a[1], FIRST)
    assert a.tolist() == [[[0, 0, 0]], [[7, 7, 0]]]


def test_a_clone_of_a_row(put, compiled):
    def program(x, i):
        y = x[1].clone()
        put(y, [i], 0)
        return y

    x = T([[1.0, 2], [3, 4]])
    assert compiled(program)(x, FIRST).tolist() == [0, 4]
    assert x.tolist() == [[1, 2], [3, 4]]


def test_after_another_write_into_an_offset_input(put, compiled):
    @compiled
    def program(x, i):
        x[x < 0] = 0
        put(x, [i], 7)

    a, b = Z(2, 2), Z(2, 2)
    program(a[1], FIRST)
    program(b[0], FIRST)
    assert a.tolist() == [[0, 0], [7, 0]]
    assert b.tolist() == [[7, 0], [0, 0]]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.sweep(4)
def test_after_another_write_into_an_input_with_gaps(put, compiled, dynamic):
    def program(x, i):
        x[x == 0] = 5
        put(x[:, 1], [i], 7)

    a = Z(2, 3)
    compiled(program, dynamic=dynamic)(a[:, :2], FIRST)
    assert a.tolist() == [[5, 7, 0], [5, 5, 0]]


def test_operands_that_are_clones_of_input(put, compiled):
    x, y = T([1.0, 2]), T([1, 0])
    compiled(lambda x, i: put(x, [i], x.clone()))(x, T([1, 0]))
    compiled(lambda y, v: put(y, [y.clone()], v))(y, T([5, 6]))
    assert (x.tolist(), y.tolist()) == ([2, 1], [6, 5])


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
def test_complex_views(put, compiled):
    z, w = Z(2, dtype=torch.cfloat), Z(2, dtype=torch.cfloat)
    compiled(lambda z, i: put(z.real, [i], 7))(z, FIRST)
    compiled(lambda z, i, v: put(z, [i], v.conj()))(w, FIRST, T([1 + 2j]))
    assert (z.tolist(), w.tolist()) == ([7, 0], [1 - 2j, 0])


def in_cond(put, x, i):
    def write():
        put(x, [i], 7)
        return x + 1

    return torch.cond(i.sum() == 0, write, lambda: x - 1)


def in_loop(put, x, i):
    def body(count):
        put(x, [i], 7)
        return (count + 1,)

    return torch.while_loop(lambda count: count < 2, body, (torch.zeros(()),))


def in_region(put, x, i):
    return region(put, x, i)


@torch.compiler.nested_compile_region if hasattr(torch.compiler, "nested_compile_region") else id
def region(put, x, i):
    put(x, [i], 7)
    return x + 1


@pytest.mark.parametrize("program", [in_cond, in_loop, in_region])
@pytest.mark.parametrize("dynamic", [False, True])
@torch.no_grad()
@pytest.mark.long
def test_an_outer_tensor_inside_control_flow(put, compiled, program, dynamic):
    try:
        stock = torch.compile(program, fullgraph=True, dynamic=dynamic)
        expected = stock(assign, Z(2), FIRST)
    except Exception:
        pytest.skip("this torch does not compile its own write there")
    torch.compiler.reset()
    x = Z(2)
    result = compiled(program, dynamic=dynamic)(put, x, FIRST)
    assert x.tolist() == [7, 0]
    torch.testing.assert_close(result, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i, v: torch.ops.aten.index_put(self=x, indices=[i], values=v),
        lambda x, i, v: torch.ops.aten.index_put_.default(self=x, indices=[i], values=v),
        lambda x, i, v: torch.index_put(input=x, indices=[i], values=v, accumulate=True),
    ],
)
def test_the_backend_takes_keywords(call):
    result = torch.compile(call, backend="pypto", fullgraph=True)(Z(2), FIRST, T([7.0]))
    assert result.tolist() == [7, 0]


READS = {
    "before": lambda c, old: old + c[:2],
    "after": lambda c, old: c[:2] + old,
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    "take", [lambda c: c[:2] * 2, lambda c: c[:2].clone()], ids=["mul", "clone"]
)
@pytest.mark.sweep(8)
def test_reading_around_a_write_copies_nothing(way, put, compiled, read, take):
    def program(c, i, v):
        old = take(c)
        put(c, [i], v)
        return READS[read](c, old)

    step, values = compiled(program), torch.full((64,), 5.0)
    c, eager = torch.ones(4096, 64), torch.ones(4096, 64)
    assert torch.equal(step(c, FIRST, values), program(eager, FIRST, values))
    assert torch.equal(c, eager)
    if way[1] != "aot_eager":
        assert allocated(lambda: step(c, FIRST, values)) < 4096


@pytest.mark.parametrize(
    ("view", "right"),
    [
        (lambda x: x.unfold(0, 2, 2), [2, 3, 4, 5, 1]),
        (lambda x: x.unfold(0, 2, 1), [2, 6, 5, 1, 1]),
        (lambda x: x.as_strided((3, 2), (1, 1)), [2, 6, 5, 1, 1]),
        (lambda x: x[3:].expand(2, 2), [1, 1, 1, 5, 7]),
    ],
    ids=["windows", "overlapping windows", "as_strided", "expand"],
)
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.sweep(4)
def test_views_that_pytorch_cannot_write_back(view, right, backend):
    add = torch.compile(
        lambda x, *args: pypto.index_put_(view(x), *args, True).sum(), backend=backend, dynamic=True
    )
    for offset in (3, 2):
        storage = torch.ones(8)
        x = storage[offset : offset + 5]
        assert add(x, T([0, 1]), T([[1.0, 2], [3, 4]])) == view(T(right)).sum()
        assert storage.tolist() == [1] * offset + right + [1] * (3 - offset)


def test_a_clone_of_the_updated_input_is_a_tensor_of_its_own(put, compiled):
    @compiled
    def program(x, i):
        put(x, [i], 7)
        return x.clone(), x[:1].clone(), x[:1]

    x = Z(2)
    results = program(x, FIRST)
    x += 1
    assert [result.tolist() for result in results] == [[7, 0], [7], [8]]


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
@pytest.mark.parametrize("view", [lambda z: z, torch.conj], ids=["in place", "on a copy"])
def test_a_returned_view_of_an_offset_input(put, compiled, view):
    def program(z, i, v, start):
        put(view(z), [i], v)
        return z[start:]

    step = compiled(program, dynamic=True)
    for offset in (3, 4):
        z = torch.arange(9).cfloat()[offset : offset + 4]
        assert step(z, T([2]), T([20 + 0j]), 2).tolist() == [20, offset + 3]


def test_an_input_with_a_history_is_returned_as_itself(put, compiled):
    @compiled
    def program(x, i):
        put(x, [i], 7)
        return x, x[1:]

    leaf = torch.ones(2, requires_grad=True)
    x = leaf * 3
    whole, _ = program(x, FIRST)
    assert whole.data_ptr() == x.data_ptr()
    assert torch.autograd.grad(whole.sum(), leaf)[0].tolist() == [0, 3]


@pytest.mark.sweep(4)
def test_a_clone_that_is_saved_for_the_backward_pass(put, compiled):
    @compiled
    def step(x, i, weights):
        put(x, [i], 7)
        return (x.clone() * weights).sum()

    x, weights = Z(2), torch.ones(2, requires_grad=True)
    (step(x, FIRST, weights) + step(x, T([1]), weights)).backward()
    assert weights.grad.tolist() == [14, 7]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_new_tensor_from_an_input_that_is_overwritten(backend):
    def program(x, y, i):
        new, old = pypto.index_put(x, i, 7), y.clone()
        x.zero_()
        pypto.index_put_(y, i, 5)
        x.add_(old)
        return new

    x, y = torch.ones(2), T([2.0, 3])
    assert torch.compile(program, backend=backend)(x, y, FIRST).tolist() == [7, 1]
    assert (x.tolist(), y.tolist()) == ([2, 3], [5, 3])


@torch.library.custom_op("tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.sweep(8)
def test_after_another_custom_operator(put, compiled, again):
    def program(x, i):
        y = x + 1
        before = y.clone() if again else x
        for each in (x, y):
            double_(each[1])
            put(each[1], [i], 7)
        return y, before + y

    x, eager = torch.ones(2, 2), torch.ones(2, 2)
    torch.testing.assert_close(compiled(program)(x, FIRST), program(eager, FIRST))
    assert x.tolist() == [[1, 1], [7, 2]]


@pytest.mark.sweep(4)
def test_a_concatenation_and_its_parts_stay_apart(put, compiled):
    def program(x, i):
        a, b = x @ x, x + 1
        both, again = torch.cat([a, b]), torch.cat([b, b])
        put(a, [i], 7)
        put(again, [i], 5)
        return a, b, both, again

    x = T([[1.0, 2], [3, 4]])
    torch.testing.assert_close(compiled(program)(x, FIRST), program(x, FIRST))


@pytest.mark.parametrize(
    ("way", "first", "count"),
    [("export", 305, 12), ("aot_eager", 0, 40), ("inductor", 144, 12), ("backend", 271, 12)],
)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.sweep(4)
def test_generated_programs(way, first, count):
    counts = check_compiled.check(way, range(first, first + count))
    assert counts[check_compiled.OURS] == 0
    assert counts[check_compiled.RIGHT] > count / 2
    reached = ["write", "select", "slice", "clone", "other write", "offset input"]
    reached += {
        "aot_eager": ["overlapping inputs", "gradient of input", "called again with another shape"],
        "export": [],
    }.get(way, ["ran in place", "called again with another offset"])
    assert [name for name in reached if not counts[name]] == []
