"""Builds and runs the C++ programs under tests/cpp, none of which has Python in it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, run
from torch.utils import cpp_extension

from pypto_ext import _native, _recipe

pytestmark = pytest.mark.slow
CSRC, TESTS = ROOT / "csrc", ROOT / "tests/cpp"
PLANNER = sorted((CSRC / "core/plan").glob("*.cpp"))
STRATEGIES = [
    *sorted((CSRC / "core/cpu").glob("*.cpp")),
    CSRC / "core/kernels/general_rows.cpp",
    CSRC / "core/kernels/scatter.cpp",
]
STRICT = ["-Wall", "-Wextra", "-Werror"]


def build(folder, compiler, flags, sources, link=()):
    def compile(source):
        own = _recipe.kernel_variants("any")["baseline"] if source.name == "kernels.cpp" else []
        run(*compiler, *flags, *own, "-c", source, "-o", folder / f"{source.stem}.o")
        return folder / f"{source.stem}.o"

    with ThreadPoolExecutor(2) as pool:
        run(*compiler, *pool.map(compile, sources), *link, "-o", folder / "program")
    return folder / "program"


def test_the_planner_alone(tmp_path):
    sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    # No include path leads to torch.
    flags = ["-std=c++20", "-O1", f"-I{CSRC}", *STRICT, *sanitize]
    sources = [TESTS / "planner_test.cpp", *PLANNER]
    assert "ok" in run(build(tmp_path, _recipe.find_compiler(), flags, sources, sanitize)).stdout


@pytest.mark.parametrize("machine", ["native", "aarch64"])
@pytest.mark.parametrize("name", ["core_test", "work_test"])
def test_the_core_alone(tmp_path, machine, name):
    compiler, emulator = _recipe.find_compiler(), []
    if machine == "aarch64":
        compiler, emulator = ["aarch64-linux-gnu-g++"], ["qemu-aarch64"]
        if not (shutil.which(compiler[0]) and shutil.which(emulator[0])):
            pytest.skip("needs Debian's g++-aarch64-linux-gnu and qemu-user")
    sources = [CSRC / _recipe.KERNELS, TESTS / f"{name}.cpp", *STRATEGIES, *PLANNER]
    program = build(
        tmp_path, compiler, [*_recipe.compile_flags(CSRC), *STRICT], sources, ["-static"]
    )
    assert "ok" in run(*emulator, program, 4000).stdout


def test_a_boxed_call(tmp_path):
    rpath = [f"-Wl,-rpath,{path}" for path in cpp_extension.library_paths()]
    flags = [*_recipe.compile_flags(CSRC), *STRICT, "-O0", "-fopenmp"]
    link = [*_recipe.link_flags("dl"), *rpath, "-fopenmp"]
    program = build(tmp_path, _recipe.find_compiler(), flags, [TESTS / "boxed_test.cpp"], link)
    library = _native.build_dir / _recipe.LIBRARY
    assert "ok" in run(program, library).stdout
