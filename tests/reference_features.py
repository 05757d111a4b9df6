"""The relational features as whole-tensor formulas: the reference for the compiled loops.

Each group maps names to values, in the order of the columns that saved models were trained with.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from chaml_core.data.city import Requests, Visits, hour_of_day, hours, weekday
from chaml_core.data.clock import DAY_US
from chaml_core.data.history import Columns, History, look_up, sum_cells
from chaml_core.models.base import Statistics

RECENT_PLACES = 16
Named = dict[str, Tensor]
CITY = ["log_places", "log_events", "first_visit_share"]
MOVES = ["moves", "users", "same_outing_moves"]
TRAITS = [
    *("visited", "log_visits", "log_visitors", "relative_visits", "relative_visitors", "relative_visits_7_days"),
    *("relative_visits_45_days", "relative_new_visitors_30_days", "log_days_since_latest", "log_days_since_earliest"),
    *("log_visits_a_visitor", "return_rate", "mean_log_hours_to_return", "mean_arrival_log_gap", "mean_arrival_log_km"),
    *("mean_visitor_log_history_length", "mean_departure_log_gap", "mean_departure_log_km"),
    *("mean_departure_to_same_place", "mean_departure_to_new_place"),
]


def named(prefix: str, names, table: Tensor) -> Named:
    return {prefix + name: table[..., column] for column, name in enumerate(names)}


def log_hours(span: Tensor) -> Tensor:
    """Minutes to years, on a scale of about -1.5 to 2."""
    return (span + 0.02).log() / 3 - 0.7


def log_km(distance: Tensor) -> Tensor:
    return (distance + 0.05).log() / 2


class _Features:
    """The parts that several groups of features share."""

    def __init__(self, statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor, limit: int):
        self.statistics, self.visits, self.requests, self.candidates = statistics, visits, requests, candidates
        self.history = history = History.of(visits, requests, limit)
        self.columns = Columns(candidates)
        self.cells = self.columns.find_cells(history.request, visits.place[history.row])
        self.length = requests.length.clamp(max=limit).float()
        self.last_row = requests.end - 1
        self.last, self.before_last = visits.place[self.last_row], visits.previous_place[self.last_row]
        self.gap = log_hours(hours(requests.time - visits.time[self.last_row]))
        self.origin, self.xy = visits.origin(requests), visits.places.xy[candidates]
        self.hour, self.day = hour_of_day(requests.local_time), weekday(requests.local_time)
        self.recent = history.own[:, :RECENT_PLACES]
        self.size = len(statistics["visits"])
        self.listed = self.in_tables(candidates)

    def in_tables(self, places: Tensor) -> Tensor:
        """Padding, and places that the statistics never saw, read the tables' last row."""
        return places.clamp(max=self.size - 1) % self.size

    def per_request(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.requests), values.shape[1]).index_add(0, self.history.request, values)

    def visit_relations(self) -> tuple[Named, Named]:
        """How each past visit relates to the request, and the fixed weights for it: [E] each."""
        visits, request, row, age = self.visits, self.history.request, self.history.row, self.history.age.float()
        local_time = visits.requests.local_time[row]
        ago = hours(self.requests.time[request] - visits.time[row])
        clock = torch.cos((hour_of_day(local_time) - self.hour[request]) * (math.pi / 12))
        same_hour, near_hour = torch.exp(25 * (clock - 1)), torch.exp(4 * (clock - 1))
        day = weekday(local_time)
        same_weekday, same_kind = day == self.day[request], (day > 4) == (self.day[request] > 4)
        today = (local_time - DAY_US // 6) // DAY_US == ((self.requests.local_time - DAY_US // 6) // DAY_US)[request]
        same_source = visits.previous_place[row] == self.last[request]
        same_two = same_source & (visits.previous_place[visits.previous[row]] == self.before_last[request])
        led_to_last = (age > 0) & (visits.place[(row + 1).clamp(max=len(visits) - 1)] == self.last[request])
        gap = log_hours(visits.gap[row]).nan_to_num(2.0)
        gap_difference = (gap - self.gap[request]).abs()
        source_distance = log_km((visits.origins[row] - self.origin[request]).norm(dim=1)).nan_to_num(1.0)
        features = {
            "log_visits_ago": age.log1p() / 2 - 1,
            "log_hours_ago": log_hours(ago),
            "log1p_hours_ago": ago.log1p() / 2 - 3,
            "hour_cosine": clock,
            "same_hour": same_hour,
            "near_hour": near_hour,
            "log_gap": gap,
            "gap_difference": gap_difference,
            "log_km_between_origins": source_distance,
            "request_log_gap": self.gap[request],
            "log_history_length": self.length.log()[request] / 2 - 1.5,
            "same_weekday": same_weekday,
            "same_day_type": same_kind,
            "today": today,
            "same_source": same_source,
            "same_two_sources": same_two,
            "led_to_last": led_to_last,
            "first_visit": visits.visit_number[row] == 0,
        }
        weightings = {
            "all": torch.ones_like(age),
            **{f"half_life_{count}_visits": 0.5 ** (age / count) for count in (2, 10, 50)},
            **{f"half_life_{days}_days": 0.5 ** (ago / 24 / days) for days in (7, 45)},
            "same_hour": same_hour,
            "near_hour_same_day_type": near_hour * same_kind,
            "near_hour_same_weekday": near_hour * same_weekday,
            "same_source": same_source.float(),
            "led_to_last": led_to_last.float(),
            "today": today.float(),
            "similar_gap": torch.exp(-3 * gap_difference),
            "in_statistics": (visits.time[row] <= self.statistics["last_time"]).float(),
        }
        return features, weightings

    def user_and_place(self, weightings: Named) -> tuple[Named, Tensor]:
        """The user's own visits to each candidate under each of `weightings`, as a count and as a share."""
        weights = torch.stack(list(weightings.values()), 1)
        sums = sum_cells(weights, self.cells, *self.candidates.shape)
        is_own = sums[..., 0] > 0
        shares = sums[..., :-1] / (self.per_request(weights[:, :-1])[:, None] + 0.1)
        order = find(self.history.own, self.candidates).clamp(max=self.history.own.shape[1] - 1)
        latest = self.history.own_rows.gather(1, order)
        since = hours(self.requests.time[:, None] - self.visits.time[latest])
        own = {
            "is_own": torch.ones_like(since),
            "own_log_hours_ago": log_hours(since),
            "own_log_places_ago": order.log1p() / 2,
            "own_log_visits_ago": (self.requests.end[:, None] - latest).log() / 2,
            "own_hour_cosine": torch.cos(since * (math.pi / 12)),
            "is_last_place": order == 0,
        }
        return {
            **named("own_log_visits_", weightings, sums.log1p()),
            **named("own_share_", list(weightings)[:-1], 2 * shares),
            **{name: torch.where(is_own, value, 0) for name, value in own.items()},
            "log_visits_by_others": (self.statistics["visits"][self.listed] - sums[..., -1]).clamp(min=0).log1p() / 3,
        }, is_own

    def city_and_place(self) -> tuple[Named, Tensor]:
        """What everybody does at this hour and after the last place; and the hour's lift for the category."""
        statistics, listed = self.statistics, self.listed
        hour, day = self.hour.long().clamp(max=23)[:, None], self.day[:, None]
        count = statistics["visits"][listed]
        usual_hour, usual_day = statistics["city_hours"][hour], statistics["city_weekdays"][day]
        category = self.visits.places.category[self.candidates]
        at = torch.searchsorted(statistics["category_keys"], category).clamp(max=len(statistics["category_keys"]) - 1)
        has_category = (statistics["category_keys"][at] == category) & (category > 0)
        by_category = statistics["category_hours"]
        category_hour = (by_category[at, hour] + 10 * usual_hour) / (by_category.sum(1)[at] + 10)
        category_hour = torch.where(has_category, category_hour, usual_hour)
        hour_lift = (statistics["hours"][listed, hour] + 5 * category_hour) / (count + 5) / usual_hour
        day_lift = (statistics["weekdays"][listed, day] + 7 * usual_day) / (count + 7) / usual_day
        last, before_last = self.in_tables(self.last)[:, None], self.in_tables(self.before_last)[:, None]
        onward, back, skipping = (
            look_up(statistics["move_keys"], statistics["moves"], source * self.size + target)
            for source, target in ((last, listed), (listed, last), (before_last, listed))
        )
        chance = (onward / (statistics["moves_out"][last] + 2)).sqrt() * 2
        return {
            **named("place_", TRAITS, statistics["traits"][listed]),
            **named("from_last_log_", MOVES, onward.log1p()),
            **named("from_last_share_", MOVES, chance),
            "hour_lift": hour_lift.log(),
            "weekday_lift": day_lift.log(),
            "to_last_log_users": back[..., 1].log1p(),
            "from_before_last_log_users": skipping[..., 1].log1p(),
        }, (category_hour / usual_hour).log()

    def place_relations(self) -> tuple[Named, Tensor]:
        """Candidates against the recent places, and the km between them: [R, C, U] each."""
        places, recent = self.visits.places, self.recent
        east, north = (self.xy[:, :, None, axis] - places.xy[recent][:, None, :, axis] for axis in (0, 1))
        other = (recent >= 0)[:, None] & (self.candidates[:, :, None] != recent[:, None])
        km = torch.hypot(east, north).masked_fill(~other, 1e4)
        listed = self.in_tables(recent)
        related = self.statistics["related"][listed].long()
        column = find(self.candidates, related.flatten(1)).view_as(related)
        shared = torch.zeros(*recent.shape, self.columns.count + 1)
        shared = shared.scatter_(2, column, self.statistics["relatedness"][listed])[..., :-1].mT
        category = places.category[self.candidates][:, :, None]
        alike = other & (category == places.category[recent][:, None]) & (category > 0)
        return {
            "next_door": 1 / (1 + (km / 0.3) ** 2),
            "same_district": 1 / (1 + (km / 3) ** 2),
            "shared_visitors": 3 * shared,
            "same_category": alike.float(),
        }, km

    def context(self, weightings: Named) -> Named:
        visits, row, angle = self.visits, self.history.row, self.hour * (math.pi / 12)
        habits = {
            "first_visit": visits.visit_number[row] == 0,
            "same_place_again": visits.place[row] == visits.previous_place[row],
            "log_km_travelled": log_km(visits.travelled[row]).nan_to_num(),
            "log_gap": log_hours(visits.gap[row]).nan_to_num(),
        }
        overall, lately = (
            self.per_request(torch.stack(list(habits.values()), 1) * weight) / self.per_request(weight)
            for weight in (weightings["all"][:, None], weightings["half_life_10_visits"][:, None])
        )
        return {
            "log_gap": self.gap,
            "log_history_length": self.length.log() / 2 - 1.5,
            "weekend": self.day > 4,
            "hour_sin": angle.sin(),
            "hour_cos": angle.cos(),
            "half_day_sin": (2 * angle).sin(),
            "half_day_cos": (2 * angle).cos(),
            "last_visit_log_gap": log_hours(visits.gap[self.last_row]).nan_to_num(),
            "log_visits_to_last_place": visits.visit_number[self.last_row].log1p() / 2,
            "log_own_places": (self.history.own >= 0).sum(1).log() / 2,
            **named("mean_", habits, 2 * overall),
            **named("recent_mean_", habits, 2 * lately),
            "log_moves_from_last_place": self.per_request(weightings["same_source"][:, None])[:, 0].log1p(),
            "log_visits_today": self.per_request(weightings["today"][:, None])[:, 0].log1p(),
            **named("city_", CITY, self.statistics["city"].expand(len(self.gap), -1)),
            **named("last_place_", TRAITS, self.statistics["traits"][self.in_tables(self.last)]),
        }

    def vector_cosines(self, recency: Tensor) -> Named:
        """Cosines keep their meaning when each city's vectors have their own axes."""
        vectors = self.visits.places.vectors
        cosine = normalize(vectors[self.candidates], dim=-1) @ normalize(vectors[self.recent], dim=-1).mT
        return {"last_vector_cosine": cosine[..., 0], "recent_vector_cosine": (cosine * recency[:, None]).sum(-1)}


def reference_inputs(
    statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor, history_limit: int
) -> dict:
    parts = _Features(statistics, visits, requests, candidates, history_limit)
    history, places = parts.history, visits.places
    visit, weightings = parts.visit_relations()
    own_features, is_own = parts.user_and_place(weightings)
    city_features, category_hour_lift = parts.city_and_place()
    relations, km = parts.place_relations()

    recent_cells = Columns(parts.recent).find_cells(history.request, visits.place[history.row])
    recency = sum_cells(weightings["half_life_10_visits"][:, None], recent_cells, *parts.recent.shape)
    recency = normalize(recency[..., 0], p=1, dim=1)
    around = {name: (values @ recency[..., None])[..., 0].sqrt() for name, values in relations.items()}
    from_last = log_km((parts.xy - places.xy[parts.last, None]).norm(dim=-1))
    from_origin = log_km((parts.xy - parts.origin[:, None]).norm(dim=-1))

    category, last_category = places.category[candidates], places.category[parts.last]
    keys = last_category[:, None] << 32 | category
    lift = look_up(statistics["category_move_keys"], statistics["category_move_lift"], keys)[..., 0] * (category > 0)
    has_position = (~requests.position[:, :1].isnan()).expand_as(candidates)
    pair = {
        **own_features,
        **city_features,
        "log_km_from_origin": from_origin,
        "log_km_from_nearest_recent": log_km(km.amin(-1).clamp(max=50)),
        **{f"recent_{name}": around[name] for name in ("next_door", "same_district", "shared_visitors")},
        "last_shared_visitors": relations["shared_visitors"][..., 0],
        "most_shared_visitors": relations["shared_visitors"].amax(-1),
        "category_hour_lift": category_hour_lift,
        "category_move_lift": lift,
        "recent_same_category": around["same_category"],
        "last_same_category": relations["same_category"][..., 0],
        "log_km_last_minus_position": from_last - from_origin,
        "log_km_from_position": has_position * from_origin,
        **parts.vector_cosines(recency),
    }

    return {
        "pair": pair,
        "context": parts.context(weightings),
        "is_own": is_own,
        "visit": visit,
        "visit_request": history.request + 1,
        "visit_candidate": counted_from_one(parts.cells, candidates.shape[1]),
        "visit_recent": counted_from_one(recent_cells, parts.recent.shape[1]),
        "relations": {name: pad(values, (0, RECENT_PLACES - km.shape[2])).mT for name, values in relations.items()},
    }


def counted_from_one(cells, columns):
    return (cells + 1) % (columns + 1)


def find(columns, places):
    """The first of each request's `columns` [R, C] that holds each of `places` [R, N]; C for none."""
    matches = places[:, :, None] == columns[:, None]
    return torch.where(matches.any(-1), matches.byte().argmax(-1), columns.shape[1])
