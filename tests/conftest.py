import os

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# The workers already fill the cores, and threads on top of them make the suite half as long again.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="module")
def _threads(request):
    """The folders that test the threaded passes get two threads all the same."""
    with threadpool_limits(2 if request.path.parent.name in ("base", "program") else None):
        yield
