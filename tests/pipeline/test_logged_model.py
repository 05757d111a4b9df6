"""The model that is logged to MLflow, in this process and in one that has only the logged requirements."""

import ast
import json
import os
import subprocess
import sys
import tarfile
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import yaml
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from chaml.tasks.models.registering import save_pyfunc
from chaml_core.api import load_model
from chaml_core.serving.saved_model import SavedModel
from helpers import ROOT, TARGET
from stored.lists import assert_same_lists

STORED = ROOT / "tests/stored"
CITY = "Simulated 1"
MODEL = STORED / "format-5/relational"
PLACES = SavedModel(MODEL).places(CITY).select(["poi_id", "lat", "lon", "category"]).to_pylist()[:3]
HISTORY = [place | {"timestamp": f"2024-03-0{day}T10:00:00Z"} for day, place in enumerate(PLACES, 1)]
REQUEST = {"request_id": "007", "city": CITY, "timestamp": "2024-05-02T09:00:00-09:00", "history": HISTORY}
VISITED = sorted(place["poi_id"] for place in PLACES)

PREDICT_ALONE = """
import builtins, importlib.util, json, sys
assert not importlib.util.find_spec("chaml_core") and not importlib.util.find_spec("chaml")
imported, plain_import = set(), builtins.__import__

def noting_import(name, globals=None, locals=None, fromlist=(), level=0):
    by_compiled_code = isinstance(fromlist, list)  # of a library, which passes its caller's globals
    if not by_compiled_code and (globals or {}).get("__name__", "").startswith(("chaml", "code_model")):
        imported.add(name.partition(".")[0])
    return plain_import(name, globals, locals, fromlist, level)

builtins.__import__ = noting_import
import mlflow.pyfunc
model = mlflow.pyfunc.load_model(sys.argv[1])
lists = [model.predict(requests, {"details": True}).to_dict("records") for requests in json.load(sys.stdin)]
print(json.dumps({"lists": lists, "imported": sorted(imported)}))
"""
LOG_WITH_PLUGIN = """
from pathlib import Path
from chaml.tasks.models.registering import save_pyfunc
from chaml_core.serving.saved_model import SavedModel
from chaml_core.testing.small_runs import open_pipeline, small_cities, small_config

saved = open_pipeline(Path("run").absolute(), small_cities(), small_config("recommender=example")).saved_model
save_pyfunc(SavedModel(saved.folder), Path("logged"))
"""


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged") / "model"
    save_pyfunc(SavedModel(MODEL), folder)
    return folder


@pytest.fixture(scope="module")
def pyfunc(logged):
    return mlflow.pyfunc.load_model(str(logged))


def requirements_of(logged):
    return [Requirement(line) for line in (logged / "requirements.txt").read_text().splitlines()]


def link_packages(requirements, site, linked):
    """Stands for `pip install`, with links to the packages of this environment."""
    for requirement in requirements:
        package = distribution(requirement.name)
        if (key := (package.name, frozenset(requirement.extras))) in linked:
            continue
        linked.add(key)
        for name in {file.parts[0] for file in package.files} - {"__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
        extras = [{"extra": extra} for extra in ("", *requirement.extras)]
        needs = map(Requirement, package.requires or [])
        link_packages([one for one in needs if not one.marker or any(map(one.marker.evaluate, extras))], site, linked)


def python(arguments, folder, paths, stdin=""):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def predict_alone(logged, batches, folder):
    (site := folder / "site").mkdir()
    link_packages(requirements_of(logged), site, set())
    return json.loads(python(["-S", "-c", PREDICT_ALONE, logged], folder, [site], json.dumps(batches)))


def post(pyfunc, body):
    """What `mlflow models serve` does with a request."""
    answer = invocations(body, "application/json", pyfunc, pyfunc.metadata.get_input_schema())
    return json.loads(answer.response, parse_constant=pytest.fail)["predictions"]


def test_it_predicts_with_only_its_requirements_and_they_are_what_it_imports(logged, tmp_path):
    first = REQUEST["history"][0]
    unusual_visits = [
        first | {"timestamp": "20120403T180009Z"},
        first | {"timestamp": "2024-01-02 10:00", "timezone": "Asia/Tokyo"},
        first | {"poi_id": "café", "timestamp": 1_704_200_000, "lat": first["lat"] + 0.01},
    ]
    unusual = [REQUEST | {"timestamp": "2024-05-02 09:00", "history": unusual_visits, "within_km": 50}]
    unusual.append(REQUEST | {"request_id": "cold", "history": []})
    found = predict_alone(logged, [[REQUEST], unusual], tmp_path)

    history = pd.DataFrame(REQUEST["history"]).assign(user_id="u", city=REQUEST["city"])
    request = pd.DataFrame([REQUEST]).drop(columns="history").assign(user_id="u")
    expected = load_model(MODEL).recommend(history, request, details=True)
    assert_same_lists(found["lists"][0], expected)
    assert [row["reason"] for row in found["lists"][0]] == expected["reason"].tolist()
    assert {row["request_id"]: row["source"] for row in found["lists"][1]} == {"007": "model", "cold": "fallback"}

    owners = packages_distributions()
    libraries = set(found["imported"]) - {*sys.stdlib_module_names, "chaml", "chaml_core", "mlflow"}
    imported = {canonicalize_name(owner) for module in libraries for owner in owners[module]}
    assert {one.name for one in requirements_of(logged)} == imported | {"mlflow", "tzdata"}


def test_every_requirement_is_pinned_to_a_version_that_an_index_can_have(logged):
    lines = [f"{one.name}=={distribution(one.name).version.partition('+')[0]}" for one in requirements_of(logged)]
    assert (logged / "requirements.txt").read_text().splitlines() == lines
    assert yaml.safe_load((logged / "conda.yaml").read_text())["dependencies"][-1] == {"pip": lines}


def test_it_carries_no_caches_and_not_the_project_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("uv.lock", "pyproject.toml"):
        Path(name).write_text("version = 1\n")
    save_pyfunc(SavedModel(MODEL), tmp_path / "logged")
    names = {path.name for path in (tmp_path / "logged").rglob("*")}
    assert not names & {"__pycache__", "uv.lock", "pyproject.toml"}


def test_an_installed_chaml_is_used_and_left_as_it_is(logged):
    modules = {name: module for name, module in sys.modules.items() if name.startswith("chaml")}
    paths = list(sys.path)
    assert len(mlflow.pyfunc.load_model(str(logged)).predict(REQUEST)) == 10
    assert sys.path == paths
    assert {name: sys.modules.get(name) for name in modules} == modules


def test_a_plugin_is_carried_with_what_no_index_can_supply(events, tmp_path, monkeypatch):
    installed = tmp_path / "installed"
    needs = {
        "chaml-example": ["chaml>=0.1", "tabulate>=0.9", "in-house", "other-plugin", "pytest; extra == 'dev'"],
        "in-house": ["httpx"],
        "other-plugin": ["chaml"],
    }
    for name, requirements in needs.items():
        (about := installed / f"{name.replace('-', '_')}-1.dist-info").mkdir(parents=True)
        lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1"]
        (about / "METADATA").write_text("\n".join(lines + [f"Requires-Dist: {one}" for one in requirements]))
    (installed / "chaml_example-1.dist-info/entry_points.txt").write_text(
        "[chaml.recommenders]\nexample = chaml_example.recommender:ExampleRecommender\n"
    )
    (installed / "in_house-1.dist-info/direct_url.json").write_text('{"url": "file:///in-house", "dir_info": {}}')
    for module in ("in_house.py", "other_plugin.py"):
        (installed / module).touch()
    python(["-c", LOG_WITH_PLUGIN], tmp_path, [installed, ROOT / "examples/plugin", *filter(None, sys.path)])

    logged = tmp_path / "logged"
    named = {one.name for one in requirements_of(logged)}
    assert {"tabulate", "httpx"} <= named
    assert not named & {"chaml", "pytest", *needs}
    assert {path.name for path in logged.glob("artifacts/code/*.py")} == {"in_house.py", "other_plugin.py"}
    place = events[events["city"] == TARGET]["poi_id"].mode()[0]
    visit = {"poi_id": place, "timestamp": "2024-05-01T12:00Z"}
    request = {"request_id": 1, "city": TARGET, "timestamp": "2024-05-02T12:00Z", "history": [visit]}
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # another test waits for the carried loops to compile
    (lists,) = predict_alone(logged, [[request]], tmp_path)["lists"]
    assert [row["source"] for row in lists] == ["model"] * 10


def test_a_new_version_imports_only_the_public_api(logged):
    nodes = list(ast.walk(ast.parse((logged / "pyfunc_model.py").read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {module for module in modules if module.startswith("chaml")} == {"chaml_core.api"}


@pytest.mark.parametrize("release", ["257b7a4", "ba2e185"])
def test_a_version_that_a_release_logged_predicts_with_todays_chaml(release, tmp_path):
    with tarfile.open(STORED / f"release-{release}/home.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = min(tmp_path.rglob("MLmodel")).parent
    saved = next(folder.rglob("model.json")).parent
    city = load_model(saved).cities[0]
    visit = {"poi_id": SavedModel(saved).city(city).catalogue.ids[0], "timestamp": "2024-03-01T10:00:00Z"}
    request = REQUEST | {"city": city, "history": [visit]}
    found = post(mlflow.pyfunc.load_model(str(folder)), json.dumps({"dataframe_records": [request]}))
    assert_same_lists(found, load_model(saved).recommend_records([request]))
    assert [row["source"] for row in found] == ["model"] * 10


def test_each_of_mlflows_forms_gives_the_same_lists(pyfunc):
    rows = [REQUEST, REQUEST | {"request_id": "cold", "history": []}]
    split = {"columns": list(REQUEST), "data": [list(row.values()) for row in rows]}
    expected = load_model(MODEL).recommend_records(rows, k=3).to_dict("records")
    for body in ({"dataframe_records": rows}, {"dataframe_split": split}, {"inputs": rows}):
        assert post(pyfunc, json.dumps(body | {"params": {"k": 3}})) == expected
    assert post(pyfunc, json.dumps({"inputs": REQUEST, "params": {"k": 3}})) == expected[:3]


@pytest.mark.parametrize("form", ["dataframe_records", "inputs", "instances"])
def test_whole_numbers_and_extra_keys_get_through_mlflow(pyfunc, form):
    visit = {"poi_id": 12, "timestamp": 1_704_200_000_000, "lat": -30, "lon": -132, "rating": [5]}
    as_text = {"poi_id": "12", "timestamp": "2024-01-02T12:53:20Z", "lat": -30.0, "lon": -132.0}
    for ids in ([7, 2**53 + 1], ["007", 7]):
        sent = [REQUEST | {"request_id": one, "timestamp": 1_714_672_800, "history": [visit]} for one in ids]
        expected = pyfunc.predict([REQUEST | {"request_id": str(one), "history": [as_text]} for one in ids])
        assert post(pyfunc, json.dumps({form: sent})) == expected.to_dict("records")
        assert expected["request_id"].unique().tolist() == list(map(str, ids))


def test_controls_hold_in_a_row_of_a_dataframe_and_in_params(pyfunc):
    full = pyfunc.predict([REQUEST], {"k": 1000, "details": True})
    category, radius = full["category"][0], full["distance_km"].median() + 0.0005
    cases = {
        "plain": ({}, full),
        "candidates": ({"candidates": np.array(VISITED[:2])}, full[full["poi_id"].isin(VISITED[:2])]),
        "exclude": ({"exclude": [full["poi_id"][0]]}, full[1:]),
        "only_categories": ({"only_categories": [category]}, full[full["category"] == category]),
        "within_km": ({"within_km": radius}, full[full["distance_km"] <= radius]),
        "new_only": ({"new_only": True}, full[~full["poi_id"].isin(VISITED)]),
    }
    rows = pd.DataFrame([REQUEST | {"request_id": name} | fields for name, (fields, _) in cases.items()])
    found = pyfunc.predict(rows, {"k": 1000}).groupby("request_id")["poi_id"].agg(list).to_dict()
    assert found == {name: expected["poi_id"].tolist() for name, (_, expected) in cases.items()}
    for name, (fields, _) in cases.items():
        assert pyfunc.predict([REQUEST], {"k": 1000} | fields)["poi_id"].tolist() == found[name]
    assert pyfunc.predict([REQUEST], {"candidates": []}).empty
    assert post(pyfunc, json.dumps({"inputs": REQUEST, "params": {"within_km": 50}}))


def test_values_of_pandas_and_numpy_are_read(pyfunc):
    visits = [
        visit | {"timestamp": pd.Timestamp(visit["timestamp"]), "lat": np.float64(visit["lat"]), "timezone": pd.NA}
        for visit in REQUEST["history"]
    ]
    row = REQUEST | {"timestamp": pd.Timestamp(REQUEST["timestamp"]), "history": np.array(visits), "exclude": np.nan}
    pd.testing.assert_frame_equal(pyfunc.predict(pd.DataFrame([row])), pyfunc.predict(REQUEST))


def test_an_empty_detail_is_null_in_json(pyfunc):
    cold = {key: REQUEST[key] for key in ("request_id", "city", "timestamp")} | {"history": []}
    (row,) = post(pyfunc, json.dumps({"dataframe_records": [cold], "params": {"k": 1, "details": True}}))
    assert list(row) == pyfunc.metadata.get_output_schema().input_names()
    assert (row["name"], row["distance_km"]) == (None, None)


@pytest.mark.parametrize("form", ["dataframe_records", "inputs"])
@pytest.mark.parametrize(
    ("second", "message"),
    [
        (REQUEST | {"new_onyl": True}, "Did you mean 'new_only'"),
        (REQUEST | {"radius_km": 2}, "unknown field 'radius_km'"),
        ({key: value for key, value in REQUEST.items() if key != "history"}, "has no history"),
    ],
)
def test_a_mistake_in_one_request_is_an_invalid_parameter(pyfunc, form, second, message):
    with pytest.raises(MlflowException, match=f"Request 'second' .*{message}") as raised:
        post(pyfunc, json.dumps({form: [REQUEST, second | {"request_id": "second"}]}))
    assert raised.value.error_code == "INVALID_PARAMETER_VALUE"
