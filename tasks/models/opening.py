"""Opens a model given as a folder, its URL or an MLflow URI."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chaml.tasks.home.folder import Home
from chaml_core.serving.model_format import ModelManifest
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage import urls


def _is_registered(location: str) -> bool:
    return location.startswith("models:/")


@contextmanager
def open_model(location: str, home: str | Path | None) -> Iterator[SavedModel]:
    if _is_registered(location):
        from chaml.tasks.models.registry import fetched  # MLflow takes seconds to import, and a folder does without

        with fetched(Home.at(home), location) as model:
            yield model
    else:
        with ModelManifest.fetched(urls.location(location)) as folder:
            yield SavedModel(folder)


class ModelSource:
    """A location whose model may change: an alias that is moved, or a folder that is replaced."""

    def __init__(self, location: str, home: str | Path | None) -> None:
        urls.refuse_credentials(location)
        self.location, self._home, self._client = location, home, None
        if _is_registered(location):
            from chaml.tasks.tracking.runs import open_client

            self._client = open_client(Home.at(home))

    def version(self) -> str:
        """The registry's number, or a digest of the folder's manifest. Cheap enough to ask often."""
        if self._client is None:
            manifest = ModelManifest.read(urls.location(self.location))
            return hashlib.sha256(manifest.model_dump_json().encode()).hexdigest()[:12]
        from chaml.tasks.models.registry import version_at

        return str(version_at(self._client, self.location).version)

    @contextmanager
    def open(self) -> Iterator[tuple[str, SavedModel]]:
        """The model that is there now, and its version."""
        if self._client is None:
            version = self.version()  # first, so that a folder replaced meanwhile is seen as new at the next look
            with open_model(self.location, self._home) as model:
                yield version, model
            return
        from chaml.tasks.models.registry import version_at

        found = version_at(self._client, self.location)
        with open_model(f"models:/{found.name}/{found.version}", self._home) as model:
            yield str(found.version), model
