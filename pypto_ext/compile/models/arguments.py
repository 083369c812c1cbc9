"""What a traced model has read of its arguments, and how a call's results are put together.

Arguments may be any nest of dicts, lists, tuples and objects, such as a batch of graphs. The model
is traced on a copy. A later call matches if the same steps through its own nest find the same kinds
of tensors and the same Python values. A dict's entries count only if they were read, since batches
carry names and labels along.
"""

from __future__ import annotations

import copy
import enum
import inspect
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

_ABSENT = object()
_DEEPEST = 50
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OPAQUE = (Tensor, torch.nn.Module, type, types.ModuleType, enum.Enum, *SYMBOLIC)

# Builds a part of the model's results, from what `match` found in a call's arguments and from the
# graph's results.
Maker = Callable[[list[Any], Any], Any]
# Gives the Maker of one leaf of the model's results, from that leaf and its key.
OfLeaf = Callable[[Any, Any], Maker]


def parts_of(thing: Any) -> Mapping[Any, Any] | None:
    """The parts of a container, or of an object that only holds data. None for anything else."""
    if isinstance(thing, dict):
        return thing
    if isinstance(thing, (list, tuple)):
        return dict(enumerate(thing))
    if isinstance(thing, _OPAQUE) or inspect.isroutine(thing):
        return None
    return getattr(thing, "__dict__", None)


def _with_parts(thing: Any, parts: dict[Any, Any]) -> Any:
    if type(thing) in (dict, _Noting):
        return parts
    if isinstance(thing, (list, tuple)):
        return getattr(type(thing), "_make", type(thing))([*parts.values()])
    made = copy.copy(thing)
    owner: Any = made if isinstance(made, dict) else vars(made)
    for key, part in parts.items():
        owner[key] = part
    return made


def kind_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.device, tensor.layout, tensor.dim(), tensor.requires_grad


def describe(thing: Any, with_keys: bool = True) -> Any:
    """A description that is equal for two things which a trace cannot tell apart, but for their
    parts.
    """
    if isinstance(thing, Tensor):
        return type(thing), kind_of(thing)
    if (parts := parts_of(thing)) is not None:
        return type(thing), with_keys and [*parts]
    if hasattr(thing, "tobytes"):
        return type(thing), getattr(thing, "dtype", 0), getattr(thing, "shape", 0), thing.tobytes()
    if isinstance(thing, weakref.ref):
        return weakref.ref
    return type(thing), repr(thing) if isinstance(thing, (float, complex, set)) else thing


_Methods: Any = MutableMapping
_dict: Any = dict


class _Noting(_Methods, _dict):
    """A dict that notes which of its first entries are read.

    Its other methods are MutableMapping's, since dict's own would not go through these.
    """

    def __init__(self, entries: dict[Any, Any]) -> None:
        _dict.__init__(self, entries)
        self.read: dict[Any, None] = {}
        self.written: dict[Any, None] = {}
        self.is_listed = False

    def __getitem__(self, key: Any) -> Any:
        if key not in self.written:
            self.read[key] = None
        return _dict.__getitem__(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.written[key] = None
        _dict.__setitem__(self, key, value)

    def __delitem__(self, key: Any) -> None:
        self[key] = self[key]
        _dict.__delitem__(self, key)

    def __iter__(self) -> Iterator[Any]:
        self.is_listed = True
        return _dict.__iter__(self)

    def __len__(self) -> int:
        self.is_listed = True
        return _dict.__len__(self)

    def __copy__(self) -> dict[Any, Any]:
        return dict(self)

    def unnoted(self) -> dict[Any, Any]:
        return dict(_dict.items(self))


class _Step(NamedTuple):
    parent: int
    key: Any
    with_keys: bool
    description: Any


def _sharing(found: list[Any]) -> list[int]:
    """For each tensor and mutable container, the first step that found it."""
    first: dict[int, int] = {}
    return [
        first.setdefault(id(each), at)
        for at, each in enumerate(found)
        if isinstance(each, (Tensor, dict, list))
    ]


class Pattern(NamedTuple):
    steps: list[_Step]
    sharing: list[int]

    def match(self, arguments: Any) -> list[Any] | None:
        """The arguments, and then what each step finds. None if they are of another kind."""
        found = [arguments]
        for parent, key, with_keys, description in self.steps:
            found.append((parts_of(found[parent]) or {}).get(key, _ABSENT))
            if describe(found[-1], with_keys) != description:
                return None
        return found if _sharing(found) == self.sharing else None


class Copy:
    """A copy of one call's arguments, for the model to read and change.

    Its tensors are new aliases.
    """

    def __init__(self, arguments: Any) -> None:
        self._copies: dict[int, Any] = {}
        # The first path to each tensor, by its alias's id.
        self.paths: dict[int, tuple[Any, ...]] = {}
        # Modules among the arguments. They are not copied, and their state is checked as the
        # model's is.
        self.modules: list[torch.nn.Module] = []
        self.arguments = self._copy(arguments, ())
        for made in [*self._copies.values()]:
            self._point_at_copies(getattr(made, "__dict__", {}))
        # What each step finds, in the copy and in the call's own.
        self._found, self._originals = [self.arguments], [arguments]

    def _copy(self, thing: Any, path: tuple[Any, ...]) -> Any:
        if id(thing) in self._copies:
            return self._copies[id(thing)]
        if len(path) > _DEEPEST:
            raise ValueError(f"an argument contains itself, by way of {path[2:5]}")
        if isinstance(thing, Tensor):
            made: Any = thing.detach().requires_grad_(thing.requires_grad)
            self.paths[id(made)] = path
        elif (parts := parts_of(thing)) is None:
            self.modules += [thing] * isinstance(thing, torch.nn.Module)
            return thing
        else:
            parts = {key: self._copy(part, (*path, key)) for key, part in parts.items()}
            made = _Noting(parts) if type(thing) is dict else _with_parts(thing, parts)
        self._copies[id(thing)] = made
        return made

    def _point_at_copies(self, attributes: dict[str, Any]) -> None:
        """PyTorch Geometric's stores refer back to their owner."""
        for name, each in attributes.items():
            if isinstance(each, weakref.ref) and id(each()) in self._copies:
                attributes[name] = self._copies[id(each)] = weakref.ref(self._copies[id(each())])

    def pattern(self) -> Pattern:
        """The pattern that later calls must match. Ask for it once the model has run."""
        steps, originals = list[_Step](), self._originals
        for parent, original in enumerate(originals):
            parts, made = parts_of(original) or {}, self._found[parent]
            for key in made.read if isinstance(made, _Noting) else parts:
                originals.append(part := parts.get(key, _ABSENT))
                self._found.append(own := self._copies.get(id(part), part))
                with_keys = not isinstance(own, _Noting) or own.is_listed
                steps.append(_Step(parent, key, with_keys, describe(part, with_keys)))
        return Pattern(steps, _sharing(originals))

    def step_to(self, thing: Any) -> int | None:
        """The step at which a match finds what this part of the copy stands for."""
        return next((at for at, each in enumerate(self._found) if each is thing), None)

    def maker(self, thing: Any, key: Any, of_leaf: OfLeaf) -> Maker:
        parts = parts_of(thing)
        if (parts is not None or torch.is_tensor(thing)) and (at := self.step_to(thing)):
            return lambda found, results: found[at]
        if parts is None:
            return of_leaf(thing, key)
        makers = {key: self.maker(part, key, of_leaf) for key, part in parts.items()}
        return lambda found, results: _with_parts(
            thing, {key: make(found, results) for key, make in makers.items()}
        )

    def changes(self, of_leaf: OfLeaf) -> list[Maker]:
        """Functions that each do to a call's own arguments what the model has done to the copy."""
        changes = []
        for at, (original, made) in enumerate(zip(self._originals, self._found, strict=True)):
            if (before := parts_of(original)) is None or self.step_to(made) != at:
                continue
            if isinstance(made, _Noting):
                now, keys = made.unnoted(), [*made.written]
            else:
                now = dict(parts_of(made) or {})
                old = {key: self._copies.get(id(part), part) for key, part in before.items()}
                keys = [k for k in {**old, **now} if old.get(k, _ABSENT) is not now.get(k, _ABSENT)]
            if keys and isinstance(made, list):
                changes.append(_setting(at, slice(None), self.maker([*made], None, of_leaf)))
                continue
            for key in keys:
                changes.append(_setting(at, key, self.maker(now.get(key, _ABSENT), key, of_leaf)))
        return changes


def _setting(at: int, key: Any, make: Maker) -> Maker:
    def change(found: list[Any], results: Any) -> None:
        owner = found[at] if isinstance(found[at], (dict, list)) else vars(found[at])
        if (part := make(found, results)) is _ABSENT:
            owner.pop(key, None)
        else:
            owner[key] = part

    return change
