"""Every code block in the README and the docs is run."""

import re
import shlex
import sys

import pytest
import torch

from tests.support import LOOPBACK, ROOT, python, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMPILING = ["graph_networks", "kv_caches", "shipping", "tutorial"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)


def runnable(language):
    traces_gradients = hasattr(torch._dynamo.config, "trace_autograd_ops")
    marks = {
        "ascend": [pytest.mark.sim],
        **{page: [pytest.mark.long] for page in COMPILING},
        "force_fields": [
            pytest.mark.long,
            pytest.mark.skipif(not traces_gradients, reason="too old"),
        ],
    }
    return [
        pytest.param(page, marks=marks.get(page.stem, []), id=page.stem)
        for page in PAGES
        if blocks(page, language)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_blocks_are_of_a_known_kind_and_links_lead_somewhere(page):
    text = page.read_text()
    assert set(re.findall(r"^```(.*)$", text, re.M)[::2]) <= {"python", "console", "sh", "text"}
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_printed_ir_is_what_a_test_expects():
    (shown,) = (b for b in blocks(ROOT / "docs/architecture.md", "text") if b.startswith("kernel("))
    assert shown.strip() in (ROOT / "tests/compile/test_loop_ir.py").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("page", runnable("python"))
def test_python_blocks(page, tmp_path):
    """A page's blocks are one program, whose assertions are the claims that it makes."""
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    python("page.py", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", runnable("console"))
def test_console_blocks(page):
    """What follows a command is its output, in which ... stands for anything or nothing."""
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ python (.*)\n((?:[^$].*\n)*)", block, re.M):
            done = run(sys.executable, *shlex.split(command), env=LOOPBACK, check=False)
            pattern = ".*".join(re.escape(part) for part in re.split(r"\.{3}\n?", shown))
            assert re.fullmatch(pattern, done.stdout + done.stderr, re.S), done.stdout + done.stderr


@pytest.mark.parametrize("page", runnable("sh"))
def test_shell_blocks(page):
    """These make environments, and one of them runs this test, so .ci/run runs them instead."""
    ci = [line.removesuffix(" &") for line in (ROOT / ".ci/run").read_text().splitlines()]
    for line in "".join(blocks(page, "sh")).splitlines():
        assert line.split("#")[0].strip() in ci
