"""Our use of torch_npu: its names against its wheels, our logic against a stand-in, and a card."""

import ast
import importlib
import os
import re
import sys
import types
import zipfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from support import ROOT, python

WHEELS = sorted(Path(os.environ.get("PYPTO_EXT_TORCH_NPU_WHEELS", "/nonexistent")).glob("*.whl"))
SOURCE = (ROOT / "pypto_ext/npu/ascend.py").read_text()


def defines(wheel, name):
    """Whether the wheel's sources give torch_npu this attribute."""
    *package, attribute = name.split(".")
    tree = ast.parse(wheel.read("/".join(["torch_npu", *package, "__init__.py"])))
    for node in tree.body:
        names = node.names if isinstance(node, ast.ImportFrom) else [node]
        if attribute in [getattr(each, "name", None) for each in names]:
            return True
    # torch_npu exports each of its own operators at the top level.
    declared = (wheel.read(f).decode() for f in wheel.namelist() if f.endswith(".yaml"))
    return not package and any(f"func: {attribute}(" in text for text in declared)


@pytest.mark.skipif(not WHEELS, reason="needs torch_npu's wheels, which `make test` fetches")
@pytest.mark.parametrize("path", WHEELS, ids=lambda path: path.name.split("-")[1])
def test_every_name_is_in_the_wheel(path):
    names = set(re.findall(r"\btorch_npu\.([\w.]+)\(", SOURCE)) | {"npu.synchronize"}
    assert len(names) >= 7
    with zipfile.ZipFile(path) as wheel:
        assert [name for name in names if not defines(wheel, name)] == []
        assert not defines(wheel, "npu.no_such_name") and not defines(wheel, "no_such_name")
        # The device's properties are bound in C++.
        library = wheel.read("torch_npu/lib/libtorch_npu.so")
        for field in set(re.findall(r"\bproperties\.(\w+)", SOURCE)):
            assert f"{field}\0".encode() in library
        formats = wheel.read("torch_npu/npu/_format.py").decode()
    numbers = {name: int(n) for name, n in re.findall(r"^ +(\w+) = (-?\d+)$", formats, re.M)}
    plain = ("UNDEFINED", "NCHW", "NHWC", "ND", "HWCN", "NDHWC", "NCDHW", "NC", "NCL")
    listed = re.search(r"_PLAIN_FORMATS = (.*)", SOURCE)[1].replace("_ND", str(numbers["ND"]))
    assert ast.literal_eval(listed) == tuple(numbers[name] for name in plain)


def test_no_other_file_uses_torch_npu():
    users = [
        p.name
        for p in (ROOT / "pypto_ext").rglob("*.py")
        if re.search(r"import torch_npu|torch\.npu\.", p.read_text())
    ]
    assert users == ["ascend.py"]


@pytest.fixture
def card(monkeypatch):
    """A stand-in for torch_npu, and the backend on top of it."""
    properties = types.SimpleNamespace(name="Ascend910B3", vector_core_num=40)
    fake = types.SimpleNamespace(
        npu=types.SimpleNamespace(get_device_properties=lambda _: properties)
    )
    monkeypatch.setitem(sys.modules, "torch_npu", fake)
    monkeypatch.setitem(sys.modules, "triton.backends.ascend", types.ModuleType("ascend"))
    module = importlib.reload(importlib.import_module("pypto_ext.npu.ascend"))
    return types.SimpleNamespace(backend=module.Ascend(), properties=properties, torch_npu=fake)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        ("Ascend910B1", "a2"),
        ("Ascend910_9382", "a3"),
        ("Ascend950PR_9589", "950pr"),
        ("Ascend950DT_9582", "950dt"),
    ],
)
def test_the_model_and_cores_come_from_the_device(card, model, target):
    card.properties.name = model
    assert card.backend.target(0) == (target, 40)


@pytest.mark.parametrize("cause", ["Triton-Ascend cannot be imported", "no plan for Ascend310P3"])
def test_falling_back_warns_once(card, monkeypatch, cause):
    if "Triton" in cause:
        monkeypatch.setitem(sys.modules, "triton.backends.ascend", None)
    else:
        card.properties.name = "Ascend310P3"
    with pytest.warns(UserWarning, match=cause) as caught:
        assert [card.backend.target(device) for device in (0, 0, 1)] == [("", 0)] * 3
    assert len(caught) == 1


@pytest.mark.parametrize(("layout", "private"), [("ND", False), ("NCHW", False), ("NZ", True)])
def test_only_a_private_layout_is_cast(card, layout, private):
    numbers = {"NCHW": 0, "ND": 2, "NZ": 29}
    tensor = torch.arange(6).view(2, 3).t()
    card.torch_npu.get_npu_format = mock.Mock(return_value=numbers[layout])
    cast = card.torch_npu.npu_format_cast = mock.Mock()
    assert card.backend.plain_copy(tensor) is (cast.return_value if private else None)
    assert cast.call_count == private
    if private:
        given, to = cast.call_args.args
        assert to == numbers["ND"] and given.is_contiguous() and torch.equal(given, tensor)


@pytest.mark.npu
def test_the_check_command_on_a_card():
    assert "FAILED" not in python("-m", "pypto_ext", "check", "--device", "npu").stdout


@pytest.mark.npu
def test_the_nz_layout_on_a_card():
    import torch_npu

    import pypto_ext as pypto

    x = torch_npu.npu_format_cast(torch.zeros(32, 32, dtype=torch.float16, device="npu"), 29)
    assert pypto.index_put_(x, [17], 1).cpu().sum(1).nonzero().tolist() == [[17]]
