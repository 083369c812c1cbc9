"""Compiles a graph's CPU kernels in as few files as keep Inductor's workers busy.

Inductor gives each of its kernels a file, and most of g++'s time for one goes on the headers.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from .._runtime import unstable
from .loops.cpp.units import NAME, Source, Unit

# A kernel that is only headers and one function. Any other source may declare names that would
# clash in a shared file.
_PLAIN = re.compile(r'(\s*#include .*\n)*\s*(?P<head>extern "C" +void +kernel)\([^#]*?\)\s*\{')


class Together:
    """Stands for `async_compile` in the module that Inductor writes for a graph."""

    def __init__(self, theirs: Any, workers: int) -> None:
        self._theirs, self._workers = theirs, workers
        self._originals: dict[Source, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)

    def cpp_pybinding(self, types: list[str], text: str) -> Any:
        integers = [each for each in types if "*" not in each]
        is_plain = {*integers} <= {"int64_t", "const int64_t"} and integers != types
        is_plain &= types[len(types) - len(integers) :] == integers
        if not (found := _PLAIN.match(text)) or not is_plain or text.count('extern "C"') > 1:
            return self._theirs.cpp_pybinding(types, text)
        own = text.replace(found["head"], f"static __attribute__((noinline)) void {NAME}")
        self._originals[source := Source(own, tuple(types), NAME)] = text
        return source

    def wait(self, scope: dict[str, Any]) -> None:
        """Also replaces each Source in the scope with its function."""
        names = {name: each for name, each in scope.items() if isinstance(each, Source)}
        groups = _balanced([*self._originals], self._workers)
        scope.update({f"kernels{k}": self._compiling(group) for k, group in enumerate(groups)})
        self._theirs.wait(scope)
        for number, group in enumerate(groups):
            compiled = scope.pop(f"kernels{number}")
            for name in (name for name, each in names.items() if each in group):
                scope[name] = Unit(group).bound(compiled, names[name]) if group[1:] else compiled

    def _compiling(self, group: list[Source]) -> Any:
        """A kernel that is alone keeps its own text, which other graphs may have compiled."""
        if len(group) == 1:
            return self._theirs.cpp_pybinding([*group[0].types], self._originals[group[0]])
        unit = Unit(group)
        return self._theirs.cpp_pybinding(unit.types, unit.text("kernel"))


def _balanced(sources: Sequence[Source], count: int) -> list[list[Source]]:
    groups: list[list[Source]] = [[] for _ in sources[:count]]
    for source in sorted(sources, key=lambda each: each.lines, reverse=True):
        min(groups, key=lambda group: sum(each.lines for each in group)).append(source)
    return groups


def install(is_wanted: Callable[[], bool]) -> None:
    def with_ours(theirs: Any) -> Any:
        @functools.wraps(theirs)
        def write_header(wrapper: Any, *args: Any) -> None:
            theirs(wrapper, *args)
            if is_wanted():
                # The number of workers is written into the module, so that a later process makes
                # the same files and finds them in the cache.
                workers = unstable.compile_workers()
                wrapper.header.writeline(f"from {__name__} import Together")
                wrapper.header.writeline(f"async_compile = Together(async_compile, {workers})")

        return write_header

    unstable.wrap("write_header", with_ours)
