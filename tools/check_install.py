"""Installs the committed project in each supported way, and runs the reference example.

Each installation has a new environment outside the checkout, which sees this one's torch.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = """
import sys, time, torch
start = time.perf_counter()
import pypto_ext as pypto
seconds = time.perf_counter() - start
assert pypto.__file__.startswith(sys.argv[1])
x = torch.tensor([[1, 1, 1], [1, 1, 1], [0, 0, 0]], dtype=pypto.DT_INT32)
values = torch.tensor([[0, 1, 0], [0, 2, 0]], dtype=pypto.DT_INT32)
pypto.index_put_(x, (torch.tensor([1, 2]),), values, True)
assert x.tolist() == [[1, 1, 1], [1, 2, 1], [0, 2, 0]]
origin = "shipped build" if "_prebuilt" in pypto._runtime.native.build_dir.parts else "cache"
print(f"torch {torch.__version__}: right; import took {seconds:.3f} s, from the {origin}")
"""


def run(folder: Path, *command: object, **settings: str) -> str:
    env = {**os.environ, **settings}
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=env, capture_output=True, text=True
    )
    if done.returncode != 0:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def new_environment(folder: Path) -> Path:
    """Linking to the packages here saves installing torch again."""
    venv.create(folder, with_pip=False)
    site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "pypto_ext" not in entry.name:
            (site / entry.name).symlink_to(entry)
    if (ninja := Path(sysconfig.get_path("scripts")) / "ninja").exists():
        (folder / "bin" / "ninja").symlink_to(ninja)
    return folder / "bin" / "python"


def new_cache(folder: Path) -> None:
    """It holds no build, but the checkout's objects, which are reused where the sources match."""
    from pypto_ext._runtime.builder import recipe, store

    for each in (recipe.core(), recipe.layer(), recipe.simulator()):
        if (work := store.work_dir(each)).exists():
            shutil.copytree(work, folder / work.name)
    os.environ["PYPTO_EXT_CACHE"] = str(folder)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        new_cache(folder / "cache")
        clone = folder / "clone"
        run(folder, "git", "clone", "--quiet", ROOT, clone)
        # This builds an sdist, and the wheel from that. For a git URL, pip builds in a checkout.
        run(folder, sys.executable, "-m", "build", "--outdir", "dist", clone)
        ways: dict[str, list[object]] = {
            "git": [f"git+file://{clone}"],
            "a wheel": [next(folder.glob("dist/*.whl"))],
            "--no-build-isolation": ["--no-build-isolation", clone],
        }
        for number, (way, arguments) in enumerate(ways.items()):
            python = new_environment(folder / f"env{number}")
            installed = run(folder, python, "-m", "pip", "install", *arguments).splitlines()[-1]
            assert "torch" not in installed, installed
            assert list(python.parent.parent.glob("lib/*/*/pypto_ext/_prebuilt/core-*/planner.o"))
            report = run(folder, python, "-c", EXAMPLE, python.parent.parent)
            assert ("shipped" in report) == ("--no-build-isolation" in arguments), report
            run(folder, python.with_name("pypto-ext"), "--version")
            print(f"{way}: {report}", flush=True)
        tool = [clone / "tools/build_wheel.py", sys.executable, "--outdir", "named"]
        print("a wheel for a named release:", run(folder, sys.executable, *tool).splitlines()[-2])


if __name__ == "__main__":
    main()
