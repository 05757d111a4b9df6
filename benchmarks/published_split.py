"""Score a saved model on a published split of one city, also with only what the published systems are told.

    python benchmarks/published_split.py SET_DIR MODEL_DIR

SET_DIR holds split.json and events.parquet, whose column `asked` marks the test cases, and whose `part` and
`trajectory_id` give the split. With the time hidden, a request is made at the user's last visit plus the median gap
within the training trajectories. The short history is the user's training rows and the current trajectory. The last
line is JSON.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd

from chaml_core.api import Model, load_model
from chaml_core.ranking.metrics import mean_metrics

VISIT = ["poi_id", "timestamp", "lat", "lon", "category"]


def figures(model: Model, asked: pd.DataFrame, history: pd.DataFrame, gap: pd.Timedelta | None) -> dict[str, float]:
    """Each request is a user of its own, whose `history` has its request_id."""
    requests = asked[["request_id", "timestamp"]].assign(user_id=asked["request_id"])
    if gap is not None:
        last_visit = requests["request_id"].map(history.groupby("request_id")["timestamp"].max())
        requests["timestamp"] = (last_visit + gap).fillna(requests["timestamp"])
    lists = model.recommend(history[VISIT].assign(user_id=history["request_id"]), requests)
    rank = asked.merge(lists, how="left", on=["request_id", "poi_id"])["rank"].astype(float).fillna(np.inf)
    return {name: round(value, 4) for name, value in mean_metrics(rank.to_numpy()).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    logging.getLogger("chaml").setLevel(logging.ERROR)
    model, events = load_model(arguments.model), pd.read_parquet(arguments.set / "events.parquet")
    events = events.astype({"poi_id": str}).sort_values("timestamp")
    asked = events[events["asked"]].assign(request_id=lambda rows: "r" + rows.index.astype(str))
    pairs = events.merge(
        asked[["request_id", "user_id", "timestamp", "trajectory_id"]], on="user_id", suffixes=("", "_asked")
    )
    earlier = pairs[pairs["timestamp"] < pairs["timestamp_asked"]]
    short = earlier[(earlier["part"] == "train") | (earlier["trajectory_id"] == earlier["trajectory_id_asked"])]
    gap = events[events["part"] == "train"].groupby("trajectory_id")["timestamp"].diff().median()
    found = {
        f"{name} history, time {'hidden' if hidden else 'told'}": figures(model, asked, history, hidden)
        for name, history in {"whole": earlier, "short": short}.items()
        for hidden in (None, gap)
    }
    print(json.dumps({"requests": len(asked), "median_gap_hours": gap / pd.Timedelta(hours=1)} | found))


if __name__ == "__main__":
    main()
