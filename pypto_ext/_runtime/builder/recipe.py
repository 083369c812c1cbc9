"""What is built from what: the core, the torch layer above it, and the simulated device."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import platform
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from . import system, toolchain

LIBRARY = "libpypto.so"
BINDING = "_binding.so"
SIMULATOR = "libpypto_sim.so"

FLAGS = ["-std=c++20", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Wno-psabi", "-DNDEBUG"]
# GCC otherwise spends a quarter of its time collecting garbage, to save a fifth of its memory.
FLAGS += ["--param=ggc-min-heapsize=1500000", "-Wno-unused-command-line-argument"]
FLAGS += ["-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument"]
# A product that is fused with a sum would round differently on each instruction set.
FLAGS += ["-ffp-contract=off"]
_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq"]
# The baseline comes first, since the linker keeps the first copy of an inline function.
_INSTRUCTIONS = {"baseline": [], "avx2": _AVX2, "avx512": [*_AVX512, "-mprefer-vector-width=512"]}


@dataclasses.dataclass(frozen=True)
class Unit:
    """Sources that are compiled as one, since much of the time goes on reading headers."""

    name: str
    sources: list[str]
    flags: list[str]


@dataclasses.dataclass(frozen=True)
class Link:
    product: str
    inputs: list[str]
    flags: list[str]


@dataclasses.dataclass(frozen=True)
class Recipe:
    title: str
    # Names all that the build depends on, apart from the sources and the compiler.
    setting: str
    sources: dict[str, bytes]
    products: tuple[str, ...]
    # Gives the steps. It is called only for a build, since it may ask for headers that an
    # installation with a finished build lacks. The slowest units come first, so that no core is
    # left with one at the end.
    steps: Callable[[], tuple[list[Unit], list[Link]]]
    needs: Recipe | None = None
    # Builds that differ only in these share their other objects.
    instruction_sets: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Names one build. A library is only ever loaded from a folder of this name."""
        contents = hashlib.sha256(Path(__file__).read_bytes() + Path(system.__file__).read_bytes())
        for name, data in self.sources.items():
            contents.update(f"{name}\0{len(data)}\0".encode() + data)
        return "-".join([self.setting, *self.instruction_sets, contents.hexdigest()[:12]])


def source_dir() -> Path:
    """The C++ sources: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / "csrc" if (package / "csrc").is_dir() else package.parent / "csrc"


def _read_sources(*folders: str) -> dict[str, bytes]:
    root = source_dir()
    paths = sorted(path for folder in folders for path in (root / folder).rglob("*"))
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in paths
        if path.suffix in (".cpp", ".h", ".hpp")
    }


def _under(sources: dict[str, bytes], *prefixes: str) -> list[str]:
    return [name for name in sources if name.endswith(".cpp") and name.startswith(prefixes)]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _kernels(instruction_sets: Sequence[str], extra: Sequence[str]) -> list[Unit]:
    """The vector loops, once for each instruction set."""
    # GCC 12 reports these inside its own intrinsics.
    flags = [*FLAGS, "-O3", "-Wno-uninitialized", "-Wno-maybe-uninitialized"]
    return [
        Unit(
            f"kernels_{name}",
            ["core/kernels/kernels.cpp"],
            [*flags, f"-DPYPTO_ISA={name}", *_INSTRUCTIONS[name], *extra],
        )
        for name in instruction_sets
    ]


def _abi_flag(cxx11_abi: bool) -> str:
    return f"-D_GLIBCXX_USE_CXX11_ABI={int(cxx11_abi)}"


def core(
    *,
    machine: str | None = None,
    flags: Sequence[str] | None = None,
    cxx11_abi: bool = True,
    instruction_sets: tuple[str, ...] = (),
) -> Recipe:
    """Object files that serve every torch and every processor. No include path leads to a torch.

    The vector loops are built with the layer. A program with no layer names `instruction_sets`.
    """
    extra = [_abi_flag(cxx11_abi), *(toolchain.extra_flags() if flags is None else flags)]
    sources = _read_sources("core")

    def unit(name: str, own: list[str], *of: str) -> Unit:
        return Unit(name, _under(sources, *of), [*FLAGS, *own, *extra])

    units = [
        unit("strategies", ["-O3"], "core/cpu/", "core/segments/", "core/kernels/general_rows.cpp"),
        # These 700 loops are unrolled by hand. At -O3 they take twice as long to compile, and are
        # no faster. GCC's ivopts gives each unrolled address a register, and x86 has too few.
        unit("scatter", ["-O1", "-fno-ivopts"], "core/kernels/scatter.cpp"),
        unit("planner", ["-O2"], "core/plan/"),
        *_kernels(instruction_sets, extra),
    ]
    # They are not joined here, since on macOS that would make their symbols local.
    objects = tuple(f"{each.name}.o" for each in units)
    setting = f"core-{machine or platform.machine()}-{_digest(sys.platform, extra)}"
    return Recipe(
        "the core", setting, sources, objects, lambda: (units, []), None, instruction_sets
    )


def _torch_setting() -> str:
    import torch

    details = _digest(
        torch.version.git_version,
        torch.compiled_with_cxx11_abi(),
        sys.implementation.cache_tag,
        getattr(sys, "abiflags", ""),
        sys.platform,
        platform.machine(),
        toolchain.extra_flags(),
    )
    return f"torch{torch.__version__}-{details}"


def torch_library_folder() -> Path:
    import torch

    return (Path(torch.__file__).parent / "lib").resolve()


def torch_flags(*own: str) -> list[str]:
    import torch
    from torch.utils import cpp_extension

    return [
        *FLAGS,
        _abi_flag(torch.compiled_with_cxx11_abi()),
        # Without this, some of ATen's headers include every operator's.
        "-DAT_PER_OPERATOR_HEADERS",
        # Environments that link to one torch then share their objects.
        *(f"-isystem{Path(folder).resolve()}" for folder in cpp_extension.include_paths()),
        *own,
        *toolchain.extra_flags(),
    ]


def torch_libraries(*others: str) -> list[str]:
    return [f"-L{torch_library_folder()}", *(f"-l{name}" for name in ("c10", "torch_cpu", *others))]


def _shared(product: str, inputs: list[str], for_python: bool = False) -> Link:
    libraries = torch_libraries("torch_python") if for_python else torch_libraries()
    own = [*system.library_flags(product, for_python), *libraries]
    return Link(product, inputs, [*own, *toolchain.extra_flags()])


def _instruction_sets(portable: bool) -> tuple[str, ...]:
    import torch

    if platform.machine() != "x86_64":
        return ("baseline",)
    # With this variable set, torch repeats it and does not say what the processor has.
    if portable or "ATEN_CPU_CAPABILITY" in os.environ:
        return tuple(_INSTRUCTIONS)
    name = torch.backends.cpu.get_cpu_capability().lower()
    return (name if name in _INSTRUCTIONS else "baseline",)


def layer(*, portable: bool = False) -> Recipe:
    """The operators, for the running torch, and for this processor or, if `portable`, for any."""
    import torch

    sources = _read_sources("core", "torch")
    needs = core(cxx11_abi=torch.compiled_with_cxx11_abi())
    sets = _instruction_sets(portable)

    def steps() -> tuple[list[Unit], list[Link]]:
        def unit(name: str, names: list[str], *own: str) -> Unit:
            return Unit(name, names, torch_flags("-Icsrc/torch", "-isystemcsrc/torch/shim", *own))

        # Each unit spends ten seconds on torch's headers, so there are only as many as must be.
        # On two cores, the operators take as long as the vector loops and the binding together.
        python = _under(sources, "torch/python/")
        rest = [name for name in _under(sources, "torch/") if name not in python]
        extra = [_abi_flag(torch.compiled_with_cxx11_abi()), *toolchain.extra_flags()]
        only = [f"-DPYPTO_ONLY_ISA={sets[0]}"] if len(sets) == 1 else []
        kernels = _kernels(sets, extra)
        units = [
            unit("operators", rest, "-O2"),
            *kernels,
            unit("binding", python, "-O2", f"-isystem{toolchain.python_headers()}"),
            Unit("choice", ["core/kernels/choice.cpp"], [*FLAGS, "-O2", *only, *extra]),
        ]
        objects = ["operators.o", "choice.o", *needs.products, *(f"{k.name}.o" for k in kernels)]
        return units, [
            _shared(LIBRARY, objects),
            _shared(BINDING, ["binding.o", LIBRARY], for_python=True),
        ]

    title = f"for torch {torch.__version__}"
    return Recipe(title, _torch_setting(), sources, (LIBRARY, BINDING), steps, needs, sets)


def simulator() -> Recipe:
    sources = _read_sources("sim")

    def steps() -> tuple[list[Unit], list[Link]]:
        unit = Unit("simulator", _under(sources, "sim/"), torch_flags("-O0"))
        return [unit], [_shared(SIMULATOR, ["simulator.o"])]

    return Recipe("the simulated NPU", f"sim-{_torch_setting()}", sources, (SIMULATOR,), steps)
