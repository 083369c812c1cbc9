"""A few dozen of the programs that try to break backend="pypto"."""

import collections

import pytest

from tests.generators import check_messages, messages

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
HAZARDS = [
    *["several writes", "updated in the graph", "updated before backward", "in place", "gradients"],
    *["large table", "small table", "NaN", "autocast", "16 bits", "size 0", "size 1", "gaps"],
    *["dynamic equals fixed", "bytes counted"],
]
FOLDS = ["fold: gathered", "fold: scaled", "fold: _loop", "fold: _segments"]


@pytest.mark.long
def test_generated_graphs():
    reached = collections.Counter()
    for seed in range(48):
        check_messages.run_seed(seed, False, reached)
    missed = [
        each for each in (*HAZARDS, *FOLDS, *messages.STEPS, *messages.WRITES) if not reached[each]
    ]
    assert not missed and reached["excused"] <= 3


@pytest.mark.parametrize("seed", range(48, 64))
@pytest.mark.sweep(4)
def test_generated_code(seed):
    check_messages.run_seed(seed, True, collections.Counter())
