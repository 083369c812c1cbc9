"""Run an unchanged script with the drop-in on."""

from __future__ import annotations

import argparse
import atexit
import runpy
import sys
from pathlib import Path

import pypto_ext


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", action="store_true", help="end with a count of the calls")
    parser.add_argument("--npu", action="store_true", help="cover NPU tensors too")
    parser.add_argument("script", type=Path)
    parser.add_argument("args", nargs=argparse.REMAINDER, help="the script's own arguments")


def _report() -> None:
    counts = pypto_ext.drop_in_counts()
    served = counts.pop("served")
    lines = [f"pypto_ext: served {served} calls, passed on {sum(counts.values())} to PyTorch"]
    lines += [f"  {reason}: {count}" for reason, count in counts.items() if count]
    print(*lines, sep="\n", file=sys.stderr)


def main(arguments: argparse.Namespace) -> str | None:
    script: Path = arguments.script
    if not script.exists():
        return f"pypto-ext run: there is no file {script}"
    if arguments.report:
        # So that it comes last, also after a traceback or sys.exit.
        atexit.register(_report)
    sys.argv = [str(script), *arguments.args]
    sys.path[0] = str(script.resolve().parent)
    pypto_ext.enable(npu=arguments.npu)
    runpy.run_path(str(script), run_name="__main__")
    return None
