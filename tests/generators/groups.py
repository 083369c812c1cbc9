"""Generated calls of torch_scatter's functions, against loops that say what each means.

With --peer, each is also compared with the package of that name, which must be installed.
"""

import dataclasses
import importlib
import random

import torch

from pypto_ext import torch_scatter
from tests import reach
from tests.generators.command import run_seeds
from tests.oracle import assert_same

NAMES = [name for name in torch_scatter.__all__ if name.count("_") > 1 or name[1] in "ca"]
NAMES.remove("scatter")
COMPOSITES = ("softmax", "log_softmax", "logsumexp", "std")
NEED_SIZE = ("mean", "std", "logsumexp")
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
INF = torch.inf


@dataclasses.dataclass
class Call:
    name: str
    src: torch.Tensor
    # An index, or pointers.
    given: torch.Tensor
    options: dict
    dim: int
    # For each element of the positions' side, its group or -1.
    entries: torch.Tensor
    groups: int
    facts: set

    @property
    def kind(self):
        if self.name.startswith("gather"):
            return "gather"
        kind = self.name.split("_", 1)[1].removesuffix("_coo").removesuffix("_csr")
        return "sum" if kind == "add" else kind

    def run(self, package=torch_scatter, device="cpu", src=None, out=None):
        options = dict(self.options)
        if "out" in options:
            options["out"] = options["out"].to(device).clone() if out is None else out
        src = self.src.to(device) if src is None else src
        result = getattr(package, self.name)(src, self.given.to(device), **options)
        result = result if isinstance(result, tuple) else (result,)
        assert self.kind == "std" or result[0] is options.get("out", result[0])
        return result


def _shuffled_strides(rng, tensor):
    order = rng.sample(range(tensor.dim()), tensor.dim())
    return tensor.permute(order).contiguous().permute([order.index(d) for d in range(len(order))])


def _numbers(rng, shape, dtype, facts):
    if not dtype.is_floating_point:
        info = torch.iinfo(dtype)
        numbers = torch.randint(max(info.min, -9), 10, shape, dtype=dtype)
        odd = [info.min, info.max]
    else:
        numbers = torch.randn(shape, dtype=torch.float64)
        numbers = (numbers.round() if "ties" in facts else numbers).to(dtype)
        odd = [torch.nan, INF, -INF, -INF, torch.finfo(dtype).min, torch.finfo(dtype).max, -0.0]
    for each in rng.sample(odd, 2) if "odd values" in facts else ():
        numbers[torch.rand(shape) < 0.25] = each
    return _shuffled_strides(rng, numbers) if "strides" in facts else numbers


def _draw_index(rng, name, shape, dim, groups, facts):
    """What the function is given, and the entry of each element."""
    leading = [rng.choice([size, size, 1]) for size in shape]
    if name.startswith("scatter"):
        rank = rng.choice([1, rng.randint(1, len(shape)), len(shape)])
        own = [rng.choice([shape[dim]] * 9 + [1])] if rank == 1 else leading[:rank]
        index = torch.randint(max(groups, 1), own)
        lined = [1] * dim + own if rank == 1 else own
    else:
        lined = [*leading[:dim], shape[dim]]
        index = torch.randint(max(groups, 1), lined).sort().values
    lined = lined + [1] * (len(shape) - len(lined))
    if name.endswith("csr"):
        pointers = torch.randint(shape[dim] + 1, (*leading[:dim], groups + 1)).sort().values
        if rng.random() < 0.6 and groups:
            pointers[..., 0], pointers[..., -1] = 0, shape[dim]
        elif name == "gather_csr" and "out" not in facts:
            pointers[..., -1] = shape[dim]
        index = (torch.arange(shape[dim])[:, None] >= pointers[..., None, :]).sum(-1) - 1
        index[index == groups] = -1
        facts.update(["positions in no segment"] * bool((index < 0).any()))
        return pointers, index.view(lined).expand(shape)
    entries = index.view(lined).expand(shape)
    if name.startswith("scatter") and rng.random() < 0.15:
        facts.add("expanded")
        return entries, entries
    return index, entries


def draw(rng, name=None, dtypes=(*FLOATS, *FLOATS[:2] * 2, *INTEGERS), longest=70):
    torch.manual_seed(rng.getrandbits(32))
    name = name or rng.choice(NAMES)
    chances = {"out": 0.3, "strides": 0.3, "ties": 0.4, "odd values": 0.25, "int32 index": 0.1}
    facts = {fact for fact, chance in chances.items() if rng.random() < chance}
    if name.endswith("softmax"):
        facts.discard("out")
    if name.endswith(("softmax", "logsumexp")):
        dtypes = [dtype for dtype in dtypes if dtype.is_floating_point]
    dtype = rng.choice(dtypes)
    if name == "scatter_std":
        facts -= {"odd values", "out"} if not dtype.is_floating_point else {"odd values"}
    shape = [rng.choice([1, 2, 2, 3, 3, 4, 5] * 5 + [0]) for _ in range(rng.randint(1, 4))]
    dim = rng.randrange(len(shape))
    if len(shape) <= 3 and rng.random() < 0.4:
        shape[-1] = rng.choice([8, 9, 17, 40, 300] if dim < len(shape) - 1 else [9])
    shape[dim] = rng.choice([shape[dim], rng.randint(1, longest)])
    groups = rng.choice([1, 2, 3, 7, 20] + [0] * (shape[dim] == 0 or name.endswith("csr")))
    given, entries = _draw_index(rng, name, shape, dim, groups, facts)
    given = given.int() if "int32 index" in facts else given
    if "strides" in facts and "expanded" not in facts:
        given = _shuffled_strides(rng, given)

    options = {}
    if name.startswith("scatter"):
        options["dim"] = rng.choice([dim, dim - len(shape)])
    if not name.endswith("csr") and name != "gather_coo" and "out" not in facts:
        if rng.random() < 0.6:
            options["dim_size"] = groups
        else:
            facts.add("size from the index")
            known = entries if name.startswith("scatter") else given.expand(shape[: dim + 1])
            groups = int(known.max()) + 1 if known.numel() else 0
    if name == "scatter_std":
        options["unbiased"] = rng.random() < 0.5
    table = [groups if d == dim else size for d, size in enumerate(shape)]
    shapes = (table, shape) if name.startswith("gather") else (shape, table)
    if "out" in facts:
        out = _numbers(rng, shapes[1], dtype, facts)
        options["out"] = out.abs() if name == "scatter_std" else out
    facts.update(
        ["empty"] * (0 in shape or groups == 0), ["several dimensions"] * (given.dim() > 1)
    )
    src = _numbers(rng, shapes[0], dtype, facts)
    return Call(name, src, given, options, dim, entries, groups, facts)


def _fold(call, table, values, step):
    """table[entry] = step(table[entry], value, position), one position after another."""
    numbers = torch.arange(call.groups).view(-1, *[1] * (values.dim() - call.dim - 1))
    for p in range(values.shape[call.dim]):
        here = call.entries.narrow(call.dim, p, 1) == numbers
        table = torch.where(here, step(table, values.narrow(call.dim, p, 1), p), table)
    return table


def _table(call, value, dtype):
    shape = [call.groups if d == call.dim else size for d, size in enumerate(call.entries.shape)]
    return torch.full(shape, value, dtype=dtype)


def _read(call, table):
    padded = torch.cat(
        [table.sum(call.dim, keepdim=True).to(table.dtype).detach().zero_(), table], call.dim
    )
    return padded.gather(call.dim, (call.entries + 1).clamp_max(call.groups))


def _total(call, values, start=None):
    wide = values.float() if values.dtype in FLOATS[2:] else values
    table = _table(call, 0, wide.dtype) if start is None else start.to(wide.dtype)
    return _fold(call, table, wide, lambda old, value, _: old + value).to(values.dtype)


def _extremes(call, src, out):
    count, is_float = src.shape[call.dim], src.is_floating_point()
    info = (torch.finfo if is_float else torch.iinfo)(src.dtype)
    best = (
        _table(call, info.min if call.kind == "max" else info.max, src.dtype)
        if out is None
        else out
    )
    if out is None and call.name.endswith("csr") and src.dtype in FLOATS[2:]:
        best = best * INF
    found, selected = _table(call, count, torch.long), _total(call, torch.ones(src.shape)) > 0
    numbers = torch.arange(call.groups).view(-1, *[1] * (src.dim() - call.dim - 1))
    for p in range(count):
        value = src.narrow(call.dim, p, 1)
        wins = value > best if call.kind == "max" else value < best
        wins = wins if is_float or out is not None else wins | (found == count)
        wins = wins & (call.entries.narrow(call.dim, p, 1) == numbers)
        best, found = torch.where(wins, value, best), torch.where(wins, p, found)
    has_value = selected if call.name.endswith("csr") else found < count
    return (best if out is not None else torch.where(has_value, best, 0)), found


def _composite(call, src, out):
    """In float64."""
    values, counts = src.double(), _total(call, torch.ones(src.shape, dtype=torch.float64))
    old = None if out is None else out.double()
    if call.kind == "std":
        deviations = values - _read(call, _total(call, values) / counts.clamp_min(1))
        divisor = (counts - int(call.options["unbiased"])).clamp_min(1) + 1e-6
        variance = _total(call, deviations**2, old) / divisor
        return torch.where(variance == 0, 0, torch.where(variance == 0, 1, variance).sqrt())
    start = _table(call, -INF, torch.float64) if old is None else old
    top = _fold(call, start, values, lambda old, value, _: torch.maximum(old, value)).detach()
    shift = top.nan_to_num() if call.kind == "logsumexp" else top.nan_to_num(posinf=INF)
    centred = values - _read(call, shift)
    total = _total(call, centred.exp(), None if old is None else (old - shift).exp())
    if call.kind == "logsumexp":
        return torch.where((counts > 0) | (old is not None), (total + 1e-12).log() + top, 0)
    if call.kind == "softmax":
        return centred.exp() / _read(call, total)
    return centred - _read(call, (total + 1e-12).log())


def expected(call, src, out):
    """It is differentiable."""
    kind, is_csr = call.kind, call.name.endswith("csr")
    if kind == "gather":
        rows = _read(call, src)
        if out is None:
            return (rows.narrow(call.dim, 0, 0) if is_csr and src.numel() == 0 else rows,)
        return (torch.where(call.entries >= 0, rows, out),)
    start = None if is_csr else out
    if kind in COMPOSITES:
        result = [
            _composite(call, src, out).to(src.dtype if src.is_floating_point() else FLOATS[0])
        ]
    elif kind in ("min", "max"):
        result = list(_extremes(call, src, start))
    elif kind == "mul":
        table = _table(call, int(src.numel() > 0), src.dtype) if out is None else out
        table, factors = (t.float() if src.dtype in FLOATS[2:] else t for t in (table, src))
        result = [_fold(call, table, factors, lambda old, value, _: old * value).to(src.dtype)]
    else:
        is_widened = kind == "mean" and src.dtype == torch.float16
        result = [_total(call, src.float() if is_widened else src, start)]
    if kind == "mean":
        counts = _total(call, torch.ones(src.shape, dtype=torch.long)).clamp_min(1)
        rounding = "floor" if call.name == "scatter_mean" else "trunc"
        result[0] = result[0].div(
            counts, rounding_mode=None if src.is_floating_point() else rounding
        )
    if is_csr and out is not None and src.numel() == 0:
        result[0] = out
    return (result[0] if kind == "std" else result[0].to(src.dtype), *result[1:])


def assert_results(call, actual, wanted, exactly=True):
    for ours, theirs in zip(actual, wanted, strict=True):
        ours = ours.cpu()
        if not ours.is_floating_point() or (exactly and call.kind not in COMPOSITES):
            nan = torch.nan if ours.is_floating_point() else 0
            assert_same(*(each.masked_fill(each != each, nan) for each in (ours, theirs)))
        else:
            slack = max(30 * torch.finfo(ours.dtype).eps, 1e-11)
            slack = min(slack, 0.06)
            torch.testing.assert_close(ours, theirs, rtol=slack, atol=slack, equal_nan=True)


def derivatives(call, function, device="cpu"):
    """Of src and out: the gradient, and the gradient of that. `function` takes the two."""
    leaves = [each for each in (call.src, call.options.get("out")) if each is not None]
    leaves = [each.to(device, copy=True).requires_grad_() for each in leaves]
    result = function(leaves[0], leaves[1].clone() if leaves[1:] else None)[0]
    found = []
    for scalar in ([result], found):
        total = sum((each.sin() * each.cos().detach()).sum() for each in (*scalar, *leaves))
        found += torch.autograd.grad(total, leaves, create_graph=True)
    return [each.detach().cpu() for each in found]


def check(call, reached, device="cpu"):
    assert_results(call, call.run(device=device), expected(call, call.src, call.options.get("out")))
    reached.update([call.name, str(call.src.dtype), *call.facts])
    # Equal numbers may have a deviation that is only rounding, whose root has any gradient.
    is_smooth = "odd values" not in call.facts and not (call.kind == "std" and "ties" in call.facts)
    if call.src.dtype == torch.float64 and is_smooth:
        ours = derivatives(call, lambda src, out: call.run(torch_scatter, device, src, out), device)
        theirs = derivatives(call, lambda src, out: expected(call, src, out))
        torch.testing.assert_close(ours, theirs)
        reached["second derivatives"] += 1


def _why_not_the_peer(call):
    """Why torch_scatter is no reference: it refuses, crashes, or differs as our manual says."""
    given, src, facts, kind = call.given, call.src, call.facts, call.kind
    out = call.options.get("out")
    reasons = {
        "int32 index": "int32 index" in facts,
        "strided out": out is not None and not out.is_contiguous(),
        "unwritten rows": kind == "gather" and out is None and "positions in no segment" in facts,
        "broadcast gather_coo": call.name == "gather_coo"
        and given.shape[:-1] != src.shape[: call.dim],
        "counts of a broadcast index": kind in ("mean", "std")
        and call.name.startswith("scatter")
        and (1 < given.dim() <= call.dim or given.shape[min(call.dim, given.dim() - 1)] == 1),
        "integer limits": kind in ("min", "max")
        and not src.is_floating_point()
        and ("odd values" in facts or src.dtype == torch.uint8),
        "integer deviations": kind == "std" and not src.is_floating_point(),
        "float16 sums that overflow": kind == "mean"
        and src.dtype == torch.float16
        and "odd values" in facts,
        "infinities and limits": kind in COMPOSITES and "odd values" in facts,
        "logsumexp with out": kind == "logsumexp" and out is not None,
        "a wrong start from out": call.name.endswith("coo")
        and kind != "gather"
        and out is not None
        and bool(given[..., :1].any()),
        "an empty call that it fails on": "empty" in facts
        and (call.name == "gather_coo" or ("size from the index" in facts and kind in NEED_SIZE)),
        "a 16-bit product": call.kind == "mul" and call.src.dtype in FLOATS[2:],
        "no segments": call.name.endswith("csr") and call.groups == 0,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def check_peer(call, reached):
    if reason := _why_not_the_peer(call):
        reached[f"peer left out: {reason}"] += 1
        return
    peer = importlib.import_module("torch_scatter")
    assert peer is not torch_scatter
    ours, theirs = call.run(), list(call.run(peer))
    if len(ours) > 1 and call.name.startswith("segment"):
        # Where nothing wins, it repeats the position from an earlier segment.
        theirs[1] = torch.where(ours[1] == call.src.shape[call.dim], ours[1], theirs[1])
    is_narrow = call.src.dtype in FLOATS[2:]
    assert_results(call, ours, theirs, exactly=not (is_narrow and call.kind == "mean"))
    reached["as the peer"] += 1
    has_zeros = call.kind in ("mul", "std") and "ties" in call.facts
    is_broadcast = call.name.endswith("coo") and call.given.shape != call.src.shape[: call.dim + 1]
    is_odd = call.facts & {"odd values", "out", "empty", "positions in no segment"}
    if call.src.dtype == torch.float64 and not (has_zeros or is_broadcast or is_odd):
        src = call.src.clone().requires_grad_()
        results = [call.run(package, src=src)[0] for package in (torch_scatter, peer)]
        grad = torch.rand_like(results[0])
        ours, theirs = (torch.autograd.grad(each, src, grad)[0] for each in results)
        torch.testing.assert_close(ours, theirs.where(theirs == theirs, ours))
        reached["gradients as the peer's"] += 1


def run_seed(seed, with_peer, reached, device="cpu", **how):
    rng = random.Random(seed)
    call, threads = draw(rng, **how), torch.get_num_threads()
    try:
        torch.set_num_threads(rng.randint(1, 4))
        shrinks = device == "cpu" and rng.random() < 0.7
        with reach.thresholds(**reach.draw_thresholds(rng) if shrinks else {}):
            check(call, reached, device)
        if with_peer:
            check_peer(call, reached)
    except Exception as cause:
        where = f"{call.name} of {call.src.dtype} {list(call.src.shape)}, {sorted(call.facts)}"
        raise AssertionError(f"seed {seed}, {where}: {cause}") from cause
    finally:
        torch.set_num_threads(threads)


if __name__ == "__main__":
    run_seeds(__doc__, "--peer", run_seed)
