"""Runs the tests against other torch releases, each in an environment of its own.

From PyPI, each release on x86-64 is a CUDA build of several GB.
"""

from __future__ import annotations

import argparse
import os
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


def passes(version: str, folder: Path, simulator: bool, quick: bool) -> bool:
    if simulator:
        python = environment(version, folder / "sim", "-e", ".[test]")
        # Triton-Ascend installs as `triton`, where a CUDA build of torch has brought its own.
        subprocess.run([python, "-m", "pip", "uninstall", "--quiet", "--yes", "triton"], check=True)
        install = ["pip", "install", "--quiet", "--no-deps", "triton-ascend==3.2.0"]
        subprocess.run([python, "-m", *install, "numpy<2.4", "pybind11"], check=True)
    else:
        python = environment(version, folder, "-e", ".[test]")
    # Ascend's compiler and the other toolchains get the same code from any torch.
    chosen = "sim and not lowering" if simulator else "not (sim or npu or toolchain)"
    tests = [str(python), "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal"]
    tests += ["-m", f"{chosen} and not long" if quick else chosen]
    tests += ["-k", "not vendor_compilers"] if simulator else []
    env = {**os.environ, "PYPTO_EXT_REQUIRE_SIM": "1" * simulator}
    return subprocess.run(tests, cwd=ROOT, env=env, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", default=["2.7.1", "2.16.0"])
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument(
        "--sim",
        nargs="*",
        default=["2.7.1"],
        metavar="VERSION",
        help="those of the versions that also run the simulator's tests (default: 2.7.1)",
    )
    parser.add_argument("--quick", action="store_true", help="only the tests of `make test`")
    arguments = parser.parse_args()
    folder, results = arguments.folder.absolute(), {}
    for version in arguments.versions:
        results[version] = passes(version, folder, simulator=False, quick=arguments.quick)
        if version in arguments.sim:
            results[f"{version}, simulator"] = passes(
                version, folder, simulator=True, quick=arguments.quick
            )
    for name, passed in results.items():
        print(f"torch {name}: {'passed' if passed else 'FAILED'}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
