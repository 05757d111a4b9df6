"""The embedded server and the user's own: passwords, proxies, profiles, long globs, signals, and two homes on one."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

from chaml.tasks.orchestration.flow import flow

import httpx
import psutil
import pytest
from click.testing import CliRunner
from prefect import flow as users_flow
from prefect.artifacts import create_markdown_artifact
from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Completed, Running

from chaml.flows.cli.main import main
from chaml.flows.deployments import Deployments
from chaml.tasks.home.folder import Home
from chaml.tasks.home.limits import Retention
from chaml.tasks.home.path_lists import listed
from chaml.tasks.orchestration.flow_runs import trim_prefect
from chaml.tasks.orchestration.prefect_server import prefect_server
from chaml.tasks.orchestration.proxies import loopback_unproxied
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.sources import source_files
from chaml_core.runtime.errors import ChamlError
from pipeline import small_flow
from pipeline.support import assert_guarded, eventually, free_port, migrated_home, on_shared_server, serving

SECRET = "admin:s3cret"
NEVER = "0 0 29 2 *"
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
    return migrated_home(tmp_path_factory.mktemp("home"))


def last(home, columns, table, count=1):
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        return database.execute(f"SELECT {columns} FROM {table} ORDER BY created DESC LIMIT {count}").fetchall()


def embedded_servers(pid):
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):
            found += [child] if "prefect-embedded" in child.cmdline() else []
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


def test_a_call_from_python_has_a_guarded_server_over_the_homes_database_and_leaves_nothing_behind(
    home, many_files, proxied, monkeypatch, tmp_path
):
    users_database = f"sqlite+aiosqlite:///{tmp_path}/users.db"
    for name in ("PREFECT_SERVER_DATABASE_CONNECTION_URL", "prefect_api_database_connection_url"):
        monkeypatch.setenv(name, users_database)
    monkeypatch.setenv("PREFECT_PROFILES_PATH", str(tmp_path / "profiles.toml"))
    monkeypatch.chdir(tmp_path)
    setting = f'PREFECT_API_DATABASE_CONNECTION_URL = "{users_database}"'
    Path("profiles.toml").write_text(f'active = "work"\n[profiles.work]\n{setting}')
    Path("prefect.toml").write_text(f'[server.database]\nconnection_url = "{users_database}"')
    Path(".env").write_text(setting)

    def look_at_the_server():
        login = tuple((home / "password").read_text().strip().split(":"))
        assert_guarded(get_current_settings().api.url.removesuffix("/api"), "/api/admin/version", login)

    small = small_flow.load_flow(within=look_at_the_server)
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
    assert small(many_files, home=str(home)) == many_files
    assert get_current_settings().api.url is None
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == (environment, handler)
    assert (embedded_servers(os.getpid()), proxied, list(tmp_path.glob("users.db*"))) == ([], [], [])
    assert (home / "password").stat().st_mode & 0o777 == 0o600
    assert last(home, "state_name", "task_run", 2) == [("Completed",)] * 2  # these come over a websocket
    ((parameters,),) = last(home, "parameters", "flow_run")
    assert list(map(str, source_files(json.loads(parameters)["events"]))) == many_files


def test_retention_deletes_only_this_homes_runs_and_the_users_password_is_the_one_asked_for(tmp_path):
    home, other = Home.at(migrated_home(tmp_path / "home")), tmp_path / "other"
    refresh = flow("chaml-refresh")(lambda home: create_markdown_artifact("text", key="verdict"))
    of_the_user = users_flow(lambda home: None, name="chaml-nightly")
    with temporary_settings({"server.api.auth_string": SECRET}), prefect_server(home):
        assert_guarded(get_current_settings().api.url.removesuffix("/api"), "/api/hello", tuple(SECRET.split(":")))
        with get_client(sync_client=True) as client:
            for _ in range(2):
                client.create_flow_run(of_the_user, parameters={"home": str(home.path)}, state=Completed())
                client.create_flow_run(refresh, parameters={"home": str(other)}, state=Completed())
            others = {run.id for run in client.read_flow_runs()}
            ours = [refresh(home=home.path, return_state=True).state_details.flow_run_id for _ in range(3)]

            def kept():
                return [run for run in ours if run in {found.id for found in client.read_flow_runs()}]

            eventually(lambda: ours[-1] in {line.flow_run_id for line in client.read_logs()})
            assert (trim_prefect(home, "chaml", Retention(refreshes=2)), kept()) == ({"Prefect run": 1}, ours[1:])
            assert (trim_prefect(home, "chaml", Retention(days=0)), kept()) == ({"Prefect run": 1}, ours[2:])
            assert {run.id for run in client.read_flow_runs()} == others | {ours[2]}
            assert [artifact.flow_run_id for artifact in client.read_artifacts()] == ours[2:]
            eventually(lambda: {line.flow_run_id for line in client.read_logs()} == {ours[2]}, 30)


def test_a_hangup_in_a_run_is_recorded(home):
    small_flow.cached_names([small_flow.__file__], home, "old")

    def hear_hangups():  # as the tests may run under nohup
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    arguments = [*SMALL_COMMAND, "wait", home]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=hear_hangups) as command:
        lines = list(iter(lambda: command.stderr.readline().strip() or "A note.", "A note."))
        (server,) = embedded_servers(command.pid)
        command.send_signal(signal.SIGHUP)
        assert "Traceback" not in command.stderr.read()
    assert (command.returncode, has_ended(server)) == (-signal.SIGHUP, True)
    assert last(home, "state_name", "flow_run") == [("Crashed",)]
    assert sorted(last(home, "name, state_name", "task_run", 2)) == [("new", "Completed"), ("old", "Cached")]
    assert lines == ["reused  old", "done  new"]


@pytest.fixture
def services(tmp_path):
    """The shared server stands for the user's own."""
    return on_shared_server(tmp_path / "home")


def test_forget_waits_for_a_run_that_is_under_way(services):
    with ThreadPoolExecutor(1) as pool, services.connected():
        waiting, forgetting = threading.Event(), []

        def forget():
            with Home.at(services.home).idle(on_wait=waiting.set):
                pass

        def start_forgetting():
            forgetting.append(pool.submit(forget))
            assert waiting.wait(30) and not forgetting[0].done()

        small_flow.load_flow(within=start_forgetting)([__file__], home=str(services.home))
        forgetting[0].result(30)


def test_the_profiles_server_is_used_and_a_mistake_fails_the_run_with_its_message_alone(services, proxied, tmp_path):
    (tmp_path / ".prefect").mkdir()
    profile = "".join(f'{name} = "{value}"\n' for name, value in services.env.items() if name.startswith("PREFECT"))
    (tmp_path / ".prefect/profiles.toml").write_text(f'active = "work"\n[profiles.work]\n{profile}')
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_HOME"}
    command = [*SMALL_COMMAND, "fail", services.home]
    done = subprocess.run(command, env=environment | {"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert done.stderr.splitlines()[-2:] == ["A note.", "Error: It went wrong."]
    (run,) = services.flow_runs()
    assert (run["state"]["type"], run["state"]["message"]) == ("FAILED", "It went wrong.")
    log = [
        line["message"] for line in services.api("POST", "/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
    ]
    assert "It went wrong." in log and "Traceback" not in "".join(log)
    assert (last(services.home, "id", "flow_run"), proxied) == ([], [])


def test_two_homes_on_one_server_keep_their_own_deployments_and_runs(services, many_files, proxied, tmp_path):
    def deployed():
        return {one["name"]: one for one in services.api("POST", "/deployments/filter")}

    with services.connected(), get_client(sync_client=True) as client:
        first = Deployments(client, Home.at(services.home))
        list(first.update({"events"}, ["/first"], {}, NEVER, "off"))
        # As a release left them: without a tag, and with an edit from the UI.
        for one in deployed().values():
            services.api("PATCH", f"/deployments/{one['id']}", tags=[], description="Edited")
        assert list(Deployments(client, Home.at(services.home)).update(set(), [], {}, None, None)) == []
        running = client.create_flow_run_from_deployment(first.registered()["retrain"].id, state=Running()).id
    before = deployed()
    assert sorted(before) == ["adapt", "compare", "recommend", "refresh", "retrain"]

    second = Home.at(migrated_home(tmp_path / "second"))
    (second.path / "prefect.yaml").write_text("name: the user's own")
    environment = os.environ | services.env | {"MLFLOW_TRACKING_URI": f"http://{SECRET}@127.0.0.1:{free_port()}"}
    options = ["--home", second.path, "--cron", NEVER, "--refresh-cron", NEVER]
    with serving("up", *many_files, *options, env=environment) as up:
        suffix = f"-{second.id[:8]}"
        eventually(lambda: services.api("POST", f"/work_pools/chaml{suffix}/workers/filter"))
    after = deployed()
    assert {name: after[name] for name in before} == before and before["retrain"]["description"] == "Edited"
    assert services.api("GET", f"/flow_runs/{running}")["state"]["type"] == "RUNNING"
    assert (second.path / "prefect.yaml").read_text() == "name: the user's own"

    retrain, refresh = after[f"retrain{suffix}"], after[f"refresh{suffix}"]
    assert (list(map(str, source_files(retrain["parameters"]["events"]))), proxied) == (many_files, [])
    assert (refresh["parameters"], retrain["work_pool_name"]) == (retrain["parameters"], f"chaml{suffix}")
    assert [one["schedule"]["cron"] for one in refresh["schedules"]] == [NEVER]
    assert refresh["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
    logs = "".join(log.read_text() for log in second.path.glob("logs/*"))
    assert "s3cret" not in up.printed + logs + json.dumps(after)

    with services.connected(), get_client(sync_client=True) as client:
        list(Deployments(client, second).update({"refresh_cron"}, [], {}, None, "off"))
    now = deployed()
    assert (now[f"refresh{suffix}"]["schedules"], now[f"refresh{suffix}"]["parameters"]) == ([], retrain["parameters"])
    assert now[f"retrain{suffix}"]["updated"] == retrain["updated"]


@pytest.mark.parametrize(
    ("secrets", "message"),
    [
        ({}, "needs PREFECT_API_AUTH_STRING"),
        ({"api.auth_string": "admin:s3cret?"}, "refused your PREFECT_API_AUTH_STRING"),
        ({"api.key": "s3cret"}, "refused your PREFECT_API_KEY"),
        ({"api.key": "s3cret\n"}, "holds a line break"),
    ],
)
def test_a_missing_or_wrong_secret_gets_a_short_message_without_it(secrets, message, services):
    with temporary_settings({"api.url": services.env["PREFECT_API_URL"]} | secrets), patch("signal.signal"):
        result = CliRunner().invoke(main, ["up", "--home", str(services.home), "--mlflow-port", str(free_port())])
        with pytest.raises(ChamlError, match=message):
            small_flow.load_flow()([], home=str(services.home))
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr and "s3cret" not in result.stderr


def test_a_remote_server_is_still_reached_through_the_proxy(proxied, tmp_path):
    with (
        temporary_settings({"api.url": "http://admin:s3cret@prefect.invalid/api"}),
        pytest.raises(ChamlError, match="at http://prefect.invalid/api answers with status 418"),
    ):
        small_flow.load_flow()([], home=str(tmp_path))
    assert proxied[0].startswith("http://prefect.invalid/api/")


def test_a_socks_proxy_spares_loopback_and_the_users_exemptions_stay(services, monkeypatch):
    protected = services.env["PREFECT_API_URL"]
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


def test_the_demo_does_not_replace_the_users_events(tmp_path):
    (tmp_path / "events.csv").write_text("mine")
    result = CliRunner().invoke(main, ["demo", "--out", str(tmp_path), "--home", str(tmp_path / "home")])
    assert (result.exit_code, (tmp_path / "events.csv").read_text()) == (2, "mine")
