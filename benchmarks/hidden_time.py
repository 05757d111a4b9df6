"""How much a saved model owes to being told the time of a request, which published next-place benchmarks withhold.

    python benchmarks/hidden_time.py SET_DIR MODEL_DIR

SET_DIR holds split.json, and events.parquet with one city and a column `asked` that marks the test cases. With the time
hidden, a request is made at the user's last visit plus the median gap before the cut. The last line is JSON.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from later_requests import read_set

from chaml_core.data.clock import HOUR_US
from chaml_core.models.rules import RULES
from chaml_core.ranking.metrics import full_ranks, mean_metrics
from chaml_core.ranking.ranker import RuleRanker
from chaml_core.runtime.cores import one_thread
from chaml_core.serving.saved_model import SavedModel

KEY = ["user_id", "poi_id", "time_us"]


@one_thread()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    _, cut_us, cities = read_set(arguments.set)
    ((name, events),) = cities.items()
    city, asked = (
        SavedModel(arguments.model).city(name),
        pd.read_parquet(arguments.set / "events.parquet").query("asked"),
    )
    asked = asked.assign(time_us=asked["timestamp"].dt.as_unit("us").astype("int64")).astype(
        dict.fromkeys(KEY[:2], str)
    )
    is_asked = pd.MultiIndex.from_frame(events.select(KEY).to_pandas()).isin(pd.MultiIndex.from_frame(asked[KEY]))
    rows = torch.from_numpy(np.flatnonzero(is_asked & (events["earlier"].to_numpy() > 0)))

    visits = city.catalogue.encode(events).visits
    told, gap = visits.requests[rows], int(visits.gap[visits.time < cut_us].nanmedian() * HOUR_US)
    last = visits.requests[told.end - 1]
    hidden = replace(told, time=last.time + gap, local_time=last.local_time + gap)
    rules = {rule: (RuleRanker(city.catalogue, city.counts, RULES[rule]), told) for rule in ("revisit", "routine")}
    sides = {"model": (city, told), "model, time hidden": (city, hidden)} | rules
    figures = {
        side: mean_metrics(full_ranks(ranker.rank(visits, requests), visits.place[rows])[0].numpy())
        for side, (ranker, requests) in sides.items()
    }
    print(json.dumps({"requests": len(rows), "median_gap_hours": gap / HOUR_US} | figures))


if __name__ == "__main__":
    main()
