"""Force fields as their libraries ship them, and e3nn's convolution with its gradients.

MACE pins an old e3nn, and so needs an environment of its own.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

ATOMS, EDGES = 64, 3584
SILICON = 14


class Job(NamedTuple):
    model: torch.nn.Module
    # Runs step 0 or 1, which differ in their numbers of edges, and returns what is compared.
    step: Callable[[int], Sequence[Any]]


class Convolution(torch.nn.Module):
    def __init__(self, irreps: str, degree: int) -> None:
        from e3nn import o3

        super().__init__()
        features, harmonics = o3.Irreps(irreps), o3.Irreps([(1, (k, 1)) for k in range(degree + 1)])
        paths = [
            (i, j, (channels, out))
            for i, (channels, one) in enumerate(features)
            for j, (_, other) in enumerate(harmonics)
            for out in one * other
            if out.l <= degree
        ]
        results = o3.Irreps([out for *_, out in paths])
        steps = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
        self.product = o3.TensorProduct(
            features, harmonics, results, steps, shared_weights=False, internal_weights=False
        )

    def forward(self, grad: Tensor, src: Tensor, dst: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        x, y, weights = operands = tuple(each.detach().requires_grad_() for each in given)
        out = torch.zeros_like(grad).index_add(0, dst, self.product(x[src], y, weights))
        return out.detach(), *torch.autograd.grad(out, operands, grad)

    def arguments(self, atoms: int, edges: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
        own = self.product
        shapes = [(atoms, own.irreps_out.dim), (atoms, own.irreps_in1.dim)]
        shapes += [(edges, own.irreps_in2.dim), (edges, own.weight_numel)]
        grad, *operands = (torch.randn(each, dtype=dtype) for each in shapes)
        return grad, torch.randint(atoms, [edges]), torch.arange(edges) * atoms // edges, *operands


def convolution(irreps: str, degree: int, dtype: torch.dtype = torch.float32) -> Job:
    model = Convolution(irreps, degree).to(dtype)
    batches = [model.arguments(ATOMS, count, dtype) for count in (EDGES, EDGES - 22)]
    return Job(model, lambda number: model(*batches[number]))


def silicon(seed: int, cells: tuple[int, int, int] = (2, 2, 2)) -> Any:
    """Eight atoms for each cell."""
    from ase.build import bulk

    atoms = bulk("Si", cubic=True).repeat(cells)
    atoms.rattle(0.15, seed)
    return atoms


def sevennet_calculator() -> Any:
    from sevenn.calculator import SevenNetCalculator

    return SevenNetCalculator("7net-0", device="cpu")


def mace_model(channels: int = 128) -> torch.nn.Module:
    """Built as MP-0 medium is, with random weights."""
    modules = importlib.import_module("mace.modules")
    from e3nn import o3

    block, elements = modules.RealAgnosticResidualInteractionBlock, 89
    hidden = o3.Irreps(f"{channels}x0e+{channels}x1o")
    return modules.ScaleShiftMACE(
        **{"atomic_inter_scale": 1.0, "atomic_inter_shift": 0.0, "avg_num_neighbors": 62.0},
        **{"r_max": 6.0, "num_bessel": 10, "num_polynomial_cutoff": 5, "max_ell": 3},
        **{"interaction_cls": block, "interaction_cls_first": block, "num_interactions": 2},
        **{"hidden_irreps": hidden, "MLP_irreps": o3.Irreps("16x0e")},
        **{"num_elements": elements, "atomic_numbers": [*range(1, elements + 1)], "correlation": 3},
        **{"atomic_energies": torch.zeros(elements).numpy(), "gate": torch.nn.functional.silu},
    )


def mace_calculator(channels: int = 128, dtype: str = "float32") -> Any:
    from mace.calculators import MACECalculator

    return MACECalculator(models=mace_model(channels), default_dtype=dtype)


def through_ase(calculator: Any) -> Callable[[int], Sequence[Any]]:
    """Each step includes the search for neighbours."""
    crystals = [silicon(seed) for seed in (1, 2)]

    def step(number: int) -> Sequence[Any]:
        atoms = crystals[number].copy()
        calculator.reset()
        atoms.calc = calculator
        return atoms.get_forces(), atoms.get_stress(), atoms.get_potential_energy()

    return step


def sevennet() -> Job:
    calculator = sevennet_calculator()
    return Job(calculator.model, through_ase(calculator))


def mace() -> Job:
    calculator = mace_calculator()
    return Job(calculator.models[0], through_ase(calculator))


def sevennet_batch(calculator: Any, structures: Sequence[Any]) -> Any:
    from sevenn.atom_graph_data import AtomGraphData
    from sevenn.train.dataload import unlabeled_atoms_to_graph
    from torch_geometric.data import Batch

    graphs = [unlabeled_atoms_to_graph(each, calculator.cutoff) for each in structures]
    return Batch.from_data_list([*map(AtomGraphData.from_numpy_dict, graphs)])


def mace_batch(calculator: Any, structures: Sequence[Any]) -> dict[str, Any]:
    from mace import data
    from mace.tools import torch_geometric

    graphs = [
        data.AtomicData.from_config(
            data.config_from_atoms(each), calculator.z_table, calculator.r_max
        )
        for each in structures
    ]
    return torch_geometric.Batch.from_data_list(graphs).to_dict()


def gradients(model: torch.nn.Module, results: Sequence[Tensor]) -> list[Tensor]:
    """Of a loss on the energies, forces and stresses, as one vector."""
    model.zero_grad()
    energy, *others = results
    (energy.square().mean() / 1e4 + sum(each.square().mean() for each in others)).backward()
    found = (each.grad if each.grad is not None else each * 0 for each in model.parameters())
    return [torch.cat([each.detach().flatten() for each in found])]


def _pairs_of_crystals() -> list[list[Any]]:
    return [[silicon(seed + k, (2, 2, 1)) for k in (0, 9)] for seed in (1, 2)]


def sevennet_training(calculator: Any = None, structures: Any = None) -> Job:
    calculator = calculator or sevennet_calculator()
    model = calculator.model.train()
    model.set_is_batch_data(True)
    batches = [sevennet_batch(calculator, each) for each in structures or _pairs_of_crystals()]
    dtype = next(model.parameters()).dtype

    def step(number: int) -> Sequence[Tensor]:
        batch = batches[number].clone().apply(lambda t: t.to(dtype) if t.is_floating_point() else t)
        result = model(batch)
        names = ("inferred_total_energy", "inferred_force", "inferred_stress")
        return gradients(model, [result[name] for name in names])

    return Job(model, step)


def mace_training(calculator: Any = None, structures: Any = None) -> Job:
    calculator = calculator or mace_calculator()
    model = calculator.models[0].train().requires_grad_()
    batches = [mace_batch(calculator, each) for each in structures or _pairs_of_crystals()]

    def step(number: int) -> Sequence[Tensor]:
        batch = {key: each.clone() for key, each in batches[number].items()}
        result = model(batch, training=True, compute_stress=True)
        return gradients(model, [result[name] for name in ("energy", "forces", "stress")])

    return Job(model, step)
