"""Gives a bad index one type of exception, from any graph that Inductor has compiled."""

from __future__ import annotations

import functools
from typing import Any

from .._runtime.native import binding
from .._runtime.unstable import wrap


class BadIndex(IndexError, RuntimeError):
    """PyTorch's indexed operators raise one or the other, and a program may catch either."""


def _with_either_error(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def run(graph: Any, inputs: Any) -> Any:
        binding.take_bad_index()
        try:
            return theirs(graph, inputs)
        except IndexError as error:
            raise BadIndex(*error.args).with_traceback(error.__traceback__) from None
        except RuntimeError as error:
            # Inductor's bindings raise this for anything that C++ throws. It has no message if that
            # came through a dispatch mode, under which PyTorch makes each graph's first call.
            message = str(error) or binding.take_bad_index()
            if not binding.tells_of_a_bad_index(message):
                raise
            raise BadIndex(message).with_traceback(error.__traceback__) from None

    return run


def install() -> None:
    """A backward graph runs outside the function that a backend returns, so all are wrapped."""
    wrap("run_compiled_graph", _with_either_error)
