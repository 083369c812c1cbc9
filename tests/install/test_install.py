"""Packaging, and the build at first import. tools/check_install.py makes the real installations."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from pypto_ext._runtime import native
from pypto_ext._runtime.builder import recipe, store
from tests.support import ROOT, python

pytestmark = [pytest.mark.slow, pytest.mark.install]
IMPORT = "import pypto_ext; print(pypto_ext._runtime.native.build_dir)"

# Stands in for the compiler, so that these tests take seconds: it "links" the real libraries.
COMPILER = """#!/bin/sh
while [ $# -gt 0 ]; do [ "$1" = -o ] && out=$2; shift; done
name=${out%.*}
echo "$name" >> "$LOG"
if [ -n "$DAEMONS" ]; then sleep 600 & echo $! >> "$DAEMONS"; fi
case "$name" in
  libpypto.so|_binding.so) head -c 100 "$REAL/$name" > "$out"; sleep "${PAUSE:-0}"
    cp "$REAL/$name" "$out" ;;
  *) echo "$name:" > "$name.d"; echo object > "$out" ;;
esac
"""


@pytest.fixture
def env(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    paths = {"PYPTO_EXT_CACHE": tmp_path / "cache", "CXX": compiler, "LOG": tmp_path / "log"}
    return {name: str(path) for name, path in {**paths, "REAL": native.build_dir}.items()}


@pytest.fixture
def obtain(env, monkeypatch):
    """What the import does before it loads anything, in this process."""
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return lambda: store.obtain(recipe.layer())


@pytest.fixture
def daemons(tmp_path):
    """Makes the compiler leave a process behind at every call, as sccache does."""
    listed = tmp_path / "daemons"
    yield {"DAEMONS": str(listed)}
    for pid in listed.read_text().split():
        os.kill(int(pid), signal.SIGKILL)


def test_ranks_that_import_together_build_once(env):
    with ThreadPoolExecutor(3) as pool:
        ranks = list(pool.map(lambda _: python("-c", IMPORT, env={**env, "PAUSE": "1"}), range(3)))
    assert sum("building for torch" in rank.stderr for rank in ranks) == 1
    assert len({rank.stdout for rank in ranks}) == 1
    assert python("-c", IMPORT, env={**env, "CXX": "none"}).stderr == ""


def test_the_build_shows_its_progress(obtain, capsys, monkeypatch):
    monkeypatch.setattr("pypto_ext._runtime.builder.ninja._QUIET_SECONDS", 0.2)
    monkeypatch.setenv("PAUSE", "0.6")
    obtain()
    units, links = recipe.layer().steps()
    steps = len(units) + len(links)
    shown = capsys.readouterr().err
    assert all(f"[{step + 1}/{steps}]" in shown for step in range(steps))
    assert "still compiling" in shown


def test_an_interrupted_build_is_finished_though_its_compilers_left_daemons(env, daemons, tmp_path):
    env = {**env, **daemons}
    first = subprocess.Popen(
        [sys.executable, "-c", IMPORT], env={**os.environ, **env, "PAUSE": "2"}
    )
    while not list(tmp_path.rglob(f"{recipe.LIBRARY}.[0-9]*")):
        assert first.poll() is None
        time.sleep(0.05)
    first.send_signal(signal.SIGKILL)
    first.wait()
    assert "building for torch" in python("-c", IMPORT, env=env, timeout=200).stderr


DAMAGE = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "gone": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [recipe.LIBRARY, recipe.BINDING, "checksums"])
def test_a_damaged_build_is_made_again(obtain, capsys, damage, name):
    DAMAGE[damage](obtain() / name)
    folder = obtain()
    assert "is damaged" in capsys.readouterr().err
    for library in (recipe.LIBRARY, recipe.BINDING):
        assert (folder / library).read_bytes() == (native.build_dir / library).read_bytes()


def test_the_import_survives_a_cache_that_is_all_cut_short(env, obtain, tmp_path):
    obtain()
    for path in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        times = path.stat()
        DAMAGE["cut short"](path)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "is damaged" in python("-c", IMPORT, env=env).stderr
    assert {path.read_text() for path in tmp_path.rglob("operators.o")} == {"object\n"}


def test_only_what_is_out_of_date_is_compiled_again(obtain, tmp_path):
    shutil.rmtree(obtain())
    (tmp_path / "log").unlink()
    moved = store.work_dir(recipe.layer()) / "csrc/ops.h"
    moved.touch()
    obtain()
    assert not moved.exists()
    assert (tmp_path / "log").read_text().split() == [recipe.LIBRARY, recipe.BINDING]


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("CXX", "none", "apt install g"),
        ("CXX", "'g++", "cannot read CXX"),
        ("PYPTO_EXT_CXXFLAGS", '-DA="', "cannot read PYPTO_EXT_CXXFLAGS"),
        ("MAX_JOBS", "many", "cannot read MAX_JOBS"),
        ("PYPTO_EXT_CACHE", "/dev/null/cache", "Set PYPTO_EXT_CACHE"),
        ("CXX", "false", "failed to build"),
    ],
)
def test_errors_say_what_to_do(obtain, monkeypatch, name, value, advice):
    monkeypatch.setenv(name, value)
    with pytest.raises(ImportError, match=advice):
        obtain()


@pytest.mark.parametrize("blank", ["", " "])
def test_a_blank_compiler_is_the_usual_one(obtain, monkeypatch, tmp_path, blank):
    (tmp_path / "compiler").rename(tmp_path / "c++")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CXX", blank)
    assert (obtain() / recipe.LIBRARY).exists() and (tmp_path / "log").exists()


def test_a_layer_belongs_to_one_torch_and_the_core_to_none(monkeypatch, tmp_path):
    def keys():
        return recipe.core().key, recipe.layer().key

    found = [keys()]
    shutil.copytree(recipe.source_dir(), tmp_path / "csrc")
    monkeypatch.setattr(recipe, "source_dir", lambda: tmp_path / "csrc")
    assert found == [keys()]
    (tmp_path / "csrc/torch/ops.h").write_text("")
    found.append(keys())
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    found.append(keys())
    (tmp_path / "csrc/core/update.h").write_text("")
    found.append(keys())
    cores, layers = zip(*found, strict=True)
    assert cores[0] == cores[1] == cores[2] != cores[3] and len(set(layers)) == 4


def test_a_wheel_from_the_sdist_carries_sources_and_a_build(env, tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    python("-m", "build", "--no-isolation", "-o", tmp_path, tmp_path / "source", env=env)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert "-cp3" in wheel.name and (site / "pypto_ext/py.typed").exists()
    builds = {path.name for path in (site / "pypto_ext/_prebuilt").iterdir()}
    assert builds == {recipe.core().key, recipe.layer(portable=True).key, recipe.simulator().key}

    def files():
        return sorted(path for path in site.rglob("*") if "__pycache__" not in path.parts)

    shutil.rmtree(env["PYPTO_EXT_CACHE"])
    shipped = python("-c", IMPORT, env={**env, "CXX": "none"}, cwd=site).stdout
    assert shipped.startswith(str(site / "pypto_ext/_prebuilt"))
    # As if it had been built for another torch: it is not loaded, and site-packages is not written.
    os.rename(shipped.strip(), site / "pypto_ext/_prebuilt/torch2.0.0-other")
    before = files()
    done = python("-c", IMPORT, env=env, cwd=site)
    assert done.stdout.startswith(env["PYPTO_EXT_CACHE"]) and "the core" not in done.stderr
    assert files() == before


@pytest.mark.parametrize(
    ("capability", "own"), [("AVX512", "avx512"), ("AVX2", "avx2"), ("DEFAULT", "baseline")]
)
def test_a_local_build_has_one_instruction_set_and_no_other_machine_loads_it(
    obtain, monkeypatch, tmp_path, capability, own
):
    def compiled_by(build):
        (tmp_path / "log").unlink(missing_ok=True)
        folders.append(build())
        return set(re.findall(r"^(kernels_\w+|operators)", (tmp_path / "log").read_text(), re.M))

    folders, every = [], {"kernels_baseline", "kernels_avx2", "kernels_avx512"}
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: capability)
    assert compiled_by(obtain) == {"operators", f"kernels_{own}"}
    assert compiled_by(native.portable_dir) == every - {f"kernels_{own}"}
    other = "AVX2" if own == "avx512" else "AVX512"
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: other)
    assert len({*folders, obtain()}) == 3
    # The variable may name an instruction set that the processor lacks.
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx512")
    assert obtain() == folders[1]


def test_the_headers_are_where_torch_says(monkeypatch):
    """conda-forge's torch keeps them in the environment's prefix."""
    monkeypatch.setattr("torch.utils.cpp_extension.include_paths", lambda: ["/prefix/include"])
    for each in (recipe.layer(), recipe.simulator()):
        units = [unit for unit in each.steps()[0] if not unit.sources[0].startswith("core/")]
        assert units and all("-isystem/prefix/include" in unit.flags for unit in units)


def test_a_build_on_macos_uses_nothing_of_linux(obtain, monkeypatch):
    """tools/macos_compile.py gives these steps to a compiler."""
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "sched_getaffinity")
    assert (obtain() / recipe.BINDING).exists()
    links = [link for each in (recipe.core(), recipe.layer()) for link in each.steps()[1]]
    flags = " ".join(flag for link in links for flag in [*link.flags, ""])
    # There, a partial link would hide the core's symbols from the layer.
    assert "-install_name" in flags and "-soname" not in flags and "-r " not in flags


def test_linux_is_named_in_two_files():
    calls = r"/proc/|/sys/|madvise|affinity|-Wl,|__linux__"
    sources = [*(ROOT / "csrc").rglob("*.*"), *(ROOT / "pypto_ext").rglob("*.py")]
    found = {path.name for path in sources if re.search(calls, path.read_text())}
    assert found == {"system.cpp", "system.py"}


def test_windows_gets_a_plain_message():
    imports = "import runpy, sys, setuptools.command.bdist_wheel, setuptools.command.build_py"
    done = python("-c", f"{imports}; sys.platform='win32'; runpy.run_path('setup.py')", check=False)
    assert done.returncode == 1 and done.stderr.startswith("pypto_ext does not build on Windows")
