"""What was stored with each released format still loads, runs and compiles.

The archives come from tools/export_programs.py. None may be exported again.
"""

import collections
import io
import operator
import platform
import random
import sys
from pathlib import Path

import pytest
import torch
from export_programs import Messages

import pypto_ext as pypto
from pypto_ext.compile import format1

T = torch.tensor
RELEASED = Path(__file__).parent.parent / "released"
ARCHIVES = sorted(RELEASED.glob("format*/torch*/*.pt2"))
X = [[1.0, -1], [0, 0], [0, 0], [0, 0]]
SUMS = [[256, 255], [256, 256], [256, 256], [256, 258]]
# The index, then the result, x afterwards, and the buffer afterwards.
RIGHT = {
    "cache": ([2, -1], [[1, -1], [0, 0], [1, 2], [0, 0]], X, [[1, 2, 0], [1, 2, 1]]),
    "input": ([3, 3], [[2, -2], [0, 0], [0, 0], [8, 12]], [*X[:3], [4, 6]], None),
    "functional": ([1, -1], [[-1, -1], [-1, 2], [-1, 0], [-1, 4]], X, None),
    "reduced": ([3, 3], [*X[:3], [6, 12]], [*X[:3], [2, 3]], None),
    "windows": ([1, 2], [[2, 0], [10, 8], [0, 0], [0, 0]], [[1, 0], [5, 4], *X[2:]], None),
    "gradient": ([3, 3], [[2, 4], [1, 1]], X, None),
    "halves": ([3, 3], [SUMS, SUMS], X, None),
    "groups": ([3, 3], [[3, 1], [3, 1], [3, 1], [5, 4]], X, None),
}


def test_the_archives_are_there():
    assert collections.Counter(path.parts[-3] for path in ARCHIVES) == {
        "format1": 12,
        "format2": 24,
        "format3": 32,
    }


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: "/".join(path.parts[-3:]))
@pytest.mark.parametrize(
    "backend", [None, "core", pytest.param("inductor", marks=pytest.mark.slow)]
)
@pytest.mark.sweep(29)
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
        assert "pypto" not in program.graph_module.code
    module = program.module()
    torch.compiler.reset()
    run = torch.compile(module, backend=backend) if backend == "inductor" else module
    x = T(X)
    assert run(x, T(index), T([[1.0, 2], [3, 4]])).tolist() == result
    assert x.tolist() == after
    if written:
        assert module.rows.nonzero().tolist() == written


@pytest.mark.slow
@pytest.mark.parametrize("release", ["2.7", "2.13"])
@pytest.mark.sweep(2)
def test_an_old_write_in_place_is_migrated_and_keeps_to_its_offset(release):
    if torch.__version__ < release:
        pytest.skip("PyTorch does not read the archives of its later releases")
    program = torch.export.load(RELEASED / f"format1/torch{release}/input-decomposed.pt2")
    assert "auto_functionalized" not in program.graph_module.code
    torch.export.save(program, saved := io.BytesIO())
    torch.compiler.reset()
    run = torch.compile(torch.export.load(io.BytesIO(saved.getvalue())).module())
    for layer in (1, 2, 0):
        whole, expected = torch.zeros(2, 3, 4, 2)
        expected[layer, 3] = T([4, 6])
        assert torch.equal(run(whole[layer], T([3, 3]), T([[1.0, 2], [3, 4]])), expected[layer] * 2)
        assert torch.equal(whole, expected)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="its exports have no auto_functionalized_v2")
def test_an_old_write_through_any_view_is_migrated():
    """The nodes are built as PyTorch records a view: by its slice, or its strides and offset."""

    def drawn_view(x):
        for _ in range(rng.randint(1, 3)):
            dim = rng.randrange(x.dim())
            x = rng.choice(
                [
                    x.select(dim, -1) if x.dim() > 1 else x[None],
                    x.narrow(dim, x.shape[dim] // 2, (x.shape[dim] + 1) // 2),
                    x[::2],
                    x.movedim(dim, 0),
                    x.unfold(0, min(2, len(x)), 1),
                ]
            )
        return x

    reached = collections.Counter()
    for seed in range(150):
        rng = random.Random(seed)
        traced = torch.zeros(3, 4, 5, 6)[rng.randrange(3)]
        state, view = rng.getstate(), drawn_view(traced)
        how = {"size": [*view.shape], "stride": [*view.stride()]}
        how["storage_offset"] = view.storage_offset()
        if seed % 10 == 0:
            view, how = traced[:, 1:4], {"slice_dim": 1, "slice_start": 1, "slice_end": 4}
        graph = torch.fx.Graph()
        x, index, values = nodes = [graph.placeholder(name) for name in "xiv"]
        mode = torch._subclasses.FakeTensorMode()
        for node, example in zip(nodes, (traced, T([0, 0]), T(1.0)), strict=True):
            node.meta["val"] = mode.from_tensor(example)
        keywords = {"indices": [index], "values": values, "accumulate": True, "_all_bases": [x]}
        keywords.update({f"_self_{name}": each for name, each in how.items()})
        put = (torch.ops.pypto.index_put_.default,)
        old = graph.call_function(torch.ops.higher_order.auto_functionalized_v2, put, keywords)
        graph.output(graph.call_function(operator.getitem, (old, 1)))
        format1.migrate(module := torch.fx.GraphModule({}, graph))
        reached["_put_in_view" in module.code] += 1
        given, expected = torch.zeros(2, 2, 4, 5, 6)[:, 1]
        rng.setstate(state)
        pypto.index_put_(
            expected[:, 1:4] if seed % 10 == 0 else drawn_view(expected), [0, 0], 1, True
        )
        assert torch.equal(module(given, T([0, 0]), T(1.0)), expected), seed
    assert reached[False] > reached[True] > 10


@pytest.mark.parametrize("release", ["2.7", "2.13"])
def test_prepared_indices_open(release):
    stored = torch.load(RELEASED / f"format3/torch{release}/prepared.pt")
    sums = pypto.index_put(torch.zeros(4), stored["gathering"], T([1.0, 10]), True)
    assert sums.tolist() == [10, 0, 0, 11]
    written = pypto.index_put(torch.zeros(4, 2), stored["skipping"], T([1.0, 2, 3]))
    assert written.tolist() == [[0, 0], [1, 3], [0, 0], [0, 0]]


@pytest.mark.long
@pytest.mark.skipif(
    (sys.platform, platform.machine(), torch.__version__.split("+")[0])
    != ("linux", "x86_64", "2.13.0")
    or not torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    reason="a package is machine code for one release of torch",
)
def test_a_package_with_generated_loops_runs():
    """Its loops have the layout of our sorts compiled in."""
    package = torch._inductor.aoti_load_package(
        str(RELEASED / "format3/torch2.13/packages/messages.pt2")
    )
    for edges in (8, 77, 50_000):
        arguments = (torch.randint(-3, 4, [4, 16]).float(), *torch.randint(4, [2, edges]))
        with torch.profiler.profile() as profile:
            result = package(*arguments)
        assert torch.equal(result, Messages()(*arguments))
        assert "pypto::_segments" in [event.name for event in profile.events()]
