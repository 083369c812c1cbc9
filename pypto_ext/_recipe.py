"""The one recipe for the native code, run by setup.py and at first import.

It imports nothing from the package, so that setup.py can load it before anything is built.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

LIBRARY = "libpypto.so"
BINDING = "_binding.so"
KERNELS = "core/kernels/kernels.cpp"

_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq"]
_X86 = {"avx2": _AVX2, "avx512": [*_AVX512, "-mprefer-vector-width=512"]}


def source_dir() -> Path:
    """The C++ sources: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "csrc" if (package / "csrc").is_dir() else package.parent / "csrc"


def _read_sources(root: Path) -> dict[str, bytes]:
    paths = sorted(path for path in root.rglob("*") if path.suffix in (".cpp", ".h", ".hpp"))
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def _extra_flags() -> list[str]:
    return shlex.split(os.environ.get("PYPTO_EXT_CXXFLAGS", ""))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def toolchain_key() -> str:
    """Names everything that a build depends on, apart from the sources."""
    details = _digest(
        torch.version.git_version,
        torch.compiled_with_cxx11_abi(),
        sys.implementation.cache_tag,
        getattr(sys, "abiflags", ""),
        platform.machine(),
        _extra_flags(),
    )
    return f"torch{torch.__version__}-{details}"


def build_key() -> str:
    """Names one build. A library is only ever loaded from a folder of this name."""
    contents = hashlib.sha256(Path(__file__).read_bytes())
    for name, data in _read_sources(source_dir()).items():
        contents.update(f"{name}\0{len(data)}\0".encode() + data)
    return f"{toolchain_key()}-{contents.hexdigest()[:12]}"


def kernel_variants(machine: str) -> dict[str, list[str]]:
    """The flags of each build of the row kernels, the baseline first.

    The linker keeps the first copy of an inline function, so that order is also the link order.
    """
    variants: dict[str, list[str]] = {"baseline": [], **(_X86 if machine == "x86_64" else {})}
    flags = {}
    for name, instructions in variants.items():
        capability = "DEFAULT" if name == "baseline" else name.upper()
        flags[name] = [
            "-O3",
            f"-DPYPTO_ISA={name}",
            f"-DCPU_CAPABILITY={capability}",
            f"-DCPU_CAPABILITY_{capability}",
            # GCC 12 reports these inside its own intrinsics.
            "-Wno-uninitialized",
            "-Wno-maybe-uninitialized",
            *instructions,
        ]
    return flags


def compile_flags(sources: Path) -> list[str]:
    from torch.utils import cpp_extension

    return [
        "-std=c++20",
        "-O2",
        "-fPIC",
        "-fvisibility=hidden",
        "-Wall",
        "-Wextra",
        "-Wno-psabi",
        "-DNDEBUG",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{sources}",
        f"-I{sources}/torch",
        *(f"-isystem{path}" for path in cpp_extension.include_paths()),
    ]


def link_flags(*libraries: str) -> list[str]:
    from torch.utils import cpp_extension

    folders = [f"-L{path}" for path in cpp_extension.library_paths()]
    return [*folders, *(f"-l{name}" for name in ("c10", "torch_cpu", *libraries))]


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise ImportError(
            f"pypto_ext has no build for torch {torch.__version__}, and the C++ compiler "
            f"'{command[0]}' was not found. Install one for C++20 (apt install g++, "
            "dnf install gcc-c++, or conda install cxx-compiler), or set CXX to one."
        )
    return command


def find_ninja() -> str:
    # A virtual environment's programs are not on PATH unless it has been activated.
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", "")]
    ninja = shutil.which("ninja", path=os.pathsep.join(folders))
    if not ninja:
        raise ImportError("pypto_ext needs ninja to build its native code: pip install ninja")
    return ninja


def _python_headers() -> str:
    folder = sysconfig.get_path("include")
    if not (Path(folder) / "Python.h").exists():
        raise ImportError(
            f"pypto_ext needs Python's headers to build, and {folder} has none. "
            "Install them: apt install python3-dev, or dnf install python3-devel."
        )
    return folder


def _words(words: list[str]) -> str:
    return shlex.join(words).replace("$", "$$")


def _units(sources: dict[str, bytes]) -> dict[str, bytes]:
    """A few files that include all the sources, since much of the time goes on reading torch's
    headers. Only the planner and the folders with flags of their own stand apart."""
    apart = ("autograd", "cpu", "python", "plan")
    units: dict[str, bytes] = {}
    for name in sources:
        if name.endswith(".cpp") and name != KERNELS:
            folder = Path(name).parent.name
            unit = f"unit_{folder if folder in apart else 'operators'}.cpp"
            units[unit] = units.get(unit, b"") + f'#include "{name}"\n'.encode()
    return units


def _ninja_file(names: list[str], compiler: list[str]) -> str:
    # at::parallel_for is a template that needs OpenMP here too. It is not linked: the calls
    # resolve to the runtime that torch has loaded, so there is one thread pool.
    openmp = ["-fopenmp"] if torch.backends.openmp.is_available() else []
    own = {
        "unit_python.cpp": [f"-isystem{_python_headers()}"],
        "unit_autograd.cpp": ["-isystemcsrc/torch/autograd/shim"],
        "unit_cpu.cpp": [*openmp, "-O3"],
    }
    units = {name: (name, own.get(name, openmp)) for name in names}
    for variant, flags in kernel_variants(platform.machine()).items():
        units[f"kernels_{variant}"] = (KERNELS, flags)
    core = " ".join(f"obj/{unit}.o" for unit in units if unit != "unit_python.cpp")
    lines = [
        f"cxx = {_words(compiler)}",
        f"flags = {_words(compile_flags(Path('csrc')))}",
        f"extra = {_words(_extra_flags())}",
        "rule compile",
        "  command = $cxx $flags $own $extra -MMD -MF $out.d -c $in -o $out",
        "  depfile = $out.d",
        "  deps = gcc",
        "rule link",
        "  command = $cxx -shared $in -o $out -Wl,-soname,$out $own $extra",
        f"build {LIBRARY}: link {core}",
        f"  own = {_words(link_flags())}",
        f"build {BINDING}: link obj/unit_python.cpp.o {LIBRARY}",
        f"  own = {_words(link_flags('torch_python'))}",
    ]
    # The slowest files come first, so that no core is left with one at the end.
    for unit, (name, flags) in reversed(units.items()):
        lines += [f"build obj/{unit}.o: compile csrc/{name}", f"  own = {_words(flags)}"]
    return "\n".join(lines) + "\n"


def build(work: Path, inherit: tuple[int, ...] = ()) -> list[Path]:
    """Builds in `work`, reusing what is up to date there, and returns the two libraries.

    The compilers inherit the file descriptors in `inherit`.
    """
    compiler, ninja = find_compiler(), find_ninja()
    sources = _read_sources(source_dir())
    units = _units(sources)
    # ninja goes by file times, which an installer may set back. Copies that are rewritten only
    # when their contents change have times that it can trust.
    for name, data in {**sources, **units}.items():
        copy = work / "csrc" / name
        if not copy.exists() or copy.read_bytes() != data:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
    (work / "build.ninja").write_text(_ninja_file(list(units), compiler))
    jobs = os.environ.get("MAX_JOBS") or str(min(16, len(os.sched_getaffinity(0))))
    done = subprocess.run(
        [ninja, "-C", str(work), "-j", jobs],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        pass_fds=inherit,
        check=False,
    )
    if done.returncode != 0:
        raise ImportError(
            f"pypto_ext failed to build for torch {torch.__version__} in {work}:\n{done.stdout}"
        )
    return [work / LIBRARY, work / BINDING]
