"""Compiling whole models as their libraries ship them, such as force fields."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from ._runtime import unstable
from .shipping import inductor_options

Model = TypeVar("Model", bound=torch.nn.Module)


def _require_module(model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")


def compile_model(model: Model, *, options: dict[str, Any] | None = None) -> Model:
    """Compiles a model with our backend, in place, where `torch.compile` cannot trace it.

    The model may take its own gradients, hold TorchScript, branch on a tensor's value and change
    its arguments, as the force fields SevenNet and MACE do. Its results and its weights' gradients
    are eager mode's, up to rounding.

    The first call compiles, for any numbers of atoms and edges. Each later call checks what that
    assumed, and compiles again if something has changed. A copy or a pickle is not compiled.

    Args:
        model: it is returned, and keeps its type, attributes and `state_dict`.
        options: as for `torch.compile`.

    Example:
        >>> class Springs(torch.nn.Module):
        ...     def forward(self, x):
        ...         energy = x.requires_grad_().square().sum()
        ...         return {"forces": -torch.autograd.grad(energy, x)[0]}
        >>> model = pypto.compile_model(Springs())
        >>> model(torch.arange(1.0, 5.0))["forces"]
        tensor([-2., -4., -6., -8.])

    In plain PyTorch:
        >>> Springs()(torch.arange(1.0, 5.0))["forces"]
        tensor([-2., -4., -6., -8.])
    """
    from .compile import pipeline
    from .compile.models import compiled, rewrites

    def compiler(traced: Any, inputs: list[Any]) -> Any:
        return pipeline.compile_graph(rewrites.rewritten(traced), inputs, None, options)

    _require_module(model)
    unstable.replace_call(model, compiled.CompiledCall(model, compiler).run)
    return model


def package_model(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    example: Sequence[Any],
    other: Sequence[Any],
    *,
    keywords: Mapping[str, Any] | None = None,
    options: dict[str, Any] | None = None,
) -> Path:
    """Builds an AOTInductor package of a model that `compile_model` takes, and returns its path.

    The package takes the tensors that the model reads, as keywords, and returns a dict of those
    that it makes. Each has the name that it had in its dict or object. A tensor with no such name
    is called `input0` or `output0`, and so on. The weights are copied in.

    Args:
        model: with the weights, dtype and mode that the package is to have.
        path: a file that ends in `.pt2`. It is written only if the check on `other` passes.
        example: the arguments of one call.
        other: those of a call of another size. The sizes that differ may then be any, and the
            others are fixed. The package is run on this call, and compared with eager mode.
        keywords: keyword arguments for both calls.
        options: more of Inductor's settings, such as `{"cpp.simdlen": 256}`.

    Example:
        >>> class Springs(torch.nn.Module):
        ...     def forward(self, x):
        ...         energy = x.requires_grad_().square().sum()
        ...         return {"forces": -torch.autograd.grad(energy, x)[0]}
        >>> path = pypto.package_model(Springs(), "springs.pt2", [torch.ones(5)], [torch.ones(7)])
        >>> torch._inductor.aoti_load_package(str(path))(input0=torch.arange(1.0, 5.0))["forces"]
        tensor([-2., -4., -6., -8.])

    In plain PyTorch:
        >>> Springs()(torch.arange(1.0, 5.0))["forces"]
        tensor([-2., -4., -6., -8.])
    """
    from .compile.models import package

    _require_module(model)
    for name, given in (("example", example), ("other", other)):
        if not isinstance(given, (tuple, list)):
            raise TypeError(f"{name} is a {type(given).__name__}; expected a tuple of arguments")
    if (path := Path(path)).suffix != ".pt2":
        raise ValueError(f"path is {str(path)!r}; expected a name that ends in .pt2")
    calls = [(tuple(each), dict(keywords or {})) for each in (example, other)]
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        built = Path(folder, path.name)
        package.build(
            model, calls[0], calls[1], str(built), {**inductor_options(), **(options or {})}
        )
        built.replace(path)
    return path
