"""SevenNet and MACE as their packages ship them. Each runs where it is installed."""

import pytest
import torch
from bench import force_jobs as jobs

import pypto_ext as pypto
from tests.support import python

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.filterwarnings("ignore")]


def published(library):
    """A calculator, its model, and its job of training. Only MACE's can be in float64."""
    pytest.importorskip(library)
    torch.manual_seed(0)
    if library == "mace":
        calculator = jobs.mace_calculator(channels=16, dtype="float64")
        return calculator, calculator.models[0], jobs.mace_training
    calculator = jobs.sevennet_calculator()
    return calculator, calculator.model, jobs.sevennet_training


def in_float64(module, given, data):
    """SevenNet casts its one-hot rows to float32."""
    data["x"] = data["node_attr"] = data["x"].double()


def structures():
    """Crystals of two sizes, and a molecule beside an atom with no neighbours."""
    import ase

    apart = ase.Atoms(
        "OH2Si", [[0, 0, 0], [1, 0, 0], [0, 1, 0], [9, 9, 9]], cell=[20] * 3, pbc=True
    )
    return [jobs.silicon(1, (3, 1, 1)), jobs.silicon(2, (2, 2, 1)), apart]


@pytest.mark.parametrize("library", ["sevenn", "mace"])
def test_a_published_model_in_its_own_calculator(library):
    calculator, model, _ = published(library)

    def results():
        found = []
        for atoms in structures()[:2]:
            atoms.calc = calculator
            found += [atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()]
        return [*map(torch.as_tensor, found)]

    expected = results()
    pypto.compile_model(model)
    torch.testing.assert_close(
        results(), expected, rtol=1e-5, atol=1e-4 * (library == "sevenn") + 1e-12
    )


@pytest.mark.parametrize("library", ["sevenn", "mace"])
def test_a_published_model_trains_in_float64(library):
    calculator, model, training = published(library)
    one, two, apart = structures()
    torch.set_default_dtype(torch.float64)
    try:
        model.double()
        if library == "sevenn":
            model.onehot_idx_to_onehot.register_forward_hook(in_float64)
        job = training(calculator, [[one, apart], [apart, two]])
        expected = [job.step(0), job.step(1)]
        pypto.compile_model(model)
        torch.testing.assert_close([job.step(0), job.step(1)], expected, rtol=1e-8, atol=1e-10)
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_crystal_example():
    pytest.importorskip("sevenn")
    assert "relaxed in" in python("examples/relax_crystal.py").stdout
