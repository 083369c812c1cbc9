import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.oracle import assert_same

ROOT = Path(__file__).parent.parent
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
# PyTorch Geometric and e3nn need it too.
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="it was removed")


def run(*command, env=None, cwd=ROOT, check=True, timeout=900):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def message(kind, function, *args, **options):
    with pytest.raises(kind) as caught:
        function(*args, **options)
    return str(caught.value)


def allocated(function):
    """The bytes that a call takes from PyTorch's CPU allocator, freed again or not."""
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        function()
    events = profile.profiler.kineto_results.events()
    return sum(max(event.nbytes(), 0) for event in events if event.name() == "[memory]")


def assert_trains_with_dynamic_sizes(module, make_arguments):
    """Of a module's three arguments, the first and the last have gradients."""
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True)
    for count in (7, 11):
        first, _, last = arguments = make_arguments(count)
        with torch.compiler.set_stance("default" if count == 7 else "fail_on_recompile"):
            results = [each(*arguments) for each in (compiled, module)]
        assert_same(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (first, last)) for y in results))
