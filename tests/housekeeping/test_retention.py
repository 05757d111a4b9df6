import json
import time

from chaml.tasks.home.limits import Retention
from chaml.tasks.models import served_versions
from chaml.tasks.models.served_versions import being_served
from chaml.tasks.retention.trimming import apply_retention
from chaml.tasks.tracking.runs import find_run, tracked_run
from housekeeping.support import NAME, rows
from pipeline.support import eventually


def size_of(site):
    """Files, and the rows of MLflow's tables that take room."""
    tables = ["runs", "metrics", "params", "tags", "experiments", "logged_models"]
    counts = {name: rows(site.home.database, f"SELECT count(*) FROM {name}") for name in tables}
    return counts | {path.name: len(list(path.rglob("*"))) for path in site.home.path.iterdir()}


def test_a_limit_that_is_not_named_stays_as_it_is(site):
    def limits():
        setting = json.loads((site.home.path / "retention.json").read_text())
        return setting["days"], setting["trainings"], setting["refreshes"]

    assert limits() == (30, 20, 12)
    site.chaml("prune", "--keep-trainings", 3)
    assert limits() == (30, 3, 12)
    site.chaml("prune", "--keep-days", "off")
    assert limits() == (None, None, None)
    site.chaml("prune", "--keep-days", 5)
    assert limits() == (5, None, None)
    for wrong in (0, "never"):
        site.chaml("prune", "--keep-days", wrong, status=2)

    (site.home.path / "retention.json").unlink()
    assert "missing or damaged" in apply_retention(site.home, NAME)
    site.chaml("prune", "--keep-refreshes", 2)
    assert limits() == (None, None, 2)


def test_an_old_home_keeps_everything_until_a_limit_is_set(released_site):
    site, home, old_run = released_site, released_site.home, released_site.version(1).run_id
    rows(home.database, "UPDATE runs SET start_time = 0")
    rows(home.database, "UPDATE model_versions SET creation_time = 0")
    for weights in "abc":
        site.run(weights=weights)
    assert apply_retention(home, NAME) is None

    client = site.client
    experiment = client.create_experiment("the user's own", home.artifacts.as_uri())
    run, model = client.create_run(experiment).info.run_id, client.create_logged_model(experiment).model_id
    client.delete_logged_model(model)
    client.delete_experiment(experiment)
    assert "1 version, 1 MLflow run" in site.chaml("prune", "--keep-days", 5)
    assert site.versions == [2, 3, 4]
    assert find_run(client, old_run) is None and not (home.artifacts / old_run).exists()
    assert len(list(home.models.iterdir())) == 3
    client.restore_experiment(experiment)
    assert find_run(client, run)
    assert rows(home.database, "SELECT model_id FROM logged_models") == [(model,)]


def test_the_home_stops_growing_and_keeps_what_is_needed(site):
    Retention(trainings=1, refreshes=1).write(site.home.path)
    with tracked_run(site.home, NAME, "study", "study") as study:
        study.params({"study": "ablation", "data_digest": "0"})
    spared = [study.id, site.run("monitoring"), site.run()]
    site.client.set_tag(spared[-1], "chaml.keep", "")
    site.run(weights="c", promote=False)
    site.client.set_registered_model_alias(NAME, "canary", 1)
    site.run(weights="a")
    site.run("refresh", "a")
    site.run(weights="b")
    site.run(weights="c", promote=False)
    of_training = max(site.home.cache.glob("model-*/"), key=lambda folder: folder.stat().st_mtime)

    sizes = []
    for refreshes in (4, 1):
        for _ in range(refreshes):
            site.run("refresh", "b")
        assert "failed" not in apply_retention(site.home, NAME)
        sizes.append(size_of(site))
    assert sizes[0] == sizes[1]
    assert apply_retention(site.home, NAME) is None
    assert site.versions == [1, 3, 4, 5, 9, 10]
    assert all(find_run(site.client, run) for run in spared)
    assert of_training.exists()
    assert "version 9 again" in site.chaml("rollback")
    assert "version 3 again" in site.chaml("rollback", "--weights")
    site.run(weights="c")
    assert site.champion == 11


def test_a_version_stays_while_it_is_served_and_refreshes_without_runs_count_as_refreshes(site, monkeypatch):
    Retention(refreshes=1).write(site.home.path)
    site.run(weights="a")
    for _ in range(4):
        site.client.delete_run(site.run("refresh", "a"))
    site.gc()
    site.client.set_model_version_tag(NAME, 3, served_versions.SERVED_TAG + "killed", int(time.time()) - 1)
    monkeypatch.setattr(served_versions, "RENEWAL_SECONDS", 0.2)
    with being_served(f"models:/{NAME}/2", "2", site.home.path):
        apply_retention(site.home, NAME)
        assert site.versions == [1, 2, 4, 5]
        (mark,) = (key for key in site.version(2).tags if key.startswith(served_versions.SERVED_TAG))
        site.client.delete_model_version_tag(NAME, 2, mark)
        eventually(lambda: mark in site.version(2).tags, 30)
    eventually(lambda: mark not in site.version(2).tags, 30)
    apply_retention(site.home, NAME)
    assert site.versions == [1, 4, 5]
    assert len(list(site.home.path.glob("reports/*"))) == 1


def test_a_run_under_way_keeps_its_cache_and_a_killed_one_its_checkpoint(site):
    with site.home.running():
        events = site.cached("events")
        for _ in range(4):
            site.run("refresh")
        apply_retention(site.home, NAME)
        assert events.exists()
        with tracked_run(site.home, NAME, "long", "long") as long:
            long.tag("chaml.kind", "train")
            record = site.home.path / "cache-uses/run-long.json"
            as_a_kill_leaves_it = record.read_bytes()
            checkpoint = site.home.cache / f"pretraining-{'0' * 32}.checkpoint"
            checkpoint.touch()
    record.write_bytes(as_a_kill_leaves_it)
    apply_retention(site.home, NAME)
    assert checkpoint.exists()

    reading_that_led_to_no_run = site.cached("events")
    apply_retention(site.home, NAME)
    assert checkpoint.exists() and not reading_that_led_to_no_run.exists()


def test_a_failure_is_told_and_stops_nothing_else(site):
    site.home.database.write_text("damaged" * 100)
    log = site.home.path / "logs" / "prefect-worker.log"
    log.parent.mkdir()
    log.write_text("early\n" * 500_000 + "latest\n")
    assert "failed in MLflow" in apply_retention(site.home, NAME)
    assert log.stat().st_size <= 1_000_000
    assert log.read_text().endswith("early\nlatest\n")
