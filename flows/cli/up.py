"""`chaml up`."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import click
from click.core import ParameterSource
from filelock import FileLock, Timeout
from mlflow import MlflowClient

from chaml.flows.cli.options import absolute, home_option, tell
from chaml.flows.cli.settings import settings_options
from chaml.tasks.home.folder import Home
from chaml.tasks.home.path_lists import shortened
from chaml.tasks.orchestration.prefect_server import standing_server, users_settings
from chaml.tasks.orchestration.proxies import loopback_unproxied
from chaml.tasks.orchestration.services import Service, mlflow_ui, password_file
from chaml.tasks.tracking.runs import experiment_id, open_client, runs_url
from chaml_core.ingest.sources import source_files
from chaml_core.pipeline.config import make_config
from chaml_core.runtime.environment import default_variables
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted
from chaml_core.storage.urls import without_secrets

PORT = click.IntRange(1, 65535)
_NOT_OF_THE_DEPLOYMENTS = {"home", "prefect_port", "mlflow_port"}


@contextmanager
def _until_stopped(home: Home) -> Iterator[None]:
    """Be the home's only `chaml up`, and end the block quietly on Ctrl-C, SIGTERM or a hangup."""
    try:
        lock = FileLock(home.create().lock("up")).acquire(timeout=0)
    except Timeout:
        raise ChamlError(f"`chaml up` is already running in {home.path}. Stop it first.") from None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup
            signal.signal(number, signal.default_int_handler)
    with lock, suppress(KeyboardInterrupt):
        yield


def _mlflow_client(home: Home) -> MlflowClient | None:
    """Return None if the user's own MLflow server is down. It may be back in time for the first run."""
    try:
        with default_variables({"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}):
            return open_client(home)
    except ChamlError:
        if not home.tracking_uri.startswith("http"):
            raise
    return None


@click.command()
@click.argument("events", nargs=-1)
@click.option("--cron", metavar="SCHEDULE", help="When to retrain, in UTC.  [default: 0 3 * * *]")
@click.option("--refresh-cron", metavar="SCHEDULE|off", help="When to refresh, in UTC.  [default: 30 * * * *]")
@click.option("--prefect-port", default=4200, show_default=True, type=PORT, help="Port of the Prefect server.")
@click.option("--mlflow-port", default=5000, show_default=True, type=PORT, help="Port of the MLflow UI.")
@home_option
@settings_options
def up(
    events: tuple[str, ...],
    cron: str | None,
    refresh_cron: str | None,
    prefect_port: int,
    mlflow_port: int,
    home: str | None,
    settings: dict[str, Any],
) -> None:
    """Start a Prefect server, a worker and the MLflow UI on loopback, retrain on EVENTS nightly and refresh hourly.

    The options of `chaml train` set the scheduled runs. Given neither them nor EVENTS, the deployments stay as they
    were, edits in the UI included. --refresh-cron alone changes only the refresh. Ctrl-C stops everything.
    """
    context, folder = click.get_current_context(), Home.at(home)
    given = {name for name in context.params if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    source_files(events)
    make_config(settings)
    if prefect_port == mlflow_port:
        raise ChamlError("--prefect-port and --mlflow-port must differ.")
    users_prefect = users_settings(folder)

    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    from chaml.flows.deployments import Deployments, check_schedules
    from chaml.tasks.orchestration.flow_runs import crash_dead_runs, end_dead_mlflow_runs

    check_schedules(cron, refresh_cron)
    with _until_stopped(folder), loopback_unproxied(users_prefect.api.url), ExitStack() as running:
        mlflow_client, ui, services = _mlflow_client(folder), without_secrets(folder.tracking_uri), {}
        if not ui.startswith("http"):
            services["mlflow"] = running.enter_context(mlflow_ui(folder, mlflow_port))
            ui = services["mlflow"].address
        if server := running.enter_context(standing_server(folder, prefect_port)):
            services["prefect"] = server

        client = running.enter_context(get_client(sync_client=True))
        deployments = Deployments(client, folder)
        if dead := crash_dead_runs(client, folder, deployments.registered().values()):
            tell([f"Marked as Crashed: {counted(dead, 'run')} whose process had ended."])
        if mlflow_client:
            end_dead_mlflow_runs(mlflow_client, folder)
        sources = shortened(absolute(events), folder)
        tell(deployments.update(given - _NOT_OF_THE_DEPLOYMENTS, sources, settings, cron, refresh_cron))

        prefect_ui = without_secrets(get_current_settings().ui_url or "")  # runs log it
        # Prefect's own interval suits a fleet. On one machine it keeps a click waiting.
        environment = {"PREFECT_WORKER_QUERY_SECONDS": "2"} | os.environ
        environment |= get_current_settings().to_environment_variables(exclude_unset=True)
        environment |= {"PREFECT_UI_URL": prefect_ui, "CHAML_MLFLOW_URL": ui}
        environment |= {"CHAML_HOME": str(folder.path), "CHAML_WORK_POOL": deployments.pool}
        services["worker"] = running.enter_context(Service(folder, "prefect-worker", environment))

        click.echo(f"Prefect UI: {prefect_ui}")
        if server and users_prefect.server.api.auth_string:
            click.echo("            Its password is your PREFECT_SERVER_API_AUTH_STRING")
        elif server:
            click.echo(f"            Its password is the whole line in {password_file(folder)}")
        # MLflow's front page is about traces, so this is the page of the retraining's experiment.
        page = runs_url(ui, experiment_id(mlflow_client, folder, deployments.model_name())) if mlflow_client else ui
        click.echo(f"MLflow UI:  {page}")
        if "mlflow" in services:
            services["mlflow"].wait_until_ready("/health")
            click.echo(f"            Its user and password are in {password_file(folder)}, as USER:PASSWORD")
        click.echo(f"Logs are in {folder.path / 'logs'}\nPress Ctrl-C to stop.")
        while True:
            for service in services.values():
                service.require_running()
            time.sleep(0.5)
