"""Report versions and devices, and test the operator on each device."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import platform
import time
from collections.abc import Callable

import torch

import pypto_ext

from .. import _native
from ..npu import devices
from . import self_test


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=["cpu", "npu", "sim"],
        help="test this one in full and, unless simulated, time it beside PyTorch's own operator",
    )


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _find_npu() -> torch.device:
    if not importlib.util.find_spec("torch_npu"):
        raise RuntimeError("torch_npu is not installed")
    from ..npu import ascend

    device = ascend.current_card()
    backend = devices.current()
    if not backend or not backend.target(device)[0]:
        raise RuntimeError("there is a card, but our kernel cannot run on it (see the warning)")
    return device


def _find(name: str) -> torch.device:
    if name == "npu":
        return _find_npu()
    return pypto_ext.sim.enable() if name == "sim" else torch.device("cpu")


def _describe(device: torch.device) -> str:
    backend = devices.current()
    if device.type == "cpu" or backend is None:
        return f"{torch.ops.pypto._instruction_set()}, {torch.get_num_threads()} threads"
    target, cores = backend.target(device)
    return f"{device}, target {target}" + (f", {cores} vector cores" if cores else "")


def _time(device: torch.device) -> None:
    wait = torch.get_device_module(device).synchronize
    puts: list[Callable[..., object]] = [pypto_ext.index_put_, torch.Tensor.index_put_]
    jobs = {
        "KV cache, 4096 tokens": (torch.bfloat16, 65536, 1024, torch.randperm(65536)[:4096], False),
        "embedding gradient": (torch.float32, 50257, 768, torch.randint(50257, (8192,)), True),
    }
    for name, (dtype, rows, width, index, add) in jobs.items():
        table = torch.zeros(rows, width, dtype=dtype, device=device)
        call = (table, (index.to(device),), torch.ones_like(table[: len(index)]), add)
        best = [float("inf")] * 2
        for _ in range(10):
            for which, put in enumerate(puts):
                wait()
                start = time.perf_counter()
                put(*call)
                wait()
                best[which] = min(best[which], time.perf_counter() - start)
        ours, theirs = best
        print(
            f"  {name}: {ours * 1e3:.2f} ms; PyTorch's {theirs * 1e3:.2f} ms ({theirs / ours:.1f}x)"
        )


def main(arguments: argparse.Namespace) -> int:
    print(f"pypto_ext {pypto_ext.__version__}, built in {_native.build_dir}")
    print(f"Python {platform.python_version()} on {platform.machine()}, torch {torch.__version__}")
    print(f"torch_npu {_version('torch_npu')}, triton-ascend {_version('triton-ascend')}")
    failed = False
    for name in [arguments.device] if arguments.device else ["cpu", "npu", "sim"]:
        try:
            device = _find(name)
        except (ImportError, RuntimeError) as error:
            print(f"{name}: not available: {error}")
            failed |= arguments.device is not None
            continue
        print(f"{name}: {_describe(device)}", flush=True)
        # The simulator is too slow for calls of real size.
        count, failures = self_test.run(device, full=bool(arguments.device), large=name != "sim")
        print(*(f"  FAILED {failure}\n" for failure in failures), sep="", end="")
        print(f"  self-test: {count - len(failures)} of {count} right")
        failed |= bool(failures)
        if arguments.device and name != "sim" and not failures:
            _time(device)
    return int(failed)
