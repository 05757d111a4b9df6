"""A home that a release wrote opens whole, loses its ids and trails, and goes on training."""

import base64
import json
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress

import mlflow.pyfunc
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml.flows.comparing import compare
from chaml.flows.refreshing import refresh
from chaml.flows.serving import adapt, recommend
from chaml.flows.training import train
from chaml.tasks.home import migration
from chaml.tasks.home.folder import Home
from chaml.tasks.home.limits import KEEP_EVERYTHING, Retention
from chaml.tasks.models.registry import fetched
from chaml.tasks.orchestration.prefect_server import prefect_server
from chaml.tasks.retention.trimming import apply_retention
from chaml.tasks.tracking.runs import open_client
from chaml_core.runtime.errors import ChamlError
from housekeeping.support import contents, rows, write_project
from pipeline.support import champion, parent_runs
from stored.homes import STORED, unpacked
from stored.lists import SCORE_TOLERANCE

# In the home of ba2e185: two bots whose ids reached its records, and a user whom it has forgotten.
BOTS, FORGOTTEN = ["bot_<o'neil>_77310", "-77311"], "leaver-77312"
MARKS = [b"neil", b"-77311", b"One request in Simulated"]  # which no escaping changes


def run(*arguments, status=0):
    done = CliRunner().invoke(main, [*map(str, arguments), "--home", "home"], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def holders_of(marks, home):
    """The home's files and folders with one of `marks` in any byte, also inside Parquet or Prefect's base64."""
    found = set()
    for path, content in contents(home).items():
        if path.suffix == ".parquet":
            content += str(pq.read_table(home / path).to_pydict()).encode()
        elif path.parent.name == "storage":
            with suppress(ValueError):
                content += base64.b64decode(content)
        if any(mark in content for mark in marks):
            found.add("/".join(path.parts[:2]) if path.parts[0] == "prefect" else path.parts[0])
    return found


def dump(home):
    """What the migration leaves, apart from the id."""
    files = contents(home)
    for path in list(files):
        if path.suffix == ".db":
            with closing(sqlite3.connect(home / path)) as db:
                files[path] = sorted(db.iterdump())
        elif path.parts[0] in ("locks", "chaml-home.json"):
            del files[path]
    return files


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("release", ["257b7a4", "ba2e185"])
def test_its_versions_load_and_its_deployments_take_their_parameters(release, here):
    home = Home.at(unpacked(release, here) / "home")
    assert ((home.path / "format-version").read_text(), stat.S_IMODE(home.path.stat().st_mode)) == ("3\n", 0o700)
    assert Retention.read(home.path) == {"257b7a4": KEEP_EVERYTHING, "ba2e185": Retention()}[release]
    client = open_client(home)
    for version in client.search_model_versions():
        assert version.source.startswith(home.models.as_uri())
        with fetched(home, f"models:/chaml/{version.version}") as model:
            model.load_all()
        assert "gate.json" in [file.path for file in client.list_artifacts(version.run_id)]

    flows = {"retrain": train, "refresh": refresh, "compare": compare, "adapt": adapt, "recommend": recommend}
    required = {"adapt": {"events": ["a"], "export": "b"}, "recommend": {"history": ["a"], "requests": "b", "out": "c"}}
    deployments = rows(home.prefect_database, "SELECT name, entrypoint, parameters FROM deployment")
    assert len(deployments) == {"257b7a4": 4, "ba2e185": 5}[release]
    for name, entrypoint, parameters in deployments:
        assert "max_bad_share" not in json.loads(parameters).get("config", {}).get("reading", {})
        assert entrypoint == f"{flows[name].fn.__module__}:{flows[name].fn.__name__}"
        assert flows[name].validate_parameters(required.get(name, {}) | json.loads(parameters))["home"] == str(
            home.path
        )


def test_the_first_releases_home_gives_its_lists_and_goes_on(here):
    recorded = json.loads((STORED / "release-257b7a4/home.json").read_bytes())
    home = Home.at(unpacked("257b7a4", here) / "home")
    client = open_client(home)

    def assert_its_lists():
        inputs = ["--history", "events.csv", "--requests", "requests.csv"]
        run("recommend", "--model", "models:/chaml@champion", *inputs, "--out", "lists.csv")
        lists = pd.DataFrame(recorded["lists"]).merge(pd.read_csv("lists.csv"), "left", on=["request_id", "poi_id"])
        kept, hidden = lists.dropna(), lists[lists["score_y"].isna()]
        assert kept["score_y"].tolist() == pytest.approx(kept["score_x"].tolist(), abs=SCORE_TOLERANCE)
        # Opening it hides the places that fewer than three people have visited.
        assert pd.read_csv("earlier.csv").groupby("poi_id")["user_id"].nunique()[hidden["poi_id"]].max() < 3
        assert len(kept) > len(hidden)

    assert_its_lists()
    assert mlflow.pyfunc.load_model(client.get_model_version_download_uri("chaml", "1")).metadata.signature
    with prefect_server(home):
        run("refresh", "events.csv")
        assert champion(home.path) == 2
        run("train", "events.csv", "--config", "config.yaml", "--steps", 6)
    earlier, later = parent_runs(home.path)
    assert client.get_model_version("chaml", "3").run_id == later.info.run_id
    assert "gate/lead_over_champion" in later.data.metrics
    assert (earlier.data.params, earlier.data.metrics) == (recorded["run"]["parameters"], recorded["run"]["metrics"])
    assert earlier.data.tags["chaml.kind"] == "train"
    assert len(rows(home.prefect_database, "SELECT * FROM flow_run WHERE state_type = 'COMPLETED'")) == 3

    while champion(home.path) != 1:
        run("rollback")
    assert_its_lists()


def test_no_byte_names_a_user_after_the_migration_nor_after_real_runs_and_forget(here):
    path = unpacked("ba2e185", here) / "home"
    everywhere = {"artifacts", "cache", "logs", "reports", "mlflow.db", "prefect/prefect.db", "prefect/storage"}
    assert holders_of(MARKS, path) == everywhere
    with closing(sqlite3.connect(path / "prefect/prefect.db")) as server:  # while it is open, the write-ahead log stays
        with server:
            server.execute("UPDATE log SET message = message || ' '")
        home = Home.at(path)
        assert holders_of(MARKS, path) == set()

    client, (report,) = open_client(home), path.glob("reports/*.html")
    assert "The model and the rules" in report.read_text() and "A user has 67% of the city" in report.read_text()
    findings = json.loads(next(path.glob(f"artifacts/{report.stem}/*/findings.json")).read_text())
    assert [finding["kind"] for finding in findings] == ["dominant_user"]
    assert home.forgotten().digests == (home.forgotten().digest_of(FORGOTTEN),)
    assert "version 1 again, in place of 2" in run("rollback")

    config = path / "artifacts" / report.stem / "artifacts/config.yaml"
    with prefect_server(home):
        assert "10 forgotten user" in run("refresh", "events.csv")
        assert champion(path) == 4
        run("train", "events.csv", "--config", config, "--steps", 6)
        assert client.get_model_version("chaml", "5").run_id == parent_runs(path)[-1].info.run_id
        run("refresh", "events.csv", "bot.csv", status=2)
    person = pd.read_csv("events.csv").query("city == 'Simulated 3'")["user_id"].max()
    marks = [*MARKS, person.encode(), FORGOTTEN.encode()]
    assert holders_of(marks, path) == {"cache"}
    CliRunner().invoke(main, ["forget", "--home", "home", "--", person, *BOTS], catch_exceptions=False)
    assert holders_of(marks, path) == set()


def test_a_migration_that_is_cut_short_or_started_twice_ends_as_one_that_is_not(here, monkeypatch):
    def fresh():
        shutil.rmtree(here / "home", ignore_errors=True)
        return unpacked("257b7a4", here) / "home"

    whole = dump(Home.at(fresh()).path)
    for step in ("_rewrite", "_separate_versions_from_runs", "write_text", "_remove_ids_from_database"):
        path, real = fresh(), getattr(migration, step)

        def then_killed(*arguments, real=real):
            real(*arguments)
            raise KeyboardInterrupt

        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(migration, step, then_killed)
            Home.at(path)
        assert (path / "format-version").read_text() == "1\n"
        assert dump(Home.at(path).path) == whole, step

    path = fresh()
    opening = [sys.executable, "-c", "from chaml.tasks.home.folder import Home; print(Home.at('home').id)"]
    commands = [subprocess.Popen(opening, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert {command.communicate()[0].strip() for command in commands} == {Home.at(path).id}
    assert dump(path) == whole


def test_a_schema_that_is_not_known_stops_the_migration(here):
    path = unpacked("257b7a4", here) / "home"
    rows(path / "prefect/prefect.db", "ALTER TABLE flow_run RENAME COLUMN parameters TO arguments")
    assert "schema that this chaml does not know" in run("forget", "somebody", status=2)
    assert (path / "format-version").read_text() == "1\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Ids such as '4.2E+11' look rounded by a spreadsheet", "Some ids look rounded by a spreadsheet"),
        (
            "Ids are text: '42.0' does not match '42' in other files.",
            "Ids are text: 7.0 does not match 7 in other files.",
        ),
        (
            "has cells that do not match the columns ('42,(a),1'). Keep empty cells",
            "has cells that do not match the columns. Keep empty cells",
        ),
        ("a.csv, line 1: '42 a 1' is one column. Separate", "a.csv, line 1: the line is one column. Separate"),
        ("a.csv, line 2: request '42' has no time.", "a.csv, line 2: the request has no time."),
        ("." * 4992 + "User '42", "." * 4992 + "A user"),
        ("User 'Ann' asked for this version.", "User 'Ann' asked for this version."),
    ],
    ids=lambda text: text[-20:],
)
def test_old_messages_lose_what_they_quote_of_a_user(old, new, here):
    path = shutil.copytree(STORED / "home-format-2", here / "home")
    (path / "logs").mkdir()
    (path / "logs/prefect-worker.log").write_bytes(b"\xff\n" + old.encode())
    Home.at(path)
    assert (path / "logs/prefect-worker.log").read_bytes() == b"\xff\n" + new.encode()


def test_a_project_that_a_release_took_for_its_home_keeps_its_files(here):
    before = contents(write_project(here / "home"))
    shutil.copytree(STORED / "home-format-2", here / "home", dirs_exist_ok=True)
    run("prune", "--days", 0)
    run("forget", "somebody")
    assert apply_retention(Home.at("home"), "chaml") is None
    assert before.items() <= contents(here / "home").items()


@pytest.mark.parametrize(
    ("number", "retention"), [(2, Retention()), (3, Retention(5, *KEEP_EVERYTHING.limits[1:], True))]
)
def test_a_stored_format_is_read_and_a_later_one_refused(number, retention, here):
    home = Home.at(shutil.copytree(STORED / f"home-format-{number}", here / "home"))
    assert home.forgotten().digests == (home.forgotten().digest_of("someone"),)
    assert Retention.read(home.path) == retention
    assert len(home.id) == 32
    (home.path / "format-version").write_text("4\n")
    with pytest.raises(ChamlError, match="newer chaml"):
        Home.at(home.path)
