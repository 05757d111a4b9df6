import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import pad

from chaml_core.data.catalogue import PlaceVectors, build_city, categories_of
from chaml_core.data.clock import DAY_US
from chaml_core.data.history import History
from chaml_core.models.relational.candidates import draw_candidates
from chaml_core.models.relational.config import RelationalConfig
from chaml_core.models.relational.episodes import StatisticsCache
from chaml_core.models.relational.features import CONTEXT_FEATURES, relational_inputs
from chaml_core.models.relational.history_features import VISIT_FEATURES
from chaml_core.models.relational.pair_features import PAIR_FEATURES
from chaml_core.models.relational.place_traits import PLACE_TRAITS
from chaml_core.models.relational.recommender import Relational
from chaml_core.models.relational.relations import RELATIONS
from chaml_core.models.relational.statistics import city_statistics
from chaml_core.runtime.randomness import make_rng
from helpers import BASE, samples_of
from reference_features import reference_inputs

# Each input's names, and the dimension that they run along.
NAMED = {
    "pair": (PAIR_FEATURES, 2),
    "context": (CONTEXT_FEATURES, 1),
    "visit": (VISIT_FEATURES, 1),
    "relations": (RELATIONS, 2),
}


@pytest.fixture(scope="module", params=["full", "bare"])
def town(request, events):
    """The statistics know the first half of the log. Times are coarse, so that some visits tie."""
    rows = events[events["city"] == BASE[1]]
    rows = rows.assign(timestamp=rows["timestamp"].dt.floor("6h"))
    rows = rows.drop(columns=["category", "user_lat", "user_lon"]) if request.param == "bare" else rows
    samples, listed = samples_of(rows)
    cut = int(samples["time_us"].to_numpy().mean())
    vectors = PlaceVectors(PlaceVectors.none().ids, torch.empty(0, 4 * (request.param == "full")), 0)
    city, catalogue = build_city("Town", samples_of(rows, cut_us=cut)[0], listed, vectors, categories_of(samples))
    return city_statistics(city, city.seen), catalogue.encode(samples).visits, city


@pytest.mark.parametrize("limit", [3, 256])
def test_the_compiled_loops_give_the_formulas_values(town, limit):
    statistics, visits, city = town
    requests = visits.requests[(visits.requests.length > 0).nonzero()[:, 0]]
    candidates = torch.rand(len(requests), len(visits.places), generator=make_rng(1)).argsort()[:, :40]
    assert candidates.max() >= len(city.visits.places)
    found = relational_inputs(statistics, visits, requests, candidates, limit)
    reference = reference_inputs(statistics, visits, requests, candidates, limit)
    for part, (names, dim) in NAMED.items():
        columns, expected = dict(zip(names, getattr(found, part).unbind(dim), strict=True)), reference.pop(part)
        assert len(columns) == len(names), "a name is repeated"
        assert list(names[: len(expected)]) == list(expected), "models up to format 5 depend on this order"
        for name, values in expected.items():
            torch.testing.assert_close(columns[name], values.float(), atol=1e-3, rtol=1e-4, msg=f"{part}: {name}")
    for part, expected in reference.items():
        assert torch.equal(getattr(found, part), expected), part


def test_a_loop_on_disk_is_compiled_again_when_what_it_imports_changes(tmp_path):
    def result(names, factor):
        (tmp_path / "shared.py").write_text(
            f"from chaml_core.models.relational.columns import columns_of\nCOLUMN = columns_of({names})\n"
        )
        (tmp_path / "helper.py").write_text(f"{imports}@compiled\ndef scaled(x): return {factor} * x\n")
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output([sys.executable, tmp_path / "loop.py"], env=environment, text=True).split()

    imports = "from chaml_core.runtime.compiled import compiled\n"
    (tmp_path / "loop.py").write_text(
        f"{imports}from shared import COLUMN\nfrom helper import scaled\n"
        "@compiled\ndef loop(): return scaled(COLUMN.b)\n"
        "print(loop(), len(loop.stats.cache_hits))\n"
    )
    assert result(("a", "b"), 10) == ["10", "0"]
    assert result(("a", "b"), 10) == ["10", "1"]
    assert result(("a", "c", "b"), 10) == ["20", "0"]
    assert result(("a", "c", "b"), 30) == ["60", "0"]


def test_the_statistics_of_episodes_are_kept_by_the_recommender_and_freed_with_it(town):
    recommender = Relational(RelationalConfig(episodes=2), 0)
    table = weakref.ref(recommender.episodes(town[2], 1)[0].statistics["traits"])
    gc.collect()
    assert table() is not None
    del recommender
    gc.collect()
    assert table() is None


def test_the_cache_drops_the_statistics_used_longest_ago_and_keeps_none_above_its_bound():
    cache, computed = StatisticsCache(max_bytes=80), []
    for key, size in [("a", 10), ("b", 10), ("a", 10), ("c", 10), ("huge", 21), ("huge", 21), ("a", 10), ("b", 10)]:
        found = cache.get(key, lambda key=key, size=size: computed.append(key) or {"table": torch.zeros(size)})
        assert len(found["table"]) == size
    assert computed == ["a", "b", "c", "huge", "huge", "b"]


def test_each_place_that_could_be_served_is_stood_for_once_on_average(town, monkeypatch):
    monkeypatch.setattr("chaml_core.models.relational.candidates.POOL", 20)
    statistics, _, city = town
    visits, rng, total = city.visits, make_rng(2), torch.zeros(len(city.visits.places))
    row = visits.requests.length.argmax()[None]
    for _ in range(1000):
        candidates, importance_weight = draw_candidates(statistics, visits, row.repeat(8), 12, 256, rng)
        total.index_add_(0, candidates.flatten(), importance_weight.flatten() / 8000)
    servable = pad(statistics["known"], (0, 1))
    servable[History.of(visits, visits.requests[row], 256).own] = True
    torch.testing.assert_close(total, servable[:-1].float(), atol=0.35, rtol=0)
    assert total.mean().item() == pytest.approx(servable[:-1].float().mean().item(), rel=0.03)


def test_traits_and_related_places_are_what_the_table_of_events_says(town):
    _, _, city = town
    visits = city.visits
    included = visits.time < visits.time.median()
    statistics = city_statistics(city, included)
    rows = pd.DataFrame({name: getattr(visits, name)[included].numpy() for name in ("user", "place", "time", "gap")})
    rows = rows.assign(days=(rows["time"].max() - rows["time"]) / DAY_US, wait=np.log(rows["gap"] + 0.02) / 3)
    places = rows.assign(wait=rows["wait"] - rows["wait"].mean()).groupby("place")
    expected = {
        "log_visits": np.log1p(places.size()) / 3,
        "log_visitors": np.log1p(places["user"].nunique()) / 3,
        "relative_visits": np.log(places.size() / places.size().mean() + 0.05) / 2,
        "log_days_since_latest": np.log1p(places["days"].min()) / 3,
        "log_days_since_earliest": np.log1p(places["days"].max()) / 3,
        "mean_arrival_log_gap": 2 * places["wait"].sum() / (places["wait"].count() + 3),
    }
    for name, values in expected.items():
        column = PLACE_TRAITS.index(name)
        assert statistics["traits"][values.index.tolist(), column].tolist() == pytest.approx(values.tolist(), abs=1e-4)

    went = np.zeros((len(visits.places) + 1, rows["user"].max() + 1))
    went[rows["place"], rows["user"]] = 1
    shared = (went * went.sum(0).clip(min=1) ** -0.5) @ went.T
    cosine = (
        torch.tensor(shared / np.sqrt(np.outer(shared.diagonal() + 1, shared.diagonal() + 1))).float().fill_diagonal_(0)
    )
    related = statistics["related"].long()
    torch.testing.assert_close(statistics["relatedness"], cosine.topk(32).values)
    torch.testing.assert_close(statistics["relatedness"], cosine.gather(1, related.clamp(min=0)) * (related >= 0))
