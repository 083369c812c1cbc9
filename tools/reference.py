"""Writes the manual's two reference pages from the public functions' docstrings."""

from __future__ import annotations

import argparse
import inspect
import re
import textwrap
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import pypto_ext as pypto
from pypto_ext import torch_scatter

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- tools/reference.py writes this page from the docstrings. Change those. -->"

INTRODUCTION = """\
# Reference

`help()` shows the same text for each of these. The examples follow `import torch` and
`import pypto_ext as pypto`.

A *position* is one tuple of indices. It selects a *place* in `input`: an element, or a row of them.
[Calling the operator](operator.md) has the rules that every call follows, and the operators under
`torch.ops.pypto`. The compile backend has [a page of its own](compile.md), and so have
[torch_scatter's functions](reference_torch_scatter.md)."""
SECTIONS = {
    "Writing by index": ["index_put_", "index_put", "prepare", "Prepared"],
    "The drop-in": ["enable", "disable", "enabled", "drop_in_counts"],
    "Whole models": ["compile_model", "package_model"],
    "Shipping": ["decompositions", "inductor_options", "library_path"],
    "Tiles and plans": [
        "set_vec_tile_shapes",
        "get_vec_tile_shapes",
        "vec_tile_shapes",
        "plan",
        "Plan",
        "tensor",
    ],
    "NPUs": ["sim.enable", "check_captured"],
}

SCATTER_INTRODUCTION = """\
# Reference of torch_scatter's functions

`help()` shows the same text for each of these. The examples follow `import torch` and
`from pypto_ext import torch_scatter`. [Leaving torch_scatter](torch_scatter.md) has the conventions
that they share."""
SCATTER_SECTIONS = {
    title: [name for name in torch_scatter.__all__ if re.search(pattern, name)]
    for title, pattern in {
        "By an index in any order": "^scatter",
        "By a sorted index": "_coo$",
        "By pointers": "_csr$",
    }.items()
}
PAGES = {
    "reference.md": (INTRODUCTION, pypto, SECTIONS),
    "reference_torch_scatter.md": (SCATTER_INTRODUCTION, torch_scatter, SCATTER_SECTIONS),
}


def signature(name: str, function: Any) -> str:
    """Without the annotations, since the text says what each argument takes."""
    whole = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    line = name + str(whole.replace(parameters=bare, return_annotation=whole.empty))
    return textwrap.fill(line, 100, subsequent_indent=" " * 4)


def as_markdown(paragraph: str) -> str:
    title, _, rest = paragraph.partition("\n")
    body = textwrap.dedent(rest)
    if body.startswith(">>>"):
        return f"{title}\n\n```pycon\n{body}\n```"
    if title in ("Args:", "Attributes:"):
        return re.sub(r"^(\w+):", r"- `\1`:", body.replace("\n    ", "\n  "), flags=re.M)
    return paragraph


def paragraphs(module: Any, sections: dict[str, list[str]]) -> Iterator[str]:
    for title, names in sections.items():
        yield f"## {title}"
        for name in names:
            entry = attrgetter(name)(module)
            yield f"### {name}"
            if not inspect.isclass(entry):
                yield f"```text\n{signature(name, entry)}\n```"
            yield from map(as_markdown, inspect.cleandoc(entry.__doc__).split("\n\n"))


def page(file: str) -> str:
    introduction, module, sections = PAGES[file]
    return "\n\n".join([NOTICE, introduction, *paragraphs(module, sections)]) + "\n"


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for file in PAGES:
        (DOCS / file).write_text(page(file))
