"""Relaxes a shaken silicon crystal through ASE, with SevenNet-0 compiled by our backend.

It needs the `bench` extra. The first step compiles for a minute or so.
"""

from __future__ import annotations

import time

from ase.build import bulk
from ase.optimize import LBFGS
from sevenn.calculator import SevenNetCalculator

import pypto_ext as pypto

if __name__ == "__main__":
    crystal = bulk("Si", cubic=True).repeat(2)
    crystal.rattle(0.15, seed=1)
    crystal.calc = SevenNetCalculator("7net-0", device="cpu")
    pypto.compile_model(crystal.calc.model)

    before, start = crystal.get_potential_energy(), time.perf_counter()
    optimizer = LBFGS(crystal, logfile=None)
    assert optimizer.run(fmax=0.02, steps=200), "the forces have not converged"
    print(f"{before:.3f} eV to {crystal.get_potential_energy():.3f} eV")
    print(f"relaxed in {optimizer.nsteps} steps and {time.perf_counter() - start:.1f} s")
