"""Copied homes, and databases of another MLflow."""

import json
import shutil
from dataclasses import replace

import pytest
from mlflow.store.db import utils as migrations

from chaml.tasks.home.folder import Home
from chaml.tasks.tracking.runs import open_client
from chaml.tasks.tracking.store import known_revisions
from chaml_core.runtime.errors import ChamlError
from housekeeping.support import contents, rows


def copy_of(site, path):
    return replace(site, home=Home.at(shutil.copytree(site.home.path, path)))


def test_a_copy_of_a_released_home_stands_alone_and_so_does_a_copy_of_that(released_site, tmp_path):
    original = released_site.home.path
    before, copy = contents(original), copy_of(released_site, tmp_path / "released" / "home été")
    copy.run(weights="a")
    assert contents(original) == before

    shutil.rmtree(original)
    moved = replace(copy, home=Home.at(copy.home.path.rename(tmp_path / "restored")))
    moved.load_champion()
    moved.chaml("rollback")
    moved.load_champion()
    run = moved.version(1).run_id
    assert "gate.json" in [file.path for file in moved.client.list_artifacts(run)]
    moved.run()
    assert not original.exists()
    assert not copy.home.path.exists()

    deployments = rows(moved.home.prefect_database, "SELECT name, parameters, infra_overrides FROM deployment")
    for name, parameters, job in deployments:
        assert json.loads(parameters)["home"] == json.loads(job)["working_dir"] == str(moved.home.path), name
    retrain = next(json.loads(parameters) for name, parameters, _ in deployments if name == "retrain")
    assert retrain["events"] == ["/UNPACKED/events.csv"]


def test_an_experiment_with_a_folder_of_its_own_keeps_it(site, tmp_path):
    location = (tmp_path / "mine" / "artifacts").as_uri()
    experiment = site.client.create_experiment("mine", location)
    assert copy_of(site, tmp_path / "copy").client.get_experiment(experiment).artifact_location == location


def test_an_older_schema_is_backed_up_and_upgraded(released_site):
    from alembic import command

    home, older = released_site.home, known_revisions()[4]
    layout = "SELECT type, name FROM sqlite_master ORDER BY 1, 2"
    current = rows(home.database, layout)
    command.downgrade(migrations._get_alembic_config(home.own_tracking_uri), older)
    assert rows(home.database, layout) != current

    released_site.load_champion()
    assert rows(home.database, layout) == current
    assert rows(home.backups / f"mlflow-{older}.db", "SELECT * FROM alembic_version") == [(older,)]


@pytest.mark.parametrize(
    ("revision", "message"), [("0123456789ab", "newer MLflow"), ("451aebb31d03", "could not be upgraded")]
)
def test_a_schema_that_cannot_be_used_is_left_as_it_is(site, revision, message):
    rows(site.home.database, "UPDATE alembic_version SET version_num = ?", revision)
    before = site.home.database.read_bytes()
    with pytest.raises(ChamlError, match=message):
        open_client(site.home)
    assert site.home.database.read_bytes() == before
