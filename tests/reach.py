"""Shrinks the planner's thresholds, and counts which strategies and loops then really run."""

import collections
import contextlib

import torch

from pypto_ext.drop_in import OPERATORS

_WORDS = torch.ops.pypto._set_cpu_target("").split()
USUAL = dict(zip(_WORDS[::2], map(int, _WORDS[1::2]), strict=True))

# test_prepared.py reaches these.
ELSEWHERE = ("prepared", "multiplied_segments")


@contextlib.contextmanager
def thresholds(**settings):
    torch.ops.pypto._set_cpu_target(" ".join(f"{name} {n}" for name, n in settings.items()))
    try:
        yield
    finally:
        torch.ops.pypto._set_cpu_target("")


def draw_thresholds(rng):
    """Each becomes 1, its fourth root or its square root, or stays."""
    powers = rng.choices([0, 0.25, 0.5, 1], [2, 4, 3, 2], k=len(USUAL))
    drawn = {name: int(n**power) for (name, n), power in zip(USUAL.items(), powers, strict=True)}
    # What follows from a sample of the indices needs all of these at once.
    if rng.random() < 0.3:
        drawn.update(min_sampled_positions=1, sample_windows=3, min_turns=3, block_positions=8)
        drawn.update({name: USUAL[name] for name in ("window_positions", "scratch_per_thread")})
    return drawn


def take_census():
    """What has run since the last time: {(kind, name): count}, with the zeros too."""
    words = torch.ops.pypto._take_census().split()
    return dict(zip(zip(words[::3], words[1::3], strict=True), map(int, words[2::3]), strict=True))


def strategies(census):
    return {
        name for (kind, name), count in census.items() if count and kind in ("alone", "threads")
    }


class Reached(collections.Counter):
    """For each strategy, path and loop, the calls that ran it."""

    def add(self, census):
        self.update(key for key, count in census.items() if count)

    def required(self):
        """Every loop, path and sibling, and every strategy, on threads if it can use them."""
        return [
            (kind, name)
            for kind, name in take_census()
            if name == "tables" or kind != ("threads" if name == "serial" else "alone")
            if name not in ELSEWHERE
        ] + [("served", name) for name in OPERATORS if name != "index_put"]

    def missed(self):
        return [key for key in self.required() if not self[key]]

    def report(self):
        return "\n".join(f"{kind:8}{name:20}{n:8}" for (kind, name), n in sorted(self.items()))
