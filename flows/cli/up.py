"""`chaml up`."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import click
import yaml
from click.core import ParameterSource
from filelock import FileLock

from chaml.flows.cli.options import absolute, home_option
from chaml.flows.cli.settings import settings_options
from chaml.flows.processes import HOST, Processes, require_free_port
from chaml.flows.standing_server import standing_server
from chaml.tasks.home import Home
from chaml.tasks.path_lists import shortened
from chaml.tasks.prefect_server import without_password
from chaml_core.ingest.sources import source_files
from chaml_core.pipeline.config import GateConfig, make_config
from chaml_core.runtime.environment import default_variables
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_file

PORT = click.IntRange(1, 65535)
POOL = "chaml"
RETRAIN, REFRESH = "chaml-train/retrain", "chaml-refresh/refresh"
OFF = "off"
NO_REFRESH = "There is no hourly refresh. To add it, and change nothing else, start with --refresh-cron '30 * * * *'."
_NOT_OF_THE_DEPLOYMENTS = {"home", "prefect_port", "mlflow_port"}


def _deployments(
    events: list[str], settings: dict[str, Any], cron: str | None, refresh_cron: str | None
) -> dict[str, Any]:
    project = yaml.safe_load(files("chaml.flows").joinpath("prefect.yaml").read_bytes())
    named = {deployment["name"]: deployment for deployment in project["deployments"]}
    retrain, refresh, compare = named["retrain"], named["refresh"], named["compare"]
    config, sources = make_config(settings), {"events": events} if events else {}
    retrain["parameters"] |= {"config": config.as_json()} | sources
    refresh["parameters"] |= {"config": config.as_json()} | sources
    compare["parameters"] |= {"settings": settings} | sources
    if cron:
        retrain["schedules"][0]["cron"] = cron
    if refresh_cron == OFF:
        del refresh["schedules"]
    elif refresh_cron:
        refresh["schedules"][0]["cron"] = refresh_cron
    for deployment in (named["adapt"], named["recommend"]):
        deployment["parameters"]["model"] = f"models:/{config.gate.model_name}@champion"
    return project


def _with_refresh(record: Path, project: dict[str, Any], retraining: dict[str, Any]) -> dict[str, Any]:
    """What is deployed, and the refresh of `project` on the events and settings that retraining has now."""
    (refresh,) = (deployment for deployment in project["deployments"] if deployment["name"] == "refresh")
    refresh["parameters"] |= {name: retraining[name] for name in ("events", "config") if name in retraining}
    deployed = yaml.safe_load(record.read_bytes())
    others = [deployment for deployment in deployed["deployments"] if deployment["name"] != "refresh"]
    return deployed | {"deployments": [*others, refresh]}


def _deploy(processes: Processes, project: dict[str, Any], record: Path, which: str = "--all") -> None:
    with atomic_file(record) as draft:
        draft.write_text(yaml.safe_dump(project, sort_keys=False, allow_unicode=True), encoding="utf-8")
        processes.run("prefect-deploy", "prefect", "--no-prompt", "deploy", which, "--prefect-file", draft)


def _runs_page(home: Home, ui: str, retraining: dict[str, Any]) -> str:
    """MLflow's front page is about traces, so this is the page of the retraining's experiment."""
    from mlflow.exceptions import MlflowException

    from chaml.tasks.tracking import experiment_id, open_client, runs_url

    name = retraining.get("config", {}).get("gate", {}).get("model_name", GateConfig().model_name)
    try:
        with default_variables({"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}):
            return runs_url(ui, experiment_id(open_client(home), home, name))
    except MlflowException:  # the user's own server may be down for now
        return without_password(ui)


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
    project = _deployments(shortened(absolute(events), folder), settings, cron, refresh_cron)
    own_ui = f"http://{HOST}:{mlflow_port}"
    ui = folder.tracking_uri.rstrip("/") if folder.tracking_uri.startswith("http") else own_ui
    if prefect_port == mlflow_port:
        raise ChamlError("--prefect-port and --mlflow-port must differ.")
    server = context.with_resource(standing_server(folder.create(), prefect_port))
    if ui == own_ui:
        require_free_port(mlflow_port, "--mlflow-port")

    environment = server.variables | {"CHAML_HOME": str(folder.path), "CHAML_MLFLOW_URL": ui}
    environment |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}  # a pool of idle workers that chaml never uses
    with Processes(environment, folder.path / "logs") as processes:
        click.echo(f"Starting. Logs are in {folder.path / 'logs'}", err=True)
        with FileLock(folder.lock("prefect")), FileLock(folder.lock("mlflow")):  # each may create its database
            if ui == own_ui:
                store = folder.own_tracking_uri if folder.tracking_uri.startswith("http") else folder.tracking_uri
                options = ["--backend-store-uri", store, "--artifacts-destination", folder.artifacts, "--workers", 1]
                processes.start("mlflow", "mlflow", "server", "--host", HOST, "--port", mlflow_port, *options)
            if server.is_own:
                processes.start("prefect", "prefect", "server", "start", "--host", HOST, "--port", prefect_port)
                processes.wait_for("prefect", f"{server.api}/health")
            worker = ["--pool", POOL, "--type", "process", "--install-policy", "never", "--limit", 2]
            processes.start("prefect-worker", "prefect", "worker", "start", *worker)
            if ui == own_ui:
                processes.wait_for("mlflow", f"{ui}/health")
        processes.wait_until("prefect-worker", lambda: server.has_pool(POOL))
        record, changes = folder.path / "prefect.yaml", given - _NOT_OF_THE_DEPLOYMENTS
        retraining = server.parameters(RETRAIN)
        if changes == {"refresh_cron"} and retraining and record.exists():
            _deploy(processes, _with_refresh(record, project, retraining), record, "--name=refresh")
        elif changes or not record.exists():
            _deploy(processes, project, record)
            if not events:
                click.echo(f"No EVENTS given: retraining reads the folder {folder.path / 'events'}", err=True)
        elif retraining is None:
            click.echo(f"This server has no deployment {RETRAIN}. To register it, give EVENTS.", err=True)
        elif server.parameters(REFRESH) is None:
            click.echo(NO_REFRESH, err=True)
        if refresh_cron == OFF:
            server.unschedule(REFRESH)
        runs = _runs_page(folder, ui, server.parameters(RETRAIN) or {})
        click.echo(f"Prefect UI: {server.ui}\nMLflow UI:  {runs}\nPress Ctrl-C to stop.")
        processes.watch()
