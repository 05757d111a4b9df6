"""Marks the versions that a server is answering with, so that retention keeps them.

The mark is a tag on the version, which every machine that shares the registry sees. It holds a time, and the server
keeps moving that time forward, so the mark of a server that was killed runs out by itself.
"""

import logging
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from chaml.tasks.home.folder import Home

SERVED_TAG = "chaml.served_until."  # followed by a random name for the server; in seconds since 1970
LEASE_SECONDS = 6 * 3600  # outlasts an outage of the registry, and any likely difference between two clocks
RENEWAL_SECONDS = 300

logger = logging.getLogger(__name__)


def is_served(version_tags: Mapping[str, str]) -> bool:
    return any(key.startswith(SERVED_TAG) and float(until) > time.time() for key, until in version_tags.items())


@contextmanager
def being_served(location: str, version: str, home: str | Path | None) -> Iterator[None]:
    """Keep this version of the model at `location` from retention while the block runs. A folder needs no mark."""
    if not location.startswith("models:/"):
        yield
        return
    from chaml.tasks.tracking.runs import open_client  # MLflow takes seconds to import, and a folder does without

    client, name = open_client(Home.at(home)), re.split("[@/]", location)[1]
    tag, stopped = SERVED_TAG + uuid4().hex[:12], threading.Event()

    def mark() -> None:
        try:
            client.set_model_version_tag(name, version, tag, int(time.time() + LEASE_SECONDS))
        except Exception as error:  # serving goes on; the error's text may quote the registry's password
            logger.warning("Version %s could not be marked as being served (%s).", version, type(error).__name__)

    def keep_marked() -> None:
        while not stopped.wait(RENEWAL_SECONDS):
            mark()
        with suppress(Exception):  # the mark then runs out
            client.delete_model_version_tag(name, version, tag)

    mark()
    renewer = threading.Thread(target=keep_marked, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        stopped.set()
        renewer.join(timeout=5)  # MLflow retries for minutes when its server is down
