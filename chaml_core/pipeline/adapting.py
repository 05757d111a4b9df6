"""Gives a saved model more cities, from its starting weights and those cities' events alone."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from chaml_core.data.catalogue import build_city
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.plan import measure_cities
from chaml_core.data.samples import city_histories, listed_places, mark_samples
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.sources import Source
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import SavedModel, check_export, write_city, write_model
from chaml_core.storage.files import atomic_folder
from chaml_core.transfer.adaptation import fit_city_model
from chaml_core.transfer.place_vectors import pretrain_vectors


def adapt_model(model: SavedModel, events: Sequence[Source], export: Path, reading: ReadConfig) -> list[str]:
    """Write `model` with each usable city of `events` added, or refitted if it has it. Returns what was done."""
    check_export(export)
    config, categories = model.config, model.manifest.categories
    by_time = config.samples.model_copy(update={"split": "time"})
    with read_events(events, reading) as log, tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        sizes = {city.name: city for city in measure_cities(log.connection, config.roles, by_time, None)}
        too_small = [f"{city.name} has {city.reason}." for city in sizes.values() if city.reason]
        if len(too_small) == len(sizes):
            raise ChamlError("No city is large enough to adapt to. " + " ".join(too_small[:3]))
        notes = [*log.report.notes(), *(f"Not added: {line}" for line in too_small[:5])]
        if too_small[5:]:
            notes.append(f"Not added: {len(too_small) - 5} more cities that are too small.")

        model.copy_to(Path(scratch))
        folders = {name: Path(scratch, folder) for name, folder in model.manifest.cities.items()}
        for number, (name, histories) in enumerate(city_histories(log.connection)):
            if sizes[name].reason:
                continue
            samples = mark_samples(histories, by_time, END_OF_TIME_US, is_base=False)
            vectors = pretrain_vectors(name, samples, model.recommender.vector_width, config)
            city, catalogue = build_city(name, samples, listed_places(log.connection, name), vectors, categories)
            done = "Refitted, on these events alone," if name in folders else "Added"
            notes.append(
                f"{done} {name}: {sizes[name].events:,} events, {sizes[name].users:,} users, {len(catalogue):,} places."
            )
            folders[name] = Path(scratch, str(number))
            folders[name].mkdir()
            write_city(fit_city_model(model.recommender, model.start, city, catalogue, config), "target", folders[name])
        with atomic_folder(export) as draft:
            write_model(draft, config, categories, model.start, folders.values())
    return notes
