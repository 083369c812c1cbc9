"""Compiles generated programs, and compares results, gradients and whole storages with eager.

A program that differs is run again with PyTorch's own write. If that is right, the fault is ours.
"""

from __future__ import annotations

import argparse
import collections
import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from programs import Program, generate, observe
from torch._dynamo.utils import counters

COMPILERS = {"aot_eager": "aot_eager", "inductor": "inductor", "backend": "pypto"}
WAYS = [*COMPILERS, "export", "aoti"]
OURS, PYTORCHS, RIGHT = "WRONG WITH US ALONE", "wrong with PyTorch's write too", "right"
IF_COMPILED = "wrong with PyTorch's write too, once that is made to compile"
BROKEN = "not compiled as one graph"
CALLED = {"pypto::_put_in_view_": "ran in place", "pypto::index_put": "ran on a copy"}


def _exported(function: Callable[..., Any], ahead_of_time: bool) -> Callable[..., Any]:
    """Exports anew for each call, as a program is exported for one layout."""
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, *args: function(*args)})()

    def run(*args: Any) -> Any:
        program = torch.export.export(module, args, strict=False)
        if not ahead_of_time:
            return program.run_decompositions().module()(*args)
        with tempfile.TemporaryDirectory() as folder:
            path = torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/a.pt2")
            return torch._inductor.aoti_load_package(path)(*args)

    return run


def difference(program: Program, way: str, ours: bool, reached: set[str]) -> str | None:
    """The first thing in which the compiled program differs from the eager one."""
    torch.compiler.reset()
    counters.clear()
    function = program.function(ours and way != "backend")
    if way in COMPILERS:
        backend = COMPILERS[way] if ours or way != "backend" else "inductor"
        compiled = torch.compile(function, backend=backend, dynamic=program.dynamic)
    else:
        compiled = _exported(function, way == "aoti")
    for call in program.calls if way in COMPILERS else program.calls[:1]:
        # An exported program does not promise which of its results are views.
        expected = observe(program.function(ours), program, call, way in COMPILERS)
        try:
            seen = observe(compiled, program, call, way in COMPILERS)
        except Exception as error:
            return f"{call}: {type(error).__name__}: {str(error)[:300]}"
        for name in {**expected, **seen}:
            a, b = seen.get(name), expected.get(name)
            if a is None or b is None or a.dtype != b.dtype or not torch.equal(a, b):
                return f"{call}: {name} is\n{a}\nand in eager mode\n{b}"
    if way in COMPILERS and (counters["graph_break"] or counters["unimplemented"]):
        reached.add(BROKEN)
    if way in ("inductor", "backend"):
        with torch.profiler.profile() as profile:
            compiled(*program.inputs(program.calls[-1])[0])
        reached |= {CALLED[event.name] for event in profile.events() if event.name in CALLED}
    return None


def _blame(program: Program, way: str) -> str:
    reached: set[str] = set()
    if difference(program, way, False, reached):
        return PYTORCHS
    # By default PyTorch runs a masked write with gradients in eager mode, where we compile it.
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        return IF_COMPILED if BROKEN in reached and difference(program, way, False, set()) else OURS


def check(way: str, seeds: Iterable[int], verbose: bool = False) -> collections.Counter[str]:
    """Counts the verdicts, and what the programs that were right had in them."""
    counts: collections.Counter[str] = collections.Counter()
    for seed in seeds:
        program = generate(seed)
        if way not in COMPILERS:
            program.gradient = "nothing"
        reached = program.features()
        fault = difference(program, way, True, reached)
        verdict = fault and _blame(program, way)
        counts.update([verdict] if verdict else [RIGHT, *reached])
        if verdict == OURS or (verdict and verbose):
            inputs = (program.dtype, program.layout, program.sharing, program.gradient)
            print(f"\nseed {seed}, {verdict}: {inputs}, dynamic={program.dynamic}")
            print(program.source(way != "backend"), fault, sep="\n", flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=WAYS)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--verbose", action="store_true", help="show PyTorch's faults too")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    seeds = range(arguments.first, arguments.first + arguments.count)
    counts = check(arguments.way, seeds, arguments.verbose)
    print(f"\ntorch {torch.__version__}, {arguments.way}, {len(seeds)} programs")
    verdicts = [RIGHT, PYTORCHS, IF_COMPILED, OURS]
    for name in [*verdicts, *sorted(counts.keys() - set(verdicts))]:
        print(f"{counts[name]:6} {name}")
    sys.exit(counts[OURS] > 0)


if __name__ == "__main__":
    main()
