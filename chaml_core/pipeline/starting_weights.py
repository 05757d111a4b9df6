"""The weights that a run starts from: those that chaml ships, another model's, or random ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from chaml_core.models.base import Weights, network_weights
from chaml_core.models.registry import RECOMMENDERS, RecommenderSpec
from chaml_core.pipeline.config import AUTO, RANDOM, SHIPPED, TrainConfig
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.model_format import INITIAL_WEIGHTS, ModelManifest
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.urls import location
from chaml_core.transfer.registry import transfer_method

SHIPPED_FOLDER = Path(str(files("chaml_core.models") / "pretrained"))  # a saved model with no city
_SHAPE = "hidden", "heads"


@dataclass(frozen=True)
class Pretrained:
    """A saved model's starting weights, in memory."""

    name: str
    manifest: ModelManifest
    weights: Weights

    @classmethod
    def of(cls, name: str, model: SavedModel) -> Self:
        return cls(name, model.manifest, network_weights(model.initial_weights))

    @classmethod
    def at(cls, name: str) -> Self:
        with ModelManifest.fetched(SHIPPED_FOLDER if name == SHIPPED else location(name)) as folder:
            return cls.of(name, SavedModel(folder))

    @property
    def cache_key(self) -> object:
        return self.manifest.files[INITIAL_WEIGHTS], self.manifest.categories, self.manifest.config["signals"]

    def misfit(self, config: TrainConfig) -> str | None:
        """Say why the config's network cannot take these weights, if it cannot."""
        theirs, ours = self.manifest.config, config.as_json()
        for settings in (ours, theirs):
            if not RECOMMENDERS[settings["recommender"]].takes_pretrained:
                return f"only the recommender relational takes pretrained weights, and not {settings['recommender']}"
        for name in _SHAPE:
            if theirs["relational"][name] != ours["relational"][name]:
                return f"the pretrained weights need relational.{name}={theirs['relational'][name]}"
        return None

    def weights_for(self, recommender: RecommenderSpec, categories: Sequence[str]) -> Weights:
        """Leave out the weights of other columns than the run's own. Categories keep their vectors by name."""
        theirs: Any = RecommenderSpec.of(self.manifest.config)
        ours: Any = recommender
        weights = {name: value for name, value in self.weights.items() if "categor" not in name}
        if theirs.signals != ours.signals:
            weights = {name: value for name, value in weights.items() if not name.startswith("signal")}
        if "categories" in self.weights and theirs.config.category_width == ours.config.category_width:
            known = dict(zip(self.manifest.categories, self.weights["categories"], strict=True))
            table = self.weights["categories"].new_zeros(len(categories), ours.config.category_width)
            for row, category in enumerate(categories):
                table[row] = known.get(category, table[row])
            weights |= {name: self.weights[name] for name in ("category.weight", "last_category.weight")}
            weights["categories"] = table
        return weights


def why_random(config: TrainConfig) -> str | None:
    """Return why the run starts from random weights, or None if it starts from pretrained ones."""
    if config.start_from != AUTO:
        return "start_from is random" if config.start_from == RANDOM else None
    method = transfer_method(dict(config))
    if method.pretraining == "none" and method.adaptation != "from-pretrained":
        return "no transfer was asked for"
    return Pretrained.at(SHIPPED).misfit(config)


def pretrained_for(config: TrainConfig, opened: SavedModel | None = None) -> Pretrained | None:
    """Return None for random weights. The caller has `opened` a model that the core cannot fetch."""
    if why_random(config):
        return None
    name = SHIPPED if config.start_from == AUTO else config.start_from
    if name.startswith("models:/") and not opened:
        raise ChamlError(f"Only `chaml train` can start from {name}. Here, give start_from a model's folder.")
    start = Pretrained.of(name, opened) if opened else Pretrained.at(name)
    if misfit := start.misfit(config):
        raise ChamlError(f"Training cannot start from {name}: {misfit}.")
    return start
