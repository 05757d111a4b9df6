"""What every saved model's folder has: a manifest with a format version, and files checked against their digests."""

import hashlib
import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from chaml_core.runtime.errors import ChamlError

REMEDY = "Export or copy the model again."


class Manifest(BaseModel):
    FILE: ClassVar[str]
    CONTENTS: ClassVar[set[str]]  # the folder's other files and folders
    DESCRIPTION: ClassVar[str]

    format: str
    format_version: int  # a subclass's default is the version that is written

    @classmethod
    def read(cls, folder: Path) -> Self:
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
    def check_export(cls, target: Path) -> None:
        """An export replaces its folder whole, so the folder may hold nothing but an earlier model of this kind."""
        if target.exists() and not target.is_dir():
            raise ChamlError(f"{target} is a file. A model is exported to a folder.")
        names = {path.name for path in target.glob("*")} - {".DS_Store"}
        if foreign := names - {cls.FILE, *cls.CONTENTS} if cls.FILE in names else names:
            raise ChamlError(
                f"{target} holds {min(foreign)!r}, which is no part of {cls.DESCRIPTION} and would be lost. "
                "Export to a new or empty folder."
            )


def read_verified(path: Path, sha256: str | None) -> bytes:
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ChamlError(f"{path} is missing, damaged or from another model. {REMEDY}")
    return content
