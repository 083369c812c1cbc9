"""What is done to a trace before a compiler gets it."""

from __future__ import annotations

from torch.fx import GraphModule

from . import pieces, sparse, tidy
from .trace import Trace


def rewritten(traced: Trace, drops_zeros: bool = True) -> GraphModule:
    """The trace's graph, shortened. Only our passes can compile it once its zeros are dropped."""
    if drops_zeros:
        sparse.drop_zeros(traced)
    tidy.shorten_views(traced.module.graph, traced.trains)
    pieces.join_pieces(traced.module.graph, traced.trains)
    traced.module.recompile()
    return traced.module
