"""Replaces a model's folder at a URL, where nothing can be renamed.

The new files go to INCOMING, the manifest last. From then on readers take that copy, while the old files are
overwritten. So there is a whole model at every moment, and the next writer finishes what a lost connection left.
"""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import files_below
from chaml_core.storage.urls import Url

INCOMING = ".incoming"
PROBE = "probe"


def whole_copy(folder: Url, manifest: str) -> Url:
    return folder / INCOMING if (folder / INCOMING / manifest).is_file() else folder


@contextmanager
def downloaded(folder: Url, names: Collection[str]) -> Iterator[Path]:
    """A temporary folder with these files of `folder`. Messages name the URL in its place."""
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        download_into(Path(scratch), folder, names)
        try:
            yield Path(scratch)
        except ChamlError as error:
            error.args = (str(error).replace(scratch, str(folder)),)
            raise


def download_into(target: Path, folder: Url, names: Collection[str]) -> None:
    for name in names:
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise ChamlError(f"{folder} holds {name!r}, which would lie outside the folder.")
        (folder / name).download(target / name)


def check_writable(folder: Url) -> None:
    """Find out before the work, and not after it."""
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        (empty := Path(scratch, "empty")).touch()
        probe = folder / INCOMING / PROBE
        try:
            probe.upload(empty)
            probe.unlink()
        except ChamlError as error:
            raise ChamlError(str(error).replace(str(probe), str(folder))) from None


def replace_folder(folder: Url, draft: Path, manifest: str) -> None:
    incoming = folder / INCOMING
    if whole_copy(folder, manifest) == incoming:
        with downloaded(incoming, incoming.files_below()) as unfinished:
            _overwrite(folder, unfinished, manifest)
    _clear(incoming, manifest)
    try:
        _upload(incoming, draft, manifest)
    except ChamlError:
        with suppress(ChamlError):
            _clear(incoming, manifest)
        raise
    try:
        _overwrite(folder, draft, manifest)
        _clear(incoming, manifest)
    except ChamlError as error:
        raise ChamlError(f"{error} The new model is whole and can be used. The next export tidies up.") from None


def _upload(folder: Url, source: Path, manifest: str) -> None:
    for name in sorted(files_below(source), key=lambda name: name == manifest):
        (folder / name).upload(source / name)


def _overwrite(folder: Url, source: Path, manifest: str) -> None:
    """Old files go first, while the old manifest still says that they are the model's."""
    for name in set(folder.files_below()).difference(files_below(source)):
        if not name.startswith(f"{INCOMING}/"):
            (folder / name).unlink()
    _upload(folder, source, manifest)


def _clear(folder: Url, manifest: str) -> None:
    for name in sorted(folder.files_below(), key=lambda name: name != manifest):
        (folder / name).unlink()
