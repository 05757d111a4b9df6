"""Reads a saved model of any format as today's. No other code knows of earlier formats, or of earlier features.

The folder is left as it is, and each file is converted when it is read. The formats added:

2. the settings `device` and `precision`;
3. the places' flags, the profile of the data, and the end of the weights' training data;
4. counts of newcomers, and the user's own columns;
5. statistics of occasions and outings;
6. the names of the features, the facts from which a place's privacy follows, merged places, statistics of positions and
   surroundings, and the calibration.

Up to format 5, `adapt` stamped its own version on files that it had copied, so a version does not tell what they hold.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load, save
from torch import Tensor

from chaml_core.data.clock import DAY_US, HOUR_US, to_microseconds
from chaml_core.data.config import SampleConfig
from chaml_core.data.place_table import as_places, with_columns
from chaml_core.data.privacy import PrivacyConfig
from chaml_core.data.profile import STRAGGLER_GAP_DAYS, CityEvents, DataProfile
from chaml_core.data.signals import with_place_signals
from chaml_core.models.base import RATE_PREFIX
from chaml_core.models.relational.occasions import CLOCK_POINTS, NEWCOMER, PROFILE
from chaml_core.models.relational.outings import NEIGHBOURS
from chaml_core.models.relational.positions import KNOTS
from chaml_core.models.relational.surroundings import SURROUNDINGS
from chaml_core.runtime.config_layers import merged
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.model_format import FACTS, FORMAT_VERSION, PLACES, TENSORS, ModelManifest, SavedCity
from chaml_core.storage.manifest import read_verified

# What models were trained with before each setting existed. A setting that is not here had today's default.
_EARLIER_SETTINGS = {
    "device": "cpu",
    "precision": "fp32",
    "pretraining": "preset",
    "adaptation": "preset",
    "start_from": "random",
    "privacy": {},
    "signals": {},
    "relational": {"newcomer_weight": 0, "discovery_weight": 0, "feature_dropout": 0, "position_prior": False},
    "finetune": {"scratch_weight_decay": 0, "scratch_averaging": 0},
}
_LOG_VISITORS = 2  # the column of the default recommender's place traits, up to format 5
_QUIET_DAYS, _QUIET_EVENTS = 7, 40  # of a city that had already gone quiet, so that the data checks see nothing new

Tensors = dict[str, Tensor]
FeatureNames = Mapping[str, Sequence[str]]


class ModelFiles:
    """A model's manifest and files in today's format. Every file is checked against its digest."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._stored = folder, ModelManifest.read(folder)
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in self._stored.files):
            raise ChamlError(f"{folder / ModelManifest.FILE} names a file outside the model's folder.")
        self._is_current = self._stored.format_version == FORMAT_VERSION
        self.manifest = self._stored.model_copy(update={} if self._is_current else self._missing_entries())

    def use_features(self, features: FeatureNames) -> None:
        """From now on, tensors have a column for each of these features, which are the installed recommender's."""
        for table, names in self._stored.features.items():
            if unknown := set(names) - set(features.get(table, ())):
                raise ChamlError(
                    f"The model reads the feature {min(unknown)!r}, which this chaml lacks. Upgrade chaml."
                )
        self.manifest.features = {table: list(names) for table, names in features.items()}

    def read(self, name: str) -> bytes:
        content = self._as_stored(name)
        if name.endswith(PLACES) and not self._is_current:
            stored = pq.ParquetFile(pa.BufferReader(content)).read()
            places = self._protected(stored, load(self._as_stored(name.removesuffix(PLACES) + TENSORS)))
            pq.write_table(places, sink := pa.BufferOutputStream())
            return sink.getvalue().to_pybytes()
        if name.endswith(".safetensors") and not (self._is_current and self.manifest.features == self._stored.features):
            tensors = {key: self._in_todays_columns(key, values) for key, values in load(content).items()}
            return save(self._missing_tables(tensors) | tensors)
        return content

    def _as_stored(self, name: str) -> bytes:
        return read_verified(self._folder / name, self._stored.files.get(name))

    def _missing_entries(self) -> dict[str, Any]:
        stored, config = self._stored, merged(_EARLIER_SETTINGS, self._stored.config)
        data = stored.data if stored.data.cities else self._profile_from_counts()
        learnt_until_us = stored.learnt_until_us
        if not learnt_until_us:  # without a stated cut, the weights may have seen any of the events
            cut = SampleConfig.model_validate(config.get("samples", {})).cut
            last_us = max((city.last_us or 0 for city in data.cities.values()), default=0)
            learnt_until_us = to_microseconds(cut) if cut else last_us + 1
        return {"format_version": FORMAT_VERSION, "config": config, "data": data, "learnt_until_us": learnt_until_us}

    def _profile_from_counts(self) -> DataProfile:
        """What each city's counts and last event still tell of its data."""
        cities = {}
        for name, folder in self._stored.cities.items():
            last_us = SavedCity.model_validate_json(self._as_stored(f"{folder}/{FACTS}")).last_event_us
            events = round(load(self._as_stored(f"{folder}/{TENSORS}"))["counts/visits"].double().sum().item())
            may_be_midnight = last_us % (HOUR_US // 4) == 0  # in some zone
            cities[name] = CityEvents(events=events, last_us=last_us or None, dates_only=events * may_be_midnight)
        end = _end_of_log([city.last_us for city in cities.values() if city.last_us])
        for city in cities.values():
            if city.last_us and city.last_us > end:
                city.last_us = None
            elif city.last_us and end - city.last_us >= _QUIET_DAYS * DAY_US:
                city.quiet_days, city.missed_events = (end - city.last_us) // DAY_US, _QUIET_EVENTS
        return DataProfile(cities=cities)

    def _protected(self, stored: pa.Table, tensors: Tensors) -> pa.Table:
        """Apply today's privacy rules, as far as the counts tell who visited. What was private stays so."""
        privacy, places = PrivacyConfig.model_validate(self.manifest.config["privacy"]), as_places(stored)

        def of_each_place(values: Tensor) -> np.ndarray:
            """Places that were added later have no row, and the last row is for an unknown place."""
            return np.pad(values[:-1].round().long().numpy(), (0, len(places) + 1 - len(values)))

        visits = visitors = of_each_place(tensors["counts/visits"])  # only the default recommender counts visitors
        if self._is_relational:
            visitors = of_each_place((3 * tensors["statistics/traits"][:, _LOG_VISITORS]).expm1())
        was_private = places["private"].to_numpy()
        is_personal = was_private | privacy.looks_personal(visits, np.ceil(visits / visitors.clip(min=1)))
        is_listed = places["listed"].to_numpy() | (visits == 0)
        places = privacy.marked(
            with_columns(places, listed=is_listed, visitors=visitors, personal_visitors=visitors * is_personal)
        )
        return with_place_signals(with_columns(places, private=places["private"].to_numpy() | was_private), [stored])

    @property
    def _is_relational(self) -> bool:
        return self.manifest.config["recommender"] == "relational"

    def _in_todays_columns(self, key: str, values: Tensor) -> Tensor:
        """A feature that the model was not trained with gets zeros, so it changes no score."""
        part, _, table = key.rpartition("/")
        table = table.removeprefix(RATE_PREFIX)
        if part not in ("", "weights", "statistics") or not (names := self.manifest.features.get(table)):
            return values
        # Up to format 5, features were only ever appended.
        trained = self._stored.features.get(table, names[: values.shape[-1]])
        widened = values.new_zeros(*values.shape[:-1], len(names))
        widened[..., [names.index(name) for name in trained]] = values
        return widened

    def _missing_tables(self, tensors: Tensors) -> Tensors:
        """Empty tables, for a city that was saved before they were counted."""
        if "counts/visits" not in tensors:
            return {}
        tables = {"counts/arrival_keys": torch.zeros(0, dtype=torch.long), "counts/arrivals": torch.zeros(0)}
        tables["counts/round_trips"] = torch.tensor(0)
        if self._is_relational:
            size = len(tensors["counts/visits"])
            tables |= {
                "statistics/gaps": torch.zeros(size, NEWCOMER + 1),
                "statistics/city_gaps": torch.zeros(NEWCOMER + 1),
                "statistics/hour_profiles": torch.zeros(size, len(PROFILE), CLOCK_POINTS),
                "statistics/city_hour_profiles": torch.zeros(len(PROFILE), CLOCK_POINTS),
                "statistics/outing_places": torch.full((size, NEIGHBOURS), -1, dtype=torch.int32),
                "statistics/outing_strengths": torch.zeros(size, NEIGHBOURS),
                "statistics/surroundings": torch.zeros(size, len(SURROUNDINGS)),
                "statistics/positions": torch.zeros(1),
                "statistics/position_lifts": torch.zeros(KNOTS),
                "statistics/trip_keys": torch.zeros(0, dtype=torch.long),
                "statistics/trips": torch.zeros(0),
            }
        return tables


def _end_of_log(city_ends: list[int]) -> int:
    """A city may end on a row in the future or on a straggler, which is not where its log ended."""
    past = sorted(end for end in city_ends if end <= time.time() * 1e6 + DAY_US)
    if len(past) > 2 and past[-1] - past[-2] > STRAGGLER_GAP_DAYS * DAY_US:
        past.pop()
    return max(past, default=0)
