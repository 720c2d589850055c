"""The manual's Python runs as it stands: each page's examples in order, sharing their names.

The README's are copied one at a time, so each of those stands alone.
"""

import re
from pathlib import Path

import pytest

import agd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    if any("import cupy" in example for example in examples(page)):
        pytest.skip("tests/cuda runs the examples that need CuPy")
    if any("import torch" in example for example in examples(page)):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names = {}
    for example in examples(page):
        if page.name == "README.md":
            names = {}
        exec(compile(example, page.name, "exec"), names)
    assert names["agd"] is agd


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", agd.__all__)
def test_public_names_are_documented(name):
    assert getattr(agd, name).__doc__
    assert any(re.search(rf"(agd\.|`){name}\b", page.read_text(encoding="utf-8")) for page in PAGES)
