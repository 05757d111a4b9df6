"""What a program could say to a release, it can still say. Additions pass; removals and narrowings do not."""

import json
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from released.observing import (
    commands,
    describe_parameter,
    imported,
    parameters_of,
    run,
    settings_of,
    signature_of,
)
from released.support import RELEASES, assert_kept, assignment, flat, nested

from chaml_core import api

SURFACES = {release.name: release.recorded("surface") for release in RELEASES}
# Tuning may improve. These defaults decide how files are read and where results are found.
FIXED_DEFAULTS = ("reading.", "gate.model_name", "experiment", "device")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")


def each(part):
    return [
        pytest.param(name, recorded, id=f"{release}-{name}")
        for release, surface in SURFACES.items()
        for name, recorded in surface[part].items()
    ]


def assert_same_calls(function, recorded):
    """Each parameter keeps its name, its position and its default, and no other has become required."""
    today = signature_of(function)
    by_name = {one["name"]: one for one in today}
    for position, then in enumerate(recorded):
        if then["kind"].startswith("VAR_"):
            assert then["kind"] in [one["kind"] for one in today]
            continue
        now = by_name[then["name"]]
        assert now["kind"] in (then["kind"], "POSITIONAL_OR_KEYWORD")
        if then["kind"] in POSITIONAL:
            assert today.index(now) == position
        if "default" in then:
            assert now.get("default") == then["default"]
    assert {one["name"] for one in today if one["required"]} <= {one["name"] for one in recorded if one["required"]}


def test_the_first_release_is_recorded():
    assert "257b7a4" in SURFACES


@pytest.mark.parametrize(("name", "recorded"), each("commands"))
def test_a_command_takes_its_arguments_and_flags(name, recorded):
    today = parameters_of(commands()[name])
    assert set(recorded) <= set(today)
    for spelling, then in recorded.items():
        parameter = today[spelling]
        now = describe_parameter(parameter)
        takes_more = spelling.startswith("argument") and now["values"] == -1
        assert now["values"] == then["values"] or takes_more, spelling
        assert now["repeatable"] or not then["repeatable"], spelling
        assert then["default"] in (None, now["default"]), spelling
        for word in then["accepts"]:
            parameter.type.convert(word, parameter, None)
    were_required = [today[spelling] for spelling, then in recorded.items() if then["required"]]
    assert [spelling for spelling, one in today.items() if one.required and one not in were_required] == []
    for flag in ("-h", "--help"):
        assert run(*name.split(), flag).startswith("Usage:")


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(("command", "recorded"), each("settings"))
def test_a_whole_config_comes_back_as_it_was_given(command, recorded, recipe):
    config = recorded["recipes"][recipe]
    assert_kept(flat(settings_of(command, config)), flat(config))
    assert_kept(flat(settings_of(command, config | {"recipe": recipe})), flat(config))


@pytest.mark.parametrize(("command", "recorded"), each("settings"))
def test_every_setting_takes_its_choices_and_the_ends_of_its_range(command, recorded):
    for key, values in recorded["accepted"].items():
        for value in values:
            given = value["given"]
            as_typed = json.dumps(given) if isinstance(given, int | float) else given  # files and --set give text
            for form in (given, as_typed):
                assert_kept(flat(settings_of(command, nested(key, form))), {key: value["kept"]})


@pytest.mark.parametrize(("command", "recorded"), each("settings"))
def test_the_defaults_that_programs_rely_on_stay(command, recorded):
    defaults = flat(recorded["recipes"]["default"])
    fixed = {key: value for key, value in defaults.items() if key.startswith(FIXED_DEFAULTS)}
    assert_kept(flat(settings_of(command, {})), fixed)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_command_line_takes_a_config_file_and_every_assignment(release, recipe, folder, monkeypatch):
    monkeypatch.chdir(folder)
    config = SURFACES[release.name]["settings"]["train"]["recipes"][recipe]
    Path("whole.yaml").write_text(yaml.safe_dump(config))
    assignments = [f"--set={assignment(key, value)}" for key, value in flat(config).items()]
    # A dry run prints the settings in which its rows differ, so the other row differs in all that it may.
    accepted = SURFACES[release.name]["settings"]["train"]["accepted"]
    common = ("reading.", "roles.", "samples.", "ranking.", "gate.", "dask.", "s2meta.", "seed")
    other = {key: values[-1]["given"] for key, values in accepted.items() if not key.startswith(common)}
    other = {key: value for key, value in other.items() if value != flat(config)[key]}
    Path("two-rows.yaml").write_text(yaml.safe_dump({"rows": {"given": {}, "other": other}}))

    for options in (["--config", "whole.yaml"], assignments):
        printed = run("compare", "events.csv", "--study", "two-rows.yaml", "--dry-run", "--json", *options)
        shown = json.loads(printed)["rows"]["given"]
        assert {f"{key}={shown[key]}" for key in other} == {assignment(key, flat(config)[key]) for key in other}


def test_study_files_and_built_in_studies_keep_their_rows(release, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for study, then in release.recorded("home")["studies"].items():
        now = json.loads(run("compare", "events.csv", "--study", study, "--dry-run", "--json"))
        assert_kept(now, {key: then[key] for key in ("study", "seeds", "reference")})
        assert set(then["rows"]) <= set(now["rows"])
        if study.endswith(".yaml"):  # a built-in study may gain rows, and follows the recipes' tuning
            assert_kept(now, then)


@pytest.mark.parametrize(("path", "recorded"), each("flows"))
def test_a_flow_keeps_its_name_and_parameters(path, recorded):
    flow = imported(path)
    assert flow.name == recorded["name"]
    assert_same_calls(flow.fn, recorded["signature"])
    flow.validate_parameters(recorded["arguments"])
    flow.validate_parameters(recorded["arguments"] | dict.fromkeys(recorded["may_be_none"]))


def test_the_deployments_keep_their_names_and_take_their_stored_parameters(release, folder):
    def deployments(file):
        return {one["name"]: one for one in yaml.safe_load(file.read_bytes())["deployments"]}

    today = deployments(files("chaml.flows") / "prefect.yaml")
    for name, then in deployments(folder / "home/prefect.yaml").items():
        flow, recorded = imported(then["entrypoint"]), SURFACES[release.name]["flows"][then["entrypoint"]]
        assert imported(today[name]["entrypoint"]).name == recorded["name"]
        parameters = flow.validate_parameters(recorded["arguments"] | then["parameters"])
        if "config" in then["parameters"]:
            assert_kept(flat(parameters["config"].model_dump(mode="json")), flat(then["parameters"]["config"]))
        if "settings" in then["parameters"]:
            settings_of("train", then["parameters"]["settings"])


def test_the_python_api_keeps_its_names_and_signatures(release):
    recorded = SURFACES[release.name]["api"]
    assert set(recorded["names"]) <= set(api.__all__) & set(dir(api))
    assert set(recorded["members"]) <= set(dir(api.Model))
    for name, signature in recorded["signatures"].items():
        assert_same_calls(imported(f"chaml_core.api:{name}"), signature)
