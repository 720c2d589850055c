"""The manual's examples that need CuPy, which tests/test_docs.py leaves out."""

import numpy as np
import pytest

from tests.cuda.checks import one_order
from tests.test_docs import PAGES, examples

NEED_CUPY = [page for page in PAGES if any("import cupy" in example for example in examples(page))]


@one_order
@pytest.mark.parametrize("page", NEED_CUPY, ids=lambda page: page.name)
def test_examples_run(backend, cupy, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    assert names["cupy"] is cupy
    if page.name == "gpu.md":
        on_gpu, on_cpu, y = (names[name] for name in ("on_gpu", "on_cpu", "y"))
        assert (type(on_gpu), type(on_cpu)) == (cupy.ndarray, np.ndarray)
        np.testing.assert_allclose(on_gpu.get(), on_cpu, atol=1e-5)
        assert np.std(on_cpu - y) < 0.2 * np.std(y)


def test_the_page_on_gpus_is_among_them():
    assert "gpu.md" in [page.name for page in NEED_CUPY]
