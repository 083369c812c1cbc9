"""What is built from what: the core, the torch layer above it, and the simulated device."""

from __future__ import annotations

import dataclasses
import hashlib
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
FLAGS += ["-Wno-unknown-warning-option"]
# A product that is fused with a sum would round differently on each instruction set.
FLAGS += ["-ffp-contract=off"]
_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq"]
_X86 = {"avx2": _AVX2, "avx512": [*_AVX512, "-mprefer-vector-width=512"]}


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
    # Called only for a build, since it may ask for what an installation with none lacks. The
    # slowest units come first, so that no core is left with one at the end.
    steps: Callable[[], tuple[list[Unit], list[Link]]]
    needs: Recipe | None = None

    @property
    def key(self) -> str:
        """Names one build. A library is only ever loaded from a folder of this name."""
        contents = hashlib.sha256(Path(__file__).read_bytes() + Path(system.__file__).read_bytes())
        for name, data in self.sources.items():
            contents.update(f"{name}\0{len(data)}\0".encode() + data)
        return f"{self.setting}-{contents.hexdigest()[:12]}"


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


def core(
    *, machine: str | None = None, flags: Sequence[str] | None = None, cxx11_abi: bool = True
) -> Recipe:
    """Object files that serve every torch. No include path leads to one."""
    machine = machine or platform.machine()
    extra = [f"-D_GLIBCXX_USE_CXX11_ABI={int(cxx11_abi)}"]
    extra += toolchain.extra_flags() if flags is None else flags
    sources = _read_sources("core")

    def unit(name: str, *own: str, of: tuple[str, ...]) -> Unit:
        return Unit(name, _under(sources, *of), [*FLAGS, *own, *extra])

    def kernels(name: str, instructions: list[str]) -> Unit:
        # GCC 12 reports these inside its own intrinsics.
        quiet = ["-Wno-uninitialized", "-Wno-maybe-uninitialized"]
        own = ["-O3", f"-DPYPTO_ISA={name}", *quiet, *instructions]
        return unit(f"kernels_{name}", *own, of=("core/kernels/kernels.cpp",))

    variants = {"baseline": [], **(_X86 if machine == "x86_64" else {})}
    first = [unit("scatter", "-O3", of=("core/kernels/scatter.cpp",))]
    middle = [kernels(name, instructions) for name, instructions in variants.items()]
    last = [
        unit(
            "strategies", "-O3", of=("core/cpu/", "core/segments/", "core/kernels/general_rows.cpp")
        ),
        unit("planner", "-O2", of=("core/plan/",)),
    ]
    # Link them in this order. The linker keeps the first copy of an inline function, which must be
    # the baseline's. They are not joined here, since on macOS that would make their symbols local.
    objects = tuple(f"{each.name}.o" for each in (*last, *first, *middle))
    setting = f"core-{machine}-{_digest(sys.platform, extra)}"
    return Recipe(
        "the core", setting, sources, objects, lambda: ([*first, last[0], *middle, last[1]], [])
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
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        # Without this, some of ATen's headers include every operator's.
        "-DAT_PER_OPERATOR_HEADERS",
        *(f"-isystem{folder}" for folder in cpp_extension.include_paths()),
        *own,
        *toolchain.extra_flags(),
    ]


def torch_libraries(*others: str) -> list[str]:
    return [f"-L{torch_library_folder()}", *(f"-l{name}" for name in ("c10", "torch_cpu", *others))]


def _shared(product: str, inputs: list[str], for_python: bool = False) -> Link:
    libraries = torch_libraries("torch_python") if for_python else torch_libraries()
    own = [*system.library_flags(product, for_python), *libraries]
    return Link(product, inputs, [*own, *toolchain.extra_flags()])


def layer() -> Recipe:
    """The operators, for the running torch."""
    import torch

    sources = _read_sources("core", "torch")
    needs = core(cxx11_abi=torch.compiled_with_cxx11_abi())

    def steps() -> tuple[list[Unit], list[Link]]:
        def unit(name: str, names: list[str], *own: str) -> Unit:
            return Unit(name, names, torch_flags("-Icsrc/torch", "-isystemcsrc/torch/shim", *own))

        # Each unit spends ten seconds on torch's headers, so there are only as many as must be.
        # Only Python turns the drop-in on, and with it the two take about as long.
        python = _under(sources, "torch/python/") + _under(sources, "torch/drop_in/")
        rest = [name for name in _under(sources, "torch/") if name not in python]
        units = [
            unit("operators", rest, "-O2"),
            unit("binding", python, "-O2", f"-isystem{toolchain.python_headers()}"),
        ]
        return units, [
            _shared(LIBRARY, ["operators.o", *needs.products]),
            _shared(BINDING, ["binding.o", LIBRARY], for_python=True),
        ]

    title = f"for torch {torch.__version__}"
    return Recipe(title, _torch_setting(), sources, (LIBRARY, BINDING), steps, needs)


def simulator() -> Recipe:
    sources = _read_sources("sim")

    def steps() -> tuple[list[Unit], list[Link]]:
        unit = Unit("simulator", _under(sources, "sim/"), torch_flags("-O0"))
        return [unit], [_shared(SIMULATOR, ["simulator.o"])]

    return Recipe("the simulated NPU", f"sim-{_torch_setting()}", sources, (SIMULATOR,), steps)
