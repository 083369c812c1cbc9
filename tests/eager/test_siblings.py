"""The drop-in for PyTorch's other indexed writes, and its reads."""

import random
import re
import types
import warnings
from pathlib import Path

import pytest
import torch

import pypto_ext as pypto
from tests import reach
from tests.generators import calls, siblings
from tests.oracle import assert_same

T, Z = torch.tensor, torch.zeros
pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore:index_reduce")


def counted(function):
    def now():
        return {
            (name, verdict): count
            for name in pypto.drop_in.OPERATORS
            for verdict, count in pypto.drop_in_counts(name).items()
        }

    before = now()
    function()
    return {key: count - before[key] for key, count in now().items() if count > before[key]}


def test_generated_calls_agree_with_pytorch():
    def run():
        for seed in range(2500):
            rng = random.Random(seed)
            with calls.threads(rng.choice([1, 2, 3])):
                try:
                    siblings.check(siblings.draw_call(rng), rng)
                except Exception as error:
                    raise AssertionError(f"seed {seed} failed") from error

    counts = counted(run)
    assert all(counts[name, "served"] > 50 for name in siblings.NAMES), counts
    assert len({verdict for _, verdict in counts}) >= 8, counts


def op_infos():
    from torch.testing._internal.common_methods_invocations import op_db

    names = {*siblings.NAMES, "__getitem__", "nn.functional.embedding"}
    return [info for info in op_db if info.name in names]


def outcomes(function):
    """Runs it with PyTorch's kernels, and then with ours, which are made to take small reads."""
    results = []
    for operators in ([], None):
        with (
            pypto.enabled(operators=operators),
            reach.thresholds(block_positions=1, least_precise_row=1),
        ):
            try:
                results.append(function())
            except Exception as error:
                results.append(error)
    return results


def with_expanded_index(sample):
    """PyTorch's own samples have an index that differs for every element, which we pass on."""
    dim, index, *rest = sample.args
    if index.dim() > 1 and index.numel():
        first = tuple(slice(None if d == dim % index.dim() else 1) for d in range(index.dim()))
        index = index.long()[first].expand_as(index)
    return types.SimpleNamespace(input=sample.input, args=(dim, index, *rest), kwargs=sample.kwargs)


def forms_of(info, sample):
    """Functional, in place, with out=, and the gradients."""

    def call(function, input, **more):
        return function(input, *sample.args, **sample.kwargs, **more)

    def gradients():
        inputs = [t for t in (sample.input, *sample.args) if getattr(t, "requires_grad", False)]
        result = call(info.op, sample.input)
        found = torch.autograd.grad(result, inputs, torch.ones_like(result), allow_unused=True)
        return [each.to_dense() for each in found if each is not None]

    yield torch.no_grad()(lambda: call(info.op, sample.input))
    if info.inplace_variant:
        yield torch.no_grad()(lambda: call(info.inplace_variant, sample.input.clone()))
    if info.supports_out:
        yield torch.no_grad()(lambda: call(info.op, sample.input, out=sample.input.new_empty(0)))
    if sample.input.requires_grad:
        yield gradients


def assert_alike(theirs, ours, dtype=None):
    assert type(ours) is type(theirs), (ours, theirs)
    if isinstance(theirs, Exception):
        return siblings.assert_same_error(ours, theirs)
    # We may round a mean or an alpha once where PyTorch does twice.
    loose = {"rtol": 0.02, "atol": 0.07} if dtype in (torch.half, torch.bfloat16) else {}
    torch.testing.assert_close(ours, theirs, equal_nan=True, check_stride=True, **loose)


# PyTorch refuses nearly every sample in the other dtypes, so those would test nothing.
SAMPLED = [*calls.COMMON[::-1], torch.float64, torch.complex64, torch.bool, torch.int8, torch.uint8]
SAMPLED += [torch.int16, torch.int32, torch.int64, torch.complex128, torch.uint16, calls.FLOAT8[0]]


@pytest.mark.parametrize("dtype", SAMPLED, ids=str)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.sweep(len(SAMPLED))
def test_opinfo_samples(dtype):
    def run():
        for info in op_infos():
            supported = dtype in info.supported_dtypes("cpu")
            tracked = supported and dtype in info.supported_backward_dtypes("cpu")
            try:
                samples = list(info.sample_inputs("cpu", dtype, requires_grad=tracked))
            except (RuntimeError, TypeError):
                assert not supported
                continue
            # max_norm changes the weights, so no two runs start alike.
            samples = [each for each in samples if not each.kwargs.get("max_norm")]
            if info.name.startswith(("scatter", "gather")):
                samples += [with_expanded_index(each) for each in samples]
            for sample in samples:
                for form in forms_of(info, sample):
                    assert_alike(*outcomes(form), dtype)

    served = {name for name, verdict in counted(run) if verdict == "served"}
    if dtype in (*calls.COMMON, torch.float64):
        assert served >= {*siblings.NAMES}


@pytest.mark.filterwarnings("ignore")
def test_opinfo_errors():
    errors = [
        (info, error)
        for info in op_infos()
        if info.error_inputs_func
        for error in info.error_inputs("cpu")
    ]
    assert len(errors) >= 15
    for info, error in errors:
        sample = error.sample_input
        theirs, ours = outcomes(lambda: info.op(sample.input, *sample.args, **sample.kwargs))  # noqa: B023
        assert isinstance(ours, error.error_type) and re.search(error.error_regex, str(ours))
        assert_alike(theirs, ours)


def expanded(index):
    return index[:, None].expand(-1, 3000)


SPELLINGS = {
    "index_add": lambda x, i, s: x.index_add_(0, i, s, alpha=0.3),
    "index_copy": lambda x, i, s: x.index_copy_(0, i, s),
    "index_fill": lambda x, i, s: x.index_fill_(0, i, 7),
    "index_reduce": lambda x, i, s: x.index_reduce_(0, i, s, "mean", include_self=False),
    "scatter": lambda x, i, s: x.scatter_(0, expanded(i), s),
    "scatter_add": lambda x, i, s: torch.scatter_add(x + 1, 0, expanded(i), s, out=x),
    "scatter_reduce": lambda x, i, s: x.scatter_reduce_(0, expanded(i), s, "amax"),
    "index": lambda x, i, s: (x + 1)[i],
    "index_select": lambda x, i, s: torch.index_select(x + 1, 0, i, out=x),
    "gather": lambda x, i, s: torch.gather(x + 1, 0, expanded(i), out=x),
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("bad", [4, -1, -5])
def test_a_bad_index_raises_as_in_pytorch_and_damages_nothing(name, bad):
    x, index, source = Z(4, 3000), T([0, 1, bad, 2]), torch.ones(4, 3000)
    (theirs, _), (ours, after) = outcomes(lambda: attempt(name, x.clone(), index, source))
    assert_alike(theirs, ours)
    assert isinstance(ours, Exception) != (bad == -1 and name in ("index", "index_fill"))
    assert not isinstance(ours, Exception) or not after.any()


def attempt(name, x, *rest):
    try:
        return SPELLINGS[name](x, *rest), x
    except (IndexError, RuntimeError) as error:
        return error, x


@pytest.mark.parametrize("name", SPELLINGS)
def test_only_the_named_operators_are_served(name):
    def run_all():
        for spelling in SPELLINGS.values():
            spelling(Z(4, 3000), T([0, 1, 1, 2]), torch.ones(4, 3000))

    with pypto.enabled(operators=[name]):
        assert counted(run_all).keys() == {(name, "served")}
        with pypto.enabled(operators="index"):
            assert {key[0] for key in counted(run_all)} == {name, "index"}
    assert counted(run_all) == {}


def test_unknown_operators_are_refused_and_the_first_counts_keep_their_keys():
    for call in (lambda: pypto.enable(operators=["take"]), lambda: pypto.drop_in_counts("take")):
        with pytest.raises(ValueError, match=r"'take'.* index_add"):
            call()
    assert list(pypto.drop_in_counts())[7:] == ["no kernel for the device", "graph capture"]


def overlapping():
    x = Z(4)
    with pytest.raises(RuntimeError, match="single memory location"):
        x.index_add_(0, T([0, 1]), x[:2])


@pytest.mark.parametrize(
    ("name", "reason", "call"),
    [
        ("gather", "index differs by element", lambda: Z(90, 90).gather(1, Z(90, 90).long())),
        ("index_add", "overlapping operands", overlapping),
        ("index_add", "empty or zero-dimensional", lambda: Z(()).index_add_(0, T(0), T(1.0))),
        ("index_fill", "expanded input", lambda: Z(1).expand(3).index_fill_(0, T(0), 1)),
        ("gather", "PyTorch is faster", lambda: Z(3).gather(0, T([1]))),
        (
            "scatter_reduce",
            "PyTorch is faster",
            lambda: T([1]).scatter_reduce(0, Z(999).long(), Z(999).long(), "prod"),
        ),
        ("index_select", "PyTorch is faster", lambda: Z(999, 3).index_select(1, T([1]))),
        # PyTorch's kernel calls scatter_add, which is not counted again.
        (
            "index_add",
            "unsupported dtype",
            lambda: Z(2, 2).bool().index_add_(0, T(0), Z(1, 2) > 0, alpha=2),
        ),
    ],
)
def test_calls_are_passed_on_with_a_reason(name, reason, call):
    with pypto.enabled(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert counted(call) == {(name, reason): 1}


@pytest.mark.parametrize("width", [[], [3], [64]])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_sums_are_as_accurate_as_pytorchs(width, dtype):
    index, ones = Z(3000, dtype=torch.long), torch.ones(3000, *width, dtype=dtype)
    rows, x = index.view(-1, *[1] * len(width)).expand_as(ones), Z(2, *width, dtype=dtype)
    for function, exact in [
        (lambda: x.scatter_add(0, rows, ones), 3000),
        (lambda: x.index_add(0, index, ones), 3000),
        (lambda: x.index_add(0, index.int(), ones, alpha=1 / 3), 1000),
        (lambda: x.scatter_reduce(0, rows, ones, "mean", include_self=False), 1),
        (lambda: x.index_reduce(0, index, ones, "mean", include_self=False), 1),
    ]:
        theirs, ours = ((result[0].double() - exact).abs().max() for result in outcomes(function))
        assert ours <= theirs


def test_alpha_is_rounded_no_more_than_by_pytorch():
    source, alpha = torch.rand(1, 4000) + 1, float(T(1 / 3))
    x = -source * alpha
    exact = x.double() + source.double() * alpha
    theirs, ours = outcomes(lambda: x.index_add(0, T([0]), source, alpha=alpha))
    assert ((ours - exact).abs() <= (theirs - exact).abs()).all()


@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"scale_grad_by_freq": True}], ids=str)
def test_a_step_has_the_same_bits_on_any_number_of_threads(options):
    embedding = torch.nn.Embedding(300, 64, **options)
    tokens, edges = torch.randint(300, (40, 50)), torch.randint(2000, (2, 30_000))

    def step():
        h = embedding(tokens).flatten(0, 1)
        rows = edges[1, :, None].expand(-1, 64)
        h = h.index_copy(0, edges[0], h[edges[1]]).index_add(
            0, edges[1], h.index_select(0, edges[0])
        )
        h = h.scatter_reduce(0, rows, h.gather(0, rows) * 0.9, "mean")
        return torch.autograd.grad(h, embedding.weight, torch.ones_like(h))[0]

    with calls.threads(1):
        expected = step()
    results = []
    for threads in (1, 2, 2, 5):
        with pypto.enabled(), calls.threads(threads):
            counts = counted(lambda: results.append(step()))
        assert_same(results[-1], results[0])
        assert counts["embedding_backward", "served"] == 1
        assert {verdict for _, verdict in counts} == {"served"}
    torch.testing.assert_close(results[0], expected, rtol=1e-4, atol=1e-3)


def test_an_overlap_that_pytorch_allows_reads_as_a_copy():
    x = torch.arange(6)
    with pypto.enabled():
        assert x.index_copy_(0, T([2, 4, 0]), x[::2]).tolist() == [4, 1, 0, 3, 2, 5]
        assert x.index_fill_(0, x[::2], 3).tolist() == [3, 1, 3, 3, 3, 5]


@pytest.mark.parametrize("dtype", calls.ALL_DTYPES, ids=str)
def test_index_copy_is_served_in_every_dtype_that_pytorch_takes(dtype):
    x, source = calls.random_data([3], dtype), calls.random_data([2], dtype)
    results = []
    counts = counted(lambda: results.extend(outcomes(lambda: x.index_copy(0, T([1, 1]), source))))
    assert (("index_copy", "served") in counts) == isinstance(results[0], torch.Tensor)
    assert type(results[0]) is type(results[1])


def test_a_read_leaves_a_lazy_clone_shared():
    x = torch._lazy_clone(original := torch.ones(10, 3000))
    with pypto.enabled():
        assert x[T([1, 2])].sum() == 6000 and torch._C._is_cow_tensor(x)
        x.index_fill_(0, T([1]), 0)
    assert original.all() and not x.all()


def asks_for_huge_pages(tensor):
    middle = tensor.data_ptr() + tensor.nbytes // 2
    pattern = r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$"
    areas = re.findall(pattern, Path("/proc/self/smaps").read_text(), re.M | re.S)
    return any(int(a, 16) <= middle < int(b, 16) and "hg" in flags for a, b, flags in areas)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="the kernel has no huge pages"
)
def test_large_results_ask_for_huge_pages():
    x, index = torch.ones(10_000, 1024), torch.arange(10_000)
    assert asks_for_huge_pages(pypto.index_put(x, [0], 1))
    with pypto.enabled():
        assert asks_for_huge_pages(x[index])
        assert asks_for_huge_pages(x.index_select(0, index))
        assert asks_for_huge_pages(x.index_add(0, index, x))
        assert asks_for_huge_pages(
            torch.ops.aten.embedding_dense_backward(x, index, len(x), -1, False)
        )
