"""`<home>/models`: the files of the versions in the home's own registry, where no deletion of a run reaches them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock
from mlflow import MlflowClient

from chaml.tasks.home.folder import Home
from chaml.tasks.tracking.runs import all_pages

WEIGHTS_TAG = "chaml.weights"  # of a version: the SHA-256 of its starting weights
ROLLED_BACK_WEIGHTS_TAG = "chaml.rolled_back."  # of a registered model, followed by such a digest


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


def sweep_model_folders(client: MlflowClient, home: Home) -> None:
    """Delete the folders that no version uses, under any name."""
    with FileLock(home.lock("models")):
        versions = all_pages(client.search_model_versions)
        used = {client.get_model_version_download_uri(one.name, one.version).rpartition("/")[2] for one in versions}
        for folder in home.models.glob("[0-9a-f]" * 32):
            if folder.name not in used:
                shutil.rmtree(folder)
