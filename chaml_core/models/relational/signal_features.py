"""Features of the user's own columns. A number counts by its rank within the city, and a label by a hashed code.

A cell's *level* is its label, or its number's bin: what counts are kept for.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from chaml_core.data.city import City, Requests, Visits
from chaml_core.data.history import Columns, History, look_up, sum_cells
from chaml_core.data.signal_config import SignalConfig
from chaml_core.data.signals import LABEL, NUMBER, label_code, no_signals
from chaml_core.models.base import Statistics

QUANTILES, BINS, FEW_VALUES = 64, 8, 32  # up to so few distinct numbers, each is a bin of its own
CODE_WIDTH = 12
CELL_WIDTH = 2 + CODE_WIDTH
PLACE_WIDTH, CONTEXT_WIDTH, WEIGHT_WIDTH = CELL_WIDTH + 3, 5, 5  # columns of the pair that each kind of signal fills
CATEGORY_PRIOR, PLACE_PRIOR, WEIGHT_PRIOR = 10, 10, 2  # pseudo-counts
MOST_WEIGHT = 10  # of a rare label, against the commonest; of an event, against the mean
HALF_LIFE = 10  # visits


def signal_widths(signals: SignalConfig) -> tuple[int, int]:
    """Return the widths of the inputs `signal_pair` and `signal_context`."""
    places, contexts, weights = len(signals.place_features), len(signals.context_features), signals.weight is not None
    return places * PLACE_WIDTH + contexts * CONTEXT_WIDTH + weights * WEIGHT_WIDTH, contexts * CELL_WIDTH + weights


def _cells(signals: Tensor, index: int) -> Tensor:
    """Return one signal's cells [N, 2]. They are all missing if the input lacks the signal."""
    return signals[:, index] if index < signals.shape[1] else no_signals(len(signals), 1)[:, 0]


def _scale(cells: Tensor, name: str) -> Statistics:
    numbers = cells[:, NUMBER]
    numbers = numbers[~numbers.isnan()].sort().values
    quantiles = numbers[torch.linspace(0, len(numbers) - 1, QUANTILES * bool(len(numbers))).long()]
    distinct = numbers.unique()
    edges = distinct if len(distinct) <= FEW_VALUES else quantiles[:: QUANTILES // BINS].unique()
    return {f"{name}_quantiles": quantiles, f"{name}_edges": edges}


def _levels(statistics: Statistics, name: str, cells: Tensor) -> Tensor:
    """A label's code, a bin counted down from -1, or 0 for a missing cell."""
    number = cells[..., NUMBER].contiguous()
    bins = -1 - torch.searchsorted(statistics[f"{name}_edges"], number, right=True)
    return torch.where(number.isnan(), cells[..., LABEL].nan_to_num().long(), bins)


def _describe(statistics: Statistics, name: str, cells: Tensor) -> Tensor:
    """Encode cells as [..., CELL_WIDTH]: a number's rank from -2 to 2, whether there is a value, and a label's code."""
    number, label, quantiles = cells[..., NUMBER].contiguous(), cells[..., LABEL], statistics[f"{name}_quantiles"]
    rank = sum(torch.searchsorted(quantiles, number, right=right) for right in (False, True)) - len(quantiles)
    bits = label.nan_to_num().long()[..., None] >> torch.arange(CODE_WIDTH) & 1
    parts = [2 * rank / QUANTILES * ~number.isnan(), ~cells.isnan().all(-1)]
    return torch.cat([torch.stack(parts, -1), (bits - 0.5) * ~label.isnan()[..., None]], -1).float()


def _counts(keys: Tensor, name: str) -> Statistics:
    distinct, counts = keys.unique(return_counts=True)
    return {f"{name}_keys": distinct, f"{name}_counts": counts.float()[:, None]}


def _count(statistics: Statistics, name: str, keys: Tensor) -> Tensor:
    return look_up(statistics[f"{name}_keys"], statistics[f"{name}_counts"], keys.contiguous())[..., 0]


def signal_statistics(city: City, included: Tensor, signals: SignalConfig) -> Statistics:
    """Count the signals' tables from the events `included` [N]."""
    visits, statistics = city.visits, Statistics()
    for index in range(len(signals.place_features)):
        statistics |= _scale(_cells(visits.places.signals, index), f"place{index}")
    for index in range(len(signals.context_features)):
        name, cells = f"context{index}", _cells(visits.requests.signals, index)[included]
        statistics |= _scale(cells, name)
        level = _levels(statistics, name, cells)
        level, place = level[level != 0], visits.place[included][level != 0]
        statistics |= _counts(level, name)
        position = torch.searchsorted(statistics[f"{name}_keys"], level) + 1
        for of, group in (("place", place), ("category", visits.places.category[place])):
            statistics |= _counts(torch.cat([group << 32 | position, group << 32]), f"{name}_{of}")  # 0: at any level
    if signals.weight is not None:
        statistics |= _weight_statistics(visits, included, signals)
    return statistics


def _weight_statistics(visits: Visits, included: Tensor, signals: SignalConfig) -> Statistics:
    cells = _cells(visits.requests.signals, len(signals.context_features))[included]
    codes, counts = cells[:, LABEL][~cells[:, LABEL].isnan()].long().unique(return_counts=True)
    by_rarity = (pad(counts, (1, 0)).max() / counts).clamp(max=MOST_WEIGHT)
    given = {label_code(label): weight for label, weight in signals.label_weights.items()}
    weights = (
        dict.fromkeys(codes.tolist(), 1.0) | given
        if given
        else dict(zip(codes.tolist(), by_rarity.tolist(), strict=True))
    )
    labels = sorted(weights)
    statistics = {
        "weight_labels": torch.tensor(labels, dtype=torch.long),
        "weight_of_labels": torch.tensor([weights[label] for label in labels]).float()[:, None],
    }
    statistics["mean_weight"] = _stated_weights(statistics, cells).nanmean().nan_to_num(1).clamp(min=1e-30)
    weight = event_weights(statistics, visits.requests.signals[included], signals)
    statistics["weighted_visits"] = torch.zeros(len(visits.places) + 1).index_add(0, visits.place[included], weight)
    return statistics


def _stated_weights(statistics: Statistics, cells: Tensor) -> Tensor:
    labels, code = statistics["weight_labels"], cells[:, LABEL].nan_to_num().long()
    of_label = look_up(labels, statistics["weight_of_labels"], code)[:, 0]
    return torch.where(torch.isin(code, labels), of_label, cells[:, NUMBER].clamp(min=0))


def event_weights(statistics: Statistics, cells: Tensor, signals: SignalConfig) -> Tensor:
    """Return the events' weights [N] from their `cells`. The city's mean event, and one with no weight, count 1."""
    if signals.weight is None:
        return torch.ones(len(cells))
    stated = _stated_weights(statistics, _cells(cells, len(signals.context_features)))
    return (stated / statistics["mean_weight"]).nan_to_num(1).clamp(max=MOST_WEIGHT).float()


@dataclass(frozen=True)
class SignalFeatures:
    """Computes the signals' features for R requests, their `candidates` [R, C], and the E visits before them."""

    signals: SignalConfig
    statistics: Statistics
    visits: Visits
    requests: Requests
    candidates: Tensor
    history_limit: int

    def pair_and_context(self) -> tuple[Tensor, Tensor]:
        """Return the inputs `signal_pair` [R, C, w] and `signal_context` [R, w']."""
        pair, context = [torch.empty(*self.candidates.shape, 0)], [torch.empty(len(self.requests), 0)]
        if not self.signals.columns:
            return pair[0], context[0]
        pair += [self._of_place(index) for index in range(len(self.signals.place_features))]
        for index in range(len(self.signals.context_features)):
            pair.append(self._of_context(index))
            context.append(_describe(self.statistics, f"context{index}", _cells(self.requests.signals, index)))
        if self.signals.weight is not None:
            weight = event_weights(self.statistics, self.visits.requests.signals[self._history.row], self.signals)
            pair.append(self._of_weight(weight))
            context.append(self._by_request((weight + 0.1).log() * (self._history.age == 0)))
        return torch.cat(pair, -1), torch.cat(context, -1)

    @cached_property
    def _history(self) -> History:
        return History.of(self.visits, self.requests, self.history_limit)

    def _by_request(self, values: Tensor) -> Tensor:
        """[R, 1] sums of `values` [E]."""
        return torch.zeros(len(self.requests)).index_add(0, self._history.request, values.float())[:, None]

    def _by_candidate(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """[R, C] the log of the sum of `values` [E] over the visits to each candidate, and its share of all."""
        cells = Columns(self.candidates).find_cells(self._history.request, self.visits.place[self._history.row])
        sums = sum_cells(values.float()[:, None], cells, *self.candidates.shape)[..., 0]
        return sums.log1p(), 2 * sums / (self._by_request(values) + 0.1)

    def _of_place(self, index: int) -> Tensor:
        """Describe a place feature's value, and how it matches the values of the user's own visits."""
        name, cells, history = f"place{index}", _cells(self.visits.places.signals, index), self._history
        own, offered = cells[self.visits.place[history.row]], cells[self.candidates]
        described, of_own = _describe(self.statistics, name, offered), _describe(self.statistics, name, own)
        known = self._by_request(of_own[:, 1]) + 1
        usual, rank, has_value = self._by_request(of_own[:, 0]) / known, described[..., 0], described[..., 1]
        levels = torch.cat([_levels(self.statistics, name, one).flatten() for one in (own, offered)]).unique(
            return_inverse=True
        )[1]
        own_counts = _counts(history.request << 32 | levels[: len(own)], "own")
        same = _count(
            own_counts, "own", torch.arange(len(self.requests))[:, None] << 32 | levels[len(own) :].view(rank.shape)
        )
        matches = torch.stack([(rank - usual).abs(), rank * usual, 2 * same / known], -1)
        return torch.cat([described, matches * has_value[..., None]], -1)

    def _of_context(self, index: int) -> Tensor:
        """Describe how the category, the place and the user's own visits go with a context feature's level."""
        name, statistics, places = f"context{index}", self.statistics, self.visits.places
        cells = _cells(self.requests.signals, index)
        level = _levels(statistics, name, cells)[:, None]
        at_level, total = _count(statistics, name, level), statistics[f"{name}_counts"].sum()
        position = torch.searchsorted(statistics[f"{name}_keys"], level) + 1
        in_city = share = (at_level + 1) / (total + 1)
        features = []
        for of, group, prior in (
            ("category", places.category[self.candidates], CATEGORY_PRIOR),
            ("place", self.candidates, PLACE_PRIOR),
        ):
            here, anywhere = (_count(statistics, f"{name}_{of}", group << 32 | at) for at in (position, 0))
            share = (here + prior * share) / (anywhere + prior)
            features.append((share / in_city).log() * (at_level > 0))
        features.append(2.0 * (places.category_label[self.candidates] == cells[:, LABEL, None]))
        past = _levels(statistics, name, _cells(self.visits.requests.signals[self._history.row], index))
        features += self._by_candidate((past == level[self._history.request, 0]) & (past != 0))
        return torch.stack(features, -1)

    def _of_weight(self, weight: Tensor) -> Tensor:
        """Everybody's weighted visits to the place, and the user's own."""
        row = self.candidates.clamp(max=len(self.statistics["visits"]) - 1)
        weighted, plain = self.statistics["weighted_visits"][row], self.statistics["visits"][row]
        of_place = [weighted.log1p() / 3, 2 * ((weighted + WEIGHT_PRIOR) / (plain + WEIGHT_PRIOR)).log()]
        lately = self._by_candidate(weight * 0.5 ** (self._history.age / HALF_LIFE))[1]
        return torch.stack([*of_place, *self._by_candidate(weight), lately], -1)
