"""Whatever is deleted in MLflow, the champion loads and the next run works."""

import shutil
from dataclasses import replace

import mlflow.pyfunc
import pytest

from chaml.tasks.home.folder import Home
from chaml.tasks.home.limits import Retention
from chaml.tasks.models import registry
from chaml.tasks.retention.trimming import apply_retention
from chaml.tasks.tracking.runs import tracked_run
from chaml_core.runtime.errors import ChamlError
from housekeeping.support import NAME, mlflow_server


def test_the_champion_outlives_its_run_and_its_experiment(site):
    first = site.run(weights="a", key="same")
    assert site.run(weights="a", key="same") == first
    assert site.versions == [1]
    assert "model/MLmodel" in [file.path for file in site.client.list_artifacts(first, "model")]
    site.client.delete_model_version(NAME, 1)
    assert site.run(weights="a", key="same") == first
    assert site.versions == [2]

    site.client.delete_run(first)
    second = site.run(key="same")
    assert second != first
    site.client.delete_experiment(site.client.get_run(second).info.experiment_id)
    third = site.run(key="same")
    assert site.client.get_run(second).info.lifecycle_stage == "deleted"
    site.gc()
    assert not list((site.home.artifacts / first).rglob("MLmodel"))
    assert site.run(key="same") == third
    site.load_champion()
    assert mlflow.pyfunc.load_model(site.client.get_model_version_download_uri(NAME, 2)).metadata.signature


def test_a_version_of_the_release_outlives_its_run(released_site):
    version = released_site.version(1)
    released_site.client.delete_run(version.run_id)
    released_site.gc()
    assert not list(released_site.home.artifacts.rglob("MLmodel"))
    assert released_site.load_champion().files["weights.safetensors"] == version.tags[registry.WEIGHTS_TAG]
    released_site.run(weights="b")
    assert "version 1 again" in released_site.chaml("rollback", "--weights")


def test_a_run_that_is_deleted_under_way_ends_with_a_message(site):
    with pytest.raises(ChamlError, match="deleted while it ran"), tracked_run(site.home, NAME, "key", "run") as run:
        site.client.delete_run(run.id)
        run.metrics({"loss": 1})


def test_on_a_shared_server_only_this_homes_past_is_deleted_and_only_once_a_limit_is_set(site, tmp_path, monkeypatch):
    database = shutil.copy(site.home.database, tmp_path / "server.db")
    copy = replace(site, home=Home.at(shutil.copytree(site.home.path, tmp_path / "copy")))
    with mlflow_server(database, tmp_path / "served") as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        of_the_copy = [copy.run(weights="c", promote=False), copy.run()]
        runs = [site.run(weights=weights, promote=weights == "a") for weights in "abc"]
        site.client.delete_run(runs[0])
        site.gc(database)
        assert not list((tmp_path / "served").glob(f"*/{runs[0]}/**/MLmodel"))
        site.load_champion()

        Retention(trainings=1).write(site.home.path)
        apply_retention(site.home, NAME)
        assert site.versions == [1, 2, 3, 4]
        assert "1 version, 1 MLflow run" in site.chaml("prune", "--keep-trainings", 1)
        site.chaml("forget", "somebody")
        site.gc(database)
        assert site.versions == [1, 2, 4]
        assert [site.client.get_run(run).info.lifecycle_stage for run in of_the_copy] == ["active", "active"]
        assert len(list((tmp_path / "served").rglob("MLmodel"))) == 5  # three versions, and a run of each home


def test_with_a_database_as_the_tracking_uri_a_deleted_version_leaves_no_files(site, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(site.home.database, tmp_path / 'team.db')}")
    for weights in "abc":
        site.run(weights=weights, promote=weights == "a")
    site.chaml("prune", "--keep-trainings", 1)
    assert site.versions == [1, 3]
    assert len(list(site.home.artifacts.glob("models/*"))) == 2
    site.load_champion()
