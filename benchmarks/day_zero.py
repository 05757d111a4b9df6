"""Measure a city that has a place table and no events, and what hiding private places costs.

    python benchmarks/day_zero.py EVENTS.parquet SPLIT.json MODEL_DIR

SPLIT.json has `cut` and the list `target`, and the model was trained on the events before the cut. The requests are
every later event in a target city that has a history. For day zero those cities are added under new names, from tables
of the places visited before the cut. For privacy they are refitted under each setting. The last line is JSON.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from chaml_core.api import Model, load_model
from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.adapting import adapt_model
from chaml_core.serving.saved_model import SavedModel

PRIVACY = {
    "off": {"enabled": False},
    "default": {},
    "min_visitors=5": {"min_visitors": 5},
}


def ndcg_at_10(model: Model, events: pd.DataFrame, cut: pd.Timestamp) -> float:
    first_visit = events.groupby(["city", "user_id"])["timestamp"].transform("min")
    asked = events[(events["timestamp"] >= cut) & (events["timestamp"] > first_visit)]
    asked = asked.assign(request_id=asked.index.astype(str))
    lists = model.recommend(events, asked[["request_id", "city", "user_id", "timestamp"]])
    rank = asked.merge(lists, how="left", on=["request_id", "poi_id"])["rank"].astype(float).fillna(np.inf)
    return round(float((1 / np.log2(rank + 1)).mean()), 4)


def day_zero(model: Path, events: pd.DataFrame, cut: pd.Timestamp) -> float:
    renamed = events.assign(city="New " + events["city"])
    places = renamed[renamed["timestamp"] < cut].drop_duplicates(["city", "poi_id"])
    table = places[places.columns.intersection(["city", "poi_id", "lat", "lon", "category"])]
    return ndcg_at_10(load_model(model).adapt(places=table), renamed, cut)


def with_privacy(model: Path, settings: dict, events: pd.DataFrame, cut: pd.Timestamp) -> dict[str, float]:
    saved = SavedModel(model)
    saved.settings["privacy"] = settings
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        adapt_model(saved, [events[events["timestamp"] < cut]], folder, ReadConfig())
        private = np.concatenate([SavedModel(folder).places(city)["private"] for city in events["city"].unique()])
        return {"ndcg_at_10": ndcg_at_10(load_model(folder), events, cut), "private": round(private.mean(), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("events", "split", "model"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    logging.getLogger("chaml").setLevel(logging.ERROR)
    events, split = pd.read_parquet(arguments.events), json.loads(arguments.split.read_text())
    cut, targets = pd.Timestamp(split["cut"], tz="UTC"), events[events["city"].isin(split["target"])]
    privacy = {name: with_privacy(arguments.model, settings, targets, cut) for name, settings in PRIVACY.items()}
    print(json.dumps({"day_zero": day_zero(arguments.model, targets, cut), "privacy": privacy}))


if __name__ == "__main__":
    main()
