"""The part of a release's record that needs no server: flags, settings, flows and the Python API."""

import inspect
from contextlib import suppress

import click
from released.observing import (
    commands,
    config_of,
    describe_parameter,
    imported,
    parameters_of,
    settings_of,
    signature_of,
)
from released.support import flat, nested

from chaml_core import api

FLOWS = ["training:train", "comparing:compare", "sequences:sequence", "serving:adapt", "serving:recommend"]
FLOW_ARGUMENTS = {
    "events": ["events.csv", "more/*.parquet"],
    "history": ["events.csv"],
    "settings": {"steps": 200, "recommender": "din"},
    "reading": {"city": "Lyon", "columns": {"user_id": "Member"}},
    "seeds": "4,5,6",
    "study": "ablation",
    "k": 3,
}
# Values that a schema cannot suggest.
EXAMPLES = {
    "device": ["cuda", "cuda:1"],
    "dask.address": ["tcp://127.0.0.1:8786"],
    "samples.cut": ["2024-03-01", "2024-03-01T12:00:00+02:00"],
    "reading.columns": [{"user_id": "Member", "places.poi_id": "1"}],
    "reading.encoding": ["shift_jis"],
    "reading.places": ["places.csv"],
    "reading.rejects": ["rejects.csv"],
    "reading.time_format": ["%d/%m/%Y %H:%M"],
    "reading.timezone": ["Asia/Tokyo", "local"],
}


def surface():
    flows = {f"chaml.flows.{path}": describe_flow(imported(f"chaml.flows.{path}")) for path in FLOWS}
    return {
        "commands": {name: describe_command(command) for name, command in commands().items()},
        "settings": {command: describe_settings(command) for command in ("train", "sequence")},
        "flows": flows,
        "api": describe_api(),
    }


def describe_command(command):
    return {
        name: describe_parameter(parameter) | {"accepts": words_for(parameter.type)}
        for name, parameter in parameters_of(command).items()
    }


def words_for(kind):
    """Every choice, or both ends of a range."""
    if isinstance(kind, click.Choice):
        return list(kind.choices)
    if isinstance(kind, click.types.IntParamType | click.types.FloatParamType):
        low, high = getattr(kind, "min", None), getattr(kind, "max", None)
        words = [str(0 if low is None else low), str(100_000 if high is None else high)]
        return [*words, str(low + 0.5)] if isinstance(kind, click.FloatRange) else words
    return [] if isinstance(kind, click.types.BoolParamType) else ["some-text"]


def describe_settings(command):
    schema, defaults = type(config_of(command, {})).model_json_schema(), flat(settings_of(command, {}))
    accepted = {}
    for key, default in defaults.items():
        accepted[key] = []
        for value in values_for(key, field_at(schema, key), default):
            with suppress(api.ChamlError):  # a bound may clash with another setting
                accepted[key].append({"given": value, "kept": flat(settings_of(command, nested(key, value)))[key]})
        assert accepted[key], f"add {key} to EXAMPLES"
    recipes = {recipe: settings_of(command, {"recipe": recipe}) for recipe in ("default", "paper")}
    return {"recipes": recipes, "accepted": accepted}


def field_at(schema, key):
    field = schema
    for part in key.split("."):
        section = schema["$defs"][field["$ref"].rpartition("/")[2]] if "$ref" in field else field
        field = section["properties"][part]
    return field


def values_for(key, field, default):
    values = []
    for form in field.get("anyOf", [field]):
        if "enum" in form:
            values += form["enum"]
        elif form["type"] in ("integer", "number"):
            values += numbers_for(form, default or 1)
        elif form["type"] == "null":
            values.append(None)
        elif form["type"] == "boolean":
            values += [True, False]
        else:
            values += EXAMPLES.get(key, [["Lyon", "007"]] if form["type"] == "array" else ["some-text", "007"])
    return [default, *(value for value in values if value != default)]


def numbers_for(form, default):
    step = 1 if form["type"] == "integer" else 1e-6
    low = form.get("minimum", form.get("exclusiveMinimum", 0) + step)
    high = form["exclusiveMaximum"] - step if "exclusiveMaximum" in form else form.get("maximum", 10 * default)
    return [low, high, default + step]


def describe_flow(flow):
    signature = signature_of(flow.fn)
    arguments = {one["name"]: FLOW_ARGUMENTS.get(one["name"], "some-text") for one in signature}
    if "config" in arguments:
        arguments["config"] = settings_of(flow.fn.__name__, {"recipe": "paper"})
    flow.validate_parameters(arguments)
    optional = [name for name, one in inspect.signature(flow.fn).parameters.items() if one.default is None]
    return {"name": flow.name, "signature": signature, "arguments": arguments, "may_be_none": optional}


def describe_api():
    functions = [name for name in api.__all__ if inspect.isfunction(getattr(api, name))]
    members = [name for name in vars(api.Model) if not name.startswith("_")]
    methods = [f"Model.{name}" for name in members if inspect.isfunction(getattr(api.Model, name))]
    return {
        "names": api.__all__,
        "members": members,
        "signatures": {
            name: signature_of(imported(f"chaml_core.api:{name}")) for name in [*functions, "Model", *methods]
        },
    }
