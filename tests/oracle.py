"""The one statement of what a call means: a plain loop over its positions."""

import functools
import itertools
import operator

import torch

WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor):
    """The tensor's values as integers, so that comparing them is comparing bit for bit."""
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    if plain.is_complex():
        plain = torch.view_as_real(plain)
    return plain.view(WORDS[plain.element_size()])


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype and actual.shape == expected.shape
    assert torch.equal(bits(actual), bits(expected)), f"\n{actual}\n!=\n{expected}"


def _add(a, b):
    if a.dtype == torch.bool:
        return a | b
    if a.is_complex():
        return torch.view_as_complex(_add(torch.view_as_real(a), torch.view_as_real(b)))
    if not a.is_floating_point():
        return (bits(a) + bits(b)).view(a.dtype)
    return a + b if a.element_size() > 1 else (a.float() + b.float()).to(a.dtype)


def _round_once(total, dtype):
    """Tensor.to takes a double through float32, rounding twice. Rounding to odd undoes that."""
    if total.is_complex():
        parts = _round_once(torch.view_as_real(total), dtype.to_real())
        return torch.view_as_complex(parts)
    if total.dtype != torch.float64 or dtype.itemsize >= 4:
        return total.to(dtype)
    near = total.float()
    odd = (near.view(torch.int32) - (near.abs() > total.abs()).int()) | 1
    return torch.where(near == total, near, odd.view(torch.float32)).to(dtype)


def _multiply(a, b, from_one=True):
    if a.dtype == torch.bool:
        return a & b
    if a.is_complex():
        wide = torch.promote_types(a.dtype.to_real(), torch.float32)
        (p, q), (r, s) = (torch.view_as_real(t).to(wide).unbind(-1) for t in (a, b))
        parts = torch.stack([p * r - q * s, p * s + q * r], -1).to(a.dtype.to_real())
        one = ((p == 1) & (q == 0) & from_one).unsqueeze(-1)
        return torch.view_as_complex(torch.where(one, torch.view_as_real(b), parts))
    if not a.is_floating_point():
        return (bits(a) * bits(b)).view(a.dtype)
    return a * b if a.element_size() > 1 else (a.float() * b.float()).to(a.dtype)


def _each(function, dtype, *tensors):
    """Applies a function of Python's numbers, which are exact."""
    results = list(map(function, *(tensor.reshape(-1).tolist() for tensor in tensors)))
    return torch.tensor(results, dtype=dtype).view(tensors[0].shape)


def _extreme(is_better):
    def step(a, b):
        numbers = [t.double() if t.is_floating_point() else t for t in (a, b)]
        wins = _each(lambda x, y: x == x and (y != y or is_better(y, x)), torch.bool, *numbers)
        return torch.where(wins, bits(b), bits(a)).view(a.dtype)

    return step


def _divide(total, count):
    if total.is_complex():
        return torch.view_as_complex(_divide(torch.view_as_real(total), count))
    if total.is_floating_point():
        return _round_once(total.double() / count, total.dtype)
    return _each(lambda n: n // count, total.dtype, total)


STEPS = {
    "sum": _add,
    "prod": _multiply,
    "amax": _extreme(operator.gt),
    "amin": _extreme(operator.lt),
    "mean": _add,
}


def usual_sum_dtype(dtype, reduce="sum"):
    """What accumulate_dtype=None means."""
    if reduce not in ("sum", "prod", "mean"):
        return dtype
    if dtype == torch.complex32:
        return torch.complex64
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def selection(shape, indices):
    """The indexed dimensions, their indices broadcast together, and where the positions stand."""
    dims, columns, entries, dim = [], [], [], 0
    for entry, index in enumerate(indices):
        if index is None:
            dim += 1
            continue
        entries.append(entry)
        for column in index.nonzero().unbind(1) if index.dtype == torch.bool else [index]:
            dims.append(dim)
            columns.append(column)
            dim += 1
    columns = torch.broadcast_tensors(*columns)
    start = dims[0] if entries == list(range(entries[0], entries[-1] + 1)) else 0
    rest = [size for d, size in enumerate(shape) if d not in dims]
    return dims, columns, start, [*rest[:start], *columns[0].shape, *rest[start:]]


def _gathered(values, dim, values_index, wraps):
    """The rows, with any at all for an entry that is outside, and which entries are inside."""
    size = values.shape[dim]
    inside = [-size * wraps <= entry < size for entry in values_index.tolist()]
    pairs = zip(values_index.tolist(), inside, strict=True)
    rows = [values.select(dim, entry * ok).clone() for entry, ok in pairs if size]
    shape = [*values.shape[:dim], len(inside), *values.shape[dim + 1 :]]
    return torch.stack(rows, dim) if rows else torch.zeros(shape, dtype=values.dtype), inside


def oracle_(
    input,
    indices,
    values,
    accumulate=False,
    *,
    strict=False,
    skip_out_of_bounds=False,
    accumulate_dtype=None,
    reduce=None,
    include_self=True,
    values_index=None,
    values_scale=None,
    elementwise=False,
    **_ignored,
):
    """Does the call in place. `elementwise` is for an input that overlaps itself."""
    dims, columns, start, shape = selection(input.shape, indices)
    rank, count = columns[0].dim(), columns[0].numel()
    sizes = [input.shape[d] for d in dims]
    if 0 in sizes and count and not skip_out_of_bounds:
        raise IndexError
    if 0 in shape:
        return input
    table = input.permute(*dims, *(d for d in range(input.dim()) if d not in dims))
    wraps, inside = not (strict or skip_out_of_bounds), [True]
    if values_index is not None:
        values, inside = _gathered(values, start, values_index, wraps)
    rows = values.clone().expand(shape)
    if values_scale is not None:
        rows = _multiply(rows, values_scale.clone().expand(shape), from_one=False)
    rows = rows.movedim(list(range(start, start + rank)), list(range(rank)))
    rows = rows.reshape(count, *rows.shape[rank:])

    writes = []
    for position, place in enumerate(zip(*(c.reshape(-1).tolist() for c in columns), strict=True)):
        fits = (-size * wraps <= i < size for i, size in zip(place, sizes, strict=True))
        if all(fits) and inside[position % len(inside)]:
            within = itertools.product(*map(range, rows.shape[1:])) if elementwise else [()]
            writes += [(table[(*place, *at)], rows[(position, *at)]) for at in within]
        elif not skip_out_of_bounds:
            raise IndexError

    reduce = "sum" if accumulate else reduce
    operands = {}
    for place, row in writes:
        if reduce is None:
            place.copy_(row)
        else:
            operands.setdefault(place.storage_offset(), [place]).append(row)
    accumulate_dtype = accumulate_dtype or usual_sum_dtype(input.dtype, reduce)
    for place, *rows in operands.values():
        terms = [place] * include_self + rows
        terms = [term.to(accumulate_dtype).clone() for term in terms]
        total = functools.reduce(STEPS[reduce], terms)
        total = _divide(total, len(terms)) if reduce == "mean" else total
        place.copy_(_round_once(total, place.dtype))
    return input


def oracle(input, *args, **options):
    return oracle_(input.detach().cpu().clone(), *args, **options)
