import time
from uuid import uuid4

from chaml.tasks.retention import apply_retention
from chaml.tasks.retention_setting import Retention
from chaml.tasks.sqlite_files import opened
from chaml.tasks.tracking import find_run, tracked_run
from housekeeping.support import NAME, rows


def size_of(site):
    """Files, and rows in MLflow."""
    with opened(site.home.database) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        counts = {name: db.execute(f"SELECT count(*) FROM {name}").fetchone() for name in tables}
    return counts | {path.name: len(list(path.rglob("*"))) for path in site.home.path.iterdir()}


def test_it_is_on_in_a_new_home_and_off_in_an_existing_one_until_it_is_set(site, released_site):
    assert Retention.read(site.home.path) == Retention()
    site.chaml("prune", "--keep-days", "off")
    assert Retention.read(site.home.create().path) is None

    home, old_run = released_site.home, released_site.version(1).run_id
    rows(home.database, "UPDATE runs SET start_time = 0")
    rows(home.database, "UPDATE model_versions SET creation_time = 0")
    for weights in "abc":
        released_site.run(weights=weights)
    assert apply_retention(home, NAME) is None
    released_site.chaml("prune", "--keep-days", 5)
    assert "1 version, 1 MLflow run" in apply_retention(home, NAME)
    assert released_site.versions == [2, 3, 4]
    assert find_run(released_site.client, old_run) is None
    assert len(list(home.artifacts.iterdir())) == len(rows(home.database, "SELECT * FROM runs")) == 6
    for wrong in (["--keep-days", 0], ["--keep-days", "never"], ["--keep-days", 3, "--days", 3]):
        released_site.chaml("prune", *wrong, status=2)


def test_the_home_stops_growing_and_keeps_what_is_needed(site):
    site.chaml("prune", "--keep-trainings", 1, "--keep-refreshes", 1)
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
    for _ in range(6):
        site.run("refresh", "b")
        assert "failed" not in (apply_retention(site.home, NAME) or "")
        sizes.append(size_of(site))
    assert sizes[-1] == sizes[-2]
    assert apply_retention(site.home, NAME) is None
    assert site.versions == [1, 3, 4, 5, 10, 11]
    assert all(find_run(site.client, run) for run in spared)
    assert of_training.exists()
    assert "version 10 again" in site.chaml("rollback")
    assert "version 3 again" in site.chaml("rollback", "--weights")
    site.run(weights="c")
    assert site.champion == 12


def test_refreshes_whose_runs_were_deleted_still_count_as_refreshes(site):
    site.chaml("prune", "--keep-refreshes", 1)
    site.run(weights="a")
    for _ in range(4):
        site.client.delete_run(site.run("refresh", "a"))
    site.gc()
    apply_retention(site.home, NAME)
    assert site.versions == [1, 4, 5]


def test_a_run_under_way_keeps_its_cache_and_a_killed_one_its_checkpoint(site):
    site.chaml("prune", "--keep-trainings", 1)
    events = site.cached("events")
    with tracked_run(site.home, NAME, "long", "long") as long:
        long.tag("chaml.kind", "train")
        (record,) = site.home.path.glob("cache-uses/*")
        as_a_kill_leaves_it = record.read_bytes()
        checkpoint = site.home.cache / "pretraining-0.checkpoint"
        checkpoint.touch()
        site.run()
        for _ in range(4):
            site.run("refresh")
        apply_retention(site.home, NAME)
        assert events.exists()
        assert find_run(site.client, long.id)
    record.write_bytes(as_a_kill_leaves_it)
    site.chaml("prune", "--keep-trainings", 2)
    apply_retention(site.home, NAME)
    assert checkpoint.exists()


def test_readings_that_lead_to_no_run_are_bounded_too(site):
    site.run()
    readings = [site.cached("events") for _ in range(5)]
    apply_retention(site.home, NAME)
    assert [folder.exists() for folder in readings] == [False, False, True, True, True]


def test_prefects_history_goes_whole_and_its_deployments_stay(released_site):
    database = released_site.home.prefect_database
    ((old, flow),) = rows(database, "SELECT id, flow_id FROM flow_run")
    insert = "INSERT INTO flow_run (id, flow_id, name, state_type, state_timestamp) VALUES (?, ?, ?, ?, ?)"
    for state in ("COMPLETED", "SCHEDULED"):
        rows(database, insert, str(uuid4()), flow, state, state, time.strftime("2999-%m-%d 00:00:00"))
    released_site.chaml("prune", "--keep-trainings", 1, "--keep-days", 100_000)
    assert "1 Prefect run" in apply_retention(released_site.home, NAME)
    assert len(rows(database, "SELECT * FROM flow_run")) == 2
    assert len(rows(database, "SELECT * FROM deployment")) == 4
    with opened(database) as db:
        assert not [line for line in db.iterdump() if old in line]


def test_a_failure_is_told_and_stops_nothing_else(site):
    site.home.prefect_database.parent.mkdir()
    site.home.prefect_database.write_text("damaged" * 100)
    log = site.home.path / "logs" / "worker.log"
    log.parent.mkdir()
    log.write_text("early\n" * 500_000 + "latest\n")
    assert "failed in Prefect's history" in apply_retention(site.home, NAME)
    assert log.stat().st_size <= 1_000_000
    assert log.read_text().endswith("early\nlatest\n")
