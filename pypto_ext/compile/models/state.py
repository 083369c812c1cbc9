"""A model's own attributes, such as `training`, which a trace takes to stay as they are.

Its tensors are inputs of the graph, so their contents may change.
"""

from __future__ import annotations

import itertools
import operator
from typing import Any

import torch

from .arguments import describe, parts_of

_PLAIN = (bool, int, float, str, list, tuple, dict)
_VALUES = operator.methodcaller("values")


def _is_equal(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other) or not isinstance(one, _PLAIN):
        return False
    if isinstance(one, (list, tuple)):
        return len(one) == len(other) and all(map(_is_equal, one, other))
    if isinstance(one, dict):
        return _is_equal([*one.items()], [*other.items()])
    return repr(one) == repr(other)


class State:
    def __init__(self, modules: list[torch.nn.Module]) -> None:
        self._dicts: list[dict[Any, Any]] = []
        self._lists: list[list[Any]] = []
        self._in_scripts: dict[tuple[Any, str], Any] = {}
        self._arrays: list[tuple[Any, Any]] = []
        seen, pending = set[int](), list[Any](modules)
        while pending:
            thing = pending.pop()
            # An FX graph or another object of PyTorch's is large, and holds nothing of the user's.
            is_pytorchs = type(thing).__module__.split(".")[0] == "torch"
            is_module = isinstance(thing, torch.nn.Module)
            if isinstance(thing, torch.jit.ScriptModule):
                # A TorchScript module that was loaded adds `forward` to its attributes on first
                # use. Asking now keeps that from counting as a change.
                hasattr(thing, "forward")
            parts = vars(thing) if is_module else None if is_pytorchs else parts_of(thing)
            if hasattr(type(thing), "tobytes") or (isinstance(thing, set) and thing):
                self._arrays.append((thing, describe(thing)))
            if parts is None or id(thing) in seen:
                continue
            seen.add(id(thing))
            pending += parts.values()
            if isinstance(thing, list):
                self._lists.append(thing)
            elif isinstance(parts, dict) and not isinstance(thing, tuple):
                self._dicts.append(parts)
        self._copies: list[Any] = [*map(dict, self._dicts), *map(list, self._lists)]
        self._lengths, self._entries = self._contents()

    def _contents(self) -> tuple[list[int], list[Any]]:
        parts = itertools.chain(map(_VALUES, filter(None, self._dicts)), self._lists)
        lengths = [*map(len, itertools.chain(self._dicts, self._lists))]
        return lengths, [*itertools.chain.from_iterable(parts)]

    def note_in_script(self, module: Any, name: str, value: Any) -> None:
        """TorchScript keeps a module's attributes outside its Python object."""
        if not isinstance(value, torch.ScriptModule):
            self._in_scripts[module, name] = value

    def holds(self) -> bool:
        lengths, entries = self._contents()
        if lengths != self._lengths or any(describe(now) != then for now, then in self._arrays):
            return False
        differing = map(operator.is_not, entries, self._entries)
        pairs = itertools.compress(zip(entries, self._entries, strict=True), differing)
        scripted = ((of.getattr(name), value) for (of, name), value in self._in_scripts.items())
        return all(itertools.starmap(_is_equal, itertools.chain(pairs, scripted)))

    def restore(self) -> list[Any]:
        """Undoes all changes, and returns the keys that had changed."""
        changed: list[Any] = []
        containers: list[Any] = [*self._dicts, *self._lists]
        for now, before in zip(containers, self._copies, strict=True):
            one, other = parts_of(now) or {}, parts_of(before) or {}
            keys = [k for k in {**one, **other} if not _is_equal(one.get(k, now), other.get(k))]
            if keys:
                now.clear()
                (now.update if isinstance(now, dict) else now.extend)(before)
                changed += keys
        return changed
