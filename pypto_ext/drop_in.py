"""Routes PyTorch's own indexed writes and reads through our kernels, for the whole process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ._runtime import native  # noqa: F401  (defines the operators)


class Count(NamedTuple):
    operator: str
    # "served", or why the calls were passed on.
    verdict: str
    calls: int
    seconds: float


def _counts(whose: str) -> list[Count]:
    """This process's "own" counts, which are not timed, or those "shared" through a file.

    The file's "others" are of what the drop-in does not see.
    """
    rows = [line.split(",") for line in torch.ops.pypto._drop_in_counts(whose).splitlines()]
    return [Count(name, verdict, int(calls), int(ns) / 1e9) for name, verdict, calls, ns in rows]


OPERATORS = tuple(dict.fromkeys(count.operator for count in _counts("own")))


def _check_name(name: str) -> str:
    if name not in OPERATORS:
        raise ValueError(f"there is no operator {name!r}; expected one of {', '.join(OPERATORS)}")
    return name


def _bits(operators: Iterable[str] | None) -> int:
    if operators is None:
        operators = OPERATORS
    names = [operators] if isinstance(operators, str) else operators
    return sum({1 << OPERATORS.index(_check_name(name)) for name in names})


@dataclass(eq=False)
class _Layer:
    """What an open block asks for, or at the bottom, what holds outside all blocks."""

    operators: int
    npu: bool
    # A block also keeps on what the layer under it does.
    inherits: bool = False


# A block that is a generator's can be closed by the garbage collector, and so under the lock.
_lock = threading.RLock()
_layers = [_Layer(0, False)]


def _apply() -> None:
    operators, npu = 0, False
    for layer in _layers:
        operators = layer.operators | (operators if layer.inherits else 0)
        npu = layer.npu or (layer.inherits and npu)
    torch.ops.pypto._set_drop_in(operators, npu)


def _switch(operators: int, npu: bool) -> None:
    with _lock:
        top = _layers[-1]
        top.operators, top.npu, top.inherits = operators, npu, False
        _apply()


def enable(*, npu: bool = False, operators: Iterable[str] | None = None) -> None:
    """Turns the drop-in on: PyTorch's own indexed writes and reads then run our kernels.

    That covers `x[i] = v`, `x[i]`, `index_add_`, `scatter_add_` and their like, in every thread and
    library of the process.

    Args:
        npu: serve `index_put` on an NPU too. Otherwise only CPU tensors are affected.
        operators: serve only these, of the names in `pypto_ext.drop_in.OPERATORS`.

    Example:
        >>> pypto.enable()
        >>> torch.zeros(3).index_add_(0, torch.tensor([2, 2]), torch.ones(2))
        tensor([0., 0., 2.])
        >>> pypto.disable()

    The calls are plain PyTorch already, and keep their meaning.
    """
    _switch(_bits(operators), npu)


def disable() -> None:
    """Turns the drop-in off, so that every call goes to PyTorch's own kernels again.

    Example:
        >>> pypto.enable()
        >>> pypto.disable()
        >>> before = pypto.drop_in_counts()
        >>> x = torch.zeros(3).index_put_((torch.tensor([0, 2]),), torch.ones(2))
        >>> pypto.drop_in_counts() == before
        True

    What follows is plain PyTorch.
    """
    _switch(0, False)


@contextlib.contextmanager
def enabled(*, npu: bool = False, operators: Iterable[str] | None = None) -> Iterator[None]:
    """Turns the drop-in on inside a `with` block, for the whole process.

    If blocks overlap, as on two threads, an operator stays on until the last that asks for it ends.

    Args:
        npu: as for `enable`.
        operators: as for `enable`.

    Example:
        >>> with pypto.enabled(operators=["index_add"]):
        ...     torch.zeros(3).index_add_(0, torch.tensor([2, 2]), torch.ones(2))
        tensor([0., 0., 2.])

    The calls are plain PyTorch already, and keep their meaning.
    """
    layer = _Layer(_bits(operators), npu, inherits=True)
    try:
        with _lock:
            _layers.append(layer)
            _apply()
        yield
    finally:
        with _lock:
            _layers.remove(layer)
            _apply()


def drop_in_counts(operator: str = "index_put") -> dict[str, int]:
    """Returns how many calls of an operator the drop-in has met since the process started.

    The key "served" counts those that ran our kernel. Each other key is a reason for which calls
    were passed on to PyTorch.

    Args:
        operator: one of the names in `pypto_ext.drop_in.OPERATORS`.

    Example:
        >>> before = pypto.drop_in_counts("index_add")["served"]
        >>> with pypto.enabled():
        ...     x = torch.zeros(3).index_add_(0, torch.tensor([2, 2]), torch.ones(2))
        >>> pypto.drop_in_counts("index_add")["served"] - before
        1

    In plain PyTorch, `torch.profiler` counts calls. It shows the served ones under `pypto::`.
    """
    _check_name(operator)
    return {count.verdict: count.calls for count in _counts("own") if count.operator == operator}
