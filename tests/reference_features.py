"""The relational features as whole-tensor formulas: the reference for the compiled loops."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from chaml_core.data.city import Requests, Visits, hour_of_day, hours, weekday
from chaml_core.data.clock import DAY_US
from chaml_core.data.history import Columns, History, look_up, sum_cells
from chaml_core.models.base import Statistics

RECENT_PLACES = 16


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

    def visit_relations(self) -> tuple[Tensor, Tensor]:
        """How each past visit relates to the request, [E, VISIT_FEATURES]; and fixed weights for it, [E, 14]."""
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
        flags = [same_weekday, same_kind, today, same_source, same_two, led_to_last, visits.visit_number[row] == 0]
        relations = [age.log1p() / 2 - 1, log_hours(ago), ago.log1p() / 2 - 3, clock, same_hour, near_hour, gap]
        relations += [gap_difference, source_distance, self.gap[request], self.length.log()[request] / 2 - 1.5]
        fixed = [torch.ones_like(age), 0.5 ** (age / 2), 0.5 ** (age / 10), 0.5 ** (age / 50), 0.5 ** (ago / 168)]
        fixed += [0.5 ** (ago / 1080), same_hour, near_hour * same_kind, near_hour * same_weekday, same_source.float()]
        fixed += [led_to_last.float(), today.float(), torch.exp(-3 * gap_difference)]
        fixed += [(visits.time[row] <= self.statistics["last_time"]).float()]
        return torch.stack(relations + [flag.float() for flag in flags]).T, torch.stack(fixed, 1)

    def user_and_place(self, weights: Tensor) -> tuple[list[Tensor], Tensor]:
        """The user's own visits to each candidate under each of `weights`, as a count and as a share."""
        sums = sum_cells(weights, self.cells, *self.candidates.shape)
        is_own = sums[..., 0] > 0
        shares = sums[..., :-1] / (self.per_request(weights[:, :-1])[:, None] + 0.1)
        order = find(self.history.own, self.candidates).clamp(max=self.history.own.shape[1] - 1)
        latest = self.history.own_rows.gather(1, order)
        since = hours(self.requests.time[:, None] - self.visits.time[latest])
        own = [torch.ones_like(since), log_hours(since), order.log1p() / 2]
        own += [(self.requests.end[:, None] - latest).log() / 2, torch.cos(since * (math.pi / 12)), order == 0]
        by_others = (self.statistics["visits"][self.listed] - sums[..., -1]).clamp(min=0).log1p() / 3
        return [
            sums.log1p(),
            2 * shares,
            torch.stack([torch.where(is_own, value, 0) for value in own] + [by_others], -1),
        ], is_own

    def city_and_place(self) -> tuple[list[Tensor], Tensor]:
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
        lifts = torch.stack([hour_lift.log(), day_lift.log(), back[..., 1].log1p(), skipping[..., 1].log1p()], -1)
        return [statistics["traits"][listed], onward.log1p(), chance, lifts], (category_hour / usual_hour).log()

    def place_relations(self) -> tuple[Tensor, Tensor]:
        """Candidates against the recent places, [R, RELATIONS, C, U]; and the km between them, [R, C, U]."""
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
        return torch.stack([1 / (1 + (km / 0.3) ** 2), 1 / (1 + (km / 3) ** 2), 3 * shared, alike.float()], 1), km

    def context(self, weights: Tensor) -> Tensor:
        visits, row = self.visits, self.history.row
        habits = [visits.visit_number[row] == 0, visits.place[row] == visits.previous_place[row]]
        habits = [*habits, log_km(visits.travelled[row]).nan_to_num(), log_hours(visits.gap[row]).nan_to_num()]
        overall, lately = (
            self.per_request(torch.stack(habits, 1) * weight) / self.per_request(weight)
            for weight in (weights[:, :1], weights[:, 2:3])
        )
        angle = self.hour * (math.pi / 12)
        moment = [self.gap, self.length.log() / 2 - 1.5, self.day > 4, angle.sin(), angle.cos(), (2 * angle).sin()]
        moment += [(2 * angle).cos(), log_hours(visits.gap[self.last_row]).nan_to_num()]
        moment += [visits.visit_number[self.last_row].log1p() / 2, (self.history.own >= 0).sum(1).log() / 2]
        totals = self.per_request(weights[:, [9, 11]]).log1p()
        city = self.statistics["city"].expand(len(self.gap), -1)
        last_place = self.statistics["traits"][self.in_tables(self.last)]
        return torch.cat([torch.stack(moment, 1), 2 * overall, 2 * lately, totals, city, last_place], 1)

    def vector_cosines(self, recency: Tensor) -> list[Tensor]:
        """Cosines keep their meaning when each city's vectors have their own axes."""
        vectors = self.visits.places.vectors
        cosine = normalize(vectors[self.candidates], dim=-1) @ normalize(vectors[self.recent], dim=-1).mT
        return [cosine[..., 0], (cosine * recency[:, None]).sum(-1)]


def reference_inputs(
    statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor, history_limit: int
) -> dict:
    parts = _Features(statistics, visits, requests, candidates, history_limit)
    history, places = parts.history, visits.places
    visit, weights = parts.visit_relations()
    own_features, is_own = parts.user_and_place(weights)
    city_features, category_hour_lift = parts.city_and_place()
    relations, km = parts.place_relations()

    recent_cells = Columns(parts.recent).find_cells(history.request, visits.place[history.row])
    recency = normalize(sum_cells(weights[:, 2:3], recent_cells, *parts.recent.shape)[..., 0], p=1, dim=1)
    around = (relations @ recency[:, None, :, None])[..., 0].sqrt()
    from_last = log_km((parts.xy - places.xy[parts.last, None]).norm(dim=-1))
    from_origin = log_km((parts.xy - parts.origin[:, None]).norm(dim=-1))
    geography = [from_origin, log_km(km.amin(-1).clamp(max=50)), *around[:, :3].unbind(1)]
    geography += [relations[:, 2, :, 0], relations[:, 2].amax(-1)]

    category, last_category = places.category[candidates], places.category[parts.last]
    keys = last_category[:, None] << 32 | category
    lift = look_up(statistics["category_move_keys"], statistics["category_move_lift"], keys)[..., 0] * (category > 0)
    has_position = (~requests.position[:, :1].isnan()).expand_as(candidates)
    optional = [category_hour_lift, lift, around[:, 3], relations[:, 3, :, 0], from_last - from_origin]
    optional += [has_position * from_origin, *parts.vector_cosines(recency)]

    return {
        "pair": torch.cat([*own_features, *city_features, torch.stack(geography + optional, -1)], -1),
        "context": parts.context(weights),
        "is_own": is_own,
        "visit": visit,
        "visit_request": history.request + 1,
        "visit_candidate": counted_from_one(parts.cells, candidates.shape[1]),
        "visit_recent": counted_from_one(recent_cells, parts.recent.shape[1]),
        "relations": torch.nn.functional.pad(relations, (0, RECENT_PLACES - relations.shape[3])).permute(0, 3, 1, 2),
    }


def counted_from_one(cells, columns):
    return (cells + 1) % (columns + 1)


def find(columns, places):
    """The first of each request's `columns` [R, C] that holds each of `places` [R, N]; C for none."""
    matches = places[:, :, None] == columns[:, None]
    return torch.where(matches.any(-1), matches.byte().argmax(-1), columns.shape[1])
