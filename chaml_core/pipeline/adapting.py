"""Gives a saved model more cities, from its starting weights and those cities' events alone."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.plan import measure_cities
from chaml_core.data.samples import city_histories, listed_places, mark_samples
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.sources import Source
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import CityWriter, ModelManifest, SavedModel, copy_city, write_city
from chaml_core.transfer.model_spec import ModelSpec
from chaml_core.transfer.place_vectors import PlaceVectorTraining
from chaml_core.transfer.registry import ADAPTATIONS, transfer_method


def adapt_model(model: SavedModel, events: Sequence[Source], export: Path, reading: ReadConfig) -> list[str]:
    """Write `model` with each usable city of `events` added, or refitted if it has it. Returns what was done."""
    ModelManifest.check_export(export)
    settings, categories, width = model.settings, model.manifest.categories, model.recommender.vector_width
    ADAPTATIONS.require(transfer_method(settings).adaptation, model.manifest.plugins.get("adaptation"))
    spec, roles = ModelSpec.of(settings), RolesConfig.model_validate(settings["roles"])
    by_time = SampleConfig.model_validate(settings["samples"] | {"split": "time"})
    with read_events(events, reading) as log, tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        sizes = {city.name: city for city in measure_cities(log.connection, roles, by_time, None)}
        too_small = [f"{city.name} has {city.reason}." for city in sizes.values() if city.reason]
        if len(too_small) == len(sizes):
            raise ChamlError("No city is large enough to adapt to. " + " ".join(too_small[:3]))
        notes = [*log.report.notes(), *(f"Not added: {line}" for line in too_small[:5])]
        if too_small[5:]:
            notes.append(f"Not added: {len(too_small) - 5} more cities that are too small.")

        fitted: dict[str, CityWriter] = {}
        for number, (name, histories) in enumerate(city_histories(log.connection)):
            if sizes[name].reason:
                continue
            samples = mark_samples(histories, by_time, END_OF_TIME_US, is_base=False)
            vectors = PlaceVectorTraining.of(settings).train(name, samples, width) if width else PlaceVectors.none()
            city, catalogue = build_city(name, samples, listed_places(log.connection, name), vectors, categories)
            done = "Refitted, on these events alone," if name in model.manifest.cities else "Added"
            notes.append(
                f"{done} {name}: {sizes[name].events:,} events, {sizes[name].users:,} users, {len(catalogue):,} places."
            )
            folder = Path(scratch, str(number))
            folder.mkdir()
            write_city(spec.fit(model.initial_weights, city, catalogue), "target", folder)
            fitted[name] = partial(copy_city, folder)
        model.export(export, fitted)
    return notes
