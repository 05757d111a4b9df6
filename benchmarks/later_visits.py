"""Score a saved model on a set's target cities: against the rules, without privacy, with positions, and calibrated.

    python benchmarks/later_visits.py SET_DIR MODEL_DIR

The model was trained on the events before the set's cut, and each later visit is a request, up to 20,000 in a city.
If the set has no positions, requests are also given one: the answer's, with 1 km of Gaussian noise on each axis. If it
has, they are also asked without it, and the round trips are scored apart. The last line is JSON.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from later_requests import read_set

from chaml_core.data.place_table import with_columns
from chaml_core.evaluation.calibration import Outcomes, reliability
from chaml_core.evaluation.ranks import DISCOVERY, rank_answers, rank_in_full
from chaml_core.evaluation.traffic import traffic_figures
from chaml_core.pipeline.later_events import sampled_requests
from chaml_core.ranking.metrics import full_ranks, ndcg
from chaml_core.ranking.probability import side_by_side
from chaml_core.runtime.allocator import keep_freed_memory
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng
from chaml_core.serving.saved_model import SavedModel

MOST_REQUESTS = 20_000


@one_thread()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    keep_freed_memory()
    model, (roles, cut_us, cities) = SavedModel(arguments.model), read_set(arguments.set)
    tested, outcomes, ranks = [], [], defaultdict(list)
    for name in roles["target"]:
        city, events = model.city(name), cities[name]
        asked, newcomers = sampled_requests(name, events, cut_us - 1, MOST_REQUESTS)
        tested.append(rank_answers(city, events, asked, newcomers))
        visits, rows = city.catalogue.encode(events).visits, torch.from_numpy(np.flatnonzero(asked))
        outcomes += [Outcomes.of(city, visits, part) for part in rows.split(1000)]

        all_public = with_columns(city.catalogue.table, private=np.zeros(len(city.catalogue), bool))
        found = rank_in_full(replace(city, catalogue=city.catalogue.with_table(all_public)), visits, rows)[0]
        ranks["no privacy"].append(found["full"])
        ranks["no privacy, discovery"].append(found[DISCOVERY][visits.visit_number[rows] == 0])

        requests, answer = visits.requests[rows], visits.place[rows]
        if has_positions := bool(requests.position.isfinite().any()):
            is_round_trip = (requests.position == visits.places.xy[answer]).all(1).numpy()
            ranks["round trips"].append(tested[-1].requests["model/full"].to_numpy()[is_round_trip])
        noise = torch.nan if has_positions else torch.randn(len(rows), 2, generator=make_rng("position", name))
        moved = replace(requests, position=visits.places.xy[answer] + noise)
        title = "no position" if has_positions else "noisy position"
        ranks[title].append(full_ranks(city.rank(visits, moved), answer)[0].numpy())

    scores, is_own, *others = map(list, zip(*outcomes, strict=True))
    everybody = Outcomes(side_by_side(scores, -torch.inf), side_by_side(is_own, False), *map(torch.cat, others))
    figures = {
        kind: {"ndcg": round(one.ndcg, 4), one.best_rule: round(one.rule.ndcg, 4), "lead": str(one.rule.lead)}
        for kind, one in traffic_figures(tested).items()
    }
    figures |= {title: round(ndcg(np.concatenate(parts), 10).mean(), 4) for title, parts in ranks.items()}
    error = reliability(model.manifest.calibration, everybody).error
    print(json.dumps(figures | {"calibration_error": round(error, 4), "calibration": dict(model.manifest.calibration)}))


if __name__ == "__main__":
    main()
