"""Which module may import which. Imports within functions and for type checkers count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {"solvers": (), "pipeline": ("solvers",), "data": ("pipeline",)}


@pytest.fixture(scope="module")
def imports():
    files = {
        ".".join(["sar2map", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__"): path
        for folder in (*MAY_IMPORT, "workflows")
        for path in (ROOT / folder).rglob("*.py")
    }

    def named(node):
        if isinstance(node, ast.ImportFrom):
            return [name if (name := f"{node.module}.{each.name}") in files else node.module for each in node.names]
        return [each.name for each in node.names] if isinstance(node, ast.Import) else []

    return {
        module: {
            name
            for node in ast.walk(ast.parse(path.read_bytes()))
            for name in named(node)
            if name in files or name == "sar2map"
        }
        for module, path in files.items()
    }


def test_no_imports_go_in_a_circle(imports):
    order = list(TopologicalSorter(imports).static_order())  # which raises on a circle, and names it
    assert order.index("sar2map.solvers.compute") < order.index("sar2map.workflows.register")


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_from_those_below_it(imports, folder):
    allowed = tuple(f"sar2map.{each}" for each in (folder, *MAY_IMPORT[folder]))
    own = {module: names for module, names in imports.items() if module.startswith(allowed[0])}
    assert own and not [(module, name) for module in own for name in own[module] if not name.startswith(allowed)]
