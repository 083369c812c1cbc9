"""The programs and settings that a build takes from its surroundings."""

from __future__ import annotations

import os
import shlex
import shutil
import sysconfig
from pathlib import Path

from . import system


def _words(variable: str) -> list[str]:
    value = os.environ.get(variable, "")
    try:
        return shlex.split(value)
    except ValueError as error:
        raise ImportError(f"pypto_ext cannot read {variable}={value!r}: {error}") from None


def extra_flags() -> list[str]:
    return _words("PYPTO_EXT_CXXFLAGS")


def find_compiler() -> list[str]:
    command = _words("CXX") or ["c++"]
    if not shutil.which(command[0]):
        raise ImportError(
            f"pypto_ext has to build its native code, and the C++ compiler '{command[0]}' was not "
            "found. Install one for C++20 (apt install g++, dnf install gcc-c++, "
            "xcode-select --install, or conda install cxx-compiler), or set CXX to one."
        )
    return command


def find_ninja() -> str:
    # A virtual environment's programs are not on PATH unless it has been activated.
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", "")]
    ninja = shutil.which("ninja", path=os.pathsep.join(folders))
    if not ninja:
        raise ImportError("pypto_ext needs ninja to build its native code: pip install ninja")
    return ninja


def jobs() -> int:
    value = os.environ.get("MAX_JOBS", "").strip()
    if not value:
        return min(16, system.cores())
    if not value.isdecimal():
        raise ImportError(f"pypto_ext cannot read MAX_JOBS={value!r}: expected a whole number")
    return int(value)


def python_headers() -> str:
    folder = sysconfig.get_path("include")
    if not (Path(folder) / "Python.h").exists():
        raise ImportError(
            f"pypto_ext needs Python's headers to build, and {folder} has none. "
            "Install them: apt install python3-dev, or dnf install python3-devel."
        )
    return folder
