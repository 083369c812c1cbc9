"""Every code block in the README and the docs is run."""

import re
import shlex
import sys

import pytest
import reference
import torch

from tests.support import LOOPBACK, ROOT, needs_torchscript, python, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These compile, or start several processes.
LONG = ["architecture", "compile", "graph_networks", "kv_caches", "sharding", "shipping"]
LONG += ["torch_scatter", "tutorial"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def runnable(language):
    traces_gradients = hasattr(torch._dynamo.config, "trace_autograd_ops")
    marks = {
        "ascend": [pytest.mark.sim],
        **{page: [pytest.mark.long] for page in LONG},
        "force_fields": [
            pytest.mark.long,
            pytest.mark.skipif(not traces_gradients, reason="too old"),
        ],
    }
    for page in ("architecture", "graph_networks", "shipping"):
        marks[page].append(needs_torchscript)
    return [
        pytest.param(page, marks=marks.get(page.stem, []), id=page.stem)
        for page in PAGES
        if blocks(page, language)
    ]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_blocks_are_of_a_known_kind_and_links_lead_somewhere(page):
    text = page.read_text()
    # test_reference.py runs the blocks of the reference pages.
    kinds = {"pycon"} if page.name in reference.PAGES else {"python", "console", "sh"}
    assert set(re.findall(r"^```(.*)$", text, re.M)[::2]) <= {*kinds, "text"}
    prose = re.sub(r"^```.*?^```$", "", text, flags=re.M | re.S)
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), (link, anchor)


@pytest.mark.slow
@pytest.mark.parametrize("page", runnable("python"))
def test_python_blocks(page, tmp_path):
    """A page's blocks are one program, whose assertions are the claims that it makes."""
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    done = python("page.py", cwd=tmp_path, env={"GLOO_SOCKET_IFNAME": "lo"})
    if page.stem == "architecture":
        *_, loop, cpp = blocks(page, "text")
        for line in (loop + cpp).splitlines():
            assert line.strip() in done.stderr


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
    ci = re.findall(r"^(?:make|\.ci/if-changed) (\S+)", (ROOT / ".ci/run").read_text(), re.M)
    (everything,) = re.findall(r"^test-all: (.*)", (ROOT / "Makefile").read_text(), re.M)
    for line in "".join(blocks(page, "sh")).splitlines():
        command, target = line.split("#")[0].split()
        assert command == "make"
        assert {*(everything.split() if target == "test-all" else [target])} <= {*ci}
