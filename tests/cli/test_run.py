"""pypto-ext run: as `python script.py`, with the drop-in on in every process."""

import re
import signal
import subprocess
import sys

import pytest
import torch

from tests.support import LOOPBACK, needs_torchscript, python

pytestmark = pytest.mark.slow
RUN = ("-m", "pypto_ext", "run")


def calls_in(report):
    rows = re.findall(r"^  (\S.*?) +([\d.]+) ms  (.*): (\d+)$", report, re.M)
    return {(name, what): int(count) for name, _, what, count in rows}


def test_the_report(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, torch\n"
        "x = torch.zeros(3)\n"
        "x[torch.tensor([0])] = torch.ones(1)\n"
        "x.index_put_((x == 0,), torch.tensor(2.0))\n"
        "x.index_add_(0, torch.tensor([2]), x[:1].clone())\n"
        "print(__name__, sys.argv[1:], x.tolist())\n"
        "torch.ones(9, 4096).index_select(0, torch.zeros(4096, dtype=torch.long))\n"
        "sys.exit(3)\n"
    )
    only = ("--only", "index_put,index_select")
    done = python(*RUN, "--report", *only, tmp_path / "script.py", "--report", check=False)
    assert (done.returncode, done.stdout) == (3, "__main__ ['--report'] [1.0, 2.0, 3.0]\n")
    assert done.stderr.startswith("pypto_ext: served 2 calls, passed on 1 to PyTorch\n")
    assert calls_in(done.stderr) == {
        ("index_select", "served"): 1,
        ("index_put", "served"): 1,
        ("index_put", "passed on, masked fill"): 1,
    }
    assert float(re.search(r"index_select +([\d.]+) ms", done.stderr)[1]) > 0


SLOW_START = """
import time, torch
time.sleep(1.5)
bags = torch.nn.EmbeddingBag(1000, 64)
for _ in range(3):
    bags(torch.randint(1000, [500, 20])).sum().backward()
"""


@pytest.mark.long
def test_the_report_names_what_is_not_served_and_leaves_out_the_start(tmp_path):
    (tmp_path / "script.py").write_text(SLOW_START)
    said = python(*RUN, "--report", tmp_path / "script.py").stderr
    names = ("embedding_bag", "_embedding_bag_backward")
    assert calls_in(said).items() >= {((name, "not served"), 3) for name in names}
    assert float(re.search(r"Without ([\d.]+) s of start-up", said)[1]) >= 1.5
    assert "times as fast" in said or "far faster" in said


GROUPS = """
import torch
from pypto_ext import torch_scatter
src, index = torch.randn(900, 4, requires_grad=True), torch.randint(50, [900])
torch_scatter.scatter_max(src, index, 0)[0].sum().backward()
torch_scatter.scatter_sum(src.detach(), index, 0)
"""


@pytest.mark.long
def test_the_report_counts_torch_scatters_functions_once_for_each_pass(tmp_path):
    (tmp_path / "script.py").write_text(GROUPS)
    assert calls_in(python(*RUN, "--report", tmp_path / "script.py").stderr) == {
        ("scatter_max/min", "called directly"): 2,
        ("pypto_ext's own", "called directly"): 1,
    }


COMPILED = """
import sys, torch
add = torch.compile(lambda x, i: x.index_add(0, i, x[i] * 2), **eval(sys.argv[1]))
other = torch.compile(lambda x: x + 1, **eval(sys.argv[1]))
for _ in range(3):
    assert add(other(torch.zeros(2, 4)), torch.tensor([1, 1])).sum() == 24
"""


@pytest.mark.parametrize(
    ("flags", "keywords", "words"),
    [
        (["--compile"], {}, "under our backend"),
        ([], {"backend": "pypto"}, "under our backend"),
        ([], {}, "try --compile"),
        (["--compile"], {"backend": "inductor"}, "try --compile"),
    ],
)
@pytest.mark.long
def test_the_report_explains_a_compiled_program(tmp_path, flags, keywords, words):
    (tmp_path / "script.py").write_text(COMPILED)
    said = python(*RUN, "--report", *flags, tmp_path / "script.py", keywords).stderr
    assert re.search(f"write by index ran 3 times.*{words}", said)
    assert said.count("write by index") == 1
    assert float(re.search(r"and ([\d.]+) s of compiling", said)[1]) > 0


FORCES = """
import threading, torch
def forces(x):
    return torch.autograd.grad((x * x).sum(), x)[0]
def run():
    compiled = torch.compile(forces, backend="eager", fullgraph=True)
    print(compiled(torch.ones(1, requires_grad=True)).item())
import torch._dynamo
threading.Thread(target=run).start()
"""


@pytest.mark.long
def test_compile_lets_dynamo_trace_gradients_or_names_the_release_that_can(tmp_path):
    (tmp_path / "script.py").write_text(FORCES)
    done = python(*RUN, "--compile", tmp_path / "script.py")
    can = hasattr(torch._dynamo.config, "trace_autograd_ops")
    assert (done.stdout == "2.0\n", "torch 2.11 and later" not in done.stderr) == (can, can)


SELF_PORTRAIT = """
import atexit, os, pickle, sys
import neighbour
class State: pass
atexit.register(lambda: print(pickle.dumps(State())))
print(__file__, sys.argv, sys.path, __name__, __package__, sys.flags.optimize)
print("torch" in sys.modules, getattr(sys.modules.get("sitecustomize"), "MARK", None))
raise KeyError("last words")
"""


@pytest.mark.parametrize(
    "words",
    [["app/script.py", "--", "-x"], ["app"], ["-m", "app.script", "--only"], ["empty"]],
    ids=" ".join,
)
@pytest.mark.long
def test_it_behaves_as_python_does(tmp_path, words):
    for folder in ("app", "empty", "site"):
        (tmp_path / folder).mkdir()
    for name in ("app/script.py", "app/__main__.py"):
        (tmp_path / name).write_text(SELF_PORTRAIT)
    for name in ("app/neighbour.py", "neighbour.py", "site/sitecustomize.py"):
        (tmp_path / name).write_text("MARK = 7")
    options = {"cwd": tmp_path, "check": False, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    plain, ours = (python("-O", *start, *words, **options) for start in ((), RUN))
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, plain.stdout, plain.stderr)
    assert ("last words" in ours.stderr) == (words != ["empty"])


@pytest.mark.long
def test_bad_command_lines(tmp_path):
    for words, complaint in [((), "expected a script"), (("no.py",), "there is no file no.py")]:
        done = python(*RUN, *words, check=False)
        assert done.returncode == 1 and complaint in done.stderr and "Traceback" not in done.stderr


FAMILY = """
import multiprocessing, os, subprocess, sys, torch

def work(die=False):
    torch.zeros(3).index_add_(0, torch.tensor([0]), torch.ones(1))
    if die:
        os.kill(os.getpid(), 9)

if __name__ == "__main__":
    work()
    if "RANK" not in os.environ:
        for method in ("fork", "spawn", "forkserver"):
            child = multiprocessing.get_context(method).Process(target=work, args=[True])
            child.start()
            child.join()
        subprocess.check_call([sys.executable, "-c", "import pypto_ext, family; family.work()"])
"""


@pytest.mark.long
def test_children_are_served_and_counted(tmp_path):
    (tmp_path / "family.py").write_text(FAMILY)
    done = python(*RUN, "--report", "family.py", cwd=tmp_path)
    assert calls_in(done.stderr) == {("index_add", "served"): 5}


@pytest.mark.long
def test_under_torchrun(tmp_path):
    (tmp_path / "family.py").write_text(FAMILY)
    meeting = (
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={tmp_path}/store",
        "--rdzv-conf=store_type=file",
    )
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1")
    done = python(*RUN, "--report", *launcher, *meeting, "family.py", cwd=tmp_path, env=LOOPBACK)
    assert calls_in(done.stderr) == {("index_add", "served"): 2}


@pytest.mark.long
def test_a_signal_reaches_the_program_and_the_report_follows(tmp_path):
    (tmp_path / "wait.py").write_text("import time\nprint('ready', flush=True)\ntime.sleep(600)\n")
    command = [sys.executable, *RUN, "--report", tmp_path / "wait.py"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        assert run.stdout.readline() == "ready\n"
        run.terminate()
        assert "served 0 calls" in run.communicate(timeout=60)[1]
    assert run.returncode == -signal.SIGTERM


SCATTERS = """
import torch_scatter
import torch, torch_geometric
from torch_geometric.utils import scatter, segment
from torch_scatter.composite.softmax import scatter_softmax
from torch_scatter.scatter import scatter_add
from torch_scatter.utils import broadcast
from pypto_ext import torch_scatter as ours
assert torch_scatter is ours and scatter_softmax is ours.scatter_softmax and callable(ours.scatter)
assert torch_geometric.typing.WITH_TORCH_SCATTER
print(segment(torch.arange(3.0), torch.tensor([0, 2, 3]), "max").tolist())
"""


@pytest.mark.long
@needs_torchscript
def test_torch_scatter_is_ours_only_on_request(tmp_path):
    (tmp_path / "script.py").write_text(SCATTERS)
    (tmp_path / "torch_scatter.py").write_text("raise SystemExit('another')")
    assert python(*RUN, "--torch-scatter", tmp_path / "script.py").stdout == "[1.0, 2.0]\n"
    assert python(*RUN, tmp_path / "script.py", check=False).stderr == "another\n"
