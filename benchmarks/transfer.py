"""Compare transfer methods as the target cities get colder.

    python benchmarks/transfer.py EVENTS.parquet SPLIT.json WORK_DIR [-- OPTIONS FOR chaml train]

SPLIT.json has `cut` and the lists `base`, `valid` and `target`. Each method and seed is trained once, on the events
before the cut. Each target city is then thinned to some of its users, the same for every method, and the model is
adapted to those users' events. The requests stay the same throughout: every later event that has a history.
A finished model in WORK_DIR/<method>-<seed>/model is reused.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from chaml_core.data.samples import city_histories
from chaml_core.evaluation.intervals import paired_difference
from chaml_core.evaluation.ranks import rank_answers
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.pipeline.adapting import adapt_model
from chaml_core.pipeline.later_events import requests_after
from chaml_core.ranking.metrics import ndcg
from chaml_core.serving.saved_model import SavedModel

METHODS = ["none", "pooled", "chaml"]
USERS = [25, 50, 100, None]
SEEDS = [1, 2, 3]


def trained(method: str, seed: int, split: dict, work: Path, options: list[str]) -> SavedModel:
    folder = work / f"{method}-{seed}" / "model"
    if not folder.exists():
        roles = [word for role in ("base", "valid", "target") for city in split[role] for word in (f"--{role}", city)]
        flags = ["--transfer", method, "--seed", str(seed), "--home", work / "home", "--export", folder]
        command = [sys.executable, "-m", "chaml.flows.cli", "train", work / "train.parquet", *roles, *flags, *options]
        subprocess.run(command, check=True, stdout=sys.stderr)
    model = SavedModel(folder)
    # A thinned city may be smaller than `chaml adapt` accepts by default.
    model.settings["roles"] = {"min_users": 2, "min_samples": 10}
    return model


def thinned(events: pd.DataFrame, users: int | None, seed: int) -> pd.DataFrame:
    if users is None:
        return events
    chosen = events[["city", "user_id"]].drop_duplicates().sample(frac=1, random_state=seed).groupby("city").head(users)
    return events.merge(chosen)


def gains(model: SavedModel, events: pd.DataFrame, histories: dict, cut_us: int) -> pd.DataFrame:
    """NDCG@10 of each request, under the model adapted to `events`."""
    with tempfile.TemporaryDirectory() as scratch:
        adapt_model(model, [events], Path(scratch, "model"), ReadConfig())
        adapted = SavedModel(Path(scratch, "model"))
        ranks = pd.concat(
            rank_answers(adapted.city(name), rows, requests_after(rows, cut_us - 1)).requests
            for name, rows in histories.items()
        )
    return pd.DataFrame({"user_id": ranks["user_id"].to_numpy(), "model": ndcg(ranks["model/full"].to_numpy(), 10)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("events", "split", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()
    events, split = pd.read_parquet(arguments.events), json.loads(arguments.split.read_text())
    cut, targets = pd.Timestamp(split["cut"], tz="UTC"), events[events["city"].isin(split["target"])]
    arguments.work.mkdir(parents=True, exist_ok=True)
    events[events["timestamp"] < cut].to_parquet(arguments.work / "train.parquet", index=False)
    with read_events([targets], ReadConfig()) as log:
        histories = dict(city_histories(log.connection))
    models = {(m, seed): trained(m, seed, split, arguments.work, arguments.options) for m in METHODS for seed in SEEDS}

    print(f"| Users | {' | '.join(METHODS)} | chaml - none | chaml - pooled |\n{'|---' * 6}|")
    for users in USERS:
        cold = {seed: thinned(targets[targets["timestamp"] < cut], users, seed) for seed in SEEDS}
        found = {key: gains(model, cold[key[1]], histories, cut.value // 1000) for key, model in models.items()}
        by_seed = {method: np.array([found[method, seed]["model"] for seed in SEEDS]) for method in METHODS}
        cells = [str(users or "all")]
        cells += [f"{by_seed[m].mean():.3f} ± {by_seed[m].mean(1).std(ddof=1):.3f}" for m in METHODS]
        for other in ("none", "pooled"):
            user = pd.factorize(found["chaml", SEEDS[0]]["user_id"])[0]
            lead = paired_difference((by_seed["chaml"] - by_seed[other]).mean(0), user)
            cells.append(f"{lead.mean:+.3f} ({lead.low:+.3f}, {lead.high:+.3f})")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
