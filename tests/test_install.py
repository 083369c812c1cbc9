"""Packaging, and the build at first import. tools/check_install.py makes the real installations."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import ROOT, python

from pypto_ext import _native, _recipe

pytestmark = pytest.mark.slow
IMPORT = "import pypto_ext; print(pypto_ext._native.build_dir)"

# Stands in for the compiler, so that these tests take seconds: it "links" the real libraries.
COMPILER = """#!/bin/sh
while [ $# -gt 0 ]; do [ "$1" = -o ] && out=$2; shift; done
echo "$out" >> "$LOG"
case "$out" in
  *.so) head -c 100 "$REAL/$out" > "$out"; sleep "${PAUSE:-0}"; cp "$REAL/$out" "$out" ;;
  *) echo "$out:" > "$out.d"; touch "$out" ;;
esac
"""


@pytest.fixture
def env(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    paths = {"PYPTO_EXT_CACHE": tmp_path / "cache", "CXX": compiler, "LOG": tmp_path / "log"}
    return {name: str(path) for name, path in {**paths, "REAL": _native.build_dir}.items()}


def test_ranks_that_import_together_build_once(env):
    with ThreadPoolExecutor(3) as pool:
        ranks = list(pool.map(lambda _: python("-c", IMPORT, env={**env, "PAUSE": "1"}), range(3)))
    assert sum("building for torch" in rank.stderr for rank in ranks) == 1
    assert len({rank.stdout for rank in ranks}) == 1
    assert python("-c", IMPORT, env={**env, "CXX": "none"}).stderr == ""


def test_an_interrupted_build_is_finished(env, tmp_path):
    first = subprocess.Popen(
        [sys.executable, "-c", IMPORT], env={**os.environ, **env, "PAUSE": "2"}
    )
    while not list(tmp_path.rglob(_recipe.LIBRARY)):
        assert first.poll() is None
        time.sleep(0.05)
    first.send_signal(signal.SIGKILL)
    first.wait()
    assert "building for torch" in python("-c", IMPORT, env=env).stderr


def test_errors_say_what_to_do(env):
    assert "apt install g++" in python("-c", IMPORT, env={**env, "CXX": "none"}, check=False).stderr
    unwritable = {**env, "PYPTO_EXT_CACHE": "/dev/null/cache"}
    assert "Set PYPTO_EXT_CACHE" in python("-c", IMPORT, env=unwritable, check=False).stderr


def test_a_build_belongs_to_one_torch_and_one_source(monkeypatch, tmp_path):
    keys = {_recipe.build_key()}
    shutil.copytree(_recipe.source_dir(), tmp_path / "csrc")
    monkeypatch.setattr(_recipe, "source_dir", lambda: tmp_path / "csrc")
    assert keys == {_recipe.build_key()}
    (tmp_path / "csrc/torch/ops.h").write_text("")
    keys.add(_recipe.build_key())
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    keys.add(_recipe.build_key())
    assert len(keys) == 3


def test_a_wheel_from_the_sdist_carries_sources_and_a_build(env, tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    python("-m", "build", "--no-isolation", "-o", tmp_path, tmp_path / "source", env=env)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert "none-any" not in wheel.name and (site / "pypto_ext/py.typed").exists()

    def files():
        return sorted(path for path in site.rglob("*") if "__pycache__" not in path.parts)

    shipped = python("-c", IMPORT, env={**env, "CXX": "none"}, cwd=site).stdout
    assert shipped.startswith(str(site / "pypto_ext/_prebuilt"))
    # As if it had been built for another torch: it is not loaded, and site-packages is not written.
    os.rename(shipped.strip(), site / "pypto_ext/_prebuilt/torch2.0.0-other")
    before = files()
    assert python("-c", IMPORT, env=env, cwd=site).stdout.startswith(env["PYPTO_EXT_CACHE"])
    assert files() == before
