import pandas as pd
import pytest

from chaml_core.data.clock import HOUR_US
from chaml_core.data.plan import plan_cities
from chaml_core.ingest.events import read_events
from chaml_core.pipeline.config import make_config
from chaml_core.runtime.errors import ChamlError
from helpers import city_of, samples_of, visits_of

NEW_YEAR_US = 1_704_067_200_000_000


def kinds(samples):
    flags = {"is_support": "s", "is_query": "q", "is_test": "t"}
    return "".join(next((flags[name] for name in flags if row[name]), ".") for row in samples.to_pylist())


def plan(events, **settings):
    config = make_config(settings)
    with read_events([events], config.reading) as log:
        return plan_cities(log.connection, config.roles, config.samples)


def test_histories_are_ordered_and_hold_only_strictly_earlier_events():
    events = visits_of(("u", "D", 3), ("u", "C", 2), ("u", "A", 1), ("u", "B", 2), ("u", "B", 2), ("v", "A", 9))
    samples, _ = samples_of(events)
    assert (samples["poi_id"].to_pylist(), samples["history"].to_pylist()) == (list("ABCDA"), [0, 1, 1, 3, 0])


def test_one_cut_in_time_then_support_before_query():
    samples, _ = samples_of(visits_of(*[("u", "A", hour) for hour in range(8)]), cut_us=NEW_YEAR_US + 6 * HOUR_US)
    assert kinds(samples) == ".ssqqqtt"


@pytest.mark.parametrize(("is_base", "expected"), [(True, "ssqqq"), (False, "ssttt")])
def test_the_papers_split_takes_the_last_ten_records_and_hides_its_queries(is_base, expected):
    events = visits_of(*[("u", chr(65 + hour), hour) for hour in range(13)], *[("v", "A", hour) for hour in range(7)])
    samples, _ = samples_of(events, cut_us=None, is_base=is_base)
    assert kinds(samples) == "." * 8 + expected + "." * 7
    assert samples["history"].to_pylist()[8:13] == [5, 6, 7, 8, 9]
    assert samples["held_out"].to_pylist()[:13] == [False] * 10 + [True] * 3


def test_the_papers_split_caps_the_users():
    events = visits_of(*[(f"u{user}", "A", hour) for user in range(9) for hour in range(8)])
    samples, _ = samples_of(events, make_config({"samples": {"user_split": {"max_other_users": 4}}}), cut_us=None)
    assert kinds(samples).count("t") == 4


def test_a_position_that_is_the_places_own_is_not_used():
    events = visits_of(("u", "A", 0), ("u", "K", 1), ("u", "U", 2))
    events = events.assign(user_lat=[None, events["lat"][1], events["lat"][2] - 0.002], user_lon=[None, 2.0, 2.0])
    assert city_of(events)[0].visits.travelled[1:].tolist() == pytest.approx([1.112, 0.2224], rel=1e-2)


def test_users_with_too_short_a_history_are_counted():
    rows = [(f"u{user}", "ABC"[hour % 3], hour) for user in range(100) for hour in range(12 if user < 10 else 3)]
    found = plan(visits_of(*rows), samples={"min_history": 5, "cut": "2025-01-01"})
    assert "90 of 100 users give no training sample: their history before the cut is too short." in found.notes()


def test_roles_go_by_size_and_a_tiny_city_is_unused_unless_named(events):
    events = pd.concat([events, visits_of(("u", "A", 0), ("u", "B", 1))])
    assert [city.role for city in plan(events).cities] == ["base", "base", "base", "valid", "target", "unused"]
    with pytest.raises(ChamlError, match=r"target city 'Town' is too small: it has 1 of 1 users"):
        plan(events, roles={"target": ["Town"]})
    with pytest.raises(ChamlError, match="no city 'town'. Did you mean 'Town'"):
        plan(events, roles={"base": ["town"]})
