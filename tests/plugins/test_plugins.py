"""Plug-ins are found when a process starts, so these tests run in new ones, with the packages in a folder of theirs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from chaml_core.api import ChamlError, load_model
from helpers import ROOT, SMALL_RUN, TARGET, last_requests
from pipeline.support import chaml, parent_runs

REPTILE_ENTRY_POINTS = """
[chaml.pretrainings]
reptile = reptile:Reptile
[chaml.adaptations]
one-step = reptile:OneStep
[chaml.transfer_methods]
reptile = reptile:METHOD
[chaml.curriculum_pacings]
root = reptile:Root
[chaml.recommenders]
broken = no_such_module:Recommender
din = reptile:Reptile
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Holds the example, as pip installs it, and a package with every other kind of part."""
    folder, source = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("source") / "plugin"
    shutil.copytree(ROOT / "examples/plugin", source, ignore=shutil.ignore_patterns("build", "*.egg-info"))
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", folder, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.copy(Path(__file__).with_name("reptile.py"), folder)
    (about := folder / "chaml_reptile-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: chaml-reptile\nVersion: 1\n")
    (about / "entry_points.txt").write_text(REPTILE_ENTRY_POINTS)
    return folder


def seeing(site):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}


def python(site, code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | seeing(site),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_example_trains_through_the_command_and_its_model_names_the_missing_package(site, events, tmp_path):
    events.to_parquet(tmp_path / "events.parquet")
    last_requests(events, 2).to_parquet(tmp_path / "requests.parquet")
    chosen = ["--recommender", "example", *(f"--set={one}" for one in [*SMALL_RUN, "curriculum.order=example"])]
    chaml("train", "events.parquet", *chosen, "--set=example.hidden=5", "--export", "m", cwd=tmp_path, env=seeing(site))
    recommend = [
        "recommend",
        "--model",
        "m",
        "--history",
        "events.parquet",
        "--requests",
        "requests.parquet",
        "--out",
        "lists.csv",
    ]
    chaml(*recommend, cwd=tmp_path, env=seeing(site))
    assert len(pd.read_csv(tmp_path / "lists.csv")) == 20

    (run,) = parent_runs(tmp_path / ".chaml")
    assert (run.data.params["example.hidden"], run.data.params["example_order.per"]) == ("5", "place")
    assert "reptile.inner_rate" not in run.data.params
    assert "chaml_example" not in (tmp_path / "m/model.json").read_text()
    with pytest.raises(ChamlError, match="recommender 'example' is a plug-in.*Install the package chaml-example"):
        load_model(tmp_path / "m")


USE_EVERY_KIND = """
import json, sys
from pathlib import Path
from prefect.utilities.callables import parameter_schema
from chaml.flows.training import train
from chaml_core.api import ChamlError
from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.studies.design import make_design
from chaml_core.studies.runs import read_study_data, study_run
from chaml_core.testing import TransferContract
from chaml_core.testing.small_runs import SMALL_RUN, open_pipeline, small_cities, small_config

folder, found = Path(sys.argv[1]), {}
run = open_pipeline(folder, small_cities(), small_config("transfer=reptile", "curriculum.pacing=root"))
found["model"] = str(run.saved_model.folder)
run.evaluate(run.validation_cities())
design = make_design(str(folder / "study.yaml"), parse_assignments(SMALL_RUN))
data = read_study_data(run.runner, [str(folder / "events.parquet")], design)
found["reused"] = {row: study_run(run.runner, data, config).reused for row, _, config in design.runs()}
found["form"] = parameter_schema(train.fn).definitions
try:
    small_config("recommender=broken").parts
except ChamlError as error:
    found["broken"] = str(error)
found["din"] = small_config("recommender=din").parts.model.recommender.recommender_class.__name__
contract = type("Contract", (TransferContract,), {"settings": ["transfer=reptile"]})()
(folder / "contract").mkdir()
contract.test_an_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(folder / "contract")
print(json.dumps(found))
"""
STUDY = {
    "seeds": [1],
    "settings": {"transfer": "reptile", "curriculum.pacing": "root"},
    "rows": {"as trained": {}, "its own setting": {"reptile.inner_rate": 0.2}, "example": {"recommender": "example"}},
}


@pytest.fixture(scope="module")
def used(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("used")
    (folder / "study.yaml").write_text(yaml.safe_dump(STUDY, sort_keys=False))
    return json.loads(python(site, USE_EVERY_KIND, folder).stdout)


def test_a_study_runs_plug_ins_and_their_settings_are_in_the_cache_key(used):
    assert used["reused"] == {"as trained": True, "its own setting": False, "example": False}


def test_the_form_offers_the_plug_ins_and_their_settings(used):
    settings, curriculum = (used["form"][name]["properties"] for name in ("TrainConfig", "CurriculumConfig"))
    assert "example" in settings["recommender"]["enum"] and "reptile" in settings["transfer"]["enum"]
    assert "example" in curriculum["order"]["enum"] and "root" in curriculum["pacing"]["enum"]
    assert "hidden layer" in used["form"]["ExampleConfig"]["properties"]["hidden"]["description"]


def test_a_broken_plug_in_stops_only_its_own_runs_and_none_replaces_a_built_in(used):
    assert "'broken' of the package chaml-reptile cannot be loaded: ModuleNotFoundError" in used["broken"]
    assert used["din"] == "Din"


def test_without_its_transfer_plug_in_a_model_serves_and_names_the_package_for_adapting(used, events, tmp_path):
    model = load_model(used["model"])
    assert len(model.recommend(events, last_requests(events, 1))) == 10
    with pytest.raises(ChamlError, match="adaptation 'one-step' is a plug-in.*Install the package chaml-reptile"):
        model.adapt(events[events["city"] == TARGET], tmp_path / "adapted")


def test_a_change_to_a_plug_ins_code_changes_the_cache_key(site):
    code = """
from chaml_core.pipeline.config import make_config
from chaml_core.storage.digests import digest_of
print(*(digest_of(make_config({"recommender": name}).parts.model) for name in ("example", "din")))"""
    before = python(site, code).stdout.split()
    with (site / "chaml_example/recommender.py").open("a") as source:
        source.write("# edited\n")
    after = python(site, code).stdout.split()
    assert [old == new for old, new in zip(before, after, strict=True)] == [False, True]


def test_a_saved_model_cannot_name_code_to_import(trained, tmp_path):
    load_model(trained.saved_model.folder).save(tmp_path / "model")
    manifest = tmp_path / "model/model.json"
    manifest.write_text(manifest.read_text().replace('"recommender": "relational"', '"recommender": "this:s"'))
    with pytest.raises(ChamlError, match="no recommender 'this:s'"):
        load_model(tmp_path / "model")
    assert "this" not in sys.modules
