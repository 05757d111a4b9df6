"""A worker's model. A call takes `served` once, so a change never reaches into one that is under way."""

import gc
import logging

from chaml.flows.server.loading import ServedModel, make_ready
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.snapshots import Snapshot, Snapshots
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import SavedModel

_log = logging.getLogger("chaml.server")


class CurrentModel:
    def __init__(self, snapshots: Snapshots, metrics: Metrics) -> None:
        self._snapshots, self._metrics = snapshots, metrics
        self._snapshot, self.served = self._load_newest()
        self._has_failed = False
        metrics.change_version(None, self.served.version)

    def refresh(self) -> None:
        old_version = self.served.version
        try:
            if self._snapshots.newest() == self._snapshot:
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

    def _load_newest(self) -> tuple[Snapshot, ServedModel]:
        while True:
            snapshot = self._snapshots.newest()
            try:
                return snapshot, make_ready(snapshot.version, SavedModel(snapshot.folder))
            except (ChamlError, OSError):
                if snapshot == self._snapshots.newest():  # or else a newer one took its place meanwhile
                    raise
