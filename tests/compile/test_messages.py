"""A few dozen of the programs that try to break backend="pypto"."""

import collections
import itertools
import random

import pytest
import torch

from tests.generators.messages import check, draw, phrases

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
HAZARDS = [
    *["several writes", "updated in the graph", "updated before backward", "in place", "gradients"],
    *["large table", "NaN", "autocast", "16 bits", "float64", "size 0", "size 1", "gaps", "depth"],
    *["dynamic equals fixed", "dynamic all", "dynamic width", "dynamic marked width"],
    *["few rows under many positions", "rows of four axes", "gather by a constant index"],
]
BATCHES = [range(*ends) for ends in itertools.pairwise([0, 3, 12, 24, 36, 48, 60, 72])]


def test_the_programs_of_these_tests_have_every_hazard():
    programs = [draw.draw(random.Random(seed), seed) for batch in BATCHES for seed in batch]
    reached = set().union(*(each.kinds for each in programs))
    assert reached >= {*HAZARDS, *phrases.STEPS, *phrases.WRITES}


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
@pytest.mark.sweep(len(BATCHES))
def test_generated_programs(seeds):
    reached = collections.Counter()
    for seed in seeds:
        # Torch 2.7 cannot compile its own code for some of their sums.
        check.run_seed(seed, seed % 4 == 0 and torch.__version__ >= "2.8", reached)
    assert reached["programs with a loop"] >= len(seeds) // 3 and reached["excused"] <= 1
