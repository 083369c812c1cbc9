"""For models that leave Python: our operators in ATen's core ones, and the library's file."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ._dispatch import groups
from ._runtime import native, unstable
from ._runtime.builder import recipe
from .compile import writes

_ops = torch.ops.pypto


def library_path() -> Path:
    """Returns the path of a shared library with our operators, for a C++ program to `dlopen`.

    The library needs the running torch's libtorch, and no Python. It has the loops of every
    instruction set, so it may be copied to another machine. Unless a wheel brought it, the first
    call compiles the sets that this machine does not use, which takes about a minute. Do not load
    it into a process that has imported `pypto_ext`, which has the operators already.

    Example:
        >>> pypto.library_path().name
        'libpypto.so'

    In plain PyTorch, another process could load it with `torch.ops.load_library(path)`.
    """
    return native.portable_dir() / recipe.LIBRARY


def inductor_options(*, linear_first: bool = True) -> dict[str, Any]:
    """Returns the settings with which an AOTInductor package holds our fused loops.

    Args:
        linear_first: a linear layer on gathered rows may be applied to their table instead.

    Example:
        >>> class Messages(torch.nn.Module):
        ...     def forward(self, x, src, dst):
        ...         return x.index_add(0, dst, x[src].relu())
        >>> graph = (torch.tensor([1.0, -2.0, 3.0]), torch.tensor([0, 1]), torch.tensor([2, 2]))
        >>> path = torch._inductor.aoti_compile_and_package(
        ...     torch.export.export(Messages(), graph), inductor_configs=pypto.inductor_options()
        ... )
        >>> torch._inductor.aoti_load_package(path)(*graph)
        tensor([ 1., -2.,  4.])

    In plain PyTorch:
        >>> Messages()(*graph)
        tensor([ 1., -2.,  4.])
    """
    from .compile import pipeline, tracing
    from .compile.loops import fusion

    tracing.join_compiler()
    options = pipeline.passes(fusion.Settings(linear_first=linear_first), takes_over=True)
    # Inductor adds the flags of the instruction set that it chooses and records. Its default would
    # let the compiler use all else that the building machine has.
    if getattr(unstable.inductor_config.cpp, "march", "") is None:
        options["cpp.march"] = ""
    return options


def _index_update(*args: Any, **options: Any) -> Tensor:
    return _ops._decomposed.default.decompose(*args, **options)


def _index_update_for_onnx(
    input: Tensor, indices: Any, values: Tensor, reduce: str | None = None, **options: Any
) -> Tensor:
    if options.get("accumulate_dtype") == input.dtype:
        # ONNX Runtime cannot scatter 16-bit floats with a reduction.
        del options["accumulate_dtype"]
    return _index_update(input, indices, values, reduce, **options)


def _index_update_backward(
    grad: Tensor, input: Tensor, indices: Sequence[Tensor | None], *rest: Any
) -> tuple[Tensor, ...]:
    """Lists each mask first, since the kernel would count it, and no trace knows the count."""
    shape, listed = input.shape, list[Tensor | None]()
    for index in indices:
        if index is None or index.dtype != torch.bool:
            listed.append(index)
            continue
        if index.dim() == 0:
            grad, input, index = (
                grad.unsqueeze(len(listed)),
                input.unsqueeze(len(listed)),
                index[None],
            )
        listed += index.nonzero().unbind(1)
    of_input, *others = _ops._decomposed_update_backward.default.decompose(
        grad, input, listed, *rest
    )
    wanted = rest[-1]
    return of_input.view(shape) if wanted[0] else of_input, *others


def _table(update: Callable[..., Tensor]) -> dict[Any, Callable[..., Any]]:
    def put(
        input: Tensor, indices: Any, values: Tensor, accumulate: bool = False, **options: Any
    ) -> Tensor:
        return update(input, indices, values, "sum" if accumulate else None, **options)

    def put_in_view(*args: Any) -> Tensor:
        given = unstable.by_name(writes.WRITE, args, {})
        if given["dtype"]:
            raise NotImplementedError(
                "input is unfolded or overlaps itself, and a write into that has no form in ATen's "
                "core operators; write into its base instead"
            )
        return update(given["base"], **writes.as_options(given))

    return {
        _ops.index_put.default: put,
        _ops.index_update.default: update,
        _ops._put_in_view.default: put_in_view,
        _ops._index_put_backward.default: _ops._decomposed_put_backward.default.decompose,
        _ops._index_update_backward.default: _index_update_backward,
        **groups.FOR_EXPORT,
    }


def decompositions() -> MutableMapping[Any, Callable[..., Any]]:
    """Returns a table for `run_decompositions` that leaves only core ATen operators in a program.

    It is `torch.export.default_decompositions()`, with our operators added.

    Example:
        >>> class Count(torch.nn.Module):
        ...     def forward(self, counts, index):
        ...         return pypto.index_put(counts, index, 1.0, accumulate=True)
        >>> example = (torch.zeros(3), torch.tensor([2, 0, 2]))
        >>> program = torch.export.export(Count(), example)
        >>> program.run_decompositions(pypto.decompositions()).module()(*example)
        tensor([1., 0., 2.])

    In plain PyTorch:
        >>> torch.zeros(3).index_add(0, torch.tensor([2, 0, 2]), torch.ones(3))
        tensor([1., 0., 2.])
    """
    table = torch.export.default_decompositions()
    table.update(_table(_index_update))
    return table


def join_onnx() -> None:
    """Adds to the table by which the ONNX exporter decomposes what it cannot translate.

    The exporter also reads PyTorch's global table. But wherever the variable CI is set, Inductor
    refuses to call an operator that is in that one.
    """

    def with_ours(theirs: Any) -> Any:
        @functools.wraps(theirs)
        def make_table(translated: Collection[Any], *args: Any, **keywords: Any) -> Any:
            table = theirs(translated, *args, **keywords)
            ours = _table(_index_update_for_onnx)
            table.update({op: each for op, each in ours.items() if op not in translated})
            return table

        return make_table

    # The exporter then says that it cannot translate our operator.
    with contextlib.suppress(unstable.MissingName):
        unstable.wrap("onnx_table", with_ours)
