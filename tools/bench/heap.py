"""A heap that keeps its memory. On glibc's usual one, page faults are half of an eager step."""

import ctypes

# As in malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_memory() -> None:
    """For the rest of the process, and so for every contender."""
    mallopt = ctypes.CDLL(None).mallopt
    assert mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, -1), "expected glibc's malloc"
