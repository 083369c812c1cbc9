"""The device code, in Triton. The same source runs on a card and in the simulator.

Every scalar is a 64-bit integer and none is specialised, so offsets are safe past 2^31 and a new
index length compiles nothing. Every store is a masked block, which the hardware moves as one
transfer; a scalar store would write back a whole cache line that another core may own.

A *place* is `unit` elements into input for each step of its number. It is made of `strip_count`
rows of `width` contiguous elements. bfloat16 arrives as int16, with BF16 set.
"""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl


def _kernel(function: Callable[..., None]) -> Any:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=names)


@triton.jit
def _widen(row: tl.tensor, BF16: tl.constexpr) -> tl.tensor:
    """The row in the type in which it is added."""
    if BF16:
        wide = (row.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    elif row.dtype == tl.float16:
        wide = row.to(tl.float32)
    else:
        wide = row
    return wide


@triton.jit
def _narrow(total: tl.tensor, input: tl.tensor, BF16: tl.constexpr) -> tl.tensor:
    """Rounds to input's type. bfloat16 is rounded to even by hand, as not every cast does that."""
    if BF16:
        bits = total.to(tl.int32, bitcast=True)
        # A NaN from an addition is quiet. Without its payload, rounding cannot carry out of it.
        bits = tl.where(total == total, bits, 0x7FC00000)
        row = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(tl.int16)
    else:
        row = total.to(input.dtype.element_ty)
    return row


@triton.jit
def _strip_offset(
    table: tl.tensor, strip: tl.tensor, stride: tl.tensor, listed: tl.tensor
) -> tl.tensor:
    offset = strip * stride
    if listed != 0:
        offset = tl.load(table + strip)
    return offset


@triton.jit
def _even_edge(total: tl.tensor, parts: tl.tensor, part: tl.tensor) -> tl.tensor:
    return total // parts * part + tl.minimum(part, total % parts)


@_kernel
def locate(
    index: tl.tensor,
    places: tl.tensor,
    count: tl.int64,
    size: tl.int64,
    stride: tl.int64,
    wrap: tl.int64,
    bits: tl.int64,
    cores: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Adds one index tensor's share to `places`, or makes a place -1 if it is out of bounds.

    `bits` undoes the sign of an unsigned index, and `wrap` is added to a negative one.
    """
    lanes = tl.arange(0, BLOCK)
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, count, cores * BLOCK):
        live = lanes < tl.minimum(count - start, BLOCK).to(tl.int32)
        entries = tl.load(index + start + lanes, mask=live).to(tl.int64) & bits
        entries = tl.where(entries < 0, entries + wrap, entries)
        before = tl.load(places + start + lanes, mask=live)
        inside = (entries >= 0) & (entries < size) & (before >= 0)
        tl.store(places + start + lanes, tl.where(inside, before + entries * stride, -1), mask=live)


@triton.jit
def _step(
    place: tl.tensor, index: tl.tensor, position: tl.tensor, size: tl.tensor, stride: tl.tensor
) -> tl.tensor:
    entry = tl.load(index + position).to(tl.int64)
    return tl.where((entry >= 0) & (entry < size) & (place >= 0), place + entry * stride, -1)


@_kernel
def write_tiles(
    input: tl.tensor,
    values: tl.tensor,
    input_strips: tl.tensor,
    values_strips: tl.tensor,
    index0: tl.tensor,
    index1: tl.tensor,
    index2: tl.tensor,
    index3: tl.tensor,
    size0: tl.int64,
    size1: tl.int64,
    size2: tl.int64,
    size3: tl.int64,
    stride0: tl.int64,
    stride1: tl.int64,
    stride2: tl.int64,
    stride3: tl.int64,
    index_count: tl.int64,
    view: tl.int64,
    tile_positions: tl.int64,
    positions: tl.int64,
    unit: tl.int64,
    values_step: tl.int64,
    width: tl.int64,
    strip_count: tl.int64,
    input_stride: tl.int64,
    values_stride: tl.int64,
    listed: tl.int64,
    block_columns: tl.int64,
    cores: tl.int64,
    BLOCK: tl.constexpr,
    ADD: tl.constexpr,
    BF16: tl.constexpr,
) -> None:
    """For places that are all different: each core takes an even run of tiles."""
    lanes = tl.arange(0, BLOCK)
    per_view = (view + tile_positions - 1) // tile_positions
    ragged = (positions % view + tile_positions - 1) // tile_positions
    per_row = (width + block_columns - 1) // block_columns
    per_place = strip_count * per_row
    tiles = (positions // view * per_view + ragged) * per_place
    core = tl.program_id(0).to(tl.int64)
    for tile in range(_even_edge(tiles, cores, core), _even_edge(tiles, cores, core + 1)):
        number = tile // per_place
        view_start = number // per_view * view
        begin = view_start + number % per_view * tile_positions
        end = tl.minimum(begin + tile_positions, tl.minimum(view_start + view, positions))
        strip = tile % per_place // per_row
        column = tile % per_row * block_columns
        to = _strip_offset(input_strips, strip, input_stride, listed) + column
        source = _strip_offset(values_strips, strip, values_stride, listed) + column
        live = lanes < tl.minimum(width - column, block_columns).to(tl.int32)
        for position in range(begin, end):
            place = _step(unit * 0, index0, position, size0, stride0)
            if index_count > 1:
                place = _step(place, index1, position, size1, stride1)
            if index_count > 2:
                place = _step(place, index2, position, size2, stride2)
            if index_count > 3:
                place = _step(place, index3, position, size3, stride3)
            if place >= 0:
                target = input + (place * unit + to) + lanes
                row = tl.load(values + (position * values_step + source) + lanes, mask=live)
                if ADD:
                    total = _widen(tl.load(target, mask=live), BF16) + _widen(row, BF16)
                    row = _narrow(total, input, BF16)
                tl.store(target, row, mask=live)


@triton.jit
def _count_below(
    places: tl.tensor, positions: tl.tensor, steps: tl.tensor, limit: tl.tensor
) -> tl.tensor:
    """How many of the sorted places are below `limit`, by bisection."""
    low = positions * 0
    high = positions
    for _ in range(steps):
        middle = (low + high) // 2
        below = (tl.load(places + tl.minimum(middle, positions - 1)) < limit) & (low < high)
        low = tl.where(below, middle + 1, low)
        high = tl.where(below, high, middle)
    return low


@triton.jit
def _cut(
    places: tl.tensor,
    positions: tl.tensor,
    steps: tl.tensor,
    skipped: tl.tensor,
    groups: tl.tensor,
    work: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The run of one place, and the column group in it, before which lies this much work."""
    place = tl.load(places + tl.minimum(skipped + work // groups, positions - 1))
    begin = tl.maximum(_count_below(places, positions, steps, place), skipped)
    end = _count_below(places, positions, steps, place + 1)
    return begin, end, (work - (begin - skipped) * groups) // tl.maximum(end - begin, 1)


@_kernel
def write_runs(
    input: tl.tensor,
    values: tl.tensor,
    input_strips: tl.tensor,
    values_strips: tl.tensor,
    places: tl.tensor,
    order: tl.tensor,
    steps: tl.int64,
    column_group: tl.int64,
    positions: tl.int64,
    unit: tl.int64,
    values_step: tl.int64,
    width: tl.int64,
    strip_count: tl.int64,
    input_stride: tl.int64,
    values_stride: tl.int64,
    listed: tl.int64,
    block_columns: tl.int64,
    cores: tl.int64,
    BLOCK: tl.constexpr,
    ADD: tl.constexpr,
    BF16: tl.constexpr,
    PRECISE: tl.constexpr,
) -> None:
    """For places that are sorted stably, with `order` giving their positions.

    The runs of one place are laid end to end, each column group after the other, and every core
    takes an equal length. So a core has part of one run, then whole runs, then part of another:
    a hot place is shared by columns, and each element is written once, by one core.
    """
    lanes = tl.arange(0, BLOCK)
    per_row = (width + column_group - 1) // column_group
    groups = strip_count * per_row
    skipped = _count_below(places, positions, steps, unit * 0)
    work = (positions - skipped) * groups
    core = tl.program_id(0).to(tl.int64)
    head, head_end, head_group = _cut(
        places, positions, steps, skipped, groups, _even_edge(work, cores, core)
    )
    tail, tail_end, tail_group = _cut(
        places, positions, steps, skipped, groups, _even_edge(work, cores, core + 1)
    )
    head_limit = tl.where(head == tail, tail_group, groups)
    tail_limit = tl.where(head == tail, 0, tail_group)

    for part in range(3):
        begin = tl.where(part == 0, head, tl.where(part == 1, head_end, tail))
        end = tl.where(part == 0, head_end, tl.where(part == 1, tail, tail_end))
        first = tl.where(part == 0, head_group, 0)
        limit = tl.where(part == 0, head_limit, tl.where(part == 1, groups, tail_limit))
        limit = tl.where(begin < end, limit, 0)
        for strip in range(first // per_row, (limit + per_row - 1) // per_row):
            to = _strip_offset(input_strips, strip, input_stride, listed)
            source = _strip_offset(values_strips, strip, values_stride, listed)
            low = tl.maximum(first - strip * per_row, 0) * column_group
            high = tl.minimum((limit - strip * per_row) * column_group, width)
            for column in range(low, high, block_columns):
                live = lanes < tl.minimum(high - column, block_columns).to(tl.int32)
                run = begin
                for at in range(begin, end):
                    place = tl.load(places + at)
                    following = tl.load(places + tl.minimum(at + 1, end - 1))
                    last = (following != place) | (end == at + 1)
                    if last:
                        target = input + (place * unit + to + column) + lanes
                        if ADD:
                            total = _widen(tl.load(target, mask=live), BF16)
                            for term in range(run, at + 1):
                                offset = tl.load(order + term) * values_step + source + column
                                total += _widen(tl.load(values + offset + lanes, mask=live), BF16)
                                if not PRECISE:
                                    total = _widen(_narrow(total, input, BF16), BF16)
                            row = _narrow(total, input, BF16)
                        else:
                            offset = tl.load(order + at) * values_step + source + column
                            row = tl.load(values + offset + lanes, mask=live)
                        tl.store(target, row, mask=live)
                    run = tl.where(last, at + 1, run)
