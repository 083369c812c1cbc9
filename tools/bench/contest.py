"""One call, timed beside PyTorch and its other peers on each number of threads."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import pypto_ext

from .timing import Call, take_turns

Row = dict[str, Any]
# A contender does the job on the table that it is given, and returns what there is to compare.
Way = Callable[[Tensor, int], Any]

LEAST_OF_PYTORCH, LEAST_OF_PEER, MOST_OF_ONE_THREAD = 0.95, 0.9, 1.1


@dataclasses.dataclass
class Contest:
    name: str
    table: Tensor
    # "pypto", "pytorch" and any other peers.
    ways: dict[str, Way]
    # The index sets that take turns.
    sets: int = 1
    # Ours is PyTorch's own spelling, with the drop-in on.
    drop_in: bool = False
    # What the results may differ by, over their norm.
    tolerance: float = 1e-5
    # PyTorch's gradients give a share to values that were overwritten or left out. Then only the
    # first of the results is compared.
    same_gradients: bool = True
    # What gives the right result, where PyTorch's way would round a 16-bit sum at each step.
    exact: Way | None = None


def _flat(result: Any) -> Tensor:
    parts = result if isinstance(result, (tuple, list)) else [result]
    # A float16 sum may overflow for every contender.
    return torch.cat([part.detach().nan_to_num().double().flatten() for part in parts])


def _check(contest: Contest) -> None:
    def result(way: Way) -> Tensor:
        table = contest.table
        copy = torch.empty_strided(table.shape, table.stride(), dtype=table.dtype)
        size = copy.untyped_storage().nbytes() // table.itemsize
        copy.as_strided([size], [1]).copy_(table.as_strided([size], [1]))
        found = way(copy, 0)
        return _flat(found if contest.same_gradients else found[0])

    torch.set_num_threads(1)
    expected = result(contest.exact or contest.ways["pytorch"])
    torch.set_num_threads(2)
    with pypto_ext.enabled(operators=None if contest.drop_in else []):
        error = (result(contest.ways["pypto"]) - expected).norm()
    if not error <= contest.tolerance * expected.norm():
        raise AssertionError(f"a wrong result on {contest.name}")


def _times(contest: Contest, threads: int, seconds: float) -> dict[str, float]:
    def on_the_table(way: Way) -> Call:
        return lambda number: way(contest.table, number)

    torch.set_num_threads(threads)
    calls = {name: on_the_table(way) for name, way in contest.ways.items()}
    around = {"pypto": pypto_ext.enabled} if contest.drop_in else None
    return take_turns(calls, contest.sets, seconds, keep=["pypto"], around=around)


def _as_row(contest: Contest, threads: int, times: dict[str, float], alone: float | None) -> Row:
    best = min((name for name in times if name != "pypto"), key=times.__getitem__)
    return {
        "name": contest.name,
        "threads": threads,
        "seconds": times,
        "best_peer": best,
        "vs_pytorch": times["pytorch"] / times["pypto"],
        "vs_best_peer": times[best] / times["pypto"],
        "over_one_thread": alone and times["pypto"] / alone,
    }


def _is_a_loss(row: Row) -> bool:
    slower = (row["over_one_thread"] or 0) > MOST_OF_ONE_THREAD
    return slower or row["vs_pytorch"] < LEAST_OF_PYTORCH or row["vs_best_peer"] < LEAST_OF_PEER


def measure(contest: Contest, thread_counts: Sequence[int], seconds: float) -> list[Row]:
    """A loss is measured again, for longer, and the second measurement is the one that counts."""

    def rows_for(seconds: float) -> list[Row]:
        times = {threads: _times(contest, threads, seconds) for threads in thread_counts}
        alone = times[1]["pypto"] if 1 in times else None
        return [
            _as_row(contest, threads, own, alone if threads > 1 else None)
            for threads, own in times.items()
        ]

    _check(contest)
    rows = rows_for(seconds)
    return rows_for(2 * seconds) if any(map(_is_a_loss, rows)) else rows
