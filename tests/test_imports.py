"""Imports run one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOLVER = {"agd.arrays", "agd.optimize"}
MAY_IMPORT = {
    "kernels/agd_kernels": {"agd_kernels"},
    "agd/optimize": SOLVER,
    "agd/io": SOLVER | {"agd.io"},
    "agd/plot": SOLVER | {"agd.plot"},
    "agd/nn": SOLVER | {"agd.nn", "agd_kernels"},
    "agd/training": SOLVER | {"agd.nn", "agd.io", "agd.training"},
    "agd/distributed": SOLVER | {"agd.nn", "agd.io", "agd.training", "agd.distributed"},
    "agd/estimators.py": SOLVER | {"agd.nn", "agd.io", "agd.training"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_what_is_below_it(part):
    files = [ROOT / part] if part.endswith(".py") else list((ROOT / part).rglob("*.py"))
    ours = {name for path in files for name in imported(path) if name.startswith("agd")}
    assert ours
    assert {name for name in ours if not name.startswith(tuple(MAY_IMPORT[part]))} == set()
