"""Lets functions with the same arguments share the text about them, and each still show it."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
_WRAPPER = textwrap.TextWrapper(92, initial_indent=" " * 4, subsequent_indent=" " * 8)


def with_arguments(texts: Mapping[str, str]) -> Callable[[Function], Function]:
    """Puts an "Args:" section before the docstring's "Example:", from each argument's text."""

    def describe(function: Function) -> Function:
        names = inspect.signature(function).parameters
        lines = [_WRAPPER.fill(f"{name}: {texts[name]}") for name in names]
        section = "\n".join(["Args:", *lines, "", "Example:"])
        function.__doc__ = (inspect.getdoc(function) or "").replace("Example:", section)
        return function

    return describe
