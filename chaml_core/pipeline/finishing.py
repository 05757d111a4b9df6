"""The stages from starting weights to test figures and the saved model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.config import Role, SampleConfig
from chaml_core.data.privacy import PrivacyConfig
from chaml_core.data.samples import mark_samples
from chaml_core.data.signal_config import with_signals
from chaml_core.evaluation.calibration import Outcomes
from chaml_core.evaluation.example import Example, made_up_request
from chaml_core.evaluation.ranks import (
    CityRanks,
    TestCases,
    most_requests,
    rank_with_model,
    rank_with_rules,
    thinned,
    with_rival,
)
from chaml_core.evaluation.summary import WITHOUT
from chaml_core.models.rules import count_visits
from chaml_core.pipeline.event_tables import CachedFile, read_parquet
from chaml_core.pipeline.later_events import newcomers_after
from chaml_core.pipeline.learning import InitialWeights
from chaml_core.pipeline.preparing import CityStage, PreparedCity
from chaml_core.pipeline.stage import Stage
from chaml_core.ranking.city_model import CityModel
from chaml_core.serving.model_format import PLACES, ModelManifest, copy_city, write_city, write_model
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.cache import Entry
from chaml_core.storage.tensor_files import load_tensors, save_tensors
from chaml_core.transfer.model_spec import ModelSpec


def fit(city: PreparedCity, initial: InitialWeights, model: ModelSpec, samples: pa.Table | None = None) -> CityModel:
    """Adapt to the city's training part: by the run's split, or by that of `samples`."""
    return model.fit(initial.load(), *city.build(initial.categories, samples))


@dataclass(frozen=True)
class EvaluateRules(CityStage):
    """The rules' ranks and the 1 + 100 lists, which every model and seed shares."""

    kind = "rules"

    privacy: PrivacyConfig

    def build(self, folder: Path) -> None:
        samples = self.city.samples()
        city, catalogue = self.city.build([], samples)
        catalogue = self.privacy.applied_to(city, catalogue)
        held_out = samples["is_test"].to_numpy()
        asked = thinned(city.name, held_out, most_requests(len(catalogue)) / held_out.sum())
        ranks, cases = rank_with_rules(city.name, catalogue, count_visits(city), samples, asked)
        ranks.facts.sampled_from = int(held_out.sum()) if asked.sum() < held_out.sum() else None
        ranks.write(folder)
        save_tensors(cases._asdict(), folder / "cases.safetensors")


@dataclass(frozen=True)
class EvaluateModel(CityStage):
    kind = "test"

    rules: Entry
    initial: InitialWeights
    model: ModelSpec
    cut_us: int | None

    def build(self, folder: Path) -> None:
        samples, cases = self.city.samples(), TestCases(**load_tensors(self.rules.folder / "cases.safetensors"))
        model = fit(self.city, self.initial, self.model, samples)
        of_rules, newcomers = CityRanks.read(self.rules.folder), None
        if self.cut_us is not None:
            share = len(cases.rows) / (of_rules.facts.sampled_from or len(cases.rows))
            newcomers = thinned(model.name, newcomers_after(samples, self.cut_us - 1), share)
        ranks = rank_with_model(model, samples, of_rules, cases, newcomers)
        for name in self.model.recommender.signals.columns:
            ranks = with_rival(ranks, WITHOUT + name, *self._without(name, model, samples))
        ranks.write(folder)
        outcomes = Outcomes.of(model, model.catalogue.encode(samples).visits, cases.rows)
        save_tensors(outcomes._asdict(), folder / "outcomes.safetensors")
        example = made_up_request(model, self.model.recommender.signals)
        (folder / "example.json").write_text(example.model_dump_json(), encoding="utf-8")

    def _without(self, signal: str, model: CityModel, samples: pa.Table) -> tuple[CityModel, pa.Table]:
        """Return the model and the samples with one signal empty everywhere. The weights stay the same."""
        signals = self.model.recommender.signals
        samples, places = (with_signals(one, signals, signals, signal) for one in (samples, model.catalogue.table))
        city = self.city.build(self.initial.categories, samples)[0]
        catalogue = replace(model.catalogue, table=places)
        return replace(model, catalogue=catalogue, statistics=model.recommender.statistics(city)), samples


def outcomes_in(test: Entry) -> Outcomes:
    return Outcomes(**load_tensors(test.folder / "outcomes.safetensors"))


def example_in(test: Entry) -> Example:
    return Example.model_validate_json((test.folder / "example.json").read_bytes())


@dataclass(frozen=True)
class Refit(CityStage):
    """Adapts to all of a city's events, for serving."""

    kind = "refit"

    role: Role
    samples: SampleConfig
    initial: InitialWeights
    model: ModelSpec

    def build(self, folder: Path) -> None:
        everything = self.city.samples_cut_at(END_OF_TIME_US, self.samples)
        write_city(fit(self.city, self.initial, self.model, everything), self.role, folder)


@dataclass(frozen=True)
class CountSmallCity(Stage):
    """Serves a city that is too small to train on: it keeps the starting weights, and its visits are counted."""

    kind = "small-city"

    name: str
    events: CachedFile
    listed_places: CachedFile
    initial: InitialWeights
    model: ModelSpec

    @property
    def title(self) -> str:
        return f"count: {self.name}"

    def build(self, folder: Path) -> None:
        samples = mark_samples(self.events.read(), SampleConfig(), END_OF_TIME_US, is_base=False)
        vectors = PlaceVectors.hashed(self.model.recommender.vector_width)
        city, catalogue = build_city(self.name, samples, self.listed_places.read(), vectors, self.initial.categories)
        write_city(self.model.fit(self.initial.load(), city, catalogue, adapt=False), "target", folder)


@dataclass(frozen=True)
class RememberedPlaces:
    table: pa.Table

    @property
    def cache_key(self) -> object:
        """Only the columns of privacy count, since the others are the refit's."""
        return self.table.select(["private", "dwelling", "personal_visitors"]).to_pydict()


def still_private(
    refits: Mapping[str, Entry], champion: SavedModel | None, privacy: PrivacyConfig
) -> dict[str, RememberedPlaces]:
    """Return the place table of each city in which the champion knows of private places that today's events miss."""
    tables = {}
    for city, refit in refits.items():
        if champion and city in champion.manifest.cities:
            places = read_parquet(refit.folder / PLACES)
            remembered = privacy.remembering(places, champion.places(city))
            if not remembered.equals(places):
                tables[city] = RememberedPlaces(remembered)
    return tables


@dataclass(frozen=True)
class SaveModel(Stage):
    kind = "model"
    title = "save model"

    manifest: ModelManifest
    initial: InitialWeights
    refits: dict[str, Entry]
    places: dict[str, RememberedPlaces] = field(default_factory=dict)  # in place of the refits' own

    def build(self, folder: Path) -> None:
        write_model(
            folder, self.manifest, self.initial.load(), {city: partial(self._write, city) for city in self.refits}
        )

    def _write(self, city: str, folder: Path) -> None:
        copy_city(self.refits[city].folder, folder)
        if city in self.places:
            pq.write_table(self.places[city].table, folder / PLACES)
