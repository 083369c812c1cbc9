"""The reference pages are the docstrings, and every example in those is run."""

import doctest
import inspect
import re
from operator import attrgetter

import pytest
import reference
import torch

import pypto_ext as pypto
from pypto_ext import torch_scatter

ENTRIES = {
    name: attrgetter(name)(module)
    for _, module, sections in reference.PAGES.values()
    for names in sections.values()
    for name in names
}
COMPILING = [pytest.mark.slow, pytest.mark.long]
MARKS = {
    "sim.enable": [pytest.mark.sim],
    "library_path": [pytest.mark.slow, pytest.mark.toolchain],
    **dict.fromkeys(["compile_model", "package_model", "inductor_options"], COMPILING),
}


@pytest.mark.parametrize("file", reference.PAGES)
def test_the_page_is_up_to_date(file):
    assert (reference.DOCS / file).read_text() == reference.page(file), "run tools/reference.py"


def test_every_public_function_has_an_entry():
    public = [getattr(module, name) for module in (pypto, torch_scatter) for name in module.__all__]
    assert {*filter(callable, public), pypto.sim.enable} == {*ENTRIES.values()}


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_describes_each_argument(name):
    entry = ENTRIES[name]
    described = re.findall(r"^    (\w+): ", inspect.getdoc(entry), re.M)
    assert {*inspect.signature(entry).parameters} <= {*described}
    assert inspect.isclass(entry) or "PyTorch" in inspect.getdoc(entry).partition("Example:")[2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=MARKS.get(name, [])) for name in ENTRIES if name != "Plan"]
)
def test_an_example_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"torch": torch, "pypto": pypto, "torch_scatter": torch_scatter}
    example = doctest.DocTestParser().get_doctest(ENTRIES[name].__doc__, names, name, None, 0)
    report = []
    result = doctest.DocTestRunner().run(example, out=report.append)
    assert result.attempted and not result.failed, "".join(report)
