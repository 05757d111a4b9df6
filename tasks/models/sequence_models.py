"""Opens a sequence model given as a folder or as an MLflow run's URI."""

import re
import tempfile
from pathlib import Path

from chaml.tasks.home.folder import Home
from chaml_core.runtime.errors import ChamlError
from chaml_core.sequences.saved import SequenceModel
from chaml_core.storage import urls


def open_sequence_model(location: str, home: str | None) -> SequenceModel:
    if not location.startswith(("runs:/", "models:/")):
        return SequenceModel.read(urls.location(location))
    if not (match := re.fullmatch(r"runs:/(\w+)/model/?", location)):
        raise ChamlError(f"{location} is not a sequence model's URI. `chaml sequence` prints one: runs:/ID/model.")
    folder = Home.at(home)
    if folder.tracking_uri == folder.own_tracking_uri and not folder.path.exists():
        raise ChamlError(f"{location} cannot be fetched: there is no home at {folder.path}. Give the run's --home.")

    from mlflow.exceptions import MlflowException  # MLflow takes seconds to import, and a folder does without

    from chaml.tasks.tracking.runs import open_client

    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        try:
            fetched = open_client(folder).download_artifacts(match[1], "model", scratch)
        except MlflowException as error:
            raise ChamlError(f"{location} cannot be fetched: {error.message}") from None
        return SequenceModel.read(Path(fetched))
