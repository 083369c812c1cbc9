"""Triton-Ascend's two additions to the language, in plain Triton, as blocks.py uses them."""

import triton
import triton.language as tl


@triton.jit
def extract_slice(block, offsets, sizes, strides):
    lines = tl.arange(0, block.shape[0])[:, None, None, None]
    return tl.sum(tl.where(lines == offsets[0], block, 0), 0, keep_dims=True).to(block.dtype)


@triton.jit
def get_element(numbers, at):
    return tl.sum(tl.where(tl.arange(0, numbers.shape[0]) == at[0], numbers, 0), 0)
