"""Opens a model given as a folder or as an MLflow URI."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chaml.tasks.home import Home
from chaml_core.serving.saved_model import SavedModel


@contextmanager
def open_model(location: str, home: str | Path | None) -> Iterator[SavedModel]:
    if location.startswith("models:/"):
        from chaml.tasks.registry import fetched  # MLflow takes seconds to import, and a folder does without

        with fetched(Home.at(home), location) as model:
            yield model
    else:
        yield SavedModel(Path(location).expanduser())
