"""Compiles writes with the real passes of Ascend's graph compilers, and runs the graphs on the CPU.

`python -m tests.workers.npugraph_ex FOLDER COMPILER`, where FOLDER has the files of torch_npu's
wheel. COMPILER is npugraph_ex, or torchair for the mode from which that has grown. With a
first and an end seed after it, the programs are those of tools/programs.py.
"""

import collections
import functools
import itertools
import math
import sys
from unittest import mock

import check_compiled
import torch
import torch.nn.functional as F

import pypto_ext as pypto
from pypto_ext.compile.in_place import rewrite
from tests.npu import vendor


def read_back(cache, other, index, rows):
    pypto.index_put_(cache, index, rows)
    return cache[index] * 2


def twice(cache, other, index, rows):
    pypto.index_put_(cache, index, rows)
    pypto.index_put_(cache, index + 1, rows, True)
    return cache.sum(0)


def two_caches(cache, other, index, rows):
    pypto.index_put_(cache, index, rows, skip_out_of_bounds=True, unique_indices=True)
    pypto.index_put_(other, index, rows, reduce="amax")
    return cache * other


def as_a_limit(cache, other, index, rows):
    pypto.index_put_(cache, index, rows)
    return other.clamp(min=other * 0 - 9, max=cache)


def as_a_mask(cache, other, index, rows):
    pypto.index_put_(cache, index, rows)
    return F.scaled_dot_product_attention(other[None], other[None], other[None], cache[None])


def copied_back(cache, other, index, rows):
    cache.copy_(pypto.index_put(cache, index, rows, reduce="mean"))
    return other.clamp(min=other * 0 - 9, max=cache)


def from_itself(cache, other, index, rows):
    pypto.index_put_(cache, index, cache, True, values_index=index.flip(0))
    return cache + 1


def through_views(cache, other, index, rows):
    pypto.index_put_(cache[1:], index, rows)
    pypto.index_put_(other.view(-1).unfold(0, 8, 4), index, rows, True)
    return cache * other


def into_a_temporary(cache, other, index, rows):
    return pypto.index_put_(cache * 2, index, rows).clamp(max=other), cache + 1


def layers(cache, other, index, rows):
    """A paged decoder's step, with keys and values in one tensor for all its layers."""
    for layer in cache.view(2, 2, 1, 2, 8):
        for pages in (layer[0], layer[1]):
            pypto.index_put_(pages.view(-1, 8), index[:1] % 2, rows[:1])
        rows = rows + (rows @ layer[0, 0].T).softmax(1) @ layer[1, 0]
    return rows


def old_and_new(cache, other, index, rows):
    new = pypto.index_put(cache[2:], index, rows)
    both = cache[2:] - new
    cache[2:] = new
    return both


def returned(cache, other, index, rows):
    pypto.index_put_(cache[1:], index, rows)
    return cache[2:]


def a_snapshot(cache, other, index, rows):
    pypto.index_put_(cache[1:], index, rows)
    kept = cache.clone()
    pypto.index_put_(cache[:7], index, rows * 2)
    return kept


def into_a_cat(cache, other, index, rows):
    doubled = cache * 2
    joined = torch.cat([doubled, other * 3])
    pypto.index_put_(other, index, rows)
    return joined, pypto.index_put_(doubled, index, rows) + 1


def then_pytorchs(cache, other, index, rows):
    pypto.index_put_(cache[1:], index, rows)
    row = cache[3]
    new = cache.index_put((index + 1,), rows * 2)
    result = row * new[3]
    cache.copy_(new)
    return result


# These make no copy of a cache.
IN_PLACE = [read_back, two_caches, as_a_limit, as_a_mask, copied_back]
WITH_OUR_PASS = [twice, layers]
OTHERS = [through_views, into_a_temporary, old_and_new, returned, a_snapshot, into_a_cat]
OTHERS += [from_itself, then_pytorchs]


def backend_of(compiler, name, inplace_pass):
    config = compiler.CompilerConfig()
    if name == "npugraph_ex":
        # With inplace_pass off, these are the settings that vllm-ascend uses.
        config.force_eager, config.inplace_pass = True, inplace_pass
        config.clone_input = config.clone_output = config.pattern_fusion_pass = False
    else:
        config.mode, config.debug.run_eagerly = "reduce-overhead", True
        config.debug.aclgraph.disable_reinplace_inplaceable_ops_pass = not inplace_pass
        config.experimental_config.pattern_fusion_pass = False
    return compiler.get_npu_backend(compiler_config=config)


def run(program, backend, dynamic=False):
    """The sizes of what the second call copies."""
    torch.compiler.reset()
    compiled = torch.compile(program, backend=backend, dynamic=dynamic)
    ours = [torch.randn(8, 8), torch.randn(8, 8), torch.tensor([5, 2]), torch.randn(2, 8)]
    eager = [each.clone() for each in ours]
    for _ in range(2):
        with torch.profiler.profile(record_shapes=True) as profile:
            result = compiled(*ours)
        torch.testing.assert_close((result, ours), (program(*eager), eager))
    copies = [each for each in profile.events() if each.name == "aten::copy_"]
    return [math.prod(each.input_shapes[0]) for each in copies]


def chosen(compiler, name):
    in_place = IN_PLACE + WITH_OUR_PASS * (name == "npugraph_ex")
    programs = [*IN_PLACE, *WITH_OUR_PASS, *OTHERS]
    for program, inplace_pass in itertools.product(programs, (False, True)):
        copied = run(program, backend_of(compiler, name, inplace_pass))
        assert program not in in_place or 64 not in copied, program.__name__
    # torchair shows what happens without our pass.
    copied = run(layers, backend_of(compiler, name, False), dynamic=True)
    assert (64 in copied) == (name == "torchair")


def generated(compiler, seeds):
    """Whole storages are compared. npugraph_ex gets some of these wrong without our pass too."""
    from pypto_ext.compile.ascend import in_place

    counts = collections.Counter()
    for seed in seeds:
        program = check_compiled.generate(seed)
        program.gradient = "nothing"
        check_compiled.COMPILERS["npugraph_ex"] = backend_of(compiler, "npugraph_ex", seed % 2 == 0)
        differs = functools.partial(check_compiled.difference, program, "npugraph_ex", True, set())
        with mock.patch.object(rewrite, "_replay", wraps=rewrite._replay) as writes:
            fault = differs()
        if fault:
            with mock.patch.object(in_place, "_write_in_place"):
                assert differs(), f"seed {seed}\n{program.source(True)}\n{fault}"
        counts["wrong without us" if fault else "in place" if writes.called else "left alone"] += 1
    print(counts)
    assert counts["in place"] >= len(seeds) / 8


def main(folder, name, *seeds):
    vendor.start(folder)
    compiler = vendor.compiler(name)
    if seeds:
        generated(compiler, range(*map(int, seeds)))
    else:
        chosen(compiler, name)
    print("all are right")


if __name__ == "__main__":
    main(*sys.argv[1:])
