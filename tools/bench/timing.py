"""Times several ways of doing one job, taking turns, so that drift in the machine hits all."""

from __future__ import annotations

import itertools
import random
import statistics
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

# Does the job with index set number i.
Call = Callable[[int], object]

_TURN_SECONDS = 0.003
_FAR_BEHIND = 2.5
# Entering a block stirs the heap. glibc then puts each of the next seven results on fresh memory.
_SETTLING = 8


def take_turns(
    calls: Mapping[str, Call],
    sets: int,
    seconds: float,
    keep: Collection[str] | None = None,
    around: Mapping[str, Callable[[], AbstractContextManager[object]]] | None = None,
    rounds: int = 7,
) -> dict[str, float]:
    """Returns the median seconds for one call of each, over at least so many `rounds`.

    With `keep`, any other that is far behind the best of the others leaves after three rounds,
    since it would only evict their data. `around` gives a block for a contender's turns to run in,
    which is not timed.
    """
    numbers = itertools.cycle(range(sets))

    def turn(name: str, repeats: int) -> float:
        call, chosen = calls[name], list(itertools.islice(numbers, repeats))
        with (around or {}).get(name, nullcontext)():
            for number in itertools.islice(numbers, _SETTLING if around and repeats > 1 else 0):
                call(number)
            start = time.perf_counter()
            for number in chosen:
                call(number)
            return (time.perf_counter() - start) / repeats

    repeats = {}
    for name in calls:
        turn(name, 1)
        repeats[name] = max(1, int(_TURN_SECONDS / turn(name, 1)))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    active = list(calls)
    order = random.Random(0)
    deadline = time.perf_counter() + seconds
    for done in itertools.count(1):
        for name in order.sample(active, len(active)):
            samples[name].append(turn(name, repeats[name]))
        medians = {name: statistics.median(times) for name, times in samples.items()}
        if done == 3 and keep is not None:
            best = min((medians[name] for name in active if name not in keep), default=0)
            active = [n for n in active if n in keep or medians[n] < _FAR_BEHIND * best]
        if done >= rounds and time.perf_counter() > deadline:
            break
    return medians


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e6:.3g} us" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"
