"""What a compiled program costs beside its time: its first call, and its memory."""

from __future__ import annotations

import functools
import itertools
import time

import torch

from .timing import Call


@functools.cache
def _warm_up() -> None:
    """The first compilation of a process also imports the compiler and probes the machine."""
    for backend in ("inductor", "pypto"):
        torch.compile(lambda x: x.cos(), backend=backend)(torch.ones(3))


def with_empty_caches(call: Call) -> float:
    """The seconds that the first call takes, with Inductor's caches empty."""
    from torch._inductor.utils import fresh_inductor_cache

    with fresh_inductor_cache():
        _warm_up()
        start = time.perf_counter()
        call(0)
        return time.perf_counter() - start


def peak_bytes(call: Call) -> int:
    """The most bytes that a step holds of PyTorch's allocator at once, with any sorts that it
    keeps.
    """
    torch.ops.pypto._forget()
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        call(0)
    assert profile.profiler is not None and profile.profiler.kineto_results is not None
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(each.nbytes() for each in events if each.name() == "[memory]"))
