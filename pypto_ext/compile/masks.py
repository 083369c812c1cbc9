"""Gives Inductor's CPU code whole-vector loads and stores of bools, in the backend's graphs.

Inductor holds a bool as a lane of all ones or all zeros. It moves each lane to and from memory by
itself, and with a branch, so a ReLU that saves its mask takes many times as long as in eager mode.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._runtime.unstable import wrap

# Inductor takes each as one line of C++. g++ converts whole vectors only to twice or half the size.
_TYPES = """
    typedef int32_t Words __attribute__((vector_size(4 * Mask::size())));
    typedef int16_t Halves __attribute__((vector_size(2 * Mask::size())));
    typedef int8_t Bytes __attribute__((vector_size(Mask::size())));
"""
# It is called as `from` is, of the mask's class.
_LOAD = """[](const bool* from, int count = MASK::size()) {
    using Mask = MASK; TYPES
    Bytes bytes = {};
    std::memcpy(&bytes, from, count);
    const Words words = __builtin_convertvector(__builtin_convertvector(bytes != 0, Halves), Words);
    Mask mask;
    std::memcpy((void*)&mask, &words, sizeof(words));
    return mask;
}"""
# Its result has a `store`, as the mask has.
_STORABLE = """[&] {
    constexpr int kVectors = (decltype(MASK)::size() - 1) / at::vec::Vectorized<float>::size() + 1;
    using Mask = at::vec::VecMask<float, kVectors>; TYPES
    const Mask mask = MASK.template cast<float, kVectors>();
    Words words;
    std::memcpy(&words, &mask, sizeof(words));
    struct {
        Bytes bytes;
        void store(bool* to, int count) const { std::memcpy(to, &bytes, count); }
    } flags{__builtin_convertvector(__builtin_convertvector(words, Halves), Bytes) & 1};
    return flags;
}()"""


def _line(code: str, mask: object) -> str:
    return " ".join(code.replace("TYPES", _TYPES).replace("MASK", str(mask)).split())


def install(is_wanted: Callable[[], bool]) -> None:
    def with_fast_loads(theirs: Any) -> Any:
        @functools.wraps(theirs)
        def load(
            kernel: Any, name: str, index: Any, dtype: torch.dtype, *rest: Any, **more: Any
        ) -> str:
            line = theirs(kernel, name, index, dtype, *rest, **more)
            mask, is_plain, arguments = line.partition("::from")
            if dtype != torch.bool or not is_plain or not is_wanted():
                return line
            return _line(_LOAD, mask) + arguments

        return load

    def with_fast_stores(theirs: Any) -> Any:
        @functools.wraps(theirs)
        def store(
            kernel: Any, value: Any, name: str, index: Any, dtype: Any, *rest: Any, **more: Any
        ) -> Any:
            if dtype == getattr(value, "dtype", None) == torch.bool and is_wanted():
                value = _line(_STORABLE, value)
            return theirs(kernel, value, name, index, dtype, *rest, **more)

        return store

    wrap("vector_load", with_fast_loads)
    wrap("vector_store", with_fast_stores)
