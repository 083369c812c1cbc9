"""Draws calls at random, and checks each against the oracle and against PyTorch.

It draws from a `random.Random`, so Hypothesis can drive and shrink it, and tools/sanitize.py can
run it by seed: `python tests/generators/calls.py FIRST_SEED CALLS`.
"""

import contextlib
import dataclasses
import math
import random
import sys
import warnings

import torch

import pypto_ext as pypto
from pypto_ext._dispatch.selection import may_mean_masks
from pypto_ext.dtypes import INDEX_DTYPES, VALUE_DTYPES
from tests import reach
from tests.oracle import WORDS, assert_same, oracle_, selection

FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
COMPLEX = (torch.complex32, torch.complex64, torch.complex128)
ALL_DTYPES = (*VALUE_DTYPES, torch.bool, torch.float64, *COMPLEX, *FLOAT8)
COMMON = (torch.float16, torch.bfloat16, torch.float32)
UNKNOWN_TO_PYTORCH = (torch.uint16, torch.uint32, torch.uint64)
# PyTorch, and so the oracle, changes the bits of a bfloat16 NaN as it reads a negative view.
NAN = {dtype: dtype != torch.bfloat16 for dtype in ALL_DTYPES}
WIDER = (torch.float16, torch.bfloat16, torch.float32, torch.float64, *COMPLEX[1:])


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def random_data(shape, dtype):
    if dtype.is_complex:
        return torch.view_as_complex(random_data([*shape, 2], dtype.to_real()))
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return torch.randint(-(2**63), 2**63 - 1, shape).to(WORDS[dtype.itemsize]).view(dtype)


@dataclasses.dataclass
class Layout:
    """How a tensor lies in a flat buffer. Comparing whole buffers also catches stray writes."""

    shape: list
    strides: list
    offset: int = 0
    conj: bool = False
    neg: bool = False
    overlaps: bool = False

    @property
    def span(self):
        reach = sum(max(n - 1, 0) * s for n, s in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + 2

    def view(self, buffer):
        tensor = buffer.as_strided(self.shape, self.strides, buffer.storage_offset() + self.offset)
        tensor = tensor.conj() if self.conj else tensor
        return torch._neg_view(tensor) if self.neg else tensor


def draw_layout(rng, shape, dtype, may_overlap=False):
    order = list(range(len(shape)))
    gaps = rng.random() < 0.3
    if rng.random() < 0.25:
        rng.shuffle(order)
    strides, stride = [0] * len(shape), 1
    for dim in reversed(order):
        stride *= rng.choice([1, 1, 2]) if gaps and shape[dim] > 1 else 1
        strides[dim] = stride
        stride *= max(shape[dim], 1)
    layout = Layout(list(shape), strides, rng.choice([0, 0, 1, 5]))
    if may_overlap and shape and math.prod(shape) < 300 and rng.random() < 0.1:
        layout.strides[rng.randrange(len(shape))] = rng.choice([0, 1])
        layout.overlaps = True
    layout.conj = dtype.is_complex and rng.random() < 0.3
    negatable = dtype in (torch.float32, torch.bfloat16, torch.int32, torch.complex64)
    layout.neg = negatable and rng.random() < 0.08
    return layout


def relaid(rng, tensor):
    """The same values, with other strides."""
    layout = draw_layout(rng, tensor.shape, tensor.dtype)
    return layout.view(torch.empty(layout.span, dtype=tensor.dtype)).copy_(tensor)


def unaligned(tensor):
    """A copy of a dense tensor at an odd address."""
    raw = bytearray(tensor.numel() * tensor.element_size() + 17)
    flat = torch.frombuffer(raw, dtype=tensor.dtype, offset=1, count=tensor.numel())
    flat.view(torch.uint8).copy_(tensor.reshape(-1).view(torch.uint8))
    return flat.view(tensor.shape)


def draw_index(rng, shape, size, dtype, negative, wild):
    info = torch.iinfo(dtype)
    low, high = max(info.min, -size if negative else 0), min(info.max, max(size - 1, 0))
    count = math.prod(shape)
    entries = torch.randint(low, rng.choice([high, high, min(high, 1)]) + 1, [count]).tolist()
    if wild and count:
        extremes = [size, -size - 1, -1, info.min, info.max, 2**31, 2**32, 2**63]
        for _ in range(1 + count // 4 if wild == "many" else 1):
            entries[rng.randrange(count)] = min(max(rng.choice(extremes), info.min), info.max)
    return relaid(rng, torch.tensor(entries, dtype=dtype).view(shape))


def draw_indices(rng, shape, options, longest):
    strict, skip = options.get("strict"), options.get("skip_out_of_bounds")
    positions = [rng.choice([1, 2, 3, 5, 9, longest])]
    if not strict and rng.random() < 0.35:
        positions = [rng.choice([1, 2, 3, 3, 0]) for _ in range(rng.randint(0, 3))]
    if not strict and rng.random() < 0.15:
        first = rng.randrange(len(shape))
        mask = torch.rand(shape[first : rng.randint(first + 1, len(shape))]) < rng.random()
        masked = [*[None] * first, relaid(rng, mask)]
        if first + mask.dim() < len(shape) and rng.random() < 0.3:
            size = shape[first + mask.dim()]
            masked.append(draw_index(rng, [2, 1], size, torch.long, not skip, None))
        return masked

    usual = rng.choice([torch.long, torch.long, torch.int, None])
    count = rng.randint(1, min(len(shape), 5))
    indices = []
    for dim in range(count):
        last_chance = dim == count - 1 and all(index is None for index in indices)
        if not strict and not last_chance and rng.random() < 0.25:
            indices.append(None)
            continue
        own = positions
        if not strict and rng.random() < 0.3:
            own = [rng.choice([n, 1]) for n in positions[rng.randint(0, len(positions)) :]]
        wild = "many" if skip else rng.random() < 0.06
        dtype = usual or rng.choice(INDEX_DTYPES)
        indices.append(draw_index(rng, own, shape[dim], dtype, not (strict or skip), wild))
    # A uint8 index that could be a mask is refused. test_byte_masks.py draws those.
    if not (strict or skip) and may_mean_masks(torch.empty(shape, device="meta"), indices):
        return [i if i is None or i.dtype != torch.uint8 else i.short() for i in indices]
    return indices


def draw_plain(rng, options):
    """A table and its indices as programs have them, with enough positions for every loop."""
    table = [rng.choice([1, 6, 50, 120, 120])] if rng.random() < 0.7 else [5, rng.choice([2, 11])]
    shape = [*table, *rng.choice([[], [], [], [2], [3], [4], [9], [32], [70], [150], [3, 6]])]
    if not options["strict"] and rng.random() < 0.25:
        whole = len(shape) == 2 and math.prod(shape) < 500 and rng.random() < 0.7
        return shape, [torch.rand(shape if whole else table) < rng.random()]
    size, count = math.prod(table), rng.choice([9, 30, 60, 100])
    places = (
        (size ** torch.rand(count)).long() - 1
        if rng.random() < 0.3
        else torch.randint(size, [count])
    )
    if rng.random() < 0.2:
        places, options["unique_indices"] = torch.randperm(size)[:count], True
    if rng.random() < 0.3:
        places = places.sort(descending=rng.random() < 0.3).values
    elif rng.random() < 0.2:
        places = (rng.randrange(size) + rng.choice([1, 1, -1]) * torch.arange(len(places))) % size
    elif rng.random() < 0.2 and "unique_indices" not in options:
        places = torch.where(torch.rand(count) < 0.99, places // 8, places)
    indices = [places] if len(table) == 1 else [places // table[1], places % table[1]]
    spoilt = torch.rand(len(places)) < rng.choice(
        [0.3] * options["skip_out_of_bounds"] + [0, 0, 0.02]
    )
    dim = rng.randrange(len(table))
    indices[dim] = indices[dim] + spoilt * rng.choice([-1, -1, 1]) * table[dim]
    dtype = rng.choice([torch.long, torch.int])
    return shape, [index.to(dtype) for index in indices]


@dataclasses.dataclass
class Call:
    buffer: torch.Tensor
    layout: Layout
    indices: list
    values: torch.Tensor
    accumulate: bool
    options: dict
    selected: list


def reductions_of(dtype):
    ordered = [] if dtype.is_complex else ["amax", "amin"]
    return ["sum", "prod", *ordered, *["mean"] * (dtype != torch.bool)]


def data_for(reduce, shape, dtype):
    """Products that stay finite, and extremes with ties, both zeros, infinities and NaN."""
    if reduce == "prod" and dtype.is_complex:
        return torch.view_as_complex(data_for(reduce, [*shape, 2], dtype.to_real()))
    if reduce == "prod" and dtype.is_floating_point:
        return torch.randn(shape).clamp(-1.1, 1.1).to(dtype)
    if reduce not in ("amax", "amin") or not dtype.is_floating_point or dtype.itemsize == 1:
        return random_data(shape, dtype)
    odd = torch.tensor([0.0, -0.0] * 8 + [math.inf, -math.inf] * 2 + [math.nan] * NAN[dtype])
    plain = torch.randn(shape) + (-1 if reduce == "amax" else 1)
    return torch.where(torch.rand(shape) < 0.3, odd[torch.randint(len(odd), shape)], plain).to(
        dtype
    )


def derive(rng, call):
    """Gives the call a values_index, a values_scale or both."""
    options, dtype, selected = call.options, call.buffer.dtype, call.selected
    _, columns, start, _ = selection(call.layout.shape, call.indices)
    strict, skip = options["strict"], options["skip_out_of_bounds"]

    def operand(shape, reduce):
        layout = draw_layout(rng, shape, dtype, may_overlap=True)
        return layout.view(data_for(reduce, [layout.span], dtype))

    # The bits of a NaN that a product makes are not promised.
    scales = columns[0].dim() != 1 or rng.random() < 0.7
    reduce = "prod" if scales else options.get("reduce")
    shape = list(call.values.shape)
    if columns[0].dim() == 1 and (not scales or rng.random() < 0.7):
        shape = [n if strict or rng.random() < 0.9 else 1 for n in selected]
        shape[start] = rng.choice([1, 3, 40, 0 if skip and not strict else 7])
        length = selected[start] if strict or rng.random() < 0.95 else 1
        wild = "many" if skip else rng.random() < 0.06
        kind = rng.choice([torch.long, torch.int, rng.choice(INDEX_DTYPES)])
        wraps = not (strict or skip)
        options["values_index"] = draw_index(rng, [length], shape[start], kind, wraps, wild)
    call.values = operand(shape, reduce)
    if scales:
        kept = rng.randint(0, len(selected))
        runs = [*selected[:kept], *[1] * (len(selected) - kept)]
        any_shape = [rng.choice([n, 1]) for n in selected[rng.randint(0, len(selected)) :]]
        options["values_scale"] = operand(rng.choice([runs, runs, selected, any_shape]), reduce)
    return call


def draw_call(rng, npu=False):
    """A valid call, but for an index that may be out of bounds."""
    call = draw_given(rng, npu)
    return derive(rng, call) if rng.random() < 0.25 else call


def draw_given(rng, npu):
    torch.manual_seed(rng.randrange(2**16))
    strict = rng.random() < 0.2
    dtype = rng.choice(VALUE_DTYPES if strict or npu else ALL_DTYPES + COMMON * 3)
    accumulate = rng.random() < 0.5
    options = {"strict": strict, "skip_out_of_bounds": rng.random() < 0.15}
    reduce = "sum" if accumulate else None
    if rng.random() < 0.4:
        accumulate, reduce = False, rng.choice(reductions_of(dtype))
        options.update(reduce=reduce, include_self=rng.random() < 0.5)
    wider = [
        wide
        for wide in ([torch.float32] if npu else WIDER)
        if (wide.is_complex, wide.is_floating_point) == (dtype.is_complex, dtype.is_floating_point)
        and wide.itemsize > dtype.itemsize
    ]
    if reduce in ("sum", "prod", "mean") and wider and rng.random() < 0.3:
        options["accumulate_dtype"] = rng.choice([*wider, dtype])

    if not (strict or reduce) and rng.random() < 0.08:
        # A masked fill of a slice.
        shape = [rng.choice([2, 5]), rng.choice([3, 17, 70])]
        layout, indices = Layout(shape, [shape[1] + 1, 1]), [torch.rand(shape) < rng.random()]
        buffer, selected = random_data([layout.span], dtype), selection(shape, indices)[3]
        return Call(buffer, layout, indices, random_data([], dtype), False, options, selected)

    if rng.random() < (0.1 if npu else 0.4):
        shape, indices = draw_plain(rng, options)
        selected = selection(shape, indices)[3]
        one_per_row = [selected[0], *[1] * (len(selected) - 1)]
        masked = indices[0].dtype == torch.bool
        one_value = [[]] * (5 if masked else 1)
        values_shape = (
            selected if strict else rng.choice([*[selected] * 3, one_per_row, *one_value])
        )
        values = data_for(reduce, values_shape, dtype)
        padded = [*shape[:-1], shape[-1] + (rng.random() < (0.5 if masked else 0.1))]
        layout = Layout(shape, list(torch.empty(padded).stride()), rng.choice([0, 1]))
        if values.dim() > 2 and rng.random() < 0.5:
            values = values.mT.contiguous().mT
        buffer = data_for(reduce, [layout.span], dtype)
        return Call(buffer, layout, indices, values, accumulate, options, selected)

    shape = [rng.choice([1, 2, 3, 4, 7]) for _ in range(rng.randint(1, 4))]
    if len(shape) < 4 and rng.random() < 0.4:
        shape[-1] = rng.choice([8, 16, 17, 33, 64, 100, 131])
    if not strict and rng.random() < 0.05:
        shape[rng.randrange(len(shape))] = 0
    if not strict and rng.random() < 0.02:
        at = rng.randint(0, len(shape))
        shape[at:at] = [1] * (rng.choice([6, 64]) - len(shape))
    indices = draw_indices(rng, shape, options, longest=12 if npu else 20)
    while len(selected := selection(shape, indices)[3]) > 64:
        indices = draw_indices(rng, shape, options, longest=3)

    values_shape = selected
    if not strict and rng.random() < 0.3:
        values_shape = [rng.choice([n, 1]) for n in selected[rng.randint(0, len(selected)) :]]
    source = draw_layout(rng, values_shape, dtype, may_overlap=True)
    values = source.view(data_for(reduce, [source.span], dtype))
    layout = draw_layout(rng, shape, dtype, may_overlap=True)
    buffer = data_for(reduce, [layout.span], dtype)
    return Call(buffer, layout, indices, values, accumulate, options, selected)


def draw_tiling(rng, rank):
    tiling = {}
    if rank and rng.random() < 0.5:
        entries = rng.randint(1, min(rank, 4))
        tiling["tile_shape"] = [rng.choice([1, 2, 3, 5, 16]) for _ in range(entries)]
    if rng.random() < 0.3:
        tiling["view_shape"] = rng.choice([1, 2, 3, 7, 2**63 - 1])
    return tiling


def moved(tensor, device):
    """The same tensor, strides and flags included, on another device."""
    if tensor is None or device.type == "cpu":
        return tensor
    flat = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(device)
    flags = {"conj": tensor.is_conj(), "neg": tensor.is_neg()}
    return Layout(tensor.shape, tensor.stride(), tensor.storage_offset(), **flags).view(flat)


def expected_buffer(call):
    """The buffer after the call, and the type of exception that it raises."""
    buffer = call.buffer.clone()
    arguments = (call.layout.view(buffer), call.indices, call.values, call.accumulate)
    try:
        oracle_(*arguments, elementwise=call.layout.overlaps, **call.options)
    except IndexError:
        return call.buffer, IndexError
    return buffer, None


def outcome(function, *args, **options):
    try:
        function(*args, **options)
    except (IndexError, RuntimeError) as error:
        assert str(error) and "INTERNAL ASSERT" not in str(error), error
        return type(error)
    return None


def pytorch_agrees(call):
    dtypes = {index.dtype for index in call.indices if index is not None}
    flipped = call.layout.neg or call.layout.conj
    return (
        dtypes <= {torch.long, torch.int, torch.bool}
        and call.buffer.dtype not in (*UNKNOWN_TO_PYTORCH, *FLOAT8, torch.complex32)
        and all(option is False for option in call.options.values())
        and not (call.layout.overlaps or flipped)
        # PyTorch's order is that of memory, which is the positions' only if these are contiguous.
        and all(t is None or t.is_contiguous() for t in [*call.indices, call.values])
        and all(index is None or index.dim() <= 1 for index in call.indices)
        and len(call.layout.shape) < 64
    )


def raw_operator(input, indices, values, accumulate, **options):
    if options.keys() & {"reduce", "values_index", "values_scale"}:
        options.setdefault("reduce", "sum" if accumulate else None)
        return torch.ops.pypto.index_update_(input, indices, values, **options)
    return torch.ops.pypto.index_put_(input, indices, values, accumulate, **options)


def check(call, rng, device=None, repeats=1, reached=None):
    """Runs the call `repeats` times, each with its own tiling and thresholds."""
    device = device or torch.device("cpu")
    expected, error = expected_buffer(call)
    if pytorch_agrees(call):
        # PyTorch rounds at each step.
        steps = {"accumulate_dtype": call.buffer.dtype} if call.accumulate else {}
        stepwise = dataclasses.replace(call, options={**call.options, **steps})
        theirs = call.buffer.clone()
        arguments = (call.layout.view(theirs), call.indices, call.values, call.accumulate)
        with threads(1):
            assert outcome(torch.ops.aten.index_put_, *arguments) is error
        # PyTorch may have written some places before it raises.
        if not error:
            assert_same(
                theirs, expected_buffer(stepwise)[0] if call.buffer.itemsize == 2 else expected
            )

    indices = [moved(index, device) if rng.random() < 0.8 else index for index in call.indices]
    values = moved(call.values, device)
    for _ in range(repeats):
        buffer = call.buffer.to(device, copy=True)
        if device.type == "cpu" and rng.random() < 0.1:
            buffer = unaligned(buffer)
        put = rng.choice([pypto.index_put_, raw_operator])
        options = {**call.options, **draw_tiling(rng, len(call.selected))}
        options = {k: moved(v, device) if torch.is_tensor(v) else v for k, v in options.items()}
        input = call.layout.view(buffer)
        arguments = (input, indices, values, call.accumulate)
        with reach.thresholds(**reach.draw_thresholds(rng) if rng.random() < 0.85 else {}):
            reach.take_census()
            assert outcome(put, *arguments, **options) is error
            census = reach.take_census()
            # Rows of values that have to be copied first are read by a call of their own.
            if (ran := reach.strategies(census)) and not census["path", "read"]:
                assert ran == {pypto.plan(*arguments, "cpu", **options).strategy}
        assert_same(buffer.view(torch.uint8).clone().view(buffer.dtype), expected)
        if reached is not None and not error:
            reached.add(census)


def _without_storage(tensor):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(0)
    return tensor


def _quantized(tensor):
    return torch.quantize_per_tensor(torch.zeros(tensor.shape), 1.0, 0, torch.qint8)


def check_hostile(call, rng):
    """Spoils one argument. The call must raise a clear error and change nothing."""
    arguments = {"indices": list(call.indices), "values": call.values, **call.options}
    spoil = rng.choice(
        [
            lambda t: torch.ones(t.shape[:3]).to_sparse().to(torch.long),
            lambda t: t.to("meta"),
            _quantized,
            lambda t: _without_storage(t if t.numel() else torch.ones(2, dtype=t.dtype)),
        ]
    )
    fault = rng.randrange(9)
    if fault == 0:
        arguments["values"] = spoil(call.values)
    elif fault == 1:
        entry = rng.choice([i for i, index in enumerate(call.indices) if index is not None])
        arguments["indices"][entry] = spoil(call.indices[entry])
    elif fault == 2:
        arguments["tile_shape"] = rng.choice([[], [0], [-(2**63)], [1] * 5, [2**63 - 1, 0]])
    elif fault == 3:
        arguments["view_shape"] = rng.choice([0, -1, -(2**63)])
    elif fault == 4:
        arguments["indices"] = rng.choice([[], [None], [torch.zeros(1)], [torch.tensor([0])] * 65])
    elif fault == 5:
        arguments.update(values=torch.empty([1009], dtype=call.buffer.dtype), values_index=None)
    elif fault == 6:
        arguments["accumulate_dtype"] = rng.choice([torch.int64, torch.bool, torch.float8_e8m0fnu])
    elif fault == 7:
        arguments["reduce"] = rng.choice(["", "max", "overwrite", "SUM", "sum\0", "m\u00e9an"])
    else:
        huge = torch.zeros(1, dtype=torch.long).expand(rng.choice([2**33, 2**48, 2**62]))
        arguments["indices"] = [huge]
    buffer = call.buffer.clone()
    put = rng.choice([pypto.index_put_, pypto.index_put])
    assert outcome(put, call.layout.view(buffer), accumulate=call.accumulate, **arguments)
    assert_same(buffer, call.buffer)


CALLS_PER_SEED = 9
# Few seeds reach the rarest paths, and which do depends on the machine and the list of thresholds.
PATIENCE = 8


def run_seeds(first, calls):
    """Goes on while a strategy or loop is left out, and fails after PATIENCE times the calls."""
    # These draw their tensors here.
    from tests.generators import derived_gradients, siblings

    reached, seeds = reach.Reached(), calls // CALLS_PER_SEED
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for seed in range(first, first + PATIENCE * seeds):
            if seed >= first + seeds and not reached.missed():
                break
            rng = random.Random(seed)
            try:
                call = draw_call(rng)
                with threads(rng.choice([1, 2, 2, 3, 5])):
                    check(call, rng, repeats=CALLS_PER_SEED - 2, reached=reached)
                    check_hostile(call, rng)
                    siblings.check(siblings.draw_call(rng), rng, reached)
                    if seed % 3 == 0:
                        derived_gradients.check(rng, reached)
            except Exception as error:
                raise AssertionError(f"seed {seed} failed") from error
    assert not reached.missed(), f"never reached: {reached.missed()}"
    return reached


if __name__ == "__main__":
    print(run_seeds(int(sys.argv[1]), int(sys.argv[2])).report())
    print(f"At least {sys.argv[2]} generated calls agree with the oracle")
