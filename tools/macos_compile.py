"""Compiles and links the native code for macOS on arm64, from Linux. Nothing is run.

It installs Zig, whose clang carries macOS's C and C++ headers, and torch's macOS wheel. The steps
are those of an installation on a Mac, with this Python's headers.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from unittest import mock

import torch
from torch.utils import cpp_extension

from pypto_ext._runtime.builder import recipe, store

# The start of a 64-bit Mach-O file for arm64.
ARM64 = bytes.fromhex("cffaedfe0c000001")


def install(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([*map(str, command), *arguments], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zig", default="0.13.0", help="the release, which sets clang's")
    parser.add_argument("--folder", type=Path, help="keep the downloads and the build here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as spare:
        folder = (arguments.folder or Path(spare)).absolute()
        version = torch.__version__.split("+")[0]
        zig, wheel = folder / f"zig{arguments.zig}", folder / f"torch{version}"
        if not zig.exists():
            install(zig, f"ziglang=={arguments.zig}")
        if not wheel.exists():
            install(wheel, "--platform=macosx_14_0_arm64", f"torch=={version}")
        compiler = [str(zig / "ziglang/zig"), "c++", "-target", "aarch64-macos.14.0"]
        os.environ.update(
            CXX=shlex.join(compiler),
            PYPTO_EXT_CXXFLAGS="-Werror",
            PYPTO_EXT_CACHE=str(zig / "cache"),
        )
        # It loads this Python's settings on first use, by the platform's name.
        sysconfig.get_config_vars()
        with (
            mock.patch("sys.platform", "darwin"),
            mock.patch("platform.machine", return_value="arm64"),
            mock.patch.object(cpp_extension, "_TORCH_PATH", str(wheel / "torch")),
            mock.patch.object(recipe, "torch_library_folder", return_value=wheel / "torch/lib"),
        ):
            for each in (recipe.layer(), recipe.simulator()):
                for path in (store.obtain(each) / name for name in each.products):
                    assert path.read_bytes().startswith(ARM64), path
                    print(f"{path.name}: linked for macOS on arm64, against torch {version}")


if __name__ == "__main__":
    main()
