import gc

import pytest

from tests.distributed.tools import eventually, keys_on_workers, local_cluster


@pytest.fixture(scope="module")
def shared_client():
    """Two worker processes. It is nobody's default client, so other tests do not see it."""
    with local_cluster(workers=2) as client:
        yield client


@pytest.fixture
def client(shared_client):
    if keys_on_workers(shared_client):
        gc.collect()
    eventually(lambda: len(shared_client.nthreads()) == 2 and not keys_on_workers(shared_client))
    with shared_client.as_current():
        yield shared_client
