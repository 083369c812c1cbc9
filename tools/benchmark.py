"""Times pypto_ext beside PyTorch and its other peers. Run it on an idle machine."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from bench import (
    awkward,
    batched,
    chart,
    everyday,
    features,
    forces,
    fused,
    generated,
    groups,
    heap,
    launch,
    models,
    peers,
    segments,
    siblings,
    sweep,
    table,
    workloads,
)

from pypto_ext._runtime.builder import system

BY_NAME = {
    "siblings": siblings,
    "batched": batched,
    "fused": fused,
    "segments": segments,
    "torch_scatter": groups,
    "everyday": everyday,
    "models": models,
    "forces": forces,
}
CONTESTS = {"awkward": awkward, "generated": generated}
WHOLE = {"features": features, "launch": launch}
SUITES = {"table": table, "sweep": sweep, **WHOLE, **BY_NAME, **CONTESTS}
SECONDS = {
    "torch_scatter": 0.1,
    "segments": 0.3,
    "sweep": 0.2,
    "siblings": 0.5,
    "batched": 0.3,
    "awkward": 0.5,
    "generated": 0.05,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="table")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", default="", metavar="REGEX", help="workloads to run, by name")
    parser.add_argument("--seconds", type=float, help=f"time for each row (3, or {SECONDS})")
    parser.add_argument(
        "--seeds", type=int, nargs=2, metavar=("FIRST", "END"), help="other calls to generate"
    )
    parser.add_argument("--no-peers", action="store_true", help="compare with PyTorch alone")
    parser.add_argument("--json", type=Path, help="write every time to this file")
    parser.add_argument("--chart", type=Path, help="draw the rows into this .svg or .png")
    arguments = parser.parse_args()
    if arguments.chart and arguments.suite not in chart.BY_SUITE:
        parser.error(f"--chart goes with {' or '.join(chart.BY_SUITE)}")
    if arguments.seeds and arguments.suite != "generated":
        parser.error("--seeds goes with generated")
    return arguments


def describe_machine() -> str:
    return (
        f"{system.processor()}, {system.cores()} cores, "
        f"{torch.ops.pypto._instruction_set()}, torch {torch.__version__}"
    )


def run(arguments: argparse.Namespace) -> Iterator[table.Row]:
    is_sweep = arguments.suite == "sweep"
    seconds = arguments.seconds or SECONDS.get(arguments.suite, 3)
    if arguments.suite in ("models", "generated", "forces"):
        heap.keep_memory()
    if arguments.suite in CONTESTS:
        seeds = [range(*arguments.seeds)] if arguments.seeds else []
        suite = CONTESTS[arguments.suite]
        yield from suite.measure(seconds, arguments.only, arguments.threads, *seeds)
        return
    if arguments.suite in (*WHOLE, *BY_NAME):
        for threads in arguments.threads:
            torch.set_num_threads(threads)
            if arguments.suite in WHOLE:
                yield from WHOLE[arguments.suite].measure(seconds)
            elif arguments.suite == "forces":
                yield from forces.measure(seconds, arguments.only, not arguments.no_peers)
            else:
                yield from BY_NAME[arguments.suite].measure(seconds, arguments.only)
        return
    for workload in sweep.workloads() if is_sweep else workloads.standard():
        if not re.search(arguments.only, workload.name):
            continue
        case = workloads.make_case(workload)
        for threads in arguments.threads:
            torch.set_num_threads(threads)
            if is_sweep:
                yield sweep.measure(case, seconds)
            else:
                yield table.measure(case, seconds, not arguments.no_peers)


def main() -> None:
    arguments = parse_arguments()
    machine = describe_machine()
    print(machine)
    if arguments.suite == "table" and not arguments.no_peers and peers.missing():
        print(f"Left out, for want of the bench extra: {', '.join(peers.missing())}")
    rows = []
    for row in run(arguments):
        rows.append(row)
        print(f"[{len(rows)}] {row['name']}, {row['threads']} thread(s)", file=sys.stderr)
    if not rows:
        sys.exit(f"no workload's name matches {arguments.only!r}")
    for threads in arguments.threads:
        print(f"\n{threads} thread(s)\n")
        print(SUITES[arguments.suite].render([row for row in rows if row["threads"] == threads]))
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")
    if arguments.chart:
        chart.BY_SUITE[arguments.suite](rows, machine, arguments.chart)


if __name__ == "__main__":
    main()
