"""Rebuilds the native code with AddressSanitizer and UBSan, then runs tests and generated calls."""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FLAGS = "-Werror -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
LEAST_CALLS = 8000
COMPILER = os.environ.get("CXX", "").strip() or "c++"


def library(name: str) -> str:
    command = [*shlex.split(COMPILER), f"-print-file-name={name}"]
    return subprocess.check_output(command, text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=16000, help="generated calls")
    parser.add_argument("--seed", type=int, default=1000, help="the first seed")
    parser.add_argument("--no-tests", action="store_true", help="run only the generated calls")
    arguments = parser.parse_args()

    env = {**os.environ, "PYPTO_EXT_CXXFLAGS": FLAGS}
    # Python is not instrumented, so the runtime is loaded by hand, and libstdc++ with it so that
    # exceptions work. Python frees little at exit; leaks have a test of their own.
    env["CXX"] = f"env -u LD_PRELOAD {COMPILER}"
    env["LD_PRELOAD"] = f"{library('libasan.so')} {library('libstdc++.so')}"
    env["ASAN_OPTIONS"] = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0"
    # Threads that spin while they wait would take the other processes' cores.
    env["OMP_WAIT_POLICY"] = "passive"

    def together(*commands: list[str]) -> None:
        running = [
            subprocess.Popen([sys.executable, *each], cwd=ROOT, env=env) for each in commands
        ]
        if {process.wait() for process in running} != {0}:
            sys.exit(1)

    # Each process has to reach every strategy and loop, which takes a few thousand calls.
    parts = max(1, min(len(os.sched_getaffinity(0)), arguments.calls // LEAST_CALLS))
    share = -(-arguments.calls // parts)
    seeds = [arguments.seed + part * share for part in range(parts)]
    together(*(["-m", "tests.generators.calls", str(seed), str(share)] for seed in seeds))
    if not arguments.no_tests:
        selection = ["-m", "not (slow or long or sim or npu)", "-k", "not generated_and_hostile"]
        selection += ["--ignore-glob", "*/test_compile*.py"]
        together(["-m", "pytest", "-q", "-n", "auto", "--capture=sys", *selection])


if __name__ == "__main__":
    main()
