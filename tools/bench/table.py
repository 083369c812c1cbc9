"""The standard workloads, against PyTorch and the other peers."""

from __future__ import annotations

import dataclasses
import statistics
from typing import Any

import torch
from torch import Tensor

import pypto_ext

from . import peers
from .timing import duration, take_turns
from .workloads import Case

Row = dict[str, Any]
_NOT_PEERS = ("pypto", "dense")


def _result_of(case: Case, peer: peers.Peer) -> Tensor:
    case.table.zero_()
    peer.call(0)
    return peer.take_result() if peer.take_result else case.table


def check_results(case: Case, contenders: dict[str, peers.Peer]) -> None:
    """Ours must equal PyTorch's on one thread, bit for bit, with 16-bit sums made in float32.

    Peers may add in another order.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    theirs = ours = _result_of(case, peers.pytorch(case)).clone()
    if case.workload.accumulate and theirs.is_floating_point() and theirs.itemsize < 4:
        wide = dataclasses.replace(case, table=theirs.float(), values=case.values.float())
        ours = _result_of(wide, peers.pytorch(wide)).to(theirs.dtype)
    torch.set_num_threads(threads)
    for name, peer in contenders.items():
        result, expected = _result_of(case, peer), ours if name == "pypto" else theirs
        if torch.equal(result, expected):
            continue
        error = (result.float() - expected.float()).norm() / expected.float().norm()
        if name == "pypto" or not case.workload.accumulate or error > 0.05:
            raise AssertionError(f"{name} gives a wrong result on {case.workload.name}")


def bytes_moved(case: Case) -> int:
    """The least that a call has to touch: its indices, its values, and its lines of the table."""
    workload = case.workload
    indices = sum(part.nbytes for part in case.indices[0] if part is not None)
    outer = workload.values_bytes // (workload.n * workload.row_bytes)
    starts = case.places[0] * workload.row_bytes // 64
    return (
        indices + workload.values_bytes + outer * len(starts.unique()) * max(workload.row_bytes, 64)
    )


def read_bandwidth() -> float:
    """Bytes a second at which PyTorch sums a tensor that is too large for any cache."""
    data = torch.ones(1 << 27)
    return data.nbytes / take_turns({"sum": lambda _: data.sum()}, 1, 0.3)["sum"]


def measure(case: Case, seconds: float, with_peers: bool) -> Row:
    workload = case.workload
    contenders = {"pypto": peers.ours(case), "pytorch": peers.pytorch(case)}
    for name, make in peers.PEERS.items() if with_peers else ():
        if name not in peers.missing() and (peer := make(case)):
            contenders[name] = peer
    check_results(case, contenders)
    calls = {name: peer.call for name, peer in contenders.items()}
    if workload.values_bytes >= 1 << 20 and workload.row_bytes >= 1024:
        calls["dense"] = peers.dense(case).call
    times = take_turns(calls, len(case.indices), seconds, keep=_NOT_PEERS)
    best = min((name for name in times if name not in _NOT_PEERS), key=times.__getitem__)
    plan = pypto_ext.plan(case.table, case.indices[0], case.values, workload.accumulate, "cpu")
    return {
        "name": workload.name,
        "threads": torch.get_num_threads(),
        "strategy": plan.strategy,
        "seconds": times,
        "bytes_moved": bytes_moved(case),
        "best_peer": best,
        "vs_pytorch": times["pytorch"] / times["pypto"],
        "vs_best_peer": times[best] / times["pypto"],
        "vs_dense": times["dense"] / times["pypto"] if "dense" in times else None,
    }


def geometric_mean(rows: list[Row], key: str) -> float:
    return statistics.geometric_mean(row[key] for row in rows)


def render(rows: list[Row]) -> str:
    lines = [
        "| workload | strategy | pypto | vs PyTorch | vs best peer | best peer | vs dense | GB/s |",
        "|---|---|--:|--:|--:|---|--:|--:|",
    ]
    for row in rows:
        dense = f"{row['vs_dense']:.2f}x" if row["vs_dense"] else ""
        lines.append(
            f"| {row['name']} | {row['strategy']} | {duration(row['seconds']['pypto'])} "
            f"| {row['vs_pytorch']:.2f}x | {row['vs_best_peer']:.2f}x | {row['best_peer']} "
            f"| {dense} | {row['bytes_moved'] / row['seconds']['pypto'] / 1e9:.1f} |"
        )
    means = [geometric_mean(rows, key) for key in ("vs_pytorch", "vs_best_peer")]
    lines.append(f"| **geometric mean** | | | **{means[0]:.2f}x** | **{means[1]:.2f}x** | | | |")
    torch.set_num_threads(rows[0]["threads"])
    lines += ["", f"`Tensor.sum` reads memory at {read_bandwidth() / 1e9:.1f} GB/s."]
    return "\n".join(lines)
