import shutil

import pytest

from chaml.tasks.home.folder import Home
from chaml.tasks.tracking.runs import open_client
from chaml_core.serving.saved_model import SavedModel
from housekeeping.support import Site
from stored.homes import unpacked


@pytest.fixture(scope="session")
def models(trained, tmp_path_factory):
    """The same cities, with three sets of starting weights."""
    folders = {name: tmp_path_factory.mktemp("weights") / name for name in "abc"}
    for shift, folder in enumerate(folders.values()):
        model = SavedModel(trained.saved_model.folder)
        model.initial_weights = {name: value + shift for name, value in model.initial_weights.items()}
        model.export(folder)
    return folders


@pytest.fixture(autouse=True)
def versions_without_code(monkeypatch):
    """Copying chaml's own source into every version would take most of these tests' time."""

    def carry_no_code(folder, plugin):
        folder.mkdir()
        return ["chaml"]

    monkeypatch.setattr("chaml.tasks.models.registering.carry_code", carry_no_code)


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    home = Home.at(tmp_path_factory.mktemp("empty"))
    open_client(home)
    return home


@pytest.fixture
def site(empty_home, models, tmp_path):
    """A copy, since MLflow takes seconds to create its database."""
    return Site(Home.at(shutil.copytree(empty_home.path, tmp_path / "l'été à Lyon")), models)


@pytest.fixture
def released_site(models, tmp_path):
    return Site(Home.at(unpacked("257b7a4", tmp_path / "released") / "home"), models)
