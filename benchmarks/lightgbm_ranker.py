"""LightGBM's LambdaRank on chaml's own features, against a saved model.

    pip install lightgbm
    python benchmarks/lightgbm_ranker.py SET_DIR MODEL_DIR [--batches 100]

SET_DIR holds events.parquet, and split.json with `cut` and the lists `base`, `valid` and `target`. The model was
trained on the events before the cut. The trees learn from the same episodes of the base cities, and rank the same
shortlists from the same statistics. The validation cities choose their settings. The last line is JSON.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
import torch
from later_requests import read_set

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.config import SampleConfig
from chaml_core.data.samples import NO_HISTORY, mark_samples
from chaml_core.evaluation.ranks import rank_answers, rank_in_full, with_rival
from chaml_core.evaluation.traffic import traffic_figures
from chaml_core.models.relational.features import RelationalInputs
from chaml_core.pipeline.later_events import newcomers_after, requests_after, sampled_requests
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.metrics import ndcg
from chaml_core.runtime.randomness import draw_index, make_rng, shuffled
from chaml_core.serving.saved_model import SavedModel

COMMON = {"objective": "lambdarank", "learning_rate": 0.08, "feature_fraction": 0.4, "max_bin": 63, "verbose": -1}
TRIALS = [
    {"num_leaves": 15, "min_data_in_leaf": 100, "lambdarank_norm": True},
    {"num_leaves": 63, "min_data_in_leaf": 300, "lambdarank_norm": True},
    {"num_leaves": 31, "min_data_in_leaf": 300, "lambdarank_norm": False, "lambda_l2": 20},
]
TREES = [100, 250]
VALID_REQUESTS = 600  # of each city


def feature_rows(inputs: RelationalInputs) -> np.ndarray:
    """[R, C, features] the pair's and the request's."""
    return torch.cat([inputs.pair, inputs.context[:, None].expand(-1, inputs.pair.shape[1], -1)], -1).numpy()


@dataclass(frozen=True)
class TreeModel(CityModel):
    booster: lightgbm.Booster
    trees: int

    def score(self, visits, requests, places):
        rows = feature_rows(self.recommender.inputs(self.statistics, visits, requests, places))
        scores = self.booster.predict(rows.reshape(-1, rows.shape[-1]), num_iteration=self.trees, num_threads=1)
        return torch.from_numpy(scores).view(places.shape)


def with_trees(city: CityModel, booster: lightgbm.Booster, trees: int) -> TreeModel:
    return TreeModel(*(getattr(city, name) for name in CityModel.__dataclass_fields__), booster, trees)


def training_set(model: SavedModel, cities: dict, cut_us: int, batches: int) -> lightgbm.Dataset:
    """Candidates are sampled, so each starts from the log of the places that it stands for, as in chaml's own loss."""
    episodes, rng, drawn = [], make_rng("lightgbm"), []
    for name, events in cities.items():
        samples = mark_samples(events, SampleConfig(), cut_us, is_base=False)
        city, _ = build_city(name, samples, NO_HISTORY, PlaceVectors.none(), model.manifest.categories)
        episodes.append(model.recommender.episodes(city, 1))
    for number in range(batches):
        of_city = episodes[number % len(episodes)]
        episode = of_city[draw_index(len(of_city), rng)]
        drawn.append(episode.query(shuffled(episode.users, rng)[:256], rng))
    stands_for = torch.cat([batch.importance_weight for batch in drawn]).numpy()
    is_real = stands_for > 0
    rows = np.concatenate([feature_rows(batch.inputs) for batch in drawn])[is_real]
    is_answer = np.broadcast_to(np.arange(is_real.shape[1]) == 0, is_real.shape)[is_real]
    options = {"params": COMMON | {"feature_pre_filter": False}, "free_raw_data": False}
    return lightgbm.Dataset(rows, is_answer, group=is_real.sum(1), init_score=np.log(stands_for[is_real]), **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--batches", type=int, default=100, help="of up to 256 training requests")
    arguments = parser.parse_args()
    model, (split, cut_us, events) = SavedModel(arguments.model), read_set(arguments.set)
    data = training_set(model, {name: events[name] for name in split["base"]}, cut_us, arguments.batches)

    def validation_ndcg(booster: lightgbm.Booster, trees: int) -> float:
        ranks = []
        for name in split["valid"]:
            city, asked = model.city(name), sampled_requests(name, events[name], cut_us - 1, VALID_REQUESTS)
            visits, rows = city.catalogue.encode(events[name]).visits, np.flatnonzero(asked[0] | asked[1])
            ranks.append(rank_in_full(with_trees(city, booster, trees), visits, torch.from_numpy(rows))[0]["full"])
        return float(ndcg(np.concatenate(ranks), 10).mean())

    boosters = [lightgbm.train(COMMON | trial, data, max(TREES)) for trial in TRIALS]
    scores = {(at, trees): validation_ndcg(boosters[at], trees) for at in range(len(TRIALS)) for trees in TREES}
    print("\n".join(f"{TRIALS[at]}, {trees} trees: {score:.4f}" for (at, trees), score in scores.items()))
    best, trees = max(scores, key=scores.get)

    ranks = []
    for name in split["target"]:
        city, asked = model.city(name), (find(events[name], cut_us - 1) for find in (requests_after, newcomers_after))
        own = rank_answers(city, events[name], *asked)
        ranks.append(with_rival(own, "lightgbm", with_trees(city, boosters[best], trees), events[name]))
    figures = {kind: one.model_dump() for kind, one in traffic_figures(ranks, {"lightgbm": "lightgbm"}).items()}
    print(json.dumps({"training_requests": len(data.get_group()), "chosen": TRIALS[best] | {"trees": trees}} | figures))


if __name__ == "__main__":
    main()
