"""Rebuilds the native code with AddressSanitizer and UBSan, then runs tests and generated calls."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FLAGS = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"


def library(name: str) -> str:
    command = [os.environ.get("CXX", "c++"), f"-print-file-name={name}"]
    return subprocess.check_output(command, text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=8000, help="generated calls")
    parser.add_argument("--seed", type=int, default=1000, help="the first seed")
    parser.add_argument("--no-tests", action="store_true", help="run only the generated calls")
    arguments = parser.parse_args()

    env = {**os.environ, "PYPTO_EXT_CXXFLAGS": FLAGS}
    # Python is not instrumented, so the runtime is loaded by hand, and libstdc++ with it so that
    # exceptions work. Python frees little at exit; leaks have a test of their own.
    env["CXX"] = f"env -u LD_PRELOAD {os.environ.get('CXX', 'c++')}"
    env["LD_PRELOAD"] = f"{library('libasan.so')} {library('libstdc++.so')}"
    env["ASAN_OPTIONS"] = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0"
    commands = [["tests/calls.py", str(arguments.seed), str(arguments.calls)]]
    if not arguments.no_tests:
        selection = ["-m", "not (slow or sim or npu)", "--ignore-glob", "tests/test_compile*"]
        commands.append(["-m", "pytest", "-q", "--capture=sys", *selection])
    for command in commands:
        if code := subprocess.run([sys.executable, *command], cwd=ROOT, env=env).returncode:
            sys.exit(code)


if __name__ == "__main__":
    main()
