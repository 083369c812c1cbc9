"""End-to-end steps of unchanged programs, without and with pypto_ext.

Swin needs transformers, and to_dense_batch torch_geometric; each is left out if missing.
"""

from __future__ import annotations

import argparse
import importlib.util
import runpy
from collections.abc import Callable
from pathlib import Path

import torch
from bench.timing import duration, take_turns
from torch import Tensor

import pypto_ext

Step = Callable[[], Tensor]


def example(name: str) -> Callable[..., Step]:
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / name))["make_step"]


def swin() -> Step:
    from transformers import SwinConfig, SwinForImageClassification

    torch.manual_seed(0)
    model = SwinForImageClassification(SwinConfig(drop_path_rate=0.0))
    images, labels = torch.randn(2, 3, 224, 224), torch.tensor([0, 1])

    def step() -> Tensor:
        model.zero_grad()
        model(images, labels=labels).loss.backward()
        tables = [p.grad for name, p in model.named_parameters() if "position_bias" in name]
        return torch.cat([table.flatten() for table in tables])

    return step


def dense_batch() -> Step:
    from torch_geometric.utils import to_dense_batch

    torch.manual_seed(0)
    nodes, batch = torch.randn(30_000, 128), torch.randint(1000, (30_000,)).sort().values
    return lambda: to_dense_batch(nodes, batch)[0]


def with_drop_in(step: Step) -> Step:
    def switched() -> Tensor:
        with pypto_ext.enabled():
            return step()

    return switched


def compare(name: str, plain: Step, ours: Step, seconds: float) -> None:
    results = []
    for step in (plain, ours):
        torch.manual_seed(0)
        results.append(step())
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
    times = take_turns({"plain": lambda _: plain(), "ours": lambda _: ours()}, 1, seconds)
    before, after = times["plain"], times["ours"]
    print(
        f"| {name} | {duration(before)} | {duration(after)} | {before / after:.2f}x |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="time for each row")
    seconds = parser.parse_args().seconds
    print(f"{torch.get_num_threads()} threads\n\n| step | PyTorch | pypto_ext | gain |")
    print("|---|--:|--:|--:|")
    decoder = example("paged_decoder.py")
    compare('paged decoder, backend="pypto"', decoder("inductor"), decoder("pypto"), seconds)
    for name, package, make in (
        ("Swin-T training, drop-in", "transformers", swin),
        ("to_dense_batch, drop-in", "torch_geometric", dense_batch),
    ):
        if importlib.util.find_spec(package):
            compare(name, make(), with_drop_in(make()), seconds)
        else:
            print(f"| {name} | needs {package} | | |")


if __name__ == "__main__":
    main()
