"""What every saved model's folder has: a manifest with a format version, and files checked against their digests."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import ClassVar, Self

from pydantic import BaseModel

from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_folder
from chaml_core.storage.remote_folders import INCOMING, PROBE, check_writable, downloaded, replace_folder, whole_copy
from chaml_core.storage.urls import Location, Url

REMEDY = "Export or copy the model again."


class Manifest(BaseModel):
    FILE: ClassVar[str]
    CONTENTS: ClassVar[set[str]]  # the folder's other files and folders
    DESCRIPTION: ClassVar[str]

    format: str
    format_version: int  # a subclass's default is the version that is written

    @classmethod
    def read(cls, folder: Location) -> Self:
        if isinstance(folder, Url):
            with downloaded(cls._whole_copy(folder), [cls.FILE]) as local:
                return cls.read(local)
        path, newest = folder / cls.FILE, cls.model_fields["format_version"].default
        if not path.is_file():
            cause = f"it has no {cls.FILE}" if folder.exists() else "no such folder"
            raise ChamlError(f"{folder} is not {cls.DESCRIPTION}: {cause}.")
        try:
            values = json.loads(path.read_bytes())
            if (found := values["format_version"]) <= newest:
                return cls.model_validate(values)
        except (ValueError, KeyError, TypeError):
            raise ChamlError(f"{path} is damaged, or is not a chaml model's. {REMEDY}") from None
        raise ChamlError(f"{folder} has format version {found}, and this chaml reads up to {newest}. Upgrade chaml.")

    def write(self, folder: Path) -> None:
        (folder / self.FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def _whole_copy(cls, folder: Url) -> Url:
        if not ((copy := whole_copy(folder, cls.FILE)) / cls.FILE).is_file():
            raise ChamlError(f"{folder} is not {cls.DESCRIPTION}: it has no {cls.FILE}.")
        return copy

    @classmethod
    @contextmanager
    def fetched(cls, folder: Location) -> Iterator[Path]:
        """The model's folder on this machine."""
        if isinstance(folder, Path):
            yield folder
            return
        copy, own = cls._whole_copy(folder), {cls.FILE, *cls.CONTENTS}
        with downloaded(copy, [name for name in copy.files_below() if name.partition("/")[0] in own]) as local:
            yield local

    @classmethod
    @contextmanager
    def replacing(cls, target: Location) -> Iterator[Path]:
        """Yield an empty folder to fill. It replaces `target` only if the block succeeds."""
        cls.check_export(target)
        if isinstance(target, Path):
            with atomic_folder(target) as draft:
                yield draft
            return
        with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
            yield Path(scratch)
            replace_folder(target, Path(scratch), cls.FILE)

    @classmethod
    def check_export(cls, target: Location) -> None:
        """An export replaces its folder whole, so the folder may hold only what an earlier model's manifest lists."""
        if target.exists() and not target.is_dir():
            raise ChamlError(f"{target} is a file. A model is exported to a folder.")
        own = cls._listed_in(target)
        if isinstance(target, Url):
            check_writable(target)
            own |= cls._listed_in(target / INCOMING)  # an export was cut short
            drafts = tuple(f"{INCOMING}/{name}" for name in (cls.FILE, PROBE, *cls.CONTENTS))
            names = (name for name in target.files_below() if not name.startswith(drafts))
        else:
            own |= {str(folder) for name in own for folder in PurePosixPath(name).parents}
            names = (path.relative_to(target).as_posix() for path in target.rglob("*"))
        for name in names:
            if name not in own and PurePosixPath(name).name != ".DS_Store":
                raise ChamlError(
                    f"{target} holds {name!r}, which is no part of {cls.DESCRIPTION} and would be lost. "
                    "Export to a new or empty folder."
                )

    @classmethod
    def _listed_in(cls, folder: Location) -> set[str]:
        """Return the files of the model in `folder`. Another tool's file of the manifest's name lists none."""
        if not (folder / cls.FILE).is_file():
            return set()
        if isinstance(folder, Url):
            with downloaded(folder, [cls.FILE]) as local:
                return cls._listed_in(local)
        with suppress(ValueError, KeyError, TypeError):
            values = json.loads((folder / cls.FILE).read_bytes())
            if values["format"] == cls.model_fields["format"].default:
                return {cls.FILE, *values.get("files", cls.CONTENTS)}
        return set()


def read_verified(path: Path, sha256: str | None) -> bytes:
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ChamlError(f"{path} is missing, damaged or from another model. {REMEDY}")
    return content
