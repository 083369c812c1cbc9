"""All that the build and the tools need to know of the operating system."""

from __future__ import annotations

import os
import platform
import re
import sys
from pathlib import Path


def refusal() -> str | None:
    """Why nothing can be built here, if that is so."""
    if sys.platform != "win32":
        return None
    return "pypto_ext does not build on Windows. Install it under WSL, or on Linux or macOS."


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def processor() -> str:
    listing = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.*)", listing)
    return model[1] if model else platform.machine()


def library_flags(name: str, for_python: bool) -> list[str]:
    """Links a shared library that others find by its name, once it is loaded."""
    if sys.platform != "darwin":
        return ["-shared", f"-Wl,-soname,{name}"]
    own = ["-dynamiclib", f"-Wl,-install_name,@rpath/{name}", "-Wl,-rpath,@loader_path"]
    # The interpreter's symbols are in the program that loads the module.
    return [*own, "-Wl,-undefined,dynamic_lookup"] if for_python else own
