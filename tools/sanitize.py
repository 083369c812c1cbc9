"""Rebuilds the native code with AddressSanitizer and UBSan, then runs tests and generated calls."""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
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
    parser.add_argument("--programs", type=int, default=4, help="generated programs, compiled")
    parser.add_argument("--no-tests", action="store_true", help="run only what is generated")
    arguments = parser.parse_args()

    env = {**os.environ, "PYPTO_EXT_CXXFLAGS": FLAGS}
    # Python is not instrumented, so the runtime is loaded by hand, and libstdc++ with it so that
    # exceptions work. Python frees little at exit; leaks have a test of their own.
    env["CXX"] = f"env -u LD_PRELOAD {COMPILER}"
    env["LD_PRELOAD"] = f"{library('libasan.so')} {library('libstdc++.so')}"
    env["ASAN_OPTIONS"] = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0"
    # Threads that spin while they wait would take the other processes' cores.
    env["OMP_WAIT_POLICY"] = "passive"

    def together(*commands: list[str], **more: str) -> None:
        running = [
            subprocess.Popen([sys.executable, *each], cwd=ROOT, env={**env, **more})
            for each in commands
        ]
        if {process.wait() for process in running} != {0}:
            sys.exit(1)

    # Each process has to reach every strategy and loop, which takes a few thousand calls.
    parts = max(1, min(len(os.sched_getaffinity(0)), arguments.calls // LEAST_CALLS))
    share = -(-arguments.calls // parts)
    seeds = [arguments.seed + part * share for part in range(parts)]
    together(*(["-m", "tests.generators.calls", str(seed), str(share)] for seed in seeds))
    with tempfile.TemporaryDirectory() as folder:
        # Inductor takes a compiler with no arguments.
        compiler = Path(folder, "sanitizing-g++")
        compiler.write_text(f'#!/bin/sh\nexec {env["CXX"]} "$@" {FLAGS.removeprefix("-Werror")}\n')
        compiler.chmod(0o755)
        seeds = [arguments.seed, arguments.seed + arguments.programs // 2]
        together(
            *(
                ["-m", "tests.generators.messages", str(s), str(arguments.programs // 2)]
                for s in seeds
            ),
            CXX=str(compiler),
            TORCHINDUCTOR_CACHE_DIR=folder,
        )
    if not arguments.no_tests:
        selection = ["-m", "not (slow or long or sim or npu)", "-k", "not generated_and_hostile"]
        selection += ["--ignore-glob", "*/test_compile*.py"]
        together(["-m", "pytest", "-q", "-n", "auto", "--capture=sys", *selection])


if __name__ == "__main__":
    main()
