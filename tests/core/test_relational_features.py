import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import pad

from chaml_core.data.catalogue import PlaceVectors, build_city, categories_of
from chaml_core.data.clock import DAY_US
from chaml_core.data.history import History
from chaml_core.models.relational.candidates import draw_candidates
from chaml_core.models.relational.features import relational_inputs
from chaml_core.models.relational.statistics import city_statistics
from chaml_core.runtime.randomness import make_rng
from helpers import BASE, samples_of
from reference_features import reference_inputs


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
    for name, expected in reference_inputs(statistics, visits, requests, candidates, limit).items():
        torch.testing.assert_close(getattr(found, name), expected, atol=1e-3, rtol=1e-4, msg=name)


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
        1: np.log1p(places.size()) / 3,
        2: np.log1p(places["user"].nunique()) / 3,
        3: np.log(places.size() / places.size().mean() + 0.05) / 2,
        8: np.log1p(places["days"].min()) / 3,
        9: np.log1p(places["days"].max()) / 3,
        13: 2 * places["wait"].sum() / (places["wait"].count() + 3),
    }
    for column, values in expected.items():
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
