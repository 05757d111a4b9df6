"""From starting weights to test figures, the saved model and the gate's decision."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.samples import mark_samples
from chaml_core.evaluation.example import Example, example_request
from chaml_core.evaluation.ranks import CityFacts, CityRanks, rank_answers
from chaml_core.models.registry import make_recommender
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.gate import Decision, decide, fresh_ranks
from chaml_core.pipeline.learning import Start, settings_for
from chaml_core.pipeline.preparing import PreparedCity
from chaml_core.ranking.city_model import CityModel
from chaml_core.serving.saved_model import SavedModel, write_city, write_model
from chaml_core.storage.cache import Cache, Entry
from chaml_core.transfer.adaptation import fit_city_model


def fit(city: PreparedCity, start: Start, config: TrainConfig, cut_us: int | None = None) -> CityModel:
    """Adapt to the city's events before `cut_us`; with none, to its training part under the run's split."""
    samples = None if cut_us is None else mark_samples(city.samples(), config.samples, cut_us, is_base=False)
    recommender = make_recommender(config, len(start.categories))
    return fit_city_model(recommender, start.weights(), *city.build(start.categories, samples), config)


def _key(city: PreparedCity, start: Start, config: TrainConfig) -> tuple[object, ...]:
    sections = "transfer", "adapt", "finetune", "s2meta", "ranking", "samples"
    return city.digest, start.digest, settings_for(config, *sections)


def city_test(cache: Cache, city: PreparedCity, start: Start, config: TrainConfig) -> Entry:
    """Empty for a city with no held-out request."""

    def build(folder: Path) -> None:
        samples = city.samples()
        asked = samples["is_test"].to_numpy()
        if asked.any():
            model = fit(city, start, config)
            ranks = rank_answers(model, samples, asked)
            ranks.requests.to_parquet(folder / "ranks.parquet")
            (folder / "facts.json").write_text(ranks.facts.model_dump_json(), encoding="utf-8")
            (folder / "example.json").write_text(
                example_request(model, samples, asked).model_dump_json(), encoding="utf-8"
            )

    return cache.entry("test", build, *_key(city, start, config))


def ranks_in(tested: Entry) -> CityRanks:
    facts = CityFacts.model_validate_json((tested.folder / "facts.json").read_bytes())
    return CityRanks(facts, pd.read_parquet(tested.folder / "ranks.parquet", partitioning=None))


def example_in(tested: Entry) -> Example:
    return Example.model_validate_json((tested.folder / "example.json").read_bytes())


def city_refit(cache: Cache, city: PreparedCity, start: Start, config: TrainConfig) -> Entry:
    """The city as it is served: adapted on all of its events."""

    def build(folder: Path) -> None:
        write_city(fit(city, start, config, END_OF_TIME_US), city.role, folder)

    return cache.entry("refit", build, city.role, *_key(city, start, config))


def saved_model(cache: Cache, refits: Sequence[Entry], start: Start, config: TrainConfig) -> Entry:
    def build(folder: Path) -> None:
        write_model(folder, config, start.categories, start.weights(), [refit.folder for refit in refits])

    return cache.entry("model", build, [refit.digest for refit in refits], start.digest, config)


def judge(
    cache: Cache,
    cities: Sequence[PreparedCity],
    start: Start,
    cut_us: int | None,
    champion: SavedModel | None,
    config: TrainConfig,
) -> Decision:
    """Compare on the target cities' requests that are later than anything that either model was fitted on.

    The challenger is taken before its final refit, adapted on the events up to that same time. Left at the run's own
    cut, which may be months back, it would lose to any champion for knowing fewer places.
    """
    if cut_us is None:
        return Decision(
            promote=False, reason="the paper's split has no cut in time, so no request is known to be fresh"
        )
    lost = sorted(set(champion.manifest.cities) - {city.name for city in cities}) if champion else []
    if lost and not config.gate.may_drop_cities:
        reason = (
            f"it lacks cities that the champion serves ({len(lost)}), such as {lost[0]!r}; see gate.may_drop_cities"
        )
        return Decision(promote=False, reason=reason)
    after_us = max(cut_us - 1, champion.manifest.last_event_us) if champion else cut_us - 1
    targets = {city.name: city for city in cities if city.role == "target"}
    events = ((name, city.samples()) for name, city in targets.items())

    def challenger(name: str, samples: pa.Table, asked: np.ndarray) -> pd.DataFrame:
        if after_us + 1 == cut_us and np.array_equal(asked, samples["is_test"].to_numpy()):
            return ranks_in(city_test(cache, targets[name], start, config)).requests  # the same model and requests
        return rank_answers(fit(targets[name], start, config, after_us + 1), samples, asked).requests

    ranks = fresh_ranks(events, challenger, champion, after_us)
    return decide(ranks, after_us, champion is not None, config.gate)
