import gc
import os
import tempfile

import pytest
import torch
from hypothesis import settings

from chaml.tasks.home.folder import QUIET_ENVIRONMENT
from chaml_core.api import load_model
from chaml_core.runtime.allocator import keep_freed_memory
from helpers import quick_config, run_stages, small_cities

# Tests never reach a developer's own servers or home.
for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "CHAML_HOME", "CHAML_MLFLOW_URL"):
    os.environ.pop(name, None)
os.environ.update(QUIET_ENVIRONMENT)
keep_freed_memory()
torch.set_num_threads(1)  # the tests run in several processes, whose idle threads would spin against each other
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="chaml-tests-")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The tests that start servers are the slowest, so they go first and the two workers end together."""
    items.sort(key=lambda item: item.path.parent.name != "pipeline")
    gc.freeze()  # the libraries' objects would otherwise be walked by every full collection


@pytest.fixture(scope="session")
def events():
    return small_cities()


@pytest.fixture(scope="session")
def trained(events, tmp_path_factory):
    return run_stages(tmp_path_factory.mktemp("trained"), events, quick_config("steps=60"))


@pytest.fixture(scope="session")
def model(trained):
    return load_model(trained.saved_model.folder)
