"""Proxies, profiles, passwords, long globs and signals, against real Prefect servers. Those start slowly, so one run
meets several."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil
import pytest
from click.testing import CliRunner
from prefect.settings import get_current_settings, temporary_settings

from chaml.flows.cli.main import main
from chaml.tasks.home import Home
from chaml.tasks.path_lists import listed
from chaml.tasks.proxies import loopback_unproxied
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.sources import source_files
from chaml_core.runtime.errors import ChamlError
from pipeline import small_flow
from pipeline.support import eventually, free_port, serving

SECRET = "admin:s3cret"
SMALL_COMMAND = [sys.executable, "-P", small_flow.__file__]


@pytest.fixture(scope="module")
def proxy():
    """The environment has this proxy and no exemptions. It forwards nothing, and lists what it is asked for."""
    asked = []

    class Recorder(BaseHTTPRequestHandler):
        def refuse(self):
            asked.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(418)

        do_GET = do_POST = do_CONNECT = refuse

    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever).start()
        others = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        proxies = dict.fromkeys(["HTTP_PROXY", "ALL_PROXY"], f"http://127.0.0.1:{server.server_port}")
        with patch.dict(os.environ, others | proxies, clear=True):
            yield asked
        server.shutdown()


@pytest.fixture
def proxied(proxy):
    yield proxy
    proxy.clear()


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a long name " * 2) / ("export " * 10).strip()
    folder.mkdir()
    paths = [str(folder / f"{number}.csv") for number in range(5000)]
    for path in paths:
        Path(path).touch()
    assert len(json.dumps(paths)) > 512 * 1024
    return paths


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Shared, so that Prefect's database is made once."""
    return tmp_path_factory.mktemp("home")


def last(home, columns, table, count=1):
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        return database.execute(f"SELECT {columns} FROM {table} ORDER BY created DESC LIMIT {count}").fetchall()


def embedded_servers(pid):
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):
            found += [child] if "chaml.tasks.server_process" in child.cmdline() else []
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_sigterm_during_the_start_leaves_no_server(home):
    with subprocess.Popen([*SMALL_COMMAND, "wait", home]) as command:
        (server,) = eventually(lambda: embedded_servers(command.pid))
        command.terminate()
    assert (command.returncode, has_ended(server)) == (-signal.SIGTERM, True)


def test_a_call_from_python_uses_the_homes_database_and_leaves_nothing_behind(home, many_files, proxied):
    small = small_flow.load_flow()
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
    with temporary_settings({"server.api.auth_string": SECRET}):
        assert small(many_files, home=str(home)) == many_files
        assert get_current_settings().api.url is None
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == (environment, handler)
    assert (embedded_servers(os.getpid()), proxied) == ([], [])
    assert last(home, "state_name", "task_run", 2) == [("Completed",)] * 2  # these come over a websocket
    ((parameters,),) = last(home, "parameters", "flow_run")
    assert list(map(str, source_files(json.loads(parameters)["events"]))) == many_files


def test_a_hangup_in_a_run_is_recorded_and_what_the_command_read_ahead_is_not_called_reused(home):
    small_flow.cached_names([small_flow.__file__], home, "old")
    for entry in home.glob("cache/new-*/manifest.json"):
        entry.unlink()
    with subprocess.Popen([*SMALL_COMMAND, "wait", home], stderr=subprocess.PIPE, text=True) as command:
        lines = [command.stderr.readline().strip() for _ in range(3)]
        (server,) = embedded_servers(command.pid)
        command.send_signal(signal.SIGHUP)
        assert "Traceback" not in command.stderr.read()
    assert lines == ["reused  old", "done  new", "A note."]
    assert (command.returncode, has_ended(server)) == (-signal.SIGHUP, True)
    assert last(home, "state_name", "flow_run") == [("Crashed",)]
    assert sorted(last(home, "name, state_name", "task_run", 2)) == [("new", "Completed"), ("old", "Cached")]


@pytest.fixture(scope="module")
def protected(home, many_files, proxy, tmp_path_factory):
    """The API of a `chaml up` whose prefect.toml protects its server. With MLflow's address given, it starts no UI."""
    folder, port = tmp_path_factory.mktemp("project"), free_port()
    (folder / "prefect.toml").write_text(f'[server.api]\nauth_string = "{SECRET}"\n')
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{free_port()}"}
    options = ["--home", home, "--prefect-port", port, "--cron", "0 0 29 2 *", "--refresh-cron", "0 0 29 2 *"]
    with serving("up", *many_files, *options, cwd=folder, env=environment):
        yield f"http://127.0.0.1:{port}/api"


def deployment(api, name):
    return httpx.get(f"{api}/deployments/name/{name}", auth=tuple(SECRET.split(":")), trust_env=False).json()


def test_up_deploys_thousands_of_paths_on_its_protected_server_past_the_proxy(protected, many_files, proxied):
    events = deployment(protected, "chaml-train/retrain")["parameters"]["events"]
    assert (list(map(str, source_files(events))), proxied) == (many_files, [])


def test_the_refresh_is_scheduled_on_what_retraining_reads_and_never_queues(protected):
    refresh, retrain = deployment(protected, "chaml-refresh/refresh"), deployment(protected, "chaml-train/retrain")
    assert refresh["parameters"] == retrain["parameters"]
    assert [one["schedule"]["cron"] for one in refresh["schedules"]] == ["0 0 29 2 *"]
    assert refresh["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"


def test_the_profiles_server_is_used_and_a_failed_flow_still_prints_its_notes(protected, home, proxied, tmp_path):
    (tmp_path / ".prefect").mkdir()
    (tmp_path / ".prefect/profiles.toml").write_text(
        f'active = "work"\n[profiles.work]\nPREFECT_API_URL = "{protected}"\nPREFECT_API_AUTH_STRING = "{SECRET}"\n'
    )
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_HOME"}
    command = [*SMALL_COMMAND, "fail", tmp_path / "home"]
    done = subprocess.run(command, env=environment | {"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert done.stderr.splitlines()[-2:] == ["A note.", "Error: It went wrong."]
    assert last(home, "state_name", "flow_run WHERE deployment_id IS NULL") == [("Failed",)]
    assert ((tmp_path / "home/prefect").exists(), proxied) == (False, [])


@pytest.mark.parametrize(
    ("secrets", "message"),
    [
        ({}, "needs PREFECT_API_AUTH_STRING"),
        ({"api.auth_string": "admin:s3cret?"}, "refused your PREFECT_API_AUTH_STRING"),
        ({"api.key": "s3cret"}, "refused your PREFECT_API_KEY"),
        ({"api.key": "s3cret\n"}, "holds a line break"),
    ],
)
def test_a_missing_or_wrong_secret_gets_a_short_message_without_it(secrets, message, protected, tmp_path):
    with temporary_settings({"api.url": protected} | secrets):
        result = CliRunner().invoke(main, ["up", "--home", str(tmp_path)])
        with pytest.raises(ChamlError, match=message):
            small_flow.load_flow()([], home=str(tmp_path))
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr and "s3cret" not in result.stderr


def test_a_remote_server_is_still_reached_through_the_proxy(proxied, tmp_path):
    with (
        temporary_settings({"api.url": "http://admin:s3cret@prefect.invalid/api"}),
        pytest.raises(ChamlError, match="at http://prefect.invalid/api answers with status 418"),
    ):
        small_flow.load_flow()([], home=str(tmp_path))
    assert proxied[0].startswith("http://prefect.invalid/api/")


def test_a_socks_proxy_spares_loopback_and_the_users_exemptions_stay(protected, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", "intranet.invalid")
    with loopback_unproxied(protected):
        assert httpx.get(f"{protected}/health").is_success
        assert os.environ["no_proxy"].startswith("intranet.invalid,")
    assert (os.environ["NO_PROXY"], os.environ.get("no_proxy")) == ("intranet.invalid", None)


def test_a_list_reads_as_its_paths_do_and_a_damaged_one_is_named(events, tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b\n.csv"]
    events.iloc[:300].to_csv(paths[0], index=False)
    events.iloc[300:500].to_csv(paths[1], index=False)
    file = listed(paths, Home.at(tmp_path / "home"))
    with read_events(paths, ReadConfig()) as named, read_events([file], ReadConfig()) as from_list:
        assert from_list.report == named.report
    Path(file).write_text('["a.csv", ')
    with pytest.raises(ChamlError, match="chaml-paths is damaged"):
        source_files([file])
