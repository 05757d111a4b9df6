"""Nothing that is fitted or scored may see an answer, or anything later."""

from dataclasses import fields

import pandas as pd
import pytest
import torch

from chaml_core.models.relational.candidates import draw_candidates
from chaml_core.models.relational.config import RelationalConfig
from chaml_core.models.relational.episodes import CutEpisode, CutEpisodes
from chaml_core.models.relational.features import relational_inputs
from chaml_core.models.relational.statistics import city_statistics
from chaml_core.runtime.randomness import make_rng
from helpers import BASE, CUT, TARGET, city_of, fitted, last_requests, open_pipeline, quick_config


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds one cache for the module, so that each log is read once."""
    return tmp_path_factory.mktemp("leaks")


@pytest.mark.parametrize("recommender", ["atst-lstm", "din", "relational"])  # one for each kind of statistics
def test_a_thousand_visits_after_the_cut_change_nothing_that_is_fitted(recommender, events, folder):
    config = quick_config(f"recommender={recommender}", "relational.vector_width=4")
    later = pd.Timestamp(CUT) + pd.to_timedelta(range(1000), unit="min")
    extra = [
        events[events["city"] == city]
        .sample(1000, replace=True, random_state=0)
        .assign(poi_id="Z", category="new", timestamp=later)
        for city in (BASE[0], TARGET)
    ]
    runs = [
        open_pipeline(folder / name, rows, config) for name, rows in [("a", events), ("b", pd.concat([events, *extra]))]
    ]
    assert runs[0].initial_weights.cache_key == runs[1].initial_weights.cache_key
    for city in (BASE[0], TARGET):
        first, second = (fitted(run, city) for run in runs)
        assert first.catalogue.table.equals(second.catalogue.table)
        assert torch.equal(first.catalogue.vectors, second.catalogue.vectors)
        for part in ("weights", "statistics", "counts"):
            torch.testing.assert_close(getattr(first, part), getattr(second, part), atol=0, rtol=0)
        assert runs[1].cities[city].facts.events > runs[0].cities[city].facts.events
    if recommender == "din":  # the quickest; the final refit does see the later visits
        assert all(runs[0].refits[city].digest != runs[1].refits[city].digest for city in (BASE[0], TARGET))


def test_lists_depend_only_on_the_users_earlier_events(model, events):
    requests = last_requests(events, 1)
    requests["timestamp"] -= pd.Timedelta(days=30)
    own = events[events["user_id"] == requests["user_id"].iloc[0]]
    earlier = own[own["timestamp"] < requests["timestamp"].iloc[0]]
    answer = own.tail(1).assign(poi_id="answer", timestamp=requests["timestamp"].iloc[0])
    assert 0 < len(earlier) < len(own)
    pd.testing.assert_frame_equal(
        model.recommend(pd.concat([events, answer]), requests, 99), model.recommend(earlier, requests, 99)
    )


def test_an_episodes_inputs_are_those_of_a_log_that_ends_at_its_cut(events):
    rows = events[events["city"] == BASE[0]]
    city, _ = city_of(rows)
    episode = CutEpisode.at_share(city, city.seen, 0.5, RelationalConfig())
    assert (city.visits.time[episode.rows] >= episode.cut).all()

    # The same log, in which everything from the cut on went to other places that were known before it.
    late = rows["timestamp"] >= pd.Timestamp(episode.cut, unit="us", tz="UTC")
    scrambled, place = rows.copy(), ["poi_id", "lat", "lon", "category"]
    scrambled.loc[late, place] = rows.loc[late, place].sample(frac=1, random_state=0).to_numpy()
    other, _ = city_of(scrambled)
    statistics = CutEpisode(other, other.seen, episode.cut, RelationalConfig()).statistics
    torch.testing.assert_close(statistics, episode.statistics, atol=0, rtol=0)

    first = episode.rows[city.visits.time[city.visits.previous[episode.rows]] < episode.cut]
    places = torch.arange(len(city.visits.places)).expand(len(first), -1)
    inputs = [relational_inputs(statistics, c.visits, c.visits.requests[first], places, 256) for c in (city, other)]
    assert not torch.equal(city.visits.place[first], other.visits.place[first])
    for field in fields(inputs[0]):
        assert torch.equal(*(getattr(found, field.name) for found in inputs)), field.name


def test_episodes_are_cut_after_the_slice_that_the_place_vectors_saw(events, folder):
    run = open_pipeline(folder / "a", events, quick_config("relational.vector_width=4", "steps=1"))
    city, _ = run.cities[BASE[0]].build([])
    assert city.slice_end > city.visits.time.double().quantile(0.4)
    assert min(episode.cut for episode in CutEpisodes(city, RelationalConfig(), 1)) >= city.slice_end


def test_sampled_candidates_stand_for_the_whole_catalogue(events):
    city, _ = city_of(events[events["city"] == BASE[0]])
    rows = city.is_query.nonzero()[0].expand(20_000)
    candidates, importance_weight = draw_candidates(
        city_statistics(city, city.seen), city.visits, rows, 12, 256, make_rng(1)
    )
    times_counted = torch.bincount(candidates.flatten(), importance_weight.flatten()) / len(rows)
    assert len(times_counted) == len(city.visits.places)
    assert (times_counted - 1).abs().max() < 0.25
    assert times_counted.mean().item() == pytest.approx(1, abs=0.02)
