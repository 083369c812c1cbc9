"""Builds the core, and ships it inside the package with the C++ sources.

In pip's isolated build there is no torch, so the first import builds the thin layer for whichever
torch is there. With --no-build-isolation that layer is built now too. PYPTO_EXT_SHIP lists the
folders of finished builds to ship as well; tools/build_wheel.py sets it.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
HAS_TORCH = importlib.util.find_spec("torch") is not None
READY = [Path(name) for name in os.environ.get("PYPTO_EXT_SHIP", "").split(os.pathsep) if name]


def load(name: str) -> ModuleType:
    """A module of the builder, without the package's __init__, which needs a build."""
    package = sys.modules.setdefault("_pypto_builder", ModuleType("_pypto_builder"))
    package.__path__ = [str(ROOT / "pypto_ext" / "_runtime" / "builder")]
    return importlib.import_module(f"_pypto_builder.{name}")


if refusal := load("system").refusal():
    sys.exit(refusal)


def can_write_to(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def build_into(folder: Path, with_layer: bool) -> None:
    recipe, store = load("recipe"), load("store")
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as spare:
        # The cache only spares a second installation the compiling.
        if not can_write_to(store.cache_dir()):
            os.environ["PYPTO_EXT_CACHE"] = spare
        store.build_into(recipe.core(), folder)
        if with_layer:
            store.build_into(recipe.layer(portable=True), folder)
            store.build_into(recipe.simulator(), folder)


class BuildWithNativeCode(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            build_into(ROOT / "pypto_ext" / "_prebuilt", with_layer=False)
            return
        package = Path(self.build_lib).resolve() / "pypto_ext"
        shutil.rmtree(package / "csrc", ignore_errors=True)
        shutil.copytree(ROOT / "csrc", package / "csrc")
        build_into(package / "_prebuilt", with_layer=HAS_TORCH)
        for folder in READY:
            shutil.copytree(folder, package / "_prebuilt" / folder.name, dirs_exist_ok=True)


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The core belongs to a platform. Only a torch layer belongs to one Python as well."""
        python, abi, platform = super().get_tag()
        return (python, abi, platform) if HAS_TORCH or READY else ("py3", "none", platform)


setup(
    cmdclass={"build_py": BuildWithNativeCode, "bdist_wheel": Wheel},
    distclass=NativeDistribution,
    package_data={"pypto_ext": ["py.typed", "compile/loops/cpp/*.h", "compile/loops/cpp/*.jinja"]},
    include_package_data=False,
)
