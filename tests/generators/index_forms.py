"""Each form of indices, and each way to call the operator on them, for tests of derivatives."""

import torch

import pypto_ext as pypto

T = torch.tensor
MASK = T([[True, False, True], [False, False, True], [True, True, False], [False] * 3])
# On an input of shape [4, 3, 2]: indices, the shape of values, options.
CASES = {
    "repeats": ([T([1, 3, 1, -3])], [4, 3, 2], {}),
    "broadcast": ([T([[0], [0], [2]]), T([1, 1], dtype=torch.int8)], [2, 1], {}),
    "leading none": ([None, T([2, 2, 0], dtype=torch.uint16)], [4, 3, 2], {}),
    "parted": ([T([0, 0]), None, T([1, 1])], [2, 3], {}),
    "mask": ([MASK], [5, 2], {}),
    "masked fill": ([MASK], [1, 1, 1], {}),
    "mask and index": ([T([True, False, True, False]), T([[1], [1]])], [2, 2, 2], {}),
    "scalar index": ([T(2)], [], {}),
    "scalar mask": ([T(True), T([1, 1])], [2, 3, 2], {}),
    "empty": ([T([], dtype=torch.long)], [1, 2], {}),
    "padded": ([T([1, -1, 1, 4, 0])], [5, 3, 2], {"skip_out_of_bounds": True}),
    "unique": ([T([2, 0])], [2, 3, 2], {"unique_indices": True, "tile_shape": [1, 2, 1]}),
}


def in_place(x, *args, **options):
    return pypto.index_put_(x.clone(), *args, **options)


def on_a_view(x, *args, **options):
    base = torch.stack([x, 2 * x], dim=-1)
    pypto.index_put_(base[..., 1], *args, **options)
    return base
