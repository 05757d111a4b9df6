"""The features that are counted from a city's events, against the same counts in pandas and dense matrices."""

import numpy as np
import pandas as pd
import pytest
import torch

from chaml_core.data.catalogue import PlaceVectors, build_city, categories_of
from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.data.simulator import CitySpec, simulate
from chaml_core.models.relational.features import relational_inputs
from chaml_core.models.relational.outings import NEIGHBOURS
from chaml_core.models.relational.pair_features import PAIR
from chaml_core.models.relational.statistics import city_statistics
from helpers import samples_of


class Town:
    """The statistics know the events of the table `counted`. Every later event is a request for all places."""

    def __init__(self, events):
        samples, listed = samples_of(events)
        city, _ = build_city("Town", samples, listed, PlaceVectors.none(), categories_of(samples))
        visits = city.visits
        columns = {"user": visits.user, "place": visits.place, "time": visits.time, "local": visits.requests.local_time}
        self.events = table = pd.DataFrame({name: values.numpy() for name, values in columns.items()})
        table["gap"] = table.groupby("user")["time"].diff() / HOUR_US
        table["is_first"] = ~table.duplicated(["user", "place"])
        table["gap_class"] = pd.cut(table["gap"], [0, 0.3, 1.5, 6, 30, 150, np.inf], right=False).cat.codes
        table["is_weekend"] = pd.to_datetime(table["local"], unit="us").dt.day_of_week >= 5
        included = visits.time < visits.time.median()
        self.counted, self.asked = table[included.numpy()], table[~included.numpy()]
        self.xy, self.places = visits.places.xy.numpy(), pd.RangeIndex(len(visits.places))
        self.origins, statistics = visits.origins[~included].numpy(), city_statistics(city, included)
        candidates = torch.tensor(self.places).expand(len(self.asked), -1)
        self.pair = relational_inputs(statistics, visits, visits.requests[~included], candidates, 256).pair.numpy()

    def by_place(self, values):
        return values.groupby(self.counted["place"]).sum().reindex(self.places, fill_value=0).astype(float)

    def check(self, request, expected):
        for name, values in expected.items():
            found = self.pair[request, :, getattr(PAIR, name)]
            np.testing.assert_allclose(found, np.asarray(values), atol=2e-4, rtol=1e-4, err_msg=name)


@pytest.fixture(scope="module")
def town():
    events = simulate([CitySpec(60, 50, 1.5, events_a_user=50)])
    arrives_late = events["user_id"].isin(events["user_id"].unique()[::5])
    return Town(events[~arrives_late | (events["timestamp"] > events["timestamp"].quantile(0.7))])


def test_how_visits_spread_over_time_and_users(town):
    rows = town.counted
    day = (rows["local"] - 4 * HOUR_US) // DAY_US
    age = (rows["time"].rank(method="first").rsub(len(rows))) / len(rows)
    user_visits = rows.groupby("user")["user"].transform("size")
    next_gap = rows.groupby("user")["gap"].shift(-1)
    visitors = town.by_place(rows["is_first"])
    in_spell = rows[rows["is_first"]].groupby(["place", day // 4]).size().groupby("place")

    def of_places(values, absent=0):
        return values.reindex(town.places, fill_value=absent)

    spells, oldest = of_places(in_spell.size()), of_places(age.groupby(rows["place"]).max())
    expected = {
        "log_days_visited": np.log1p(of_places(day.groupby(rows["place"]).nunique())) / 2,
        "log_spells": np.log1p(spells) / 2,
        "log_visitors_a_spell": 2 * np.log((visitors + 1) / (spells + 1)),
        "busiest_spell_share": 2 * of_places(in_spell.max() - 1) / (visitors + 1),
        "log_age": np.log(oldest + 0.02) / 2 + 0.7,
        "log_age_of_latest": np.log(of_places(age.groupby(rows["place"]).min(), 1) + 0.005) / 2 + 1,
        "log_visitors_for_age": np.log(((visitors - 1).clip(0) + 0.3) / (oldest + 0.1)) / 2,
        "log_late_visitors": np.log1p(town.by_place(rows["is_first"] * 0.5 ** (4 * age))),
        "log_light_visitors": np.log1p(town.by_place(rows["is_first"] & (user_visits <= 5))) / 2,
        "log_user_shares": np.log(town.by_place(1 / user_visits) + 0.05) / 2,
        "log_weighted_visitors": np.log(town.by_place(rows["is_first"] * user_visits**-0.5) + 0.1) / 2,
        "log_leavers": np.log1p(town.by_place(next_gap.isna() | (next_gap > 300))) / 2,
    }
    assert all(values.nunique() > 1 for values in expected.values())
    town.check(0, {f"place_{name}": values for name, values in expected.items()})


def triangles(local_time):
    """[..., 8] the weight of each of the hours 0, 3, ... 21."""
    apart = np.abs((np.asarray(local_time)[..., None] % DAY_US / HOUR_US - 3 * np.arange(8) + 12) % 24 - 12)
    return (1 - apart / 3).clip(min=0)


def test_visits_after_a_similar_gap_and_near_the_hour(town):
    rows, asked = town.counted, town.asked.reset_index()
    is_newcomer, visits = rows["gap"].isna(), town.by_place(rows["place"] >= 0)
    chosen = asked.groupby(["gap_class", "is_weekend"]).head(2)
    assert chosen["gap"].isna().any() and chosen["gap_class"].nunique() >= 5
    for request in chosen.itertuples():
        is_similar = rows["gap_class"] == request.gap_class
        similar, city_share = town.by_place(is_similar), (is_similar.sum() + 1) / (len(rows) + 7)
        near = pd.Series(1.5 * triangles(rows["local"]) @ triangles(request.local), rows.index)
        newcomers = town.by_place(near * is_newcomer)
        newcomer_share = (newcomers + 0.1 * town.by_place(is_newcomer) + 0.05) / (newcomers.sum() + 2)
        expected = {
            "similar_gap_log_visits": np.log1p(similar) / 1.5,
            "similar_gap_lift": np.log((similar + 4 * city_share) / (visits + 4) / city_share),
            "similar_gap_log_share": np.log((similar + 0.2) / (is_similar.sum() + 5)) / 2 + 2,
            "near_hour_log_visits": np.log1p(town.by_place(near)) / 1.5,
            "near_hour_log_visitors": np.log1p(town.by_place(near * rows["is_first"])),
            "near_hour_log_day_type": np.log1p(town.by_place(near * (rows["is_weekend"] == request.is_weekend))) / 1.5,
            "near_hour_log_returns": np.log1p(town.by_place(near * (is_newcomer | (rows["gap"] >= 150)))),
            "near_hour_log_newcomers": np.log1p(newcomers),
            "near_hour_log_newcomer_share": (np.log(newcomer_share) / 2 + 2) * np.isnan(request.gap),
        }
        town.check(request.Index, expected)


def dense_outing_graph(town):
    links = np.zeros((len(town.places),) * 2)
    for _, own in town.counted.groupby("user"):
        visits = list(own.itertuples())
        for at, visit in enumerate(visits):
            for later in visits[at + 1 : at + 5]:
                days = (later.time - visit.time) / DAY_US
                links[visit.place, later.place] += np.exp(-days / 2) * (days < 6 and later.place != visit.place)
    links = np.sqrt(links + links.T)
    return links / np.sqrt(np.outer(links.sum(1) + 2, links.sum(1) + 2))


def test_walks_on_the_graph_of_outings(town):
    graph = dense_outing_graph(town)
    assert ((graph > 0).sum(1) > NEIGHBOURS).any(), "some place has more links than are kept"
    graph *= graph >= np.sort(graph)[:, -NEIGHBOURS, None]
    for request in town.asked.reset_index().groupby("user").nth([0, -1]).itertuples():
        at = request.Index
        own_events = town.events[town.events["user"] == request.user]
        history = own_events[own_events["time"] < request.time]["place"].to_numpy()[::-1]
        if not len(history):
            town.check(at, dict.fromkeys(["outings_with_own", "two_outings_from_own"], 0))
            continue
        recent = np.bincount(history, 0.5 ** (np.arange(len(history)) / 10), len(graph))
        own = (recent > 0) / ((recent > 0).sum() + 1)
        expected = {
            "outings_with_last": np.log1p(30 * graph[history[0]]),
            "outings_with_recent": np.log1p(100 * recent @ graph / recent.sum()),
            "outings_with_own": np.log1p(100 * own @ graph),
            "two_outings_from_last": np.log1p(200 * graph[history[0]] @ graph.T),
            "two_outings_from_own": np.log1p(400 * own @ graph @ graph.T),
        }
        km2 = ((town.xy - town.origins[at]) ** 2).sum(1)
        expected["outings_next_door"] = np.log1p(15 * graph @ (1 + km2 / 0.3**2) ** -2)
        expected["outings_within_a_walk"] = np.log1p(8 * graph @ (1 + km2 / 1.5**2) ** -2)
        town.check(at, expected)
