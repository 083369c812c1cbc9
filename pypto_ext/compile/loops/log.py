"""Tells the user which of their writes were fused, and why the others were not."""

from __future__ import annotations

import logging
import re
import sysconfig
from pathlib import Path

from torch.fx import Node

from .. import views, writes
from .capture import Capture, name_of
from .legality import READS, WINNERS
from .positions import DENSE

logger = logging.getLogger("pypto_ext.compile")
_LIBRARIES = (sysconfig.get_path("purelib"), str(Path(__file__).parents[2]))
_NOUNS = {"sum": "sum", "prod": "product", "mean": "mean", "amax": "maximum", "amin": "minimum"}
_AS_WRITTEN = {"convert_element_type": "cast", "rev": "flip", "constant_pad_nd": "pad"}


def _source(node: Node) -> str:
    """The program's own line that led to the node, and a library's if the node is in one."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    own = [each for each in frames if not each[0].startswith(_LIBRARIES)]
    places = [f"{file}:{line}" for file, line in dict.fromkeys([*own[-1:], *frames[-1:]])]
    return " in ".join(places) or "a line that is not known"


def _title(node: Node, is_forward: bool) -> str:
    return f"{_source(node)}, {'forward' if is_forward else 'backward'} pass:"


def _name(node: Node) -> str:
    name = "gather" if node.target in READS else name_of(node)
    return _AS_WRITTEN.get(name, name)


def _values_and_reduction(write: Node) -> tuple[Node, str]:
    if write.target is WINNERS:
        return views.operand(write, 2), "amax" if write.args[5] else "amin"
    if write.target in DENSE:
        return views.operand(write), DENSE[write.target]
    given = writes.options_of(write)
    return given["values"], given.get("reduce", "")


def report_linear(product: Node, is_forward: bool) -> None:
    logger.info("%s the linear layer is applied before its gather", _title(product, is_forward))


def report(write: Node, capture: Capture, is_forward: bool, refusal: str | None) -> None:
    values, reduce = _values_and_reduction(write)
    pending, fused, stops = [values], set(), {}
    while pending:
        each = pending.pop()
        if each in capture.loaded:
            stops[each] = "it is in memory anyway, and dear to compute again"
        elif each in capture.captured and each not in fused:
            fused.add(each)
            pending += each.all_input_nodes[each.target in READS :]
        elif each in capture.stopped:
            stops[each] = capture.stopped[each]
    steps = {_name(each) for each in fused if not views.is_view(each)} - {"clone"}
    title = _title(write, is_forward)
    noun = _NOUNS.get(reduce, "assignment")
    if refusal:
        logger.info("%s the %s is not fused, since %s", title, noun, refusal)
    elif steps:
        logger.info("%s the %s is fused with %s", title, noun, ", ".join(sorted(steps)))
    else:
        logger.info("%s the %s gets a loop, which reads its values from memory", title, noun)
    for node in sorted(stops):
        what = f"{_name(node)} at {_source(node)}"
        logger.info("%s %s stays outside the loop, since %s", title, what, stops[node])
