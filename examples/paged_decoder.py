"""A decoder step with a paged KV cache, under torch.compile. The model is plain PyTorch.

python examples/paged_decoder.py [inductor | pypto]
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

HEADS, HEAD_SIZE, PAGE = 4, 64, 16
WIDTH = HEADS * HEAD_SIZE


class Decoder(nn.Module):
    cache: Tensor

    def __init__(self, layers: int, pages: int) -> None:
        super().__init__()
        self.qkv = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(layers))
        self.register_buffer("cache", torch.zeros(layers, 2, pages, PAGE, HEADS, HEAD_SIZE))

    def forward(self, x: Tensor, page_table: Tensor, lengths: Tensor) -> Tensor:
        """x: [requests, WIDTH]; page_table: [requests, pages each]; lengths: [requests]."""
        page = page_table.gather(1, lengths[:, None] // PAGE)[:, 0]
        visible = torch.arange(page_table.shape[1] * PAGE) <= lengths[:, None, None, None]
        for layer, qkv in enumerate(self.qkv):
            q, k, v = qkv(x).view(-1, 3, HEADS, HEAD_SIZE).unbind(1)
            self.cache[layer, 0, page, lengths % PAGE] = k
            self.cache[layer, 1].index_put_((page, lengths % PAGE), v)
            keys, values = self.cache[layer, :, page_table].flatten(2, 3).transpose(2, 3)
            seen = nn.functional.scaled_dot_product_attention(q[:, :, None], keys, values, visible)
            x = x + seen.flatten(1)
        return x


def make_step(backend: str, pages: int = 2048) -> Callable[[], Tensor]:
    torch.manual_seed(0)
    model = torch.compile(Decoder(2, pages), backend=backend, fullgraph=True)
    page_table = torch.randperm(pages)[:32].view(8, 4)
    lengths = torch.randint(PAGE, (8,))

    @torch.no_grad()
    def step() -> Tensor:
        lengths.add_(1).remainder_(4 * PAGE)
        return model(torch.randn(8, WIDTH), page_table, lengths)

    return step


if __name__ == "__main__":
    decode = make_step(sys.argv[1] if len(sys.argv) > 1 else "pypto")
    decode()
    start = time.perf_counter()
    outputs = [decode() for _ in range(20)]
    print(f"{(time.perf_counter() - start) * 50:.2f} ms a step; mean {outputs[-1].mean():.4f}")
