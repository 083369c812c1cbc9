"""Compiles writes with the real passes of Ascend's graph compilers, and runs the graphs on the CPU.

`python -m tests.workers.vendor_compilers FOLDER COMPILER`, where FOLDER is torch_npu/dynamo of a
wheel. Only the native parts of torch_npu are mocked.
"""

import atexit
import importlib
import itertools
import sys
from unittest import mock

import torch
import torch.nn.functional as F

import pypto_ext as pypto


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


# With each, how many of its writes the compiler makes in place, at least.
PROGRAMS = {
    read_back: 1,
    twice: 1,
    two_caches: 2,
    as_a_limit: 1,
    as_a_mask: 1,
    copied_back: 1,
    from_itself: 1,
    through_views: 0,
    into_a_temporary: 0,
}


def load(folder, name):
    sys.path.insert(0, folder)
    torch.npu = sys.modules["torch_npu"] = mock.MagicMock()
    sys.modules["torchair.core._torchair"] = mock.MagicMock()
    # Their exit handlers need a card.
    with mock.patch.object(atexit, "register", lambda function, *args, **more: function):
        return importlib.import_module(name)


def backend_of(compiler, inplace_pass):
    config = compiler.CompilerConfig()
    if compiler.__name__ == "npugraph_ex":
        # With inplace_pass off, these are vllm-ascend's.
        config.force_eager, config.inplace_pass = True, inplace_pass
        config.clone_input = config.clone_output = config.pattern_fusion_pass = False
    else:
        config.mode, config.debug.run_eagerly = "reduce-overhead", True
        config.debug.aclgraph.disable_reinplace_inplaceable_ops_pass = not inplace_pass
        config.experimental_config.pattern_fusion_pass = False
    return compiler.get_npu_backend(compiler_config=config)


def main(folder, name):
    compiler = load(folder, name)
    for (program, in_place), inplace_pass in itertools.product(PROGRAMS.items(), (False, True)):
        torch.compiler.reset()
        compiled = torch.compile(program, backend=backend_of(compiler, inplace_pass), dynamic=False)
        ours = [torch.randn(8, 8), torch.randn(8, 8), torch.tensor([5, 2]), torch.randn(2, 8)]
        eager = [each.clone() for each in ours]
        for _ in range(2):
            with torch.profiler.profile() as profile:
                result = compiled(*ours)
            torch.testing.assert_close((result, ours), (program(*eager), eager))
        names = [event.name for event in profile.events()]
        assert names.count("pypto::_put_in_view_") >= in_place, program.__name__
    print("all are right")


if __name__ == "__main__":
    main(*sys.argv[1:])
