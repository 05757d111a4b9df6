"""Follows an alias or a folder.

The server's first process tries each new version, and hands it on as a numbered snapshot that nothing else replaces.
So a worker needs no registry, and one that starts late gets the version that the others have.
"""

import gc
import logging
import shutil
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from chaml.flows.server.metrics import Metrics
from chaml.tasks.models.opening import ModelSource
from chaml.tasks.models.served_versions import being_served
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import printable
from chaml_core.serving.recommending import recommend_records
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.urls import without_secrets

POLL_SECONDS = 2
RETRY_SECONDS = 15  # a version that failed may only have been half copied
WARMING_SECONDS = 4  # so that a model of very many cities does not hold up a promotion

_log = logging.getLogger("chaml.server")


@dataclass(frozen=True)
class ServedModel:
    version: str
    model: SavedModel
    most_places: int  # in any one city


def make_ready(version: str, model: SavedModel) -> ServedModel:
    """A city's first request builds indexes and loads compiled code, so it is asked here and not by a client."""
    model.load_all()
    largest, *others = sorted(map(model.city, model.manifest.cities), key=lambda city: -len(city.catalogue))
    _try_out(model, largest)
    deadline = time.monotonic() + WARMING_SECONDS
    for city in others:
        if time.monotonic() < deadline:
            _try_out(model, city)
    return ServedModel(version, model, len(largest.catalogue))


def _try_out(model: SavedModel, city: CityModel) -> None:
    centre = city.catalogue.projection
    newcomer = {"request_id": "trial", "city": city.name, "timestamp": "2026-01-02T12:00:00Z", "history": []}
    visit = {"poi_id": city.catalogue.ids[0], "timestamp": "2026-01-01T12:00:00Z"}
    elsewhere = visit | {"poi_id": "a place that no model has", "lat": centre.lat, "lon": centre.lon}
    controlled = newcomer | {"history": [visit, elsewhere], "within_km": 50, "new_only": True}
    for request in newcomer, newcomer | {"history": [visit]}, controlled:
        recommend_records(model, [request], k=10, details=True)


def _snapshots(folder: Path) -> list[Path]:
    """Return them with the newest last. Each is named by its number and its version."""
    return sorted(folder.glob("model-*"))


def add_snapshot(folder: Path, version: str, model: SavedModel) -> None:
    earlier = _snapshots(folder)
    number = int(earlier[-1].name.split("-")[1]) + 1 if earlier else 1
    model.export(folder / "draft")
    (folder / "draft").rename(folder / f"model-{number:09}-{version}")
    for snapshot in earlier:
        shutil.rmtree(snapshot, ignore_errors=True)


class Follower:
    """Within its `with` block, a thread keeps the snapshots in `folder` up to date with `location`."""

    def __init__(self, location: str, home: str | None, folder: Path, metrics: Metrics) -> None:
        self._source, self._home, self._folder, self._metrics = ModelSource(location, home), home, folder, metrics
        self._failed_version, self._retry_at = "", 0.0
        self._reported: set[str] = set()
        self._served_mark, self._stopped = ExitStack(), threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._publish()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join(RETRY_SECONDS)
        self._served_mark.close()

    def _follow(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            self._look()

    def _look(self) -> None:
        try:
            wanted = self._source.version()
        except Exception as error:
            self._report(f"{self._source.location} cannot be read", error)
            return
        if wanted != self.version:
            if wanted == self._failed_version and time.monotonic() < self._retry_at:
                return
            try:
                self._publish()
            except Exception as error:
                self._failed_version, self._retry_at = wanted, time.monotonic() + RETRY_SECONDS
                self._report(f"version {wanted} cannot be loaded", error)
                return
            _log.info("Changing to version %s.", self.version)
            gc.collect()
        self._failed_version = ""
        self._reported.clear()

    def _publish(self) -> None:
        with self._source.open() as (version, model), ExitStack() as mark:
            mark.enter_context(being_served(self._source.location, version, self._home))
            make_ready(version, model)
            add_snapshot(self._folder, version, model)
            self._served_mark.close()
            self.version, self._served_mark = version, mark.pop_all()

    def _report(self, problem: str, error: Exception) -> None:
        self._metrics.reload_failures.inc()
        if problem not in self._reported:
            self._reported.add(problem)
            cause = printable(without_secrets(str(error)))
            _log.warning("Keeping version %s, because %s: %s", self.version, problem, cause)


class CurrentModel:
    """A worker's model. A call takes `served` once, so a change never reaches into one that is under way."""

    def __init__(self, folder: Path, metrics: Metrics) -> None:
        self._folder, self._metrics, self._has_failed = folder, metrics, False

    def load(self) -> None:
        self._snapshot, self.served = self._load_newest()
        self._metrics.change_version(None, self.served.version)

    def refresh(self) -> None:
        old_version = self.served.version
        try:
            if _snapshots(self._folder)[-1] == self._snapshot:
                return
            self._snapshot, self.served = self._load_newest()
        except Exception as error:
            self._metrics.reload_failures.inc()
            if not self._has_failed:
                _log.warning("A worker keeps version %s, because it cannot load the next: %s", old_version, error)
            self._has_failed = True
            return
        self._has_failed = False
        self._metrics.change_version(old_version, self.served.version)
        gc.collect()

    def _load_newest(self) -> tuple[Path, ServedModel]:
        while True:
            snapshot = _snapshots(self._folder)[-1]
            try:
                return snapshot, make_ready(snapshot.name.split("-", 2)[2], SavedModel(snapshot))
            except (ChamlError, OSError):
                if snapshot == _snapshots(self._folder)[-1]:  # or else a newer one took its place meanwhile
                    raise
