"""Runs the NPU's kernels on a GPU, where their programs run at once, against the oracle.

The simulated device plans and launches as usual, and CUDA's Triton takes the interpreter's place:
`python -m tests.gpu.kernels FIRST_SEED CALLS`.
"""

import collections
import ctypes
import random
import sys
import warnings

import torch

import pypto_ext as pypto
from pypto_ext.npu import devices
from pypto_ext.npu.protocol import Compiled
from pypto_ext.planning import NPU_TARGETS
from tests import reach
from tests.generators import calls
from tests.gpu import extension
from tests.npu import test_lean
from tests.oracle import assert_same, oracle

sys.modules["triton.language.extra.cann.extension"] = extension
from pypto_ext.npu.interpreter import Interpreter  # noqa: E402

REACHED = collections.Counter()


def bytes_of(storage):
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    return torch.frombuffer(memory, dtype=torch.uint8)


class OnGpu(Interpreter):
    def compile(self, kernel, variant):
        # A core of an NPU has one thread, so the kernels have no barriers. One warp needs none.
        compiled = kernel.warmup(*variant, grid=(1,), num_warps=1, enable_fp_fusion=False)
        given = dict(zip(kernel.arg_names, variant, strict=True))
        kind = [kernel.__name__, given["STRATEGY"], given.get("REDUCE", "")]
        REACHED["variants"] += 1

        def launch(programs, *arguments):
            storages = [each.untyped_storage() for each in arguments if torch.is_tensor(each)]
            hosts = {each.data_ptr(): bytes_of(each) for each in storages if each.nbytes()}
            copies = {start: host.cuda() for start, host in hosts.items()}

            def moved(each):
                if not torch.is_tensor(each):
                    return each
                start = each.untyped_storage().data_ptr()
                return copies[start].data_ptr() + each.data_ptr() - start if start in copies else 0

            compiled[programs, 1, 1](*map(moved, arguments))
            for start, host in hosts.items():
                host.copy_(copies[start])
            REACHED.update([" ".join(kind), "several programs" if programs > 1 else "one program"])
            REACHED["lean launches"] += given.get("LINES", 0) > 0

        return Compiled(
            list(compiled.src.signature), lambda programs: lambda *each: launch(programs, *each)
        )


BACKENDS = [OnGpu(target) for target in NPU_TARGETS]


def check_lean(rng, device):
    x, indices, values, options = test_lean.draw(rng)
    moved = (x.to(device), [index.to(device) for index in indices], values.to(device))
    with reach.thresholds(max_matched_positions=rng.choice([1, 256])):
        pypto.index_put_(*moved, **options)
    assert_same(moved[0], oracle(x, indices, values, **options))


def check(seed, device):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    devices.install(rng.choice(BACKENDS))
    if seed % 2:
        check_lean(rng, device)
    else:
        calls.check(calls.draw_call(rng, npu=True), rng, device)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:])
    simulated = pypto.sim.enable()
    for seed in range(first, first + count):
        try:
            check(seed, simulated)
        except Exception as error:
            raise AssertionError(f"seed {seed} failed") from error
    assert REACHED["several programs"] and REACHED["lean launches"], REACHED
    print(f"{count} generated calls agree with the oracle:", dict(REACHED))
