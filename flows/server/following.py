"""The supervisor's watch on an alias or a folder. Only a version that has answered here goes to the workers."""

import gc
import logging
import threading
import time

from chaml.flows.server.loading import make_ready
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.snapshots import Snapshots
from chaml.tasks.models import ModelSource
from chaml_core.runtime.text import printable

POLL_SECONDS = 2
RETRY_SECONDS = 15  # a version that failed may only have been half copied

_log = logging.getLogger("chaml.server")


class Follower:
    def __init__(self, source: ModelSource, snapshots: Snapshots, metrics: Metrics) -> None:
        self._source, self._snapshots, self._metrics = source, snapshots, metrics
        self._failed_version: str | None = None
        self._retry_at = 0.0
        self._reported: set[str] = set()
        self.version = self._publish()

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            self.look()

    def look(self) -> None:
        try:
            wanted = self._source.version()
        except Exception as error:
            self._report(f"{self._source.location} cannot be read", error)
            return
        if wanted != self.version:
            if wanted == self._failed_version and time.monotonic() < self._retry_at:
                return
            try:
                self.version = self._publish()
            except Exception as error:
                self._failed_version, self._retry_at = wanted, time.monotonic() + RETRY_SECONDS
                self._report(f"version {wanted} cannot be loaded", error)
                return
            _log.info("Changing to version %s.", self.version)
            gc.collect()
        self._failed_version = None
        self._reported.clear()

    def _publish(self) -> str:
        with self._source.open() as (version, model):
            make_ready(version, model)
            self._snapshots.add(version, model)
        return version

    def _report(self, problem: str, error: Exception) -> None:
        self._metrics.reload_failures.inc()
        if problem not in self._reported:
            self._reported.add(problem)
            _log.warning("Keeping version %s, because %s: %s", self.version, problem, printable(str(error)))
