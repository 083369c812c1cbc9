from __future__ import annotations

from typing import Any


def schema_of(op: Any) -> Any:
    return op._schema
