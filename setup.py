"""Ships the C++ sources inside the package, and with them a build if torch is at hand.

In pip's isolated build there is no torch, so the wheel holds sources only, and the first import
builds them for whichever torch is there. With --no-build-isolation the same recipe runs now.
"""

from __future__ import annotations

import importlib.util
import runpy
import shutil
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
HAS_TORCH = importlib.util.find_spec("torch") is not None


class BuildWithNativeCode(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        package = Path(self.build_lib) / "pypto_ext"
        for stale in ("csrc", "_prebuilt"):
            shutil.rmtree(package / stale, ignore_errors=True)
        shutil.copytree(ROOT / "csrc", package / "csrc")
        if HAS_TORCH:
            recipe = runpy.run_path(str(ROOT / "pypto_ext" / "_recipe.py"))
            folder = package / "_prebuilt" / recipe["build_key"]()
            folder.mkdir(parents=True)
            for library in recipe["build"](ROOT / "build" / recipe["toolchain_key"]()):
                shutil.copy(library, folder)


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        """A wheel that carries a build is tagged for this platform and this Python."""
        return HAS_TORCH


setup(
    cmdclass={"build_py": BuildWithNativeCode},
    distclass=NativeDistribution,
    package_data={"pypto_ext": ["py.typed"]},
    include_package_data=False,
)
