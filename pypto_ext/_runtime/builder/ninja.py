"""Runs a recipe's steps with ninja, and reports their progress."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from . import toolchain
from .recipe import Link, Recipe, Unit

_MARK = "pypto_ext: "
_QUIET_SECONDS = 10

# A compiler wrapper may leave a daemon, and ninja waits until nothing holds a command's output
# open, so that goes to a file. A product gets its name only when it is whole.
_FINISH = "> $out.log 2>&1 && mv $out.$$$$ $out; status=$$?; cat $out.log; exit $$status"
_RULES = f"""
rule compile
  command = $cxx -Icsrc $flags -MMD -MT $out -MF $out.d -c $in -o $out.$$$$ {_FINISH}
  description = compiled $name
  depfile = $out.d
  deps = gcc
rule link
  command = $cxx $in -o $out.$$$$ $flags {_FINISH}
  description = linked $out
"""


def say(message: str) -> None:
    print(_MARK + message, file=sys.stderr, flush=True)


def _quoted(words: list[str]) -> str:
    return shlex.join(words).replace("$", "$$")


def _script(compiler: list[str], units: list[Unit], links: list[Link]) -> str:
    lines = [f"cxx = {_quoted(compiler)}", _RULES]
    for unit in units:
        lines += [f"build {unit.name}.o: compile {unit.name}.cpp", f"  name = {unit.name}"]
        lines.append(f"  flags = {_quoted(unit.flags)}")
    for link in links:
        lines.append(f"build {link.product}: link {' '.join(link.inputs)}")
        lines.append(f"  flags = {_quoted(link.flags)}")
    return "\n".join(lines) + "\n"


def _follow(ninja: subprocess.Popen[bytes], log: Path) -> None:
    start = spoke = time.monotonic()
    shown = 0
    while True:
        ended = ninja.poll() is not None
        lines = log.read_text(errors="replace").split("\n")[:-1]
        steps = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
        now = time.monotonic()
        for step in steps[shown:] or ["still compiling"] * (now - spoke > _QUIET_SECONDS):
            say(f"{step} ({now - start:.0f} s)")
            spoke = now
        shown = len(steps)
        if ended:
            return
        time.sleep(0.05)


def run(recipe: Recipe, work: Path, given: dict[str, bytes], lock: int) -> None:
    """Makes the products in `work`, reusing what is up to date there. `given` are more inputs."""
    compiler, program, jobs = toolchain.find_compiler(), toolchain.find_ninja(), toolchain.jobs()
    units, links = recipe.steps()
    files = {**given, **{f"csrc/{name}": data for name, data in recipe.sources.items()}}
    for unit in units:
        files[f"{unit.name}.cpp"] = "".join(f'#include "{n}"\n' for n in unit.sources).encode()
    # A header that has been moved since would still be found in its old place.
    for path in list((work / "csrc").rglob("*.*")):
        if path.relative_to(work).as_posix() not in files:
            path.unlink()
    # ninja goes by file times, which an installer may set back. Copies that are rewritten only
    # when their contents change have times that it can trust.
    for name, data in files.items():
        copy = work / name
        if not copy.exists() or copy.read_bytes() != data:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
    (work / "build.ninja").write_text(_script(compiler, units, links))

    # ninja may outlive this process, and must then keep the lock until it is done. As its standard
    # input, the lock reaches no compiler, and so no daemon.
    log = work / "build.log"
    with log.open("w") as output:
        ninja = subprocess.Popen(
            [program, "-j", str(jobs)],
            cwd=work,
            env={**os.environ, "NINJA_STATUS": _MARK + "[%f/%t] "},
            stdin=lock,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        _follow(ninja, log)
    finally:
        ninja.terminate()
        ninja.wait()
    if ninja.returncode != 0:
        text = log.read_text(errors="replace")
        raise ImportError(f"pypto_ext failed to build {recipe.title} in {work}:\n{text}")
