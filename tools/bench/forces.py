"""Force fields: e3nn's convolution with its gradients, and whole models where they are installed.

MACE pins an old e3nn, and so needs an environment of its own.
"""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from .costs import peak_bytes, with_empty_caches
from .table import Row
from .timing import Call, duration, take_turns

ATOMS, EDGES = 64, 3584
# A function that takes its own gradients, and its arguments in each step. Those whose first size
# changes from step to step have a row for each edge.
Job = tuple[Callable[..., tuple[Tensor, ...]], list[tuple[Tensor, ...]]]


def _plain_e3nn() -> None:
    """TorchScript would fix the number of edges."""
    import e3nn

    is_old = "jit_mode" not in e3nn.get_optimization_defaults()
    e3nn.set_optimization_defaults(
        **({"jit_script_fx": False} if is_old else {"jit_mode": "eager"})
    )


def convolution(
    irreps: str,
    degree: int,
    dtype: torch.dtype = torch.float32,
    atoms: int = ATOMS,
    edges: int = EDGES,
) -> Job:
    _plain_e3nn()
    from e3nn import o3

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
    product = o3.TensorProduct(
        features, harmonics, results, steps, shared_weights=False, internal_weights=False
    ).to(dtype)

    def step(grad: Tensor, src: Tensor, dst: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
        x, y, weights = operands = tuple(each.detach().requires_grad_() for each in operands)
        out = torch.zeros_like(grad).index_add(0, dst, product(x[src], y, weights))
        return out.detach(), *torch.autograd.grad(out, operands, grad)

    def arguments(count: int) -> tuple[Tensor, ...]:
        shapes = [(atoms, features.dim), (count, harmonics.dim), (count, product.weight_numel)]
        grad, *operands = (
            torch.randn(each, dtype=dtype) for each in [(atoms, results.dim), *shapes]
        )
        return grad, torch.randint(atoms, [count]), torch.arange(count) * atoms // count, *operands

    return step, [arguments(edges), arguments(edges - 22)]


def _silicon(cutoff: float, dtype: torch.dtype) -> list[tuple[Tensor, ...]]:
    """The positions, and each edge's two atoms and its shift over the cell's faces."""
    from ase.build import bulk
    from ase.neighborlist import neighbor_list

    found: list[tuple[Tensor, ...]] = []
    for seed in (1, 2):
        atoms = bulk("Si", cubic=True).repeat(2)
        atoms.rattle(0.15, seed)
        first, second, cells = neighbor_list("ijS", atoms, cutoff)
        positions, shifts = (
            torch.tensor(each, dtype=dtype) for each in (atoms.positions, cells @ atoms.cell)
        )
        found.append((positions, torch.tensor(first), torch.tensor(second), shifts))
    return found


def sevennet() -> Job:
    _plain_e3nn()
    from sevenn.util import load_checkpoint

    model = load_checkpoint("7net-0").build_model().eval().requires_grad_(False)
    model.set_is_batch_data(False)
    model.delete_module_by_key("force_output")
    model.eval_type_map, kinds = False, torch.full([ATOMS], model.type_map[14])

    def step(
        positions: Tensor, first: Tensor, second: Tensor, shifts: Tensor
    ) -> tuple[Tensor, ...]:
        positions = positions.detach().requires_grad_()
        graph = {"edge_index": torch.stack([first, second]), "x": kinds}
        graph["edge_vec"] = positions[second] - positions[first] + shifts
        energy = model(graph)["inferred_total_energy"]
        return energy.detach(), -torch.autograd.grad(energy, positions)[0]

    return step, _silicon(model.cutoff, torch.float32)


def mace(dtype: torch.dtype = torch.float32) -> Job:
    """Built as MP-0 medium is, with random weights."""
    importlib.import_module("mace")
    _plain_e3nn()
    from e3nn import o3
    from mace import modules

    block, elements = modules.RealAgnosticResidualInteractionBlock, 89
    model = modules.ScaleShiftMACE(
        **{"atomic_inter_scale": 1.0, "atomic_inter_shift": 0.0, "avg_num_neighbors": 62.0},
        **{"r_max": 6.0, "num_bessel": 10, "num_polynomial_cutoff": 5, "max_ell": 3},
        **{"interaction_cls": block, "interaction_cls_first": block, "num_interactions": 2},
        **{"hidden_irreps": o3.Irreps("128x0e+128x1o"), "MLP_irreps": o3.Irreps("16x0e")},
        **{"num_elements": elements, "atomic_numbers": [*range(1, elements + 1)], "correlation": 3},
        **{"atomic_energies": torch.zeros(elements).numpy(), "gate": torch.nn.functional.silu},
    )
    model.to(dtype).eval().requires_grad_(False)
    fixed = {"batch": torch.zeros(ATOMS, dtype=torch.long), "ptr": torch.tensor([0, ATOMS])}
    fixed.update(node_attrs=torch.eye(elements, dtype=dtype)[[13] * ATOMS], cell=torch.eye(3))

    def step(
        positions: Tensor, first: Tensor, second: Tensor, shifts: Tensor
    ) -> tuple[Tensor, ...]:
        graph = {"positions": positions.detach(), "edge_index": torch.stack([first, second])}
        result = model({**fixed, **graph, "shifts": shifts})
        return result["energy"].detach(), result["forces"]

    return step, _silicon(6.0, dtype)


JOBS: dict[str, tuple[str, Callable[[], Job]]] = {
    "128x0e+64x1e+32x2e, degree 2": (
        "e3nn",
        functools.partial(convolution, "128x0e+64x1e+32x2e", 2),
    ),
    "128x0e+128x1e, degree 3": ("e3nn", functools.partial(convolution, "128x0e+128x1e", 3)),
    "32x0e+32x1e+32x2e, degree 2, float64": (
        "e3nn",
        functools.partial(convolution, "32x0e+32x1e+32x2e", 2, torch.float64),
    ),
    "SevenNet-0": ("sevenn", sevennet),
    "MACE": ("mace", mace),
}


def traced(job: Job) -> Any:
    """One graph of both passes. Marks the sizes that change as dynamic."""
    step, (first, second) = job
    for one, other in zip(first, second, strict=True):
        if len(one) != len(other):
            torch._dynamo.mark_dynamic(one, 0)
    # An old e3nn scripts its harmonics, and TorchScript's optimiser would fix their size.
    with torch.jit.optimized_execution(False):
        return make_fx(step, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*first)


def _measure(name: str, job: Job, seconds: float, with_inductor: bool) -> Row:
    torch.compiler.reset()
    (step, batches), graph = job, traced(job)

    def on_batches(function: Callable[..., Any]) -> Call:
        return lambda number: function(*batches[number])

    calls: dict[str, Any] = {"eager": on_batches(step)}
    backends = {"backend": "pypto", **({"inductor": "inductor"} if with_inductor else {})}
    first = {}
    for way, backend in backends.items():
        calls[way] = on_batches(torch.no_grad()(torch.compile(graph, backend=backend)))
        first[way] = with_empty_caches(calls[way])
    with torch.compiler.set_stance("fail_on_recompile"):
        pairs = zip(calls["backend"](1), calls["eager"](1), strict=True)
        error = max(
            ((ours - right).abs().max() / right.abs().max()).item() for ours, right in pairs
        )
    assert error < 1e-4, (name, error)
    peak = {way: peak_bytes(calls[way]) for way in ("eager", "backend")}
    row = {"name": name, "threads": torch.get_num_threads(), "first": first, "peak": peak}
    return {**row, "error": error, "seconds": take_turns(calls, len(batches), seconds, rounds=3)}


def measure(seconds: float, only: str, with_inductor: bool = True) -> Iterator[Row]:
    for name, (library, make) in JOBS.items():
        if re.search(only, name) and importlib.util.find_spec(library):
            torch.manual_seed(0)
            yield _measure(name, make(), seconds, with_inductor)


def render(rows: list[Row]) -> str:
    lines = [
        "| job | backend | vs eager | vs Inductor | share of eager's memory | error | first step "
        "| Inductor's |",
        "|---|" + "--:|" * 7,
    ]
    for row in rows:
        times, first = row["seconds"], row["first"]
        gains = [
            f"{times[w] / times['backend']:.2f}x" if w in times else ""
            for w in ("eager", "inductor")
        ]
        cells = [row["name"], duration(times["backend"]), *gains]
        cells += [f"{row['peak']['backend'] / row['peak']['eager']:.2f}", f"{row['error']:.0e}"]
        cells += [duration(first[way]) if way in first else "" for way in ("backend", "inductor")]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
