"""Builds and runs the C++ programs under tests/cpp, none of which has Python in it."""

import platform
import re
import shutil

import pytest
import torch

import pypto_ext as pypto
from pypto_ext._runtime import native
from pypto_ext._runtime.builder import recipe, store, toolchain
from tests.support import ROOT, python, run

pytestmark = pytest.mark.slow
CSRC, TESTS = ROOT / "csrc", ROOT / "tests/cpp"
FLAGS = [*recipe.FLAGS, "-Werror", "-O1", f"-I{CSRC}"]
ARM, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
CLANG = "clang++-16"


def build(folder, *words):
    run(*toolchain.find_compiler(), *FLAGS, *words, "-o", folder / "program")
    return folder / "program"


def with_core(folder, name, *words, **how):
    core = recipe.core(instruction_sets=("baseline",), **how)
    objects = [store.obtain(core) / product for product in core.products]
    return build(folder, TESTS / name, *objects, "-pthread", *words)


def test_the_layers_include_only_downwards():
    def includes(folder):
        texts = [path.read_text() for path in (CSRC / folder).rglob("*.*")]
        return [
            line.split()[1]
            for text in texts
            for line in text.splitlines()
            if line[:8] == "#include"
        ]

    assert {name.split("/")[0] for name in includes("core") if "/" in name} == {'"core', "<sys"}
    assert not [name for name in includes("core/plan") if "/cpu/" in name or "/kernels/" in name]
    assert not [name for name in includes("torch/check") if name.startswith('"lower/')]


@pytest.mark.toolchain
def test_the_planner_alone(tmp_path):
    sources = [TESTS / "planner_test.cpp", *sorted((CSRC / "core/plan").glob("*.cpp"))]
    (tmp_path / "all.cpp").write_text("".join(f'#include "{path}"\n' for path in sources[::-1]))
    sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    assert "ok" in run(build(tmp_path, tmp_path / "all.cpp", *sanitize)).stdout


@pytest.mark.toolchain
def test_generated_calls_of_the_core(tmp_path):
    program = with_core(tmp_path, "core_test.cpp")
    name = "neon" if platform.machine() == "aarch64" else "baseline"
    assert f"ok on {name}" in run(program, 10_000).stdout
    assert "never reached" in run(program, 5, check=False).stderr


@pytest.mark.toolchain
def test_counted_work(tmp_path):
    report = run(with_core(tmp_path, "work_test.cpp", "-O2")).stdout
    print(report)
    assert "ok" in report


@pytest.mark.toolchain
def test_the_core_under_thread_sanitizer(tmp_path):
    flags = ["-O0", "-g1", "-fsanitize=thread"]
    program = with_core(tmp_path, "core_test.cpp", *flags, flags=flags)
    # GCC's runtime cannot start where a kernel randomises addresses widely.
    fixed = ["setarch", "-R"] if run("setarch", "-R", "true", check=False).returncode == 0 else []
    env = {"TSAN_OPTIONS": "halt_on_error=1"}
    assert "ok" in run(*fixed, program, 4000, env=env).stdout
    assert "data race" in run(*fixed, program, 0, "race", env=env, check=False).stderr


@pytest.mark.skipif(
    not (shutil.which(ARM) and shutil.which(EMULATOR)),
    reason="needs Debian's g++-aarch64-linux-gnu and qemu-user",
)
@pytest.mark.toolchain
def test_the_core_on_aarch64(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", ARM)
    program = with_core(tmp_path, "core_test.cpp", "-static", machine="aarch64", flags=["-Werror"])
    assert "ok on neon" in run(EMULATOR, program, 4000).stdout


@pytest.mark.long
def test_scratch_through_every_allocator(tmp_path):
    counter = build(tmp_path, "-shared", TESTS / "count_memory.cpp")
    ran = python("-m", "tests.workers.scratch", env={"LD_PRELOAD": str(counter)}).stdout
    assert ran == "buckets columns mask_fill positions segments serial tables\n"


def with_torch(folder, name):
    link = [*recipe.torch_libraries("dl"), f"-Wl,-rpath,{recipe.torch_library_folder()}"]
    return build(folder, *recipe.torch_flags(), "-O0", "-fopenmp", TESTS / name, *link)


@pytest.mark.toolchain
def test_a_boxed_call(tmp_path):
    assert "ok" in run(with_torch(tmp_path, "boxed_test.cpp"), pypto.library_path()).stdout


@pytest.mark.toolchain
def test_a_package_from_aotinductor(tmp_path):
    class Sums(torch.nn.Module):
        def forward(self, x, index, values):
            return pypto.index_put(x, index, values, True, skip_out_of_bounds=True) * 3

    example = (torch.zeros(3), torch.zeros(4, dtype=torch.long), torch.ones(4))
    package = torch._inductor.aoti_compile_and_package(
        torch.export.export(Sums(), example), package_path=f"{tmp_path}/sums.pt2"
    )
    program = with_torch(tmp_path, "package_test.cpp")
    # A package from torch 2.7 does not record where libtorch is.
    env = {"LD_LIBRARY_PATH": str(recipe.torch_library_folder())}
    assert run(program, pypto.library_path(), package, env=env).stdout == "3 0 6 "


def test_the_library_needs_no_openmp_runtime():
    """Each compiler calls a runtime of its own, which need not be the one that torch has."""
    needed = run("nm", "-D", "--undefined-only", native.build_dir / recipe.LIBRARY).stdout
    assert "TensorIterator" in needed and not re.search(r" (GOMP_|__kmpc_|omp_)", needed)


ON_TWO_THREADS = """
import os, torch
torch.set_num_threads(2)
torch.ones(2**20).sum()
before = len(os.listdir("/proc/self/task"))
import pypto_ext as pypto
index, values = torch.randint(50, (2000,)), torch.randint(9, (2000, 4096)).float()
table = torch.zeros(50, 4096)
assert pypto.plan(table, index, values, True, "cpu").cores == 2
torch.ops.pypto._take_census()
assert pypto.index_put(table, index, values, True).equal(table.index_add(0, index, values))
print(torch.ops.pypto._take_census(), end="")
assert len(os.listdir("/proc/self/task")) == before, "a second pool"
"""


@pytest.mark.skipif(not shutil.which(CLANG), reason="needs Debian's clang-16")
@pytest.mark.toolchain
def test_a_build_by_clang():
    # Unoptimised, it compiles in a fraction of the time. Other flags make it a build of its own.
    env = {"CXX": CLANG, "PYPTO_EXT_CXXFLAGS": "-Werror -O0 -DPYPTO_BY_CLANG"}
    # With this set, the loops of every instruction set are compiled.
    env["ATEN_CPU_CAPABILITY"] = torch.backends.cpu.get_cpu_capability().lower()
    assert re.search(r"^threads \w+ 1$", python("-c", ON_TWO_THREADS, env=env).stdout, re.M)
    python("-m", "tests.generators.calls", 30_000, 8000, env=env)
