"""Relaxes a shaken silicon crystal through ASE, with SevenNet-0's forces compiled by our backend.

It needs the `bench` extra. The first step compiles for a few minutes, and later runs use the cache.
"""

from __future__ import annotations

import time
from typing import Any

import e3nn
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ase.neighborlist import neighbor_list
from ase.optimize import LBFGS
from torch import Tensor


class CompiledSevenNet(Calculator):
    implemented_properties = ("energy", "forces")

    def __init__(self) -> None:
        super().__init__()
        # TorchScript cannot be traced.
        e3nn.set_optimization_defaults(jit_mode="eager")
        from sevenn.util import load_checkpoint

        self.model = load_checkpoint("7net-0").build_model().eval().requires_grad_(False)
        self.model.set_is_batch_data(False)
        self.model.delete_module_by_key("force_output")
        self.model.eval_type_map = False
        # One graph then has the energy and its gradient.
        torch._dynamo.config.trace_autograd_ops = True
        self.compiled = torch.compile(self.energy_and_forces, backend="pypto", fullgraph=True)

    def energy_and_forces(
        self, kinds: Tensor, positions: Tensor, first: Tensor, second: Tensor, shifts: Tensor
    ) -> tuple[Tensor, Tensor]:
        vectors = positions[second] - positions[first] + shifts
        graph = {"x": kinds, "edge_index": torch.stack([first, second]), "edge_vec": vectors}
        energy = self.model(graph)["inferred_total_energy"]
        return energy.detach(), -torch.autograd.grad(energy, positions)[0]

    def calculate(self, atoms: Atoms, *rest: Any) -> None:
        super().calculate(atoms, *rest)
        first, second, cells = neighbor_list("ijS", atoms, self.model.cutoff)
        kinds = torch.tensor([self.model.type_map[number] for number in atoms.numbers])
        edges = torch.tensor(first), torch.tensor(second), torch.tensor(cells @ atoms.cell).float()
        for each in edges:
            torch._dynamo.maybe_mark_dynamic(each, 0)
        arguments = (kinds, torch.tensor(atoms.positions).float().requires_grad_(), *edges)
        energy, forces = self.compiled(*arguments)
        self.results = {"energy": energy.item(), "forces": forces.double().numpy()}


if __name__ == "__main__":
    crystal = bulk("Si", cubic=True).repeat(2)
    crystal.rattle(0.15, seed=1)
    crystal.calc = CompiledSevenNet()
    before, start = crystal.get_potential_energy(), time.perf_counter()
    optimizer = LBFGS(crystal, logfile=None)
    assert optimizer.run(fmax=0.02, steps=200), "the forces have not converged"
    print(f"{before:.3f} eV to {crystal.get_potential_energy():.3f} eV")
    print(f"relaxed in {optimizer.nsteps} steps and {time.perf_counter() - start:.1f} s")
