"""Keeps Inductor's readers of a buffer behind the kernel that writes into it.

A generated loop fills a buffer that is already there, as a write in place does. Inductor gives the
buffer a new name from then on, and its readers wait for that name. But when it reshapes a reader's
loops to fuse them on the CPU, it finds the reads again under their first names, and may then run
the reader before the write.
"""

from __future__ import annotations

import functools
from typing import Any

from ..._runtime.unstable import StarDep, wrap


def _with_its_waits(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def reshape(snode: Any, *args: Any, **keywords: Any) -> None:
        before = [*snode.read_writes.reads]
        theirs(snode, *args, **keywords)
        names = {each.name for each in snode.read_writes.reads}
        for name in dict.fromkeys(each.name for each in before if each.name not in names):
            snode.add_fake_dep(StarDep(name))

    return reshape


def install() -> None:
    wrap("reshape_loops", _with_its_waits)
