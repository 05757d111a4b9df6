"""How the public surface is seen from outside. The recorder looks at a release with these, and the tests at today."""

import base64
import importlib
import inspect
import json
from contextlib import chdir, contextmanager
from importlib.resources import files

import click
import httpx
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml_core.sequences.config import make_sequence_config
from pipeline.support import Services, free_port, parent_runs, serving, store

# Not by trying the import: an editable install would lend a release the modules that it lacks.
if (files("chaml_core") / "pipeline").is_dir():
    from chaml_core.pipeline.config import make_config
else:  # where 257b7a4 has it
    from chaml_core.config import make_config

SEQUENCE_COLUMNS = {"user": "user", "time": "time", "item": "city", "target": "country"}


def config_of(command, settings):
    if command == "sequence":
        return make_sequence_config({"columns": SEQUENCE_COLUMNS}, settings)
    return make_config(settings)


def settings_of(command, settings):
    return config_of(command, settings).model_dump(mode="json")


def run(*arguments):
    """A command that needs no server. Returns what it printed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def commands():
    context = click.Context(main)
    return {"": main} | {name: main.get_command(context, name) for name in main.list_commands(context)}


def parameters_of(command):
    """Flags by each of their spellings, and arguments by position: their names are not typed."""
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    options = [one for one in command.params if isinstance(one, click.Option)]
    by_position = {f"argument {number}": one for number, one in enumerate(arguments, 1)}
    return by_position | {spelling: one for one in options for spelling in (*one.opts, *one.secondary_opts)}


def describe_parameter(parameter):
    return {
        "values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs,
        "repeatable": parameter.multiple,
        "required": parameter.required,
        "default": parameter.default if isinstance(parameter.default, str | int | float) else None,
    }


def imported(path):
    """`module:name` or `module:Class.method`."""
    module, _, names = path.partition(":")
    found = importlib.import_module(module)
    for name in names.split("."):
        found = getattr(found, name)
    return found


def signature_of(function):
    described = []
    for parameter in inspect.signature(function).parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        required = parameter.default is parameter.empty and not is_variadic
        entry = {"name": parameter.name, "kind": parameter.kind.name, "required": required}
        if isinstance(parameter.default, str | int | float):
            entry["default"] = parameter.default
        described.append(entry)
    return described


def key_types(value, path="$"):
    """Each path in a JSON value, with its type. Positions in lists, and keys that are steps, are not told apart."""
    if isinstance(value, dict):
        inner = [key_types(item, f"{path}.{'*' if key.isdigit() else key}") for key, item in value.items()]
        return {f"{path}: object"}.union(*inner)
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(key_types(item, f"{path}[]") for item in value))
    kinds = {str: "text", bool: "boolean", int: "number", float: "number"}
    return {path} if value is None else {path, f"{path}: {kinds[type(value)]}"}


@contextmanager
def services_in(folder, *options):
    """`chaml up` on `folder/home`."""
    services = Services(folder / "home", free_port(), free_port())
    ports = ["--prefect-port", services.prefect_port, "--mlflow-port", services.mlflow_port]
    with serving("up", *options, "--home", services.home, *ports):
        yield services


def printed_keys(services, arguments):
    with chdir(services.home.parent):
        return sorted(key_types(json.loads(services.chaml(*arguments).stdout)))


def latest_run(home, experiment):
    """What MLflow holds of it. Digests differ with the libraries, so only their names count."""
    client, parent = store(home), parent_runs(home, experiment)[-1]
    nested = client.search_runs([parent.info.experiment_id], f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'")
    return {
        "settings": {key: value for key, value in sorted(parent.data.params.items()) if "digest" not in key},
        "names": sorted(
            _names(parent.data) | {f"artifact {one.path}" for one in client.list_artifacts(parent.info.run_id)}
        ),
        "nested": {child.info.run_name: sorted(_names(child.data)) for child in nested},
    }


def _names(data):
    return {f"metric {name}" for name in data.metrics} | {f"parameter {name}" for name in data.params}


@contextmanager
def http_server(home):
    """`chaml serve` on the champion. Yields a function that sends it a recorded request."""
    port = free_port()
    with (
        serving("serve", "--home", home, "--port", port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):

        def send(request):
            if "get" in request:
                return client.get(request["get"])
            if "base64" in request:
                content = base64.b64decode(request["base64"])
            else:
                content = request["text"] if "text" in request else json.dumps(request["json"])
            headers = {"Content-Type": request.get("content_type", "application/json")}
            return client.post("/invocations", content=content, headers=headers)

        yield send
