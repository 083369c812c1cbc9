"""Run an unchanged script or module with the drop-in on, in its child processes too."""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from .. import drop_in
from . import report

# Python imports the sitecustomize there before anything else, and so do its children.
_STARTUP = Path(__file__).resolve().parent / "startup"
# A terminal sends these to the program as well.
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def _operators(text: str) -> list[str]:
    names = text.split(",")
    if not set(names) <= set(drop_in.OPERATORS):
        raise argparse.ArgumentTypeError(f"expected some of {','.join(drop_in.OPERATORS)}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script | -m module) [its own arguments]"
    parser.add_argument("--report", action="store_true", help="end with the calls and their times")
    parser.add_argument("--compile", action="store_true", help="make ours the default backend")
    parser.add_argument("--npu", action="store_true", help="cover NPU tensors too")
    parser.add_argument(
        "--torch-scatter", action="store_true", help="give ours for `import torch_scatter`"
    )
    parser.add_argument("--only", type=_operators, metavar="A,B", help="serve only these operators")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _interpreter() -> list[str]:
    """This Python, with options such as the -u of `python -u -m pypto_ext`."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1][-1] in "mc":
        options[-1] = options[-1][:-1]
    return [sys.executable, *(option for option in options if option != "-")]


def _environment(arguments: argparse.Namespace, counts: str | None) -> dict[str, str]:
    settings = {
        "enable": {"npu": arguments.npu, "operators": arguments.only},
        "compile": arguments.compile,
        "torch_scatter": arguments.torch_scatter,
        "counts": counts,
        "prefix": sys.prefix,
    }
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    return {
        **os.environ,
        "PYPTO_EXT_RUN": json.dumps(settings),
        "PYTHONPATH": path,
    }


def _in_foreground() -> bool:
    try:
        return any(os.isatty(fd) and os.tcgetpgrp(fd) == os.getpgrp() for fd in (0, 1, 2))
    except OSError:
        return False


def _wait_for(command: list[str], env: dict[str, str]) -> int:
    program = subprocess.Popen(command, env=env, close_fds=False)

    def forward(number: int, frame: object) -> None:
        if not (number in _FROM_TERMINAL and _in_foreground()):
            program.send_signal(number)

    for number in (*_FROM_TERMINAL, *_FORWARDED):
        signal.signal(number, forward)
    return program.wait()


def main(arguments: argparse.Namespace) -> str | int:
    words = arguments.program[arguments.program[:1] == ["--"] :]
    if not words:
        return "pypto-ext run: expected a script, or -m and a module"
    if not arguments.module and words[0] != "-" and not Path(words[0]).exists():
        return f"pypto-ext run: there is no file {words[0]}"
    if sys.flags.ignore_environment or sys.flags.no_site:
        return "pypto-ext run: Python's -E, -I and -S would keep the drop-in from starting"
    command = [*_interpreter(), "-m" if arguments.module else "--", *words]
    if not arguments.report:
        os.execve(command[0], command, _environment(arguments, None))

    with tempfile.NamedTemporaryFile(prefix="pypto_ext-counts-") as counts:
        torch.ops.pypto._share_drop_in_counts(counts.name)
        start = torch.ops.pypto._report_clock()
        status = _wait_for(command, _environment(arguments, counts.name))
        end = torch.ops.pypto._report_clock()
    first = torch.ops.pypto._first_counted() or end
    found = [drop_in._counts(whose) for whose in ("shared", "others")]
    text = report.render(found[0], found[1], (end - start) / 1e9, (first - start) / 1e9)
    print(text, file=sys.stderr, flush=True)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status
