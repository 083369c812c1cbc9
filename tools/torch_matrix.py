"""Runs the tests against other torch releases, each in an environment of its own.

From PyPI, each release on x86-64 is a CUDA build of several GB.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".venv-matrix"


def environment(version: str, folder: Path, *packages: str) -> Path:
    """The Python of an environment with this torch and these packages."""
    python = folder / version / "bin" / "python"
    if not python.exists():
        venv.create(folder / version, with_pip=True)
    install = ["pip", "install", "--quiet", f"torch=={version}", *packages]
    if subprocess.run([python, "-m", *install], cwd=ROOT, check=False).returncode != 0:
        sys.exit(f"torch {version} could not be installed")
    return python


def passes(version: str, folder: Path) -> bool:
    python = environment(version, folder, "-e", ".[test]")
    tests = ["pytest", "-q", "-n", "auto", "-m", "not (sim or npu)"]
    return subprocess.run([python, "-m", *tests], cwd=ROOT, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", default=["2.7.1", "2.16.0"])
    parser.add_argument("--folder", type=Path, default=FOLDER)
    arguments = parser.parse_args()
    results = {v: passes(v, arguments.folder.absolute()) for v in arguments.versions}
    for version, passed in results.items():
        print(f"torch {version}: {'passed' if passed else 'FAILED'}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
