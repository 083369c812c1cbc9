"""Computes the values of a graph's writes on their way into them, for backend="pypto".

It runs on the joint graph, before the partitioner decides what to save for the backward pass. So a
tensor that no longer has a reader is neither made nor saved.
"""

from __future__ import annotations

import logging
from typing import NamedTuple

from torch.fx import Graph, Node

from ..._runtime.unstable import without_modes
from .. import folds, views, writes
from . import sinks
from .capture import Capture, domains_of, name_of
from .legality import READS, Rules
from .linear import Linear
from .rewrite import Rewrite
from .widths import NotCaptured

log = logging.getLogger("pypto_ext.compile")


class Settings(NamedTuple):
    # Inductor's code has more than one thread.
    threads: bool = True
    # A linear layer may be applied before its gather.
    linear_first: bool = True
    # A sort may be kept from one call to the next.
    keeps_sorts: bool = False


def _capture(graph: Graph) -> tuple[Rules, Capture]:
    graph.eliminate_dead_code()
    rules = Rules(graph)
    with without_modes():
        return rules, Capture(graph, rules, domains_of(graph))


def _log_write(node: Node, capture: Capture, refusal: str | None) -> None:
    title = f"{node.name} ({writes.options_of(node).get('reduce') or 'overwrite'})"
    pending, fused, stops = [writes.options_of(node)["values"]], set(), set()
    while pending:
        each = pending.pop()
        if each in capture.captured and each not in fused:
            fused.add(each)
            pending += each.all_input_nodes[each.target in READS :]
        elif each in capture.stopped:
            stops.add(f"{each.target}, since {capture.stopped[each]}")
    steps = sorted({name_of(each) for each in fused if not views.is_view(each)})
    if refusal:
        log.info("%s has no generated loop: %s", title, refusal)
    else:
        log.info("%s is fused with: %s", title, ", ".join(steps) or "nothing")
    for stop in sorted(stops):
        log.info("%s: capture stopped at %s", title, stop)


def fuse(graph: Graph, settings: Settings) -> None:
    """Needs the fake mode."""
    if not any(map(writes.is_write, graph.nodes)):
        return
    rules, capture = _capture(graph)
    if Linear(graph, capture, settings.linear_first).run():
        rules, capture = _capture(graph)
    with without_modes():
        fused, refused = sinks.find_writes(graph, capture, rules)
    for node in [*fused, *refused] if log.isEnabledFor(logging.INFO) else ():
        _log_write(node, capture, refused.get(node))

    count = len(graph.nodes)
    for node in refused:
        is_compared, write = rules.is_compared(node), folds.fold(node, rules)
        rules.store(write.all_input_nodes if is_compared else [])
    if fused and len(graph.nodes) > count:
        rules, capture = _capture(graph)
        with without_modes():
            fused, _ = sinks.find_writes(graph, capture, rules)

    try:
        with without_modes():
            found = sinks.find_sinks(graph, capture, rules, fused)
    except NotCaptured as reason:
        log.info("no loop is generated after all, since a tensor must be stored and %s", reason)
        found = []
        for node in filter(rules.is_compared, fused):
            rules.store(node.all_input_nodes)
    if found:
        compared = [each for each in fused.values() if rules.is_compared(each.node)]
        tables = [
            tensor
            for each in compared
            for tensor in (*sinks.tensors_of(each), views.operand(each.node))
        ]
        made = Rewrite(graph, capture, found, settings.threads, settings.keeps_sorts).carry_out()
        rules.store([made.get(each, each) for each in tables])
    graph.eliminate_dead_code()
    for node in [node for node in graph.nodes if writes.is_write(node)]:
        folds.pass_one_number(node, 0)
        if node.target is writes.WRITE:
            folds.pass_one_number(node, writes.position(node, "values"))
    graph.eliminate_dead_code()
