"""The operators on DTensors.

`dispatch` brings the operands to placements that suit the table's, where a compiler can see it.
All that depends on data is in `call`, behind operators of its own on the local tensors.
"""

from __future__ import annotations

from typing import Any, NoReturn

import torch

_library = torch.library.Library("pypto", "IMPL")


def join() -> None:
    """Runs inside the program's own import of torch.distributed.tensor, which it must not break."""
    from torch.distributed.tensor import DTensor

    try:
        from . import dispatch
    except (ImportError, AttributeError) as error:
        cause = error
    else:
        return dispatch.register()

    def refuse(*args: Any) -> NoReturn:
        raise NotImplementedError(f"input or an operand is a DTensor, but {cause}") from cause

    for name in ("index_put_", "index_put", "index_update_", "index_update"):
        torch.library.register_torch_dispatch(f"pypto::{name}", DTensor, refuse, lib=_library)
