from importlib import import_module

import pytest

from tests.backends import EMULATED
from tests.conftest import load_backend


@pytest.fixture(params=["cuda", *EMULATED])
def backend(request):
    """In this folder, only the CUDA kernels: on a GPU, and emulated in each order."""
    loaded = load_backend(request)
    with loaded.context():
        yield loaded


@pytest.fixture
def cupy(backend):
    return import_module("cupy")


@pytest.fixture
def layered(backend, monkeypatch):
    """Send even the smallest network layer by layer, in several chunks."""
    monkeypatch.setattr("agd_kernels.cuda.backend.plan", lambda *_: None)
    monkeypatch.setattr("agd_kernels.cuda.chunks.MAX_CHUNK_ROWS", 37)


@pytest.fixture(params=["fused", "layered"])
def path(request, backend):
    if request.param == "layered":
        request.getfixturevalue("layered")
    return request.param
