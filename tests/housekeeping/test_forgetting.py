import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from html import escape

import pyarrow.parquet as pq
import pytest
from released.support import STORED

from chaml.tasks.home import Home
from chaml.tasks.redaction import Redaction
from chaml.tasks.retention_setting import Retention
from chaml_core.reports.tables import markdown_text
from chaml_core.runtime.errors import ChamlError
from housekeeping.support import NAME, contents


def finding(user):
    return f"User {user!r} has 42% of the city: 42 events. If it is no person: `chaml forget {shlex.quote(user)}`."


def files_with(user, folder):
    def decoded(path, content):
        return str(pq.read_table(folder / path).to_pydict()).encode() if path.suffix == ".parquet" else content

    return {path.parts[0] for path, content in contents(folder).items() if user.encode() in decoded(path, content)}


def test_no_byte_of_the_home_names_a_forgotten_user(released_site, trained, events):
    site, home, user = released_site, released_site.home, max(events["user_id"], key=lambda one: (len(one), one))
    shutil.copytree(trained.runner.cache.root, home.cache, dirs_exist_ok=True)
    note, run = finding(user), site.version(1).run_id
    site.client.log_text(run, json.dumps([{"message": note, "user_id": user, "events": 42}]), "findings.json")
    site.client.set_tag(run, "chaml.decision", json.dumps({"reason": note}))
    site.client.update_model_version(NAME, 1, note)
    report = home.artifacts / run / "artifacts" / "report.html"
    report.write_text(report.read_text().replace("<h2>Data</h2>", f"<h2>Data</h2><li>{escape(note)}</li>"))
    for folder in ("reports", "logs", "backups"):
        (home.path / folder).mkdir()
    shutil.copy(report, home.path / "reports")
    shutil.copy(home.database, home.backups)
    (home.path / "logs" / "worker.log").write_bytes(b"\xff\n" + note.encode())

    with closing(sqlite3.connect(home.prefect_database)) as server:  # while it is open, the write-ahead log stays
        with server:
            server.execute("UPDATE log SET message = ?", [note])
            server.execute("UPDATE artifact SET data = ?", [json.dumps(markdown_text(note))])
        holders = {"cache", "artifacts", "reports", "logs", "backups", "mlflow.db", "prefect"}
        assert files_with(user, home.path) == holders
        assert "One request in" in report.read_text()
        assert "What remains" in site.chaml("forget", f" {user}\u00a0")
        assert files_with(user, home.path) == set()

    assert "One request in" not in report.read_text()
    assert "The model and the rules" in report.read_text()
    assert json.loads(report.with_name("findings.json").read_text())[0]["events"] == 42
    site.load_champion()
    site.chaml("forget", "another")
    forgotten = home.forgotten()
    assert forgotten.salt
    assert set(forgotten.digests) == {forgotten.digest_of(user), forgotten.digest_of("another")}
    assert (home.path / "format-version").read_text() == "2\n"


@pytest.mark.parametrize("user", ["42", "city", "o'brien_<1>", "Zoë & co", "a\\b"])
@pytest.mark.parametrize("written", [str, markdown_text, escape, lambda text: json.dumps({"a": json.dumps([text])})])
def test_an_id_goes_wherever_it_names_the_user_and_nothing_else_does(user, written):
    redacted = Redaction([user]).text(written(finding(user)))
    assert redacted.count("(forgotten)") == 2
    assert "has 42% of the city: 42 events." in redacted
    for other in (finding(user + "0"), finding(f"{user}-b"), "42"):
        assert Redaction([user]).text(written(other)) == written(other)


def test_a_mistake_forgets_nobody(site, tmp_path):
    assert "empty" in site.chaml("forget", "a", " ", status=2)
    assert not site.home.forgotten().digests
    site.home = Home.at(tmp_path / "misspelt")
    assert "no home" in site.chaml("forget", "a", status=2)


def test_a_stored_home_of_format_2_is_read_and_a_later_one_refused(tmp_path):
    home = Home.at(shutil.copytree(STORED / "home-format-2", tmp_path / "home")).create()
    assert home.forgotten().digests == (home.forgotten().digest_of("someone"),)
    assert Retention.read(home.path) == Retention(days=30, trainings=20, refreshes=12, on_server=False)
    (home.path / "format-version").write_text("3\n")
    with pytest.raises(ChamlError, match="newer chaml"):
        Home.at(home.path)
