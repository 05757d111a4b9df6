"""How a place's visits spread over time and over users. A festival and a café can have the same count."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.data.clock import DAY_US
from chaml_core.models.relational.arithmetic import DAY_STARTS_US
from chaml_core.models.relational.columns import columns_of
from chaml_core.runtime.compiled import array, compiled

# Formulas: `spread_traits`. An *age* is the share of the city's events that came later, so it suits any pace of growth.
SPREAD_TRAITS = (
    "log_days_visited",
    "log_spells",
    "log_visitors_a_spell",
    "busiest_spell_share",
    "log_age",
    "log_age_of_latest",
    "log_visitors_for_age",
    "log_late_visitors",
    "log_light_visitors",
    "log_user_shares",
    "log_weighted_visitors",
    "log_leavers",
)
_TALLY = columns_of(("days", "spells", "visitors", "in_spell", "in_busiest", "age", "age_of_latest", "late_visitors"))
SPELL_DAYS = 4  # a *spell* is a stretch of the calendar this long in which the place had a new visitor
LATE_HALF_LIFE = 0.25  # as an age
LIGHT_USER_VISITS = 5
LEAVING_HOURS = 300  # a user who stays away so long has left


class _Events(NamedTuple):
    """Columns [n] of the events, in the order of time."""

    place: np.ndarray
    day: np.ndarray
    is_first_visit: np.ndarray


def spread_traits(visits: Visits, included: Tensor, size: int) -> dict[str, Tensor]:
    """Each of SPREAD_TRAITS [size], from the events `included` [N]."""
    place, is_first_visit = array(visits.place), array(visits.visit_number) == 0
    in_time = array(visits.rows_by_time[included[visits.rows_by_time]])
    day = (array(visits.requests.local_time)[in_time] - DAY_STARTS_US) // DAY_US
    tally = _tally(_Events(place[in_time], day, is_first_visit[in_time]), size)
    visitors, spells, age = tally[:, _TALLY.visitors], tally[:, _TALLY.spells], tally[:, _TALLY.age]

    rows = np.flatnonzero(array(included))
    user, is_first_visit = array(visits.user)[rows], is_first_visit[rows]
    user_visits = np.bincount(user)[user]
    leaves = np.ones(len(rows), bool)
    leaves[:-1] = (user[1:] != user[:-1]) | (array(visits.gap)[rows[1:]] > LEAVING_HOURS)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(place[rows], values, size)

    traits = {
        "log_days_visited": np.log1p(tally[:, _TALLY.days]) / 2,
        "log_spells": np.log1p(spells) / 2,
        "log_visitors_a_spell": 2 * np.log((visitors + 1) / (spells + 1)),
        "busiest_spell_share": 2 * (tally[:, _TALLY.in_busiest] - 1).clip(min=0) / (visitors + 1),
        "log_age": np.log(age + 0.02) / 2 + 0.7,
        "log_age_of_latest": np.log(tally[:, _TALLY.age_of_latest] + 0.005) / 2 + 1,
        # The first visitor only shows that the place exists.
        "log_visitors_for_age": np.log(((visitors - 1).clip(min=0) + 0.3) / (age + 0.1)) / 2,
        "log_late_visitors": np.log1p(tally[:, _TALLY.late_visitors]),
        "log_light_visitors": np.log1p(total(is_first_visit & (user_visits <= LIGHT_USER_VISITS))) / 2,
        "log_user_shares": np.log(total(1 / user_visits) + 0.05) / 2,
        "log_weighted_visitors": np.log(total(is_first_visit / np.sqrt(user_visits)) + 0.1) / 2,
        "log_leavers": np.log1p(total(leaves)) / 2,
    }
    return {name: torch.from_numpy(values).float() for name, values in traits.items()}


@compiled
def _tally(events: _Events, size: int) -> np.ndarray:
    """Count the columns of `_TALLY` for each place, in one pass over the events."""
    tally, count = np.zeros((size, len(_TALLY)), np.float32), len(events.place)
    tally[:, _TALLY.age_of_latest] = 1
    latest_day, latest_spell = np.full(size, np.inf), np.full(size, np.inf)
    for at in range(count):
        place, day, age = events.place[at], events.day[at], (count - 1 - at) / count
        of_place = tally[place]
        of_place[_TALLY.days] += day != latest_day[place]
        latest_day[place] = day
        of_place[_TALLY.age] = max(of_place[_TALLY.age], age)
        of_place[_TALLY.age_of_latest] = age
        if not events.is_first_visit[at]:
            continue
        if day // SPELL_DAYS != latest_spell[place]:
            latest_spell[place] = day // SPELL_DAYS
            of_place[_TALLY.spells] += 1
            of_place[_TALLY.in_spell] = 0
        of_place[_TALLY.visitors] += 1
        of_place[_TALLY.late_visitors] += np.exp2(-age / LATE_HALF_LIFE)
        of_place[_TALLY.in_spell] += 1
        of_place[_TALLY.in_busiest] = max(of_place[_TALLY.in_busiest], of_place[_TALLY.in_spell])
    return tally
