"""What every transfer method and every curriculum must do, in whole runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import pandas as pd
import pytest

from chaml_core.api import load_model
from chaml_core.testing import small_runs as small
from chaml_core.transfer.checkpointer import TrainingHistory


class TransferContract:
    """Subclass it as `TestSomething`, with the `settings` that choose the method, such as `transfer=reptile`."""

    settings: ClassVar[Sequence[str]]

    def test_its_model_beats_the_most_visited_places_and_takes_a_new_city(self, tmp_path: Path) -> None:
        events = small.small_cities()
        run = small.open_pipeline(tmp_path, events, small.small_config("steps=60", *self.settings))
        assert run.summary and run.summary.overall.ndcg("model") > run.summary.overall.ndcg("popular")
        new = events[events["city"] == small.TARGET].assign(city="New")
        model = load_model(run.saved_model.folder).adapt(new, tmp_path / "adapted")
        assert len(model.recommend(new, new.tail(1).assign(request_id="r"))) == 10

    def test_an_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(self, tmp_path: Path) -> None:
        events, config = small.small_cities(), small.small_config("steps=12", "meta.validations=3", *self.settings)
        if not config.parts.pretraining.uses_base_cities:
            pytest.skip("it trains on no base city")
        unbroken, validated = small.open_pipeline(tmp_path / "unbroken", events, config).initial_weights, []

        def interrupt_once(history: TrainingHistory) -> None:
            validated.append(len(history.steps))
            if len(validated) == 1:
                raise InterruptedError

        with pytest.raises(InterruptedError):
            _ = small.open_pipeline(tmp_path / "broken", events, config, interrupt_once).initial_weights
        resumed = small.open_pipeline(tmp_path / "broken", events, config, interrupt_once).initial_weights
        assert validated == [validation.step for validation in unbroken.history.validations]
        assert (resumed.cache_key, resumed.history.steps) == (unbroken.cache_key, unbroken.history.steps)


class CurriculumContract:
    """Subclass it as `TestSomething`, with the `settings` that choose an order or a pacing."""

    settings: ClassVar[Sequence[str]]

    def history(self, folder: Path, events: pd.DataFrame) -> TrainingHistory:
        config = small.small_config("transfer=caml", "curriculum={start_share: 0.3, switch_at: 0.7}", *self.settings)
        return small.open_pipeline(folder, events, config).initial_weights.history

    def test_the_pool_grows_to_every_city_and_no_other_is_drawn(self, tmp_path: Path) -> None:
        history = self.history(tmp_path, small.small_cities())
        pools = [step.pool for step in history.steps]
        assert sorted(history.cities) == small.BASE
        assert pools == sorted(pools) and pools[0] < pools[-1] == len(small.BASE)
        assert all(max(step.cities) < step.pool for step in history.steps)

    def test_the_data_and_the_seed_alone_decide_the_order(self, tmp_path: Path) -> None:
        events = small.small_cities()
        first, second = self.history(tmp_path / "first", events), self.history(tmp_path / "second", events[::-1])
        assert (first.cities, first.steps) == (second.cities, second.steps)
