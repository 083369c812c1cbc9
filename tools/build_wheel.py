"""Builds one wheel that needs no compiler beside any of the named torch releases.

The torch layer is built beside each release, in an environment of its own, and the wheel is then
tried in each with no compiler and an empty cache.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from check_install import EXAMPLE, run
from torch_matrix import FOLDER, ROOT, environment

BUILD = """
import sys
from pypto_ext._runtime import native
print(sys.implementation.cache_tag, native.portable_dir(), native.load_simulator(), sep="\\n")
"""


def interpreter(release: str, folder: Path) -> Path:
    if os.sep in release:
        return Path(release).absolute()
    return environment(release, folder, "ninja", "filelock>=3.30", "wrapt")


def build(pythons: list[Path], scratch: Path) -> Path:
    layers: list[str] = []
    for python in pythons:
        print(f"building the torch layer with {python}", flush=True)
        tag, *folders = run(ROOT, python, "-c", BUILD).splitlines()
        if tag != sys.implementation.cache_tag:
            sys.exit(f"{python} is {tag}; expected {sys.implementation.cache_tag}, as this tool's")
        layers += folders
    ship = os.pathsep.join(layers)
    run(scratch, sys.executable, "-m", "build", "--outdir", "dist", ROOT, PYPTO_EXT_SHIP=ship)
    (wheel,) = scratch.glob("dist/*.whl")
    return wheel


def try_out(wheel: Path, pythons: list[Path], scratch: Path) -> None:
    site = scratch / "site"
    zipfile.ZipFile(wheel).extractall(site)
    for python in pythons:
        bare = {"CXX": "no-compiler", "PYPTO_EXT_CACHE": str(scratch / "cache")}
        print(run(site, python, "-c", EXAMPLE, site, **bare), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "releases",
        nargs="+",
        metavar="RELEASE",
        help="a version of torch for pip, or the path of a Python that has what we depend on",
    )
    parser.add_argument("--folder", type=Path, default=FOLDER, help="for the environments")
    parser.add_argument("--outdir", type=Path, default=ROOT / "dist")
    arguments = parser.parse_args()
    pythons = [interpreter(release, arguments.folder.absolute()) for release in arguments.releases]
    with tempfile.TemporaryDirectory() as name:
        wheel = build(pythons, Path(name))
        try_out(wheel, pythons, Path(name))
        arguments.outdir.mkdir(parents=True, exist_ok=True)
        print(shutil.copy(wheel, arguments.outdir))


if __name__ == "__main__":
    main()
