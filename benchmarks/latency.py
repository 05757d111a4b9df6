"""Time single requests in a simulated city of 100,000 places, and measure what the shortlist loses.

    python benchmarks/latency.py MODEL_DIR WORK_DIR [--requests 2000] [--ranked-in-full 1000]

MODEL_DIR is any exported model, such as that of `chaml demo`. It is adapted to the city's first 100 days, and asked
about later events through `Model.recommend`: DataFrames in and out, one request with its history a call. The last line
is JSON.
"""

import argparse
import json
import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from chaml_core.api import Model, load_model
from chaml_core.data.samples import city_histories
from chaml_core.data.simulator import START, CitySpec, simulate_city
from chaml_core.evaluation.intervals import paired_difference
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.pipeline.later_events import requests_after
from chaml_core.ranking.metrics import full_ranks, ndcg
from chaml_core.runtime.cores import one_thread
from chaml_core.serving.saved_model import SavedModel

CITY, CUT = "Simulated 201", START + pd.Timedelta(days=100)
WARM_UP = 20


def milliseconds(model: Model, events: pd.DataFrame, count: int) -> np.ndarray:
    asked = events[(events["timestamp"] >= CUT) & (events.groupby("user_id").cumcount() > 0)]
    rows_of, calls = events.groupby("user_id").indices, []
    for row in asked.sample(WARM_UP + count, random_state=0).index:
        request = events.loc[[row], ["city", "user_id", "timestamp", "user_lat", "user_lon"]].assign(request_id="r")
        rows = rows_of[events.at[row, "user_id"]]
        calls.append((events.take(rows[rows < row]), request))
    times = []
    for history, request in calls:
        start = time.perf_counter()
        lists = model.recommend(history, request)
        times.append(time.perf_counter() - start)
        assert lists["source"].tolist() == ["model"] * 10
    return 1000 * np.array(times[WARM_UP:])


@one_thread()
def shortlist_loss(model: SavedModel, events: pd.DataFrame, count: int) -> dict[str, object]:
    with read_events([events], ReadConfig()) as log:
        ((_, rows),) = city_histories(log.connection)
    city, later = model.city(CITY), np.flatnonzero(requests_after(rows, CUT.value // 1000))
    visits = city.catalogue.encode(rows).visits
    asked = torch.from_numpy(np.random.default_rng(0).choice(later, count, replace=False))
    short, whole = (
        full_ranks(ranker.rank(visits, visits.requests[asked]), visits.place[asked])[0].numpy()
        for ranker in (city, replace(city, shortlist=len(city.catalogue)))
    )
    change = paired_difference(ndcg(short, 10) - ndcg(whole, 10), visits.user[asked].numpy())
    return {
        "shortlist": city.shortlist,
        "answers_in_shortlist": round(np.isfinite(short).mean(), 4),
        "ndcg_at_10_shortlist": round(ndcg(short, 10).mean(), 4),
        "ndcg_at_10_everything": round(ndcg(whole, 10).mean(), 4),
        "ndcg_change": {name: round(value, 4) for name, value in change},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--ranked-in-full", type=int, default=1000)
    arguments, name = parser.parse_args(), {"city": CITY}
    logging.getLogger("chaml").setLevel(logging.ERROR)
    events, places = simulate_city(CitySpec(20_000, 100_000, 1.0), 0, seed=1)
    events, folder = events.assign(**name), arguments.work / "model"
    arguments.work.mkdir(parents=True, exist_ok=True)
    places.assign(**name).to_parquet(arguments.work / "places.parquet")
    earlier = events[events["timestamp"] < CUT]
    model = load_model(arguments.model).adapt(earlier, folder, places=arguments.work / "places.parquet")

    times, saved = milliseconds(model, events, arguments.requests), SavedModel(folder)
    figures = {f"p{share}_ms": round(np.percentile(times, share), 1) for share in (50, 99, 100)}
    loss = shortlist_loss(saved, events, arguments.ranked_in_full)
    print(json.dumps({"places": len(saved.city(CITY).catalogue), **figures, **loss}))


if __name__ == "__main__":
    main()
