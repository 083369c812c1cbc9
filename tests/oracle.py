"""The one statement of what a call means: a plain loop over its positions."""

import itertools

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
    if total.dtype != torch.float64 or dtype == torch.float32:
        return total.to(dtype)
    near = total.float()
    odd = (near.view(torch.int32) - (near.abs() > total.abs()).int()) | 1
    return torch.where(near == total, near, odd.view(torch.float32)).to(dtype)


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


def oracle_(
    input,
    indices,
    values,
    accumulate=False,
    *,
    strict=False,
    skip_out_of_bounds=False,
    accumulate_dtype=None,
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
    rows = values.clone().expand(shape)
    rows = rows.movedim(list(range(start, start + rank)), list(range(rank)))
    rows = rows.reshape(count, *rows.shape[rank:])

    writes = []
    for position, place in enumerate(zip(*(c.reshape(-1).tolist() for c in columns), strict=True)):
        wraps = not (strict or skip_out_of_bounds)
        if all(-size * wraps <= i < size for i, size in zip(place, sizes, strict=True)):
            within = itertools.product(*map(range, rows.shape[1:])) if elementwise else [()]
            writes += [(table[(*place, *at)], rows[(position, *at)]) for at in within]
        elif not skip_out_of_bounds:
            raise IndexError

    sums = {}
    for place, row in writes:
        if accumulate_dtype:
            total = sums.setdefault(place.storage_offset(), [place, place.to(accumulate_dtype)])
            total[1] = _add(total[1], row.to(accumulate_dtype))
        else:
            place.copy_(_add(place.clone(), row.clone()) if accumulate else row)
    for place, total in sums.values():
        place.copy_(_round_once(total, place.dtype))
    return input


def oracle(input, *args, **options):
    return oracle_(input.detach().cpu().clone(), *args, **options)
