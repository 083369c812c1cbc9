"""PyPTO's reference example, then two jobs at real size, timed beside PyTorch."""

from __future__ import annotations

import statistics
import time

import torch
from torch import Tensor

import pypto_ext as pypto


def reference_example() -> None:
    for accumulate in (True, False):
        x = pypto.tensor([3, 3], pypto.DT_INT32)
        x[:2] = 1
        indices = (torch.tensor([1, 2], dtype=pypto.DT_INT32),)
        values = torch.tensor([[0, 1, 0], [0, 2, 0]], dtype=pypto.DT_INT32)
        with pypto.vec_tile_shapes(3):
            pypto.index_put_(x, indices, values, accumulate)
        print(f"reference example, accumulate={accumulate}: {x.tolist()}")


def race(name: str, table: Tensor, indices: list[Tensor], values: Tensor, add: bool) -> None:
    ours, theirs = table, table.clone()
    times: tuple[list[float], list[float]] = ([], [])
    for index in indices:
        start = time.perf_counter()
        pypto.index_put_(ours, (index,), values, add)
        middle = time.perf_counter()
        theirs.index_put_((index,), values, add)
        times[0].append(middle - start)
        times[1].append(time.perf_counter() - middle)
    # On several threads PyTorch adds in an order that changes from run to run.
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-2)
    fast, slow = (statistics.median(each) * 1e3 for each in times)
    print(f"{name}: {fast:.2f} ms, PyTorch {slow:.2f} ms, {slow / fast:.1f}x")


def main() -> None:
    reference_example()
    print(f"\n{torch.get_num_threads()} threads, {torch.ops.pypto._instruction_set()}")
    frequency = 1 / torch.arange(1, 50258)
    race(
        "embedding gradient, 8192 tokens onto 50257 x 768 float32",
        torch.zeros(50257, 768),
        [torch.multinomial(frequency, 8192, replacement=True) for _ in range(15)],
        torch.randn(8192, 768),
        add=True,
    )
    race(
        "KV cache, 4096 tokens into 65536 x 8 x 128 bfloat16",
        torch.zeros(65536, 8, 128, dtype=torch.bfloat16),
        [torch.randperm(65536)[:4096] for _ in range(15)],
        torch.randn(4096, 8, 128).bfloat16(),
        add=False,
    )


if __name__ == "__main__":
    main()
