"""What a saved model tells of the events that it was fitted on."""

from typing import TYPE_CHECKING

from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.data.profile import STRAGGLER_GAP_DAYS, CityEvents
from chaml_core.ingest.limits import latest_time_us

if TYPE_CHECKING:
    from chaml_core.serving.saved_model import SavedModel

Cities = dict[str, CityEvents]

# A city has been quiet for long when both are reached.
QUIET_DAYS, QUIET_EVENTS = 7, 40


def end_of(cities: Cities) -> int:
    """The time of the last event that is no straggler, or 0."""
    return max((city.last_us or 0 for city in cities.values()), default=0)


def champion_cities(model: "SavedModel") -> Cities:
    """For a model from before profiles, what its counts and each city's last event still tell."""
    if model.manifest.data:
        return model.manifest.data.cities
    cities = {name: _from_counts(model, name) for name in model.manifest.cities}
    end = _usual_end([city.last_us for city in cities.values() if city.last_us])
    for city in cities.values():
        if city.last_us and city.last_us > end:
            city.last_us = None
        elif city.last_us and end - city.last_us >= QUIET_DAYS * DAY_US:
            city.quiet_days, city.missed_events = (end - city.last_us) // DAY_US, QUIET_EVENTS
    return cities


def _from_counts(model: "SavedModel", name: str) -> CityEvents:
    city = model.city(name)
    events = round(city.counts["visits"].double().sum().item())
    may_be_midnight = city.last_event_us % (HOUR_US // 4) == 0  # in some zone
    return CityEvents(
        events=events, last_us=city.last_event_us if events else None, dates_only=events if may_be_midnight else 0
    )


def _usual_end(ends: list[int]) -> int:
    """A city of an older model may end on a row in the future or a straggler, which is not where its log ended."""
    past = sorted(end for end in ends if end <= latest_time_us())
    if len(past) > 2 and past[-1] - past[-2] > STRAGGLER_GAP_DAYS * DAY_US:
        past.pop()
    return max(past, default=0)
