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


def passes(version: str, folder: Path) -> bool:
    python = folder / version / "bin" / "python"
    if not python.exists():
        venv.create(folder / version, with_pip=True)
    install = ["pip", "install", "--quiet", f"torch=={version}", "-e", ".[test]"]
    return all(
        subprocess.run([python, "-m", *command], cwd=ROOT, check=False).returncode == 0
        for command in (install, ["pytest", "-q", "-m", "not (sim or npu)"])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", default=["2.7.1", "2.16.0"])
    parser.add_argument("--folder", type=Path, default=ROOT / ".venv-matrix")
    arguments = parser.parse_args()
    results = {v: passes(v, arguments.folder.absolute()) for v in arguments.versions}
    for version, passed in results.items():
        print(f"torch {version}: {'passed' if passed else 'FAILED'}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
