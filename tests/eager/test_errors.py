"""What is refused, and in which words. The meta kernel must say the same as the CPU's."""

import pytest
import torch
from expecttest import assert_expected_inline

import pypto_ext as pypto
from tests.support import message

Z = torch.zeros


def index(*shape, dtype=torch.long):
    return Z(shape, dtype=dtype)


def refusal(input, indices, values, accumulate=False, **options):
    texts = set()
    for device in {input.device.type, "meta"}:
        moved = [entry if entry is None else entry.to(device) for entry in indices]
        for op in (torch.ops.pypto.index_put_, torch.ops.pypto.index_put):
            with pytest.raises((RuntimeError, IndexError)) as caught:
                op(input.to(device), moved, values.to(device), accumulate, **options)
            texts.add(f"{caught.type.__name__}: {caught.value}")
    (text,) = texts
    return text


def test_every_rule_of_the_contract():
    big = torch.empty(2**31, device="meta")
    calls = [
        (Z(3).double(), [index(2)], Z(2).double()),
        (Z(3), [index(2)], Z(2).half()),
        (Z(()), [index(2)], Z(2)),
        (Z(1, 1, 1, 1, 1), [index(2)], Z(2, 1, 1, 1, 1)),
        (big, [index(2)], Z(2)),
        (Z(3, 0), [index(2)], Z(2, 0)),
        (Z(3), [index(0)], Z(0)),
        (Z(3), [index(2)], Z(0)),
        (Z(3), [], Z(2)),
        (Z(3), [index(2), index(2)], Z(2)),
        (Z(3, 3), [None, index(2)], Z(3, 2)),
        (Z(3), [index(3, dtype=torch.bool)], Z(2)),
        (Z(3), [Z(2)], Z(2)),
        (Z(3), [index(2, 1)], Z(2, 1)),
        (Z(3, 3), [index(2), index(1)], Z(2)),
        (Z(3, 4), [index(2)], Z(4)),
        (Z(3, 4), [index(2)], Z(2, 1)),
    ]
    texts = [refusal(*call, strict=True) for call in calls]
    texts.append(refusal(Z(3, 1024), [index(99)], Z(99, 1024), strict=True, tile_shape=[64]))
    for bad in (-1, 3):
        call = (Z(3), torch.tensor([0, bad]), Z(2))
        texts.append(message(IndexError, pypto.index_put_, *call, strict=True))
    assert_expected_inline(
        "\n".join(texts),
        """\
RuntimeError: strict: input has dtype Double; expected an 8, 16, 32 or 64-bit integer, bfloat16, float16 or float32
RuntimeError: strict: values has dtype Half; expected input's, Float
RuntimeError: strict: input has 0 dimensions; expected 1 to 4
RuntimeError: strict: input has 5 dimensions; expected 1 to 4
RuntimeError: strict: input has 2147483648 elements; expected at most 2147483647
RuntimeError: strict: input has shape [3, 0]; expected no empty dimension
RuntimeError: strict: indices[0] has shape [0]; expected no empty dimension
RuntimeError: strict: values has shape [0]; expected no empty dimension
RuntimeError: strict: indices holds 0 tensors; at least one index is needed
IndexError: strict: indices holds 2 tensors; expected 1 to input.dim(), which is 1
RuntimeError: strict: indices[0] is None; expected a 1-D integer tensor
RuntimeError: strict: indices[0] is a bool mask; expected a 1-D integer tensor
IndexError: strict: indices[0] has dtype Float; expected an integer dtype
RuntimeError: strict: indices[0] has shape [2, 1]; expected one dimension
IndexError: strict: indices[1] has length 1; expected that of indices[0], 2
RuntimeError: strict: values has shape [4]; expected [2, 4]
RuntimeError: strict: values has shape [2, 1]; expected [2, 4]
RuntimeError: tile_shape [64, 1024] needs 262656 bytes of unified buffer for its indices and values, but a2 has 196608; [47, 1024] would fit
index -1 is out of bounds for dimension 0 with size 3 (indices, position 1); strict: expected a value in [0, 3)
index 3 is out of bounds for dimension 0 with size 3 (indices, position 1); strict: expected a value in [0, 3)""",
    )


def test_options():
    call = (Z(3, 4), [index(2)], Z(2, 4))
    texts = [refusal(*call, tile_shape=tile) for tile in ([], [1] * 5, [2, 0], [1, 1, 1])]
    texts += [
        refusal(*call, view_shape=0),
        refusal(*call, accumulate_dtype=torch.float64),
        refusal(*call, True, accumulate_dtype=torch.float16),
        refusal(*call, True, accumulate_dtype=torch.int64),
        refusal(index(3), [index(2)], index(2), True, accumulate_dtype=torch.float64),
        refusal(Z(3), [], Z(1)),
        refusal(Z(3), [None], Z(1)),
    ]
    assert_expected_inline(
        "\n".join(texts),
        """\
RuntimeError: tile_shape is []; expected 1 to 4 entries
RuntimeError: tile_shape is [1, 1, 1, 1, 1]; expected 1 to 4 entries
RuntimeError: tile_shape is [2, 0]; expected positive entries
RuntimeError: tile_shape is [1, 1, 1]; expected no more entries than values has dimensions (2)
RuntimeError: view_shape is 0; expected a positive length
RuntimeError: accumulate_dtype is Double but accumulate is False; expected accumulate=True
RuntimeError: accumulate_dtype is Half; expected input's dtype, Float, or a wider floating one
RuntimeError: accumulate_dtype is Long; expected input's dtype, Float, or a wider floating one
RuntimeError: accumulate_dtype is Double but input has dtype Long; expected a floating dtype
RuntimeError: indices holds no tensor; at least one index is needed
RuntimeError: indices holds no tensor; at least one index is needed""",
    )


@pytest.mark.parametrize(
    "call",
    [
        (Z(3), [index(1), index(1)], Z(1)),
        (Z(()), [index(1)], Z(1)),
        (Z(3), [Z(1)], Z(1)),
        (Z(3), [index(2, dtype=torch.bool)], Z(2)),
        (Z(3), [index(3, 2, dtype=torch.bool)], Z(2)),
        (Z(3, 3), [index(2), index(3)], Z(1)),
        (Z(3, 3), [index(2)], Z(5)),
        (Z(3), [index(2)], Z(1, 2)),
        (Z(3), [index(2)], Z(2).double()),
        (Z(0, 0), [index(1)], Z(1)),
    ],
)
def test_what_pytorch_refuses_has_its_type(call):
    with pytest.raises((RuntimeError, IndexError)) as theirs:
        torch.ops.aten.index_put_(*call)
    assert refusal(*call).startswith(theirs.type.__name__ + ":")


def test_a_bad_index_is_the_first_in_serial_order():
    rows, columns = torch.tensor([[0], [1], [9]]), torch.tensor([0, -6])
    assert_expected_inline(
        message(IndexError, pypto.index_put_, Z(2, 3, 5), [None, rows, columns], 1),
        """index -6 is out of bounds for dimension 2 with size 5 (indices, position 1)""",
    )


def test_operands_that_cannot_be_read():
    freed = Z(4)
    freed.untyped_storage().resize_(8)
    for put in (pypto.index_put_, pypto.index_put):
        assert "its storage has 8" in message(RuntimeError, put, freed, index(1), 1)
        assert "layout Sparse" in message(NotImplementedError, put, Z(3).to_sparse(), index(1), 1)
        assert "on meta" in message(RuntimeError, put, Z(3), index(1), Z(1, device="meta"))
        assert "on meta" in message(RuntimeError, put, Z(3), index(1).to("meta"), 1)
        for dtype in (torch.long, torch.bool):
            unreal = torch._efficientzerotensor(3, dtype=dtype)
            assert "no memory" in message(RuntimeError, put, Z(3), unreal, 1)


def test_a_negative_storage_offset_is_refused():
    def before_its_storage(dtype):
        return torch.ops.inductor._reinterpret_tensor(Z(4, dtype=dtype), [2], [1], -1)

    floats, longs = before_its_storage(torch.float), before_its_storage(torch.long)
    for call in [(floats, [index(2)], Z(2)), (Z(2), [longs], Z(2)), (Z(2), [index(2)], floats)]:
        for put in (pypto.index_put_, pypto.index_put, torch.index_put_):
            with pypto.enabled():
                assert "storage offset -1" in message(RuntimeError, put, *call)


@pytest.mark.parametrize(
    ("offset", "dtype", "words"),
    [
        (-8, "float32", "invalid storage offset"),
        (8, "float32", "out of bounds for storage"),
        (8, "int32", "out of bounds for storage"),
        (2, "float32", "a multiple of 4"),
        (0, "real", "no dtype real"),
    ],
)
def test_compiled_code_cannot_name_a_view_outside_its_storage(offset, dtype, words):
    storage = Z(4)
    rest = ([index(1)], torch.ones(1), "", True, None, None, False, False, False, "")
    rest += (None, None, True, True)
    with pytest.raises(RuntimeError, match=words):
        torch.ops.pypto._put_in_view_(storage[1:], [2], [1], offset, dtype, *rest)
    torch.ops.pypto._put_in_view_(storage[1:], [2], [1], 4, "float32", *rest)
    assert storage.tolist() == [0, 0, 1, 0]


def test_absurd_counts_are_refused_before_any_work():
    one = index(1, 1)
    grid = [one.expand(2**20, 1), one.expand(1, 2**20)]
    assert "at most 2^32 positions" in message(RuntimeError, pypto.index_put_, Z(2, 2), grid, 1)
    wide = Z(2, 1).expand(2, 2**50)
    assert "fewer than 2^40" in message(RuntimeError, pypto.index_put_, wide, index(1), 1)
    mask = torch.ones(1, 1, dtype=torch.bool).expand_as(wide)
    assert "at most 2^32 entries" in message(RuntimeError, pypto.index_put_, wide, mask, 1)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (([0], [0], 1), "input"),
        ((Z(3), 0.5, 1), "indices"),
        ((Z(3), ["a"], 1), "indices"),
        ((Z(3), [0], "a"), "values"),
    ],
)
def test_wrong_python_types(arguments, named):
    assert message(TypeError, pypto.index_put_, *arguments).startswith(named)
