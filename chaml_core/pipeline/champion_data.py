"""What a saved model tells of the events that it was fitted on."""

from typing import TYPE_CHECKING

from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.data.profile import STRAGGLER_GAP_DAYS, CityEvents
from chaml_core.ingest.screening import latest_time_us

if TYPE_CHECKING:
    from chaml_core.serving.saved_model import SavedModel

Cities = dict[str, CityEvents]

# A city has been quiet for long when both are reached.
QUIET_DAYS, QUIET_EVENTS = 7, 50


def end_of(cities: Cities) -> int:
    """The time of the last event that is no straggler, or 0."""
    return max((city.last_us or 0 for city in cities.values()), default=0)


def champion_cities(model: "SavedModel") -> Cities:
    """Its profile's cities. Those that the profile lacks, as all do in an older model, are told from their counts."""
    profiled = model.manifest.data.cities if model.manifest.data else {}
    derived = {name: _from_counts(model, name) for name in model.manifest.cities if name not in profiled}
    _forget_late_ends(derived)
    cities = profiled | derived
    end = end_of(cities)
    for city in derived.values():
        if city.last_us and end - city.last_us >= QUIET_DAYS * DAY_US:
            city.quiet_days, city.missed_events = (end - city.last_us) // DAY_US, QUIET_EVENTS
    return cities


def _from_counts(model: "SavedModel", name: str) -> CityEvents:
    city = model.city(name)
    events = round(city.counts["visits"].double().sum().item())
    may_be_midnight = city.last_event_us % (HOUR_US // 4) == 0  # in some zone
    return CityEvents(
        events=events, last_us=city.last_event_us if events else None, dates_only=events if may_be_midnight else 0
    )


def _forget_late_ends(cities: Cities) -> None:
    """An older model may end on a row in the future or a straggler, which says nothing of where its log ended."""
    latest_first = sorted(cities.values(), key=lambda city: -(city.last_us or 0))
    dated = [city for city in latest_first if city.last_us and city.last_us <= latest_time_us()]
    ends = [city.last_us or 0 for city in dated]
    if len(ends) > 2 and ends[0] - ends[1] > STRAGGLER_GAP_DAYS * DAY_US:
        dated = dated[1:]
    end = dated[0].last_us or 0 if dated else 0
    for city in latest_first:
        if (city.last_us or 0) > end:
            city.last_us = None
