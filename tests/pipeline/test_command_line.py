import os
import resource
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml_core.serving.saved_model import SavedModel
from helpers import ROOT, TARGET, last_requests
from pipeline.support import chaml


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["nowhere.csv"], "nowhere.csv"),
        (["--base", TARGET, "--target", TARGET], "two roles"),
        (["--set", "meta.rat=1"], "Did you mean 'rate'"),
        (["--config", "nowhere.yaml"], "nowhere.yaml"),
        (["--export", "."], "would be lost"),
    ],
)
def test_a_mistake_in_the_options_gets_a_short_message_before_any_server_starts(
    options, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.csv").write_text("user_id,poi_id,timestamp\n")
    result = CliRunner().invoke(main, ["train", "events.csv", *options])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr and len(result.stderr) < 500
    assert not (tmp_path / ".chaml/prefect").exists()


@pytest.fixture
def recommend(trained, events, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events.to_parquet("history.parquet")
    last_requests(events, 2).assign(request_id=["007", "=1+1"]).to_csv("requests.csv", index=False)
    options = ["--model", str(trained.saved_model.folder), "--history", "history.parquet", "--requests", "requests.csv"]
    return lambda out: CliRunner().invoke(main, ["recommend", *options, "--k", "2", "--out", out])


@pytest.mark.parametrize(
    ("out", "read"),
    [
        ("lists.parquet", pd.read_parquet),
        ("lists.CSV.gz", lambda path: pd.read_csv(path, dtype=str)),
        ("lists.tsv", lambda path: pd.read_csv(path, sep="\t", dtype=str)),
        ("lists.jsonl", lambda path: pd.read_json(path, lines=True, dtype=False)),
    ],
)
def test_lists_are_written_in_the_format_of_the_name(recommend, out, read):
    result = recommend(out)
    assert read(out)["request_id"].tolist() == ["007", "007", "=1+1", "=1+1"]
    assert ("formulas" in result.stderr) == ("sv" in out.lower())


def test_an_input_is_never_overwritten(recommend):
    assert "is one of the inputs" in recommend("requests.csv").stderr
    assert len(pd.read_csv("requests.csv")) == 2


def test_a_write_that_runs_out_of_room_says_so_and_keeps_the_earlier_model(trained, events, tmp_path):
    shutil.copytree(trained.saved_model.folder, tmp_path / "model", ignore=shutil.ignore_patterns("manifest.json"))
    events[events["city"] == TARGET].assign(city="New").to_parquet(tmp_path / "new.parquet")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = chaml(
        "adapt", "new.parquet", "--model", "model", "--export", "model", cwd=tmp_path, preexec_fn=little_room, status=2
    )
    assert "File too large" in done.stderr
    SavedModel(tmp_path / "model").load_all()
    assert "New" not in SavedModel(tmp_path / "model").manifest.cities


def test_the_wheel_holds_every_file_and_needs_only_a_place_table(tmp_path):
    packages = {"chaml_core": "chaml_core", "flows": "chaml/flows", "tasks": "chaml/tasks", "sql": "chaml/sql"}
    for folder in packages:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    expected = {
        f"{package}/{path.relative_to(tmp_path / folder)}"
        for folder, package in packages.items()
        for path in (tmp_path / folder).rglob("*.*")
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
        wheel.extractall(installed := tmp_path / "installed")

    # Outside the checkout, a place table is all that it needs.
    (installed / "places.csv").write_text("poi_id,lat,lon\na,45.76,4.84\nb,45.77,4.85\n")
    script = (
        "import chaml_core.api as api; model = api.train(None, places='places.csv'); print(api.__file__); "
        "request = {'request_id': 1, 'timestamp': 1.8e9, 'history': []}; "
        "print(*sorted(model.recommend_records([request]).poi_id))"
    )
    environment = os.environ | {"PYTHONPATH": str(installed), "NUMBA_DISABLE_JIT": "1"}  # compiling anew takes a minute
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=installed, env=environment, text=True)
    assert printed.split() == [str(installed / "chaml_core/api.py"), "a", "b"]
