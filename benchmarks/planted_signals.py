"""Does each kind of signal help when it is there, and does noise do harm? Five runs of `chaml train`.

    python benchmarks/planted_signals.py WORK_DIR SET_DIR [--steps 200]

SET_DIR holds events.parquet with categories, and split.json. Its validation cities are what is scored. Every run gets
the same log, in which each event before the cut has a twin half of the time: a search for any place of the city. The
last line is JSON with each run's NDCG@10.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

PLACE = ["poi_id", "lat", "lon", "category"]
RUNS = {
    "none": [],
    "place": ["--place-feature", "rating"],
    "context": ["--context-feature", "intent"],
    "weight": ["--weight", "amount"],
    "noise": ["--place-feature", "place_noise", "--context-feature", "context_noise", "--weight", "weight_noise"],
}


def planted(events: pd.DataFrame, cut: pd.Timestamp) -> pd.DataFrame:
    """`rating` tells a place's visitors in the whole log. `intent` is the visit's category, or half of the time any."""
    rng, keys = np.random.default_rng(0), ["city", "poi_id"]
    places = events.groupby(keys)["user_id"].nunique().rename("rating").reset_index()
    places = places.assign(place_noise=rng.normal(size=len(places)))
    searches = events[events["timestamp"] < cut].sample(frac=0.5, random_state=0)
    for _, rows in searches.groupby("city"):
        anywhere = rows.drop_duplicates("poi_id")[PLACE].sample(len(rows), replace=True, random_state=0)
        searches.loc[rows.index, PLACE] = anywhere.to_numpy()
    searches = searches.assign(amount=0.1, timestamp=searches["timestamp"] - pd.Timedelta(minutes=20))
    log = pd.concat([events.assign(amount=1.0), searches]).merge(places, on=keys)
    return log.assign(
        intent=log["category"].where(rng.random(len(log)) < 0.5, rng.permutation(log["category"].to_numpy())),
        context_noise=rng.normal(size=len(log)),
        weight_noise=rng.uniform(0.5, 1.5, len(log)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("set", type=Path)
    parser.add_argument("--steps", default="200")
    arguments = parser.parse_args()
    work, split = arguments.work, json.loads((arguments.set / "split.json").read_text())
    events = pd.read_parquet(arguments.set / "events.parquet")
    work.mkdir(parents=True, exist_ok=True)
    events = events[events["city"].isin(split["base"] + split["valid"])]
    planted(events, pd.Timestamp(split["cut"], tz="UTC")).to_parquet(work / "events.parquet")
    options = [*(f"--base={city}" for city in split["base"]), *(f"--target={city}" for city in split["valid"])]
    options += ["--steps", arguments.steps, "--set", f"samples.cut={split['cut']}", "--home", "home"]
    found = {}
    for name, flags in RUNS.items():
        command = [sys.executable, "-m", "chaml.flows.cli", "train", "events.parquet", *options, *flags]
        command += ["--export", name, "--set", f"gate.model_name={name}"]
        subprocess.run(command, cwd=work, check=True, stdout=sys.stderr)
        found[name] = json.loads((work / name / "model.json").read_bytes())["metrics"]["test/full/ndcg_at_10"]
    print(json.dumps(found))


if __name__ == "__main__":
    main()
