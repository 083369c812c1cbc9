"""Imports point down the layers, with no circle."""

import ast
import graphlib
import importlib.util

from tests.support import ROOT

# Each may import only itself and later ones. Any other name belongs to what users import.
LAYERS = ["cli", "public", "compile", "_dispatch", "npu", "_runtime"]
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "pypto_ext").rglob("*.py")
}


def imported_by(module):
    """Also inside its functions."""
    package = module if PATHS[module].stem == "__init__" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(ast.parse(PATHS[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{source}.{each.name}" for each in node.names]
            found.update(name if name in PATHS else source for name in names)
    return found & PATHS.keys() - {module}


def layer_of(module):
    folder = f"{module}.".replace("__main__", "cli").split(".")[1]
    return LAYERS.index(folder if folder in LAYERS else "public")


def test_no_module_imports_itself_through_others():
    order = graphlib.TopologicalSorter({module: imported_by(module) for module in PATHS})
    assert len([*order.static_order()]) == len(PATHS)


def test_no_layer_imports_one_above_it():
    pairs = [(module, other) for module in PATHS for other in imported_by(module)]
    assert [pair for pair in pairs if layer_of(pair[1]) < layer_of(pair[0])] == []
    assert len(pairs) > len(PATHS)
