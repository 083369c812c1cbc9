"""Our part in the keys of PyTorch's compile caches.

Those outlive a release of this package, and know nothing of how it is traced. `cache_key_tag` would
not do: it belongs to one thread, and a backward graph may be compiled on another.
"""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path
from typing import Any

from .._runtime import native, unstable

# What a graph depends on beside our code, by name.
parts: dict[str, Any] = {}


@functools.cache
def digest() -> str:
    contents = hashlib.sha256(native.build_dir.name.encode())
    package = Path(__file__).parent.parent
    for path in sorted([*package.rglob("*.py"), *package.glob("compile/loops/cpp/*.*")]):
        contents.update(path.read_bytes())
    return contents.hexdigest()


def _with_our_part(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def describe(details: Any, *args: Any, **keywords: Any) -> None:
        theirs(details, *args, **keywords)
        details.pypto_ext = repr((digest(), sorted(parts.items())))

    return describe


def install() -> None:
    unstable.wrap("describe_for_cache", _with_our_part)
