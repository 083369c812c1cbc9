"""What the programs are made of.

Sources are the tables x and y, with the indices s and t. Targets are out and z, with the index d.
w and e have a row for each position, c is one row, and `small` and `linear` are matrices. There are
E positions, and a row has W elements, which `axes` shapes into up to four axes.
"""

import torch

import pypto_ext
from pypto_ext import torch_scatter

READS = [
    "{0}[{1}]",
    "{0}[{1}]",
    "{0}.index_select(0, {1})",
    "{0}.gather(0, {1}[:, None].expand(-1, W))",
    "F.embedding({1}, {0})",
    "{0}.T[:, {1}].T",
    "flat(middle(middle(axes({0})).contiguous().index_select(1, {1})))",
    "flat(axes({0})[{1}])",
]
TABLES = ["({} * 1.3)", "{}.tanh()", "{}.flip(1)", "{}.clone()", "({} + c)", "{}.relu()"]
CONSTANT_INDICES = [
    "torch.zeros(E, dtype=torch.long)",
    "({0} * 0)",
    "torch.zeros_like({0})",
]

# In each, {m} is a message of [E, W], and {g} a gather.
STEPS = {
    "scale": ["({m} * w)", "(w * {m})", "({g} * w)", "({m} * e)", "({m} * c)", "({m} * 1.3)"],
    "arithmetic": [
        *["({m} + {m})", "({g} * {m})", "({g} - 2 * {m})", "({m} / (1 + {g} ** 2))", "({m} + c)"],
        *["(1.5 - {m})", "torch.add({m}, {g}, alpha=0.3)", "({m} / W)", "(-{m})"],
        "({g} * w[:, 0].sum().detach().clamp(1, 2))",
    ],
    "selection": [
        *["{m}.relu()", "F.leaky_relu({m}, 0.2)", "{m}.clamp(-0.75, 0.875)", "{m}.abs()"],
        *["torch.where((w > 0) | (e < -1), {m}, {g})", "torch.maximum({m}, e)", "({m} * e.sign())"],
        "({m} * (({g} > 0) < (e > 0)))",
    ],
    "functions": [
        *["{m}.sigmoid()", "{m}.tanh()", "F.silu({m})", "F.gelu({m})", "(-{m} ** 2).exp()"],
        *["({m} ** 2 + 1).log()", "({m} ** 2 + 1).rsqrt()", "{m}.sin()", "({m} ** 2 + 1).pow(0.3)"],
        *["F.softplus({m})", "({m} * (e * 4).floor())"],
    ],
    "ties": [
        "(({g} == {g}) * {g})",
        "(({target} == {source}) * {source})",
        "(({target} == {source}).to(dtype) * {source}.long())",
    ],
    "cast": [
        *["{m}.to(half).to(dtype)", "{m}.double().to(dtype)", "({g} * w.to(half)).to(dtype)"],
        *["{g}.long().to(dtype)", "({m} + (e * 4).long() % 3).to(dtype)"],
    ],
    "cat": [
        "torch.cat([{m}[:, 1:], {g}[:, :1]], 1)",
        "torch.cat([{m}, {g}], 1).view(E, 2, W).sum(1)",
        "F.pad({m}[:, 1:], (1, 0), value=0.5)",
        "torch.stack([{m}, {g}], 2).flatten(1)[:, W:]",
    ],
    "fixed columns": [
        "({m} * torch.cat([{g}, {g}], 1)[:, 1, None])",
        "({m} * torch.cat([{g}, e], 1)[:, :12].mean(1, True))",
        "({g} + torch.cat([e, {m}], 1)[:, -5::2].sum(1, True))",
        "({m}[:, -1:] * {g})",
    ],
    "view": [
        *["{m}.flip(1)", "({m}.T * w.T).T", "{m}.T.contiguous().T", "{m}.roll(1, 1)"],
        "({m}[:, None] * w[:, None])[:, 0]",
    ],
    "row sum": [
        "(({m} * {g}).sum(1, keepdim=True).tanh() * e)",
        "({g} - {m}.mean(-1, keepdim=True))",
        "({m} / ({g}.square().sum(1)[:, None] + 1).sqrt())",
    ],
    "axes": [
        "flat(axes({m}) * (axes({g}) * axes(e)).sum(-1, keepdim=True).sigmoid())",
        "flat(axes({m}) - axes({g}).mean(1, keepdim=True))",
        "flat(axes({m}).transpose(1, -1))",
        "flat(axes({m}).movedim(1, -1) * axes({g})[:, :1].movedim(1, -1))",
        "flat(axes({m}).flip(-1) * axes({g})[..., :1])",
    ],
    "index of two dimensions": ["({m} + x[torch.stack([s, t], 1)].tanh().sum(1))"],
    "softmax": ["(softmax(({m} * e).sum(1, keepdim=True), d, z) * {g})", "softmax({m}, d, z)"],
    "gathered back": ["({g} - total({m}, d, z)[d] / 9)", "({g} * total({m}, s, x)[s].tanh())"],
    "small product": [
        "({m}[:, :, None] * (e[:, :1] * w * small[0] @ small)[:, None]).flatten(1)[:, :W]",
        "flat(torch.bmm(heads({m}) @ heads({g}).mT / W, heads(e)))",
    ],
    "linear": [
        "F.linear(torch.cat([{source}, {target}], 1), linear[:, : 2 * W], c[0])",
        "F.linear(torch.cat([{target}, {source}, e], 1), linear)",
        "({m}.to(dtype) @ linear[:, :W])",
    ],
    "linear of terms": [
        "wide({source} - {source}, linear)",
        "wide(far(x)[s] - far(x)[t], linear)",
        "wide(torch.cat([torch.add({source}, {target}, alpha=0.3), {m}], 1), linear)",
        "wide(torch.cat([{source} * w, -{target} / 3, c.expand(E, W)], 1), linear)",
        "wide(({source} - {source}) / (w.detach().abs() + 1), linear)",
        "wide(torch.cat([{m}, {source} + c], 1)[:, 1:], linear)",
        "wide(torch.cat([heads(x)[s], heads(e), heads(y)[t]], 2)[:, -1], linear)",
        "wide(torch.cat([{source}, {target}], 1).split([W // 2, W, W - W // 2], 1)[1], linear)",
        "wide(torch.cat([x[near(s, t)] - e[:, None], y[near(t, s)]], 2), linear).tanh().sum(1)",
        "wide(far(x)[near(s, t)] - far(x)[s][:, None], linear).relu().mean(1)",
    ],
    "neighbours": [
        "(x[near(s, t)] * {m}[:, None]).sum(1)",
        "(y[near(s, t)].tanh() - {g}[:, None]).mean(1, True)[:, 0]",
        "(x[near(s, t)] * w[:, None]).max(1).values",
        "(x[near(s, t)] + e[:, None]).amin(1)",
        "({m} * x[near(s, t).flatten()].view(E, 5, W).min(1).indices.to(dtype))",
        "(x[near(s, t)].softmax(1) * y[near(t, s)]).sum(1)",
        "y.T[:, near(s, t)].relu().max(2)[0].T",
    ],
    "groups": [
        "ts.scatter_softmax({m}, d, 0, z.shape[0])",
        "ts.scatter_log_softmax({m}.T, d, 1, dim_size=z.shape[0]).T",
        "({g} - ts.scatter_mean({m}, d, 0, None, z.shape[0])[d])",
        "ts.gather_coo(ts.scatter_sum({m}, spread(d, e), 0, None, z.shape[0]).tanh(), d)",
        "(ts.scatter_max({g} * w, d, 0, None, z.shape[0])[0][d] + {m})",
    ],
    "batched gather": [
        "batches(x, y).gather(1, batches(s, t)[..., None].expand(2, E, W)).prod(0)",
        "(batches(x, y)[torch.arange(2)[:, None], batches(s, t) - x.shape[0]] * {m}).sum(0)",
    ],
    "uncaptured": ["{m}.cumsum(1).tanh()", "torch.atan2({m}, c.abs() + 1)"],
}

# Each is in place on h. Where h is no input, the graph is that of the functional form.
WRITES = {
    "sum": [
        "h.index_add_(0, d, m)",
        "h.index_add_(0, d, m)",
        "h.T.index_add_(1, d, m.T)",
        "h.index_put_((d,), m, True)",
        "h.scatter_add_(0, spread(d, m), m)",
        "ours(h, d, m, 'sum', True)",
    ],
    "middle axis": ["h.copy_(flat(middle(middle(axes(h)).index_add(1, d, middle(axes(m))))))"],
    "alpha": ["h.index_add_(0, d, m, alpha=0.3)"],
    "skip": ["skipping(h, d - 1, m)"],
    "mean": ["h.scatter_reduce_(0, spread(d, m), m, 'mean', include_self={own})"],
    "extreme": [
        "h.scatter_reduce_(0, spread(d, m), m, 'amax', include_self={own})",
        "h.index_reduce_(0, d, m, 'amin', include_self={own})",
        "ours(h, d, m, 'amax', {own})",
    ],
    "product": [
        "h.index_reduce_(0, d, 1 + m.detach().tanh() / (E + 8), 'prod', include_self={own})"
    ],
    "overwrite": ["h.index_copy_(0, d, m)", "assign(h, d, m)", "h.index_fill_(0, d, 3)"],
    "narrow": ["h[:, 0].index_add_(0, d, m.sum(1)).index_add_(0, d.flip(0), m[:, 0])"],
    "several indices": ["h.index_put_((d, s % W), m[:, -1], accumulate=True)"],
    "positions in two dimensions": [
        "h.index_put_((torch.stack([d, d.flip(0)], 1),), torch.stack([m, m * e], 1), True)",
        "h.index_put_((torch.stack([d, d.flip(0)]),), y[torch.stack([s, t])] * m, True)",
    ],
    "torch_scatter": [
        "ts.scatter_sum(m, d, 0, h)",
        "h += ts.scatter_mean(m, d, 0, None, h.shape[0])",
        "h += ts.scatter_logsumexp(m, d, 0, None, h.shape[0])",
        "h += ts.segment_csr(m, pointers(m, h), reduce='mean')",
    ],
    "winners": [
        "h += ts.scatter_min(m, d, 0, None, h.shape[0])[0]",
        "h += ts.scatter_max(m.T, d, 1, None, h.shape[0])[0].T",
        "h.copy_(ts.scatter_max(m, d, 0, h.clone())[0])",
        "h += ts.scatter_max(m * 0 + y[s], d, 0, None, h.shape[0])[1].to(dtype) / max(E, 1)",
        "h += ts.segment_max_csr(m, pointers(m, h))[0]",
    ],
    "batched scatter": [
        "h += batched(h, d, m, e, 'sum')",
        "h += batched(h, d, m, e, 'mean')",
        "h += batched(h, d, m, e, 'amax')",
        "h += ts.scatter_sum(batches(m, e), batches(d, d.flip(0)), 1, None, h.shape[0]).sum(0)",
    ],
    "constant index": ["h.index_add_(0, torch.zeros(E, dtype=torch.long), m)"],
    # These relate a size that may be dynamic to a fixed one. They need few enough positions.
    "prefix": [
        "assign(h[:E].T, columns(h), m.T[columns(h)])",
        "ours(h[:E], d % E, m, 'sum', True)",
        "h[:E].index_add_(0, d % E, m)",
        "h.scatter_add_(0, spread(d, m), torch.ones({targets}, W, dtype=dtype))",
    ],
}
UPDATES = {
    "x": ["x.mul_(0.5)", "x.index_add_(0, t, e.detach())", "x[:, :1].zero_()"],
    "y": ["y.add_(1)"],
    "z": ["z.neg_()"],
    "c": ["c.add_(1)"],
    "t": ["t.zero_()"],
}
ALSO_RETURNED = ["m", "m.sum(0)", "m.sum(1)", "(m > 99)"]


def spread(index, like):
    return index[:, None].expand_as(like)


def columns(table):
    return torch.arange(table.shape[1]).flip(0)


def flat(rows):
    return rows.flatten(1)


def middle(rows):
    return rows.transpose(0, 1)


def total(m, index, like):
    return m.new_zeros(like.shape[0], m.shape[1]).index_add(0, index, m)


def softmax(m, index, like):
    zeros = m.new_zeros(like.shape[0], m.shape[1])
    top = zeros.scatter_reduce(0, spread(index, m), m.detach(), "amax", include_self=False)
    m = (m - top.index_select(0, index)).exp()
    return m / (total(m, index, like) + 1e-16).index_select(0, index)


def near(s, t):
    return torch.stack([s, t, s.flip(0), t.roll(1), s.roll(2)], 1)


def far(table):
    """Its differences are exact in float32, but not those of its products."""
    return (table.detach() * 4).floor() / 4 + (4096 if table.itemsize > 2 else 0)


def wide(rows, linear):
    """A linear layer whose matrix is too large for a loop."""
    weights = linear[:, : rows.shape[-1]]
    result = torch.nn.functional.linear(
        rows, weights.repeat(24, 1), weights[:, :1].sum(1).repeat(24)
    )
    return result[..., : len(linear)]


def batches(*parts):
    return torch.stack(parts)


def batched(like, index, m, e, reduce):
    values, zeros = batches(m, e), m.new_zeros(2, *like.shape)
    index = batches(index, index.flip(0))[..., None].expand_as(values)
    return zeros.scatter_reduce(1, index, values, reduce, include_self=False).sum(0)


def pointers(m, like):
    """They leave the first positions out."""
    return (torch.arange(1, like.shape[0] + 2) * m.shape[0]) // (like.shape[0] + 1)


def scope(outer_axes):
    """The names that a program uses, for rows with these axes ahead of their last."""
    count = torch.Size(outer_axes).numel()

    def axes(rows):
        return rows.reshape(rows.shape[0], *outer_axes, rows.shape[1] // count)

    def heads(rows):
        return rows.reshape(rows.shape[0], count, rows.shape[1] // count)

    functions = (spread, columns, flat, middle, total, softmax, axes, heads)
    functions += (near, far, wide, batches, batched, pointers)
    modules = {"torch": torch, "F": torch.nn.functional, "ts": torch_scatter}
    return {**modules, **{f.__name__: f for f in functions}}


def _assign(table, index, values):
    table[index] = values


def _ours(table, index, values, reduce, own):
    pypto_ext.index_put_(table, index, values, reduce=reduce, include_self=own)


def _theirs(table, index, values, reduce, own):
    table.scatter_reduce_(0, spread(index, values), values, reduce, include_self=own)


def _skipping(table, index, values):
    pypto_ext.index_put_(table, index, values, True, skip_out_of_bounds=True)


def _masking(table, index, values):
    table.index_add_(0, index.clamp(min=0), torch.where(index[:, None] < 0, 0, values))


# Three spellings of a program: for the backend; for eager mode, with our gradient of an assignment;
# and without this package.
SPELLINGS = {
    "compiled": {"ours": _ours, "assign": _assign, "skipping": _skipping},
    "eager": {"ours": _ours, "assign": pypto_ext.index_put_, "skipping": _skipping},
    "stock": {"ours": _theirs, "assign": _assign, "skipping": _masking},
}
