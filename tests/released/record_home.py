"""A home folder as a release leaves it, and what that release then does with it."""

import json
import shutil
import sqlite3
import sys
import tarfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pandas as pd
from released.observing import SEQUENCE_COLUMNS, latest_run, printed_keys, run, services_in
from released.support import PLACEHOLDER, replace_text

from chaml_core import api
from helpers import last_requests, small_cities
from pipeline.support import chaml, parent_runs, settings, store

SETTINGS = settings(
    *("steps=40", "samples.cut=2024-03-20", "roles.base=[Simulated 1, Simulated 2]", "gate.min_requests=10")
)
STUDIES = {
    "rows.yaml": """\
description: Every key of a study that compares.
seeds: [4, 5]
settings: {curriculum.switch_at: 0.5}
rows:
  single step:
  linear: {curriculum: {pacing: linear}}
grid:
  curriculum.start_share: [0.25, 0.5]
reference: single step, curriculum.start_share=0.5
""",
    "space.yaml": """\
seeds: 2
search:
  trials: 30
  prune: true
  space:
    meta.rate: {low: 0.001, high: 0.03, log: true}
    meta.city_batch: {low: 2, high: 6}
    curriculum.pacing: [single-step, linear]
""",
    "short-rows.yaml": "seeds: 1\nrows: {maml: {transfer: maml}, haml: {transfer: haml}}\n",
    "short-search.yaml": "search: {trials: 1, space: {meta.rate: [0.02]}}\n",
}
BUILT_IN_STUDIES = ["table2", "ablation", "curriculum", "sensitivity"]
CHAMPION = ["--model", "models:/chaml@champion"]
# A wide margin, so that there is a promotion to roll back on any processor.
RETRAIN = ["train", "events.csv", "--config", "config.yaml", "--steps", "60", "--seed", "2", "--set", "gate.margin=1"]
COMPARE = ["compare", "events.csv", "--config", "config.yaml", "--steps", "2", "--set", "gate.model_name=studies"]
SEQUENCE = ["sequence", "trips.csv", *(f"--{role}={name}" for role, name in SEQUENCE_COLUMNS.items())]
PRINTING_JSON = {
    "inspect": ["inspect", "events.csv", "--json"],
    "evaluate": ["evaluate", "events.csv", "--model", "models:/chaml/1", "--json"],
    "compare --dry-run": [*COMPARE, "--study", "rows.yaml", "--dry-run", "--json"],
    "compare": [*COMPARE, "--study", "short-rows.yaml", "--json"],
    "compare, a search": [*COMPARE, "--study", "short-search.yaml", "--json"],
    "sequence": [*SEQUENCE, "--step-feature=lodging", "--sequence-feature=home", "--set=fit.rounds=1", "--json"],
}


def write_inputs(folder):
    events = (
        small_cities().query("city != 'Simulated 3'").round(dict.fromkeys(["lat", "lon", "user_lat", "user_lon"], 5))
    )
    events.to_csv(folder / "events.csv", index=False)
    events[events["timestamp"] < "2024-04-05"].to_csv(folder / "earlier.csv", index=False)
    requests = last_requests(events, 4)
    newcomer = requests.head(1).assign(request_id="newcomer", user_id="newcomer")
    pd.concat([requests, newcomer]).to_csv(folder / "requests.csv", index=False)

    rng, rows = np.random.default_rng(0), 160
    trips = pd.DataFrame({"user": np.arange(rows) // 4, "time": pd.date_range("2024-01-13", periods=rows, freq="3D")})
    for name, values in {"city": "abcd", "country": "XYZ", "lodging": "hi"}.items():
        trips[name] = rng.choice(list(values), rows)
    trips.assign(home=trips["user"] % 2).to_csv(folder / "trips.csv", index=False)
    for name, text in STUDIES.items():
        (folder / name).write_text(text)


def write_home(scratch, archive):
    folder = scratch / "original"
    home = folder / "home"
    folder.mkdir()
    write_inputs(folder)
    done = chaml("train", folder / "earlier.csv", "--home", home, *SETTINGS)
    assert "models:/chaml/1 was promoted" in done.stdout, done.stdout
    with services_in(folder, folder / "events.csv", "--cron", "0 0 29 2 *", *SETTINGS):
        pass
    shutil.copy(next(home.glob("artifacts/*/artifacts/config.yaml")), folder)

    trim(home)
    checkout = Path(api.__file__).parents[1]
    stand_ins = {folder: PLACEHOLDER, scratch: "/scratch", checkout: "/release", sys.prefix: "/python"}
    for path, stand_in in stand_ins.items():
        replace_text(folder, str(path), stand_in)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for private in (*stand_ins, f"{Path.home()}/"):
        assert not [path for path in files if str(private).encode() in path.read_bytes()], private
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(files, key=lambda path: path.suffix):  # like next to like packs smaller
            packed.add(path, path.relative_to(folder), filter=without_owner)


def trim(home):
    """Of what is safe to delete, only a little of the cache stays."""
    for name in ("logs", "locks", "reports"):
        shutil.rmtree(home / name)
    kept = min(path for path in home.glob("cache/teacher-*") if path.is_dir())
    for path in set(home.glob("cache/*")) - {kept}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as db, db:
        # These would one day be due, and start in the middle of a test.
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("DELETE FROM flow_run WHERE state_type = 'SCHEDULED'")


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def contents(folder):
    home = folder / "home"
    (first,) = parent_runs(home)
    recommend = ["recommend", *CHAMPION, "--history", "events.csv", "--requests", "requests.csv"]
    with chdir(folder):
        run(*recommend, "--home", home, "--out", "lists.parquet")
        studies = {
            study: json.loads(run("compare", "events.csv", "--study", study, "--dry-run", "--json"))
            for study in [*BUILT_IN_STUDIES, "rows.yaml", "space.yaml"]
        }
    model = next(Path(store(home).download_artifacts(first.info.run_id, "model")).rglob("model.json")).parent
    return {
        "run": {"id": first.info.run_id, "metrics": first.data.metrics, "parameters": first.data.params},
        "lists": pd.read_parquet(folder / "lists.parquet").to_dict("list"),
        "figures": api.load_model(model).evaluate(folder / "events.csv"),
        "studies": studies,
    }


def further_use(services):
    with chdir(services.home.parent):
        assert "models:/chaml/2 was promoted" in services.chaml(*RETRAIN).stdout
    training = latest_run(services.home, "chaml")
    printed = {name: {"command": words, "keys": printed_keys(services, words)} for name, words in PRINTING_JSON.items()}
    return {
        "retrain": {"command": RETRAIN, "logged": training},
        "json": printed,
        "sequence_run": latest_run(services.home, "chaml-sequence"),
    }
