"""The command line: python -m pypto_ext, or pypto-ext."""

from __future__ import annotations

import argparse
import sys

import pypto_ext

from . import check, plan, run


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="pypto-ext", description=pypto_ext.__doc__)
    parser.add_argument("--version", action="version", version=pypto_ext.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, module in (("run", run), ("plan", plan), ("check", check)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    arguments = parser.parse_args(argv)
    sys.exit(arguments.main(arguments))
