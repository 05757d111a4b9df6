"""`<home>/models`: the files of the versions in the home's own registry, where no deletion of a run reaches them."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.utils.file_utils import local_file_uri_to_path

from chaml.tasks.home import Home
from chaml.tasks.sqlite_files import opened

WEIGHTS_TAG = "chaml.weights"  # of a version: the SHA-256 of its starting weights
ROLLED_BACK_WEIGHTS_TAG = "chaml.rolled_back."  # of a registered model, followed by such a digest
STORED_VERSIONS = """
    SELECT name, version, coalesce(storage_location, source) AS location FROM model_versions
    WHERE current_stage != 'Deleted_Internal'
"""


@contextmanager
def new_model_folder(home: Home) -> Iterator[Path]:
    """A path to fill and register within the block. If that is cut short, `sweep_model_folders` takes it."""
    with FileLock(home.lock("models")):
        home.models.mkdir(exist_ok=True)
        yield home.models / uuid4().hex


def link_tree(source: Path, target: Path) -> None:
    """A copy that takes no room, where the file system has hard links."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, copy_function=_link_or_copy)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def separate_from_runs(client: MlflowClient, home: Home) -> None:
    """An earlier chaml registered the files of the run itself. MLflow has no call that changes a version's source."""
    with opened(home.database) as db:
        inside_runs = f"{STORED_VERSIONS} AND instr(location, ?) = 1 AND location LIKE '%/artifacts/model'"
        versions = db.execute(inside_runs, [f"{home.artifacts.as_uri()}/"]).fetchall()
    for name, number, location in versions:
        source = Path(local_file_uri_to_path(location))
        try:
            weights = json.loads((source / "artifacts/model/model.json").read_bytes())["files"]["weights.safetensors"]
        except (OSError, ValueError, KeyError):
            continue  # lost already, or not chaml's
        client.set_model_version_tag(name, number, WEIGHTS_TAG, weights)
        if client.get_model_version(name, number).tags.get("gate") == "rolled back":
            client.set_registered_model_tag(name, ROLLED_BACK_WEIGHTS_TAG + weights, number)
        with new_model_folder(home) as folder:
            link_tree(source, folder)
            with opened(home.database) as db:
                db.execute(
                    "UPDATE model_versions SET storage_location = :new, source = replace(source, :old, :new) "
                    "WHERE name = :name AND version = :number",
                    {"old": location, "new": folder.as_uri(), "name": name, "number": number},
                )


def sweep_model_folders(home: Home) -> None:
    """Delete the folders that no version uses, under any name."""
    with FileLock(home.lock("models")):
        with opened(home.database) as db:
            used = {str(location).rpartition("/")[2] for _, _, location in db.execute(STORED_VERSIONS)}
        for folder in home.models.glob("[0-9a-f]" * 32):
            if folder.name not in used:
                shutil.rmtree(folder)
