"""Programs exported with each released format still load, run and compile.

The archives come from tools/export_programs.py. None may be exported again.
"""

import collections
from pathlib import Path

import pytest
import torch

import pypto_ext as pypto

T = torch.tensor
ARCHIVES = sorted(Path(__file__).parent.parent.glob("released/format*/torch*/*.pt2"))
X = [[1.0, -1], [0, 0], [0, 0], [0, 0]]
# The index, then the result, x afterwards, and the buffer afterwards.
RIGHT = {
    "cache": ([2, -1], [[1, -1], [0, 0], [1, 2], [0, 0]], X, [[1, 2, 0], [1, 2, 1]]),
    "input": ([3, 3], [[2, -2], [0, 0], [0, 0], [8, 12]], [*X[:3], [4, 6]], None),
    "functional": ([1, -1], [[-1, -1], [-1, 2], [-1, 0], [-1, 4]], X, None),
    "reduced": ([3, 3], [*X[:3], [6, 12]], [*X[:3], [2, 3]], None),
    "windows": ([1, 2], [[2, 0], [10, 8], [0, 0], [0, 0]], [[1, 0], [5, 4], *X[2:]], None),
    "gradient": ([3, 3], [[2, 4], [1, 1]], X, None),
}


def test_the_archives_are_there():
    assert collections.Counter(path.parts[-3] for path in ARCHIVES) == {
        "format1": 12,
        "format2": 24,
    }


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: "/".join(path.parts[-3:]))
@pytest.mark.parametrize(
    "backend", [None, "core", pytest.param("inductor", marks=pytest.mark.slow)]
)
@pytest.mark.sweep(5)
def test_an_exported_program_opens(path, backend):
    if torch.__version__ < path.parent.name.removeprefix("torch"):
        pytest.skip("PyTorch does not read the archives of its later releases")
    index, result, after, written = RIGHT[path.stem.removesuffix("-decomposed")]
    program = torch.export.load(path)
    if backend == "core" and path.stem.startswith("windows"):
        with pytest.raises(NotImplementedError, match="unfolded"):
            program.run_decompositions(pypto.decompositions())
    elif backend == "core":
        program = program.run_decompositions(pypto.decompositions())
        # PyTorch consults no table for the operator inside an auto_functionalized node.
        code = program.graph_module.code
        assert ("pypto" in code) == ("auto_functionalized" in code)
        assert "pypto" not in code or path.stem.endswith("-decomposed")
    module = program.module()
    torch.compiler.reset()
    run = torch.compile(module, backend=backend) if backend == "inductor" else module
    x = T(X)
    assert run(x, T(index), T([[1.0, 2], [3, 4]])).tolist() == result
    assert x.tolist() == after
    if written:
        assert module.rows.nonzero().tolist() == written
