"""Ranks a city's held-out requests for one run. The rules' ranks and the 1 + 100 lists are made once for all runs."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from chaml_core.evaluation.ranks import MODEL, NEGATIVES, PROTOCOLS, full_ranks, rank_answers, sampled_lists
from chaml_core.pipeline.preparing import PreparedCity
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.metrics import rank_of_answer
from chaml_core.runtime.cores import one_thread
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.tensor_files import load_tensors, save_tensors


def candidates_and_rules(cache: Cache, city: PreparedCity, model: CityModel) -> Entry:
    """What is kept depends on the city alone, so any run's `model` may make it."""

    def build(folder: Path) -> None:
        samples = city.samples()
        asked = samples["is_test"].to_numpy()
        ranks = rank_answers(model, samples, asked)
        rules = ranks.requests.drop(columns=[f"{MODEL}/{protocol}" for protocol in PROTOCOLS])
        rules.to_parquet(folder / "rules.parquet")
        rows = torch.from_numpy(np.flatnonzero(asked))
        lists, is_real = sampled_lists(model, model.catalogue.encode(samples), rows)
        save_tensors({"rows": rows, "lists": lists, "is_real": is_real}, folder / "lists.safetensors")
        (folder / "candidate-digest").write_text(ranks.facts.candidate_digest)

    return cache.entry("candidates", build, city.name, city.samples_entry.digest)


def candidate_digest(shared: Entry) -> str:
    return (shared.folder / "candidate-digest").read_text()


@one_thread()
def rank_model(model: CityModel, city: PreparedCity, shared: Entry) -> pd.DataFrame:
    """The table of `rank_answers`, for the cost of the model's two columns."""
    table = pd.read_parquet(shared.folder / "rules.parquet", partitioning=None)
    drawn, visits = load_tensors(shared.folder / "lists.safetensors"), model.catalogue.encode(city.samples()).visits
    requests, answer = visits.requests[drawn["rows"]], visits.place[drawn["rows"]]
    scores = model.score_lists(visits, requests, drawn["lists"])
    is_answer = (torch.arange(NEGATIVES + 1) == 0) & torch.tensor(table["reachable"].to_numpy())[:, None]
    table[f"{MODEL}/sampled"] = rank_of_answer(scores.masked_fill(~drawn["is_real"], -torch.inf), is_answer).numpy()
    table[f"{MODEL}/full"] = full_ranks(model.rank(visits, requests), answer)[0].numpy()
    return table
