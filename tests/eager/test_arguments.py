"""Arguments as people type them, against what x[i] = v makes of the same."""

import random

import numpy as np
import pytest
import torch

import pypto_ext as pypto
from tests.support import message

T = torch.tensor


def draw_entry(rng, size, count):
    numbers = [rng.randrange(-size, size) for _ in range(count)]
    array = np.array(numbers, rng.choice(["i8", "i4", "i2", ">i4"]))
    frozen = array.copy()
    frozen.flags.writeable = False
    return rng.choice(
        [numbers, T(numbers), array, array[::-1], frozen, numbers[0], array[0], slice(None), ...]
    )


def test_generated_indices_mean_what_they_mean_to_numpy():
    made = refused = 0
    for seed in range(600):
        rng = random.Random(seed)
        x, count = torch.randn(3, 3, 3, 3), rng.choice([1, 3])
        indices = tuple(draw_entry(rng, 3, count) for _ in range(rng.randint(1, 3)))
        plain = tuple(entry.numpy() if torch.is_tensor(entry) else entry for entry in indices)
        whole = [isinstance(entry, slice) or entry is ... for entry in indices]
        if all(whole) or sum(entry is ... for entry in indices) > 1:
            continue
        expected = x.numpy().copy()
        values = np.random.default_rng(seed).random(np.shape(expected[plain]))
        np.add.at(expected, plain, values.astype("f4"))
        try:
            pypto.index_put_(x, indices, values, True)
        except TypeError as error:
            assert "select from input instead" in str(error)
            refused += 1
            continue
        np.testing.assert_array_equal(x.numpy(), expected, f"seed {seed}")
        made += 1
    assert made > 20 * refused > 0


@pytest.mark.parametrize("backend", [None, "eager"])
def test_numpy_everywhere(backend):
    def put(x, mask, index, values):
        x = pypto.index_put(x, mask, np.float32(1))
        return pypto.index_put_(x, index, values, True, values_index=index, values_scale=values)

    run = torch.compile(put, backend=backend, fullgraph=True) if backend else put
    arguments = (np.array([True, False, True]), np.array([1, 0]), np.array([2.0, 3.0]))
    assert run(torch.zeros(3), *arguments).tolist() == [7, 6, 1]


@pytest.mark.parametrize("index", [1, np.int16(1), [np.int64(1)], range(1, 2), (1,), np.array(1)])
def test_one_index(index):
    assert pypto.index_put_(torch.zeros(3), index, np.int8(7)).tolist() == [0, 7, 0]


def test_what_cannot_be_taken_says_what_to_write():
    x = torch.zeros(4, 4)
    assert "as in input[2:5]" in message(TypeError, pypto.index_put_, x, (slice(2), [0]), 1)
    assert "at most one" in message(IndexError, pypto.index_put_, x, (..., [0], ...), 1)
    assert "expected numbers" in message(TypeError, pypto.index_put_, x, [0], np.array(["a"]))
    half = {"values_scale": np.array([0.5])}
    assert "whole number" in message(RuntimeError, pypto.index_put_, x.int(), [0], 1, **half)
    assert not x.any()


def compiled(*arguments):
    return torch.compile(lambda *given: pypto.index_put(*given), backend="eager")(*arguments)


@pytest.mark.parametrize("function", [pypto.index_put_, pypto.index_put, pypto.plan, compiled])
def test_a_tile_that_was_not_passed_is_named_as_the_setting(function):
    pypto.set_vec_tile_shapes(4, 16)
    call = (torch.zeros(3), T([1]), T([1.0]))
    assert "set_vec_tile_shapes, [4, 16]" in message(RuntimeError, function, *call)
    assert "set_vec" not in message(RuntimeError, pypto.index_put_, *call, tile_shape=[4, 16])
