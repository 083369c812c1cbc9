"""Calls that take each CPU strategy with the usual thresholds, and orders for their indices."""

import torch

F64, F32, F16, BF16 = torch.float64, torch.float32, torch.float16, torch.bfloat16
# strategy, threads, dtype, shape, positions, accumulate, options
CASES = [
    ("serial", 1, F32, [5000, 33], 700, True, {}),
    ("serial", 1, F32, [20000, 257], 700, False, {}),
    ("tables", 1, F32, [50], 3000, True, {}),
    ("serial", 1, BF16, [900_000], 3000, True, {}),
    ("serial", 2, F16, [70_000, 7], 3000, True, {}),
    ("tables", 2, F16, [40, 3], 9000, True, {"accumulate_dtype": F16}),
    ("tables", 2, BF16, [700], 3000, True, {}),
    ("tables", 1, F16, [90, 7], 3000, True, {"accumulate_dtype": F32}),
    ("tables", 2, torch.int16, [300], 30_000, True, {}),
    ("tables", 3, torch.bool, [5000], 40_000, True, {}),
    ("columns", 3, F32, [20, 9001], 30, True, {}),
    ("columns", 2, F32, [8, 4099], 50, True, {"accumulate_dtype": F64}),
    ("positions", 3, torch.uint8, [70000, 256], 2000, False, {"unique_indices": True}),
    ("buckets", 3, F32, [9000, 512], 900, False, {}),
    ("buckets", 5, BF16, [60, 130], 4000, True, {"accumulate_dtype": BF16}),
    ("buckets", 2, F32, [600, 260], 2000, True, {"accumulate_dtype": F64}),
    ("segments", 2, BF16, [600, 520], 2000, True, {}),
    ("segments", 1, F16, [3000, 300], 4000, True, {}),
    ("buckets", 2, torch.float64, [2**22], 50_000, True, {}),
    ("buckets", 8, torch.int8, [999], 100_000, False, {}),
]


def draw_places(draw, places, count):
    if draw == "unique":
        return torch.randperm(places)[:count]
    if draw == "zipf":
        return (places ** torch.rand(count)).long() - 1
    index = torch.randint(places, (count,))
    if draw == "ring":
        return (torch.arange(count) + places // 3) % places
    if draw == "corner":
        return torch.randint(places // 8 + 1, (count,)).index_fill_(
            0, torch.tensor([9]), places - 1
        )
    if draw == "nearly sorted":
        return index.sort().values.index_fill_(0, torch.tensor([count - 7]), index.min())
    return {"uniform": index, "sorted": index.sort().values, "same": index[:1].repeat(count)}[draw]
