"""Compare ways to pretrain on simulated cities, by the weights' scores in real cities that they have never seen.

    python benchmarks/pretraining.py WORK_DIR SET_DIR... [--rows pooled maml] [--cities 200] [--steps 600]

A set is a folder with events.parquet and split.json, which gives the cut and the cities' roles. The validation cities
and the last three base cities are scored, and no target city. Each is by itself, with a table of the places that were
visited before the cut, and with the earlier events of 25 users or of none. Up to 500 later visits are its requests.
Every row has the same steps, cities in a step and users in a task. A row with a local step is scored with it and
without. Each line that is printed is JSON.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.config import SampleConfig
from chaml_core.data.samples import city_histories, mark_samples
from chaml_core.evaluation.intervals import paired_difference
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.pipeline import simulated_pretraining
from chaml_core.pipeline.config import make_config
from chaml_core.ranking.metrics import full_ranks, ndcg
from chaml_core.runtime.allocator import keep_freed_memory
from chaml_core.runtime.cores import one_thread
from chaml_core.serving.saved_model import SavedModel
from chaml_core.transfer.model_spec import ModelSpec

POOLED = {"transfer": "pooled", "adaptation": "none"}
ROWS = {
    "pooled": POOLED,
    **{name: {"transfer": name} for name in ("maml", "haml", "chaml")},
    "wide": POOLED | {"relational": {"hidden": 256}},
}
REQUESTS = 500


def small_cities(folder: Path) -> list[tuple]:
    """Return, for each city and number of users, its training part, catalogue, events and the rows to ask about."""
    split, events = json.loads((folder / "split.json").read_text()), pd.read_parquet(folder / "events.parquet")
    cut_us, found = pd.Timestamp(split["cut"], tz="UTC").value // 1000, []
    for name in [*split["valid"], *split["base"][-3:]]:
        with read_events([events[events["city"] == name]], ReadConfig()) as log:
            ((_, histories),) = city_histories(log.connection)
        table = histories.to_pandas()
        earlier = table[table["time_us"] < cut_us]
        listed = pa.Table.from_pandas(earlier.drop_duplicates("poi_id")[["poi_id", "lat", "lon", "category"]])
        everybody = earlier["user_id"].drop_duplicates().sample(frac=1, random_state=0)
        asked = table.index[(table["time_us"] >= cut_us) & (table["earlier"] > 0)]
        rows = torch.from_numpy(np.sort(np.random.default_rng(0).permutation(asked)[:REQUESTS]))
        for users in (25, 0):
            counted = histories.take(earlier.index[earlier["user_id"].isin(everybody[:users])].to_numpy())
            samples = mark_samples(counted, SampleConfig(), END_OF_TIME_US, is_base=False)
            found.append(
                (folder.name, users, *build_city(name, samples, listed, PlaceVectors.none(), []), histories, rows)
            )
    return found


@one_thread()
def gains(model: SavedModel, cities: list[tuple], adapt: bool) -> pd.DataFrame:
    parts = []
    for source, users, city, catalogue, histories, rows in cities:
        fitted = ModelSpec.of(model.settings).fit(model.initial_weights, city, catalogue, adapt=adapt and users > 0)
        visits = catalogue.encode(histories).visits
        rank = full_ranks(fitted.rank(visits, visits.requests[rows]), visits.place[rows])[0].numpy()
        user = source + histories["user_id"].take(rows.numpy()).to_pandas()
        parts.append(pd.DataFrame({"set": source, "users": users, "user": user, "gain": ndcg(rank, 10)}))
    return pd.concat(parts, ignore_index=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="The first is the reference.")
    parser.add_argument("--cities", type=int, default=200)
    parser.add_argument("--steps", type=int, default=600)
    arguments = parser.parse_args()
    keep_freed_memory()
    cities, reference = [city for folder in arguments.sets for city in small_cities(folder)], None
    simulated_once = cache(simulated_pretraining.prepared_simulation)
    for row in arguments.rows:
        budget = {"steps": arguments.steps, "meta": {"validations": 1}}
        config, folder = make_config(simulated_pretraining.SETTINGS, budget, ROWS[row]), arguments.work / row
        began = time.process_time()
        if not folder.exists():
            with patch.object(simulated_pretraining, "prepared_simulation", simulated_once):
                simulated_pretraining.pretrain(config, arguments.cities, folder, lambda history: None)
        seconds = round(time.process_time() - began)
        for adapt in (False, True) if config.adaptation != "none" else (False,):
            found = gains(SavedModel(folder), cities, adapt)
            reference = found if reference is None else reference
            figures = {"row": row, "local_step": adapt, "cpu_seconds": seconds}
            for users, of_users in found.groupby("users"):
                change = of_users["gain"] - reference["gain"][of_users.index]
                lead = paired_difference(change.to_numpy(), pd.factorize(of_users["user"])[0])
                by_set = of_users.groupby("set", sort=False)["gain"].mean().round(4).to_dict()
                figures[f"{users} users"] = by_set | {"all": round(of_users["gain"].mean(), 4), "lead": str(lead)}
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
