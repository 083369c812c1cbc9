"""Watches the simulated NPU: what each program touches, and what the host is made to do."""

import collections
import contextlib

import numpy as np
import pytest
import torch

from pypto_ext.npu import devices


class Trace:
    def __init__(self):
        # For each launch: the kernel's name and arguments; and by program, the addresses of each
        # store, the elements loaded as blocks, and the scalars loaded.
        self.launches = []

    @property
    def kernels(self):
        return [launch["name"] for launch in self.launches]

    def touched(self, kind, tensor):
        """For each core of the last launch, the offsets in the tensor that it loads or stores."""
        launch, offsets = self.launches[-1], []
        for core in range(launch["programs"]):
            addresses = np.concatenate([np.zeros(0, np.uint64), *launch[kind][core]]).astype(int)
            own = (addresses - tensor.data_ptr()) // tensor.itemsize
            offsets.append(own[(own >= 0) & (own < tensor.numel())].tolist())
        return offsets

    def assert_ownership(self):
        for launch in self.launches:
            owned = [np.unique(np.concatenate(each)) for each in launch["stores"].values()]
            if owned:
                everything = np.concatenate(owned)
                assert len(np.unique(everything)) == len(everything), "two cores wrote one element"
            assert not launch["scalar_stores"], "a scalar store could undo another core's"


@contextlib.contextmanager
def tracing():
    """The interpreter runs programs in turn and so hides races. This sees who touches what."""
    from triton.runtime.interpreter import interpreter_builder as builder

    trace, backend = Trace(), devices.current()
    run, store, load = backend.run, builder.create_masked_store, builder.create_masked_load

    def traced_run(kernel, programs, arguments):
        launch = {"name": kernel.fn.__name__, "programs": programs, "arguments": arguments}
        launch.update(stores=collections.defaultdict(list), scalar_stores=0)
        launch.update(moved=collections.Counter(), scalars=collections.Counter())
        launch.update(loads=collections.defaultdict(list))
        trace.launches.append(launch)
        run(kernel, programs, arguments)

    def traced_store(pointers, value, mask, *rest):
        trace.launches[-1]["stores"][builder.grid_idx[0]].append(pointers.data[mask.data])
        trace.launches[-1]["scalar_stores"] += pointers.data.size == 1
        return store(pointers, value, mask, *rest)

    def traced_load(pointers, mask, *rest):
        kind = "scalars" if pointers.data.size == 1 else "moved"
        trace.launches[-1]["loads"][builder.grid_idx[0]].append(pointers.data[mask.data])
        trace.launches[-1][kind][builder.grid_idx[0]] += int(mask.data.sum())
        return load(pointers, mask, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "run", traced_run)
        patch.setattr(builder, "create_masked_store", traced_store)
        patch.setattr(builder, "create_masked_load", traced_load)
        yield trace


def costs(function):
    """The names of the launches, of the waits and of the operators that would run on the AI CPU."""
    torch.ops.pypto._sim_restart_log(True)
    try:
        function()
    finally:
        entries = [entry.split() for entry in torch.ops.pypto._sim_restart_log(False)]
    return [[name for cost, name in entries if cost == c] for c in ("launch", "wait", "ai_cpu")]
